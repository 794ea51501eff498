"""Collinear columns found by their VIF, and tamed by ridge, the lasso and PCA regression."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import jaxlin as jl

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
print(jl.vif(X))
strengths = np.geomspace(1e2, 1e-4, 13)
searches = {
    "ridge": (lambda l2: jl.pipeline(jl.standardize(), jl.ridge(l2)), {"l2": strengths}),
    "lasso": (lambda l1: jl.pipeline(jl.standardize(), jl.lasso(l1)), {"l1": strengths}),
    "PCA regression": (
        lambda n: jl.pipeline(jl.standardize(), jl.pca(n), jl.least_squares()),
        {"n": [4, 7]},
    ),
}
_, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
for ax, (name, (build, grid)) in zip(axes.flat, searches.items(), strict=False):
    search = jl.grid_search(build, X, y, grid)
    summary = jl.summary(search.best, X, y, original_units=True)
    s1 = summary.coef[summary.names.index("s1")]
    print(f"{name}: error {search.mean[search.index]:.0f} at {search.values}; s1 weighs {s1:.3f}")
    jl.plots.validation_curve(search, ax=ax).set_title(name)
path = jl.path(jl.lasso(1.0), (X - X.mean()) / X.std(), y, strengths)
jl.plots.coefficient_path(path, ax=axes[1, 1]).set_title("lasso path")
plt.show()
