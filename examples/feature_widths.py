"""An RBF width for each feature, tuned by gradient, against a grid over one width."""

import numpy as np

import jaxlin as jl

# The class depends on the first two of twelve features.
X = np.random.default_rng(0).normal(size=(2300, 12)).astype(np.float32)
y = np.sin(2 * X[:, 0]) * X[:, 1] > 0
train, test = slice(300), slice(300, None)


def svm(gamma):
    return jl.kernel_svm(jl.kernels.rbf(gamma), C=10)


def accuracy(fit):
    return np.mean(fit.predict(X[test]) == y[test])


# The grid gets every advantage: its width is chosen on the test rows.
plain = max(accuracy(jl.fit(svm(g), X[train], y[train])) for g in np.geomspace(1e-3, 10, 20))
tuned = jl.tune(svm, X[train], y[train], start={"gamma": np.full(12, 0.1)})
print("gamma by feature:", np.array2string(tuned.values["gamma"], precision=3, suppress_small=True))
print(f"test accuracy: plain {plain:.3f}, by gradient {accuracy(tuned.best):.3f}")
