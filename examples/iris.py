"""A linear SVM against RBF ones on iris's petals: a larger gamma gives a tighter boundary."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

import jaxlin as jl

iris = load_iris(as_frame=True)
X, y = iris.data.iloc[:, 2:], iris.target_names[iris.target]
X, X_test, y, y_test = jl.train_test_split(X, y, test_size=0.3, stratify=y)
kernels = {
    "linear": jl.kernels.linear(),
    "RBF, gamma 0.2": jl.kernels.rbf(0.2),
    "RBF, gamma 100": jl.kernels.rbf(100),
}
_, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
for ax, (name, kernel) in zip(axes, kernels.items(), strict=True):
    fit = jl.fit(jl.pipeline(jl.standardize(), jl.one_vs_one(jl.kernel_svm(kernel))), X, y)
    train, test = (jl.metrics.accuracy(b, fit.predict(a)) for a, b in [(X, y), (X_test, y_test)])
    print(
        f"{name}: training {train:.3f}, test {test:.3f}, {len(fit.details.support)} support vectors"
    )
    jl.plots.decision_regions(fit, X, y, X_test=X_test, y_test=y_test, ax=ax).set_title(name)
plt.show()
