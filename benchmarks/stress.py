"""Random hard problems against scikit-learn: `python -m benchmarks.stress [how many]`.

It prints each fit that is not finite, that does not converge, or that claims to have converged
above the peer's objective. Objectives are recomputed here in float64.
"""

import sys
import warnings
from collections import Counter

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn import linear_model, svm

import jaxlin as jl

SHAPES = [(8, 3), (200, 8), (24, 60)]


def features(random):
    n, d = SHAPES[random.integers(len(SHAPES))]
    X = random.normal(size=(n, d))
    if random.random() < 0.3:
        X[:, 1] = X[:, 0] + 10 ** random.uniform(-7, -1) * X[:, 1]
    if random.random() < 0.2:
        X[:, 2] = X[:, 2] > 1
    signal = X @ random.normal(size=d) / d**0.5 + random.normal(size=n) * 10 ** random.uniform(
        -2, 0
    )
    X += random.normal(size=d) * 10 ** random.uniform(-1, 3) * (random.random() < 0.3)
    return X * 10 ** (random.uniform(-8, 8, d) * random.choice([0, 0.3, 1])), signal


def linear(loss, penalty):
    def objective(fit, X, y):
        own = isinstance(fit, jl.Fit)
        w, b = (
            np.asarray(part, float)
            for part in (fit.params if own else (fit.coef_.T, fit.intercept_))
        )
        w = w[:, 0] if w.shape[1:] == (1,) else w
        return loss(X @ w + b, y).mean() + penalty(w)

    return objective


def cross_entropy(scores, y):
    if scores.ndim == 1:
        return np.logaddexp(0, (1 - 2 * y) * scores)
    return logsumexp(scores - scores[np.arange(len(y)), y][:, None], axis=1)


def contest(name, a, X, signal, share):
    """Our model, the peer, the target, and the objective."""
    n, rank = len(X), signal.argsort().argsort()
    binary, three = (rank < max(share * n, 1)).astype(int), rank * 3 // n

    def squared(scores, y):
        return (scores - y) ** 2 / 2

    def l2(w):
        return a * (w * w).sum() / 2

    def l1(w):
        return a * abs(w).sum()

    def dual(fit, X, y):
        beta = np.zeros(n)
        if isinstance(fit, jl.Fit):
            beta[:] = fit.params.alpha * (2 * y - 1)
        else:
            beta[fit.support_] = fit.dual_coef_[0]
        return beta @ np.exp(-gamma * cdist(X, X, "sqeuclidean")) @ beta / 2 - abs(beta).sum()

    gamma, C = 1 / X.var(0).sum(), 1 / (a * n)
    logistic = linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10)
    hinge = linear(lambda s, y: np.maximum(0, 1 - (2 * y - 1) * s), l2)
    return {
        "least squares": (
            jl.least_squares(),
            linear_model.LinearRegression(),
            signal,
            linear(squared, lambda w: 0),
        ),
        "ridge": (
            jl.ridge(a),
            linear_model.Ridge(a * n, solver="svd"),
            signal,
            linear(squared, l2),
        ),
        "lasso": (jl.lasso(a), linear_model.Lasso(a, tol=1e-8), signal, linear(squared, l1)),
        "logistic": (jl.logistic(l2=a), logistic, binary, linear(cross_entropy, l2)),
        "softmax": (jl.logistic(l2=a), logistic, three, linear(cross_entropy, l2)),
        "sparse logistic": (
            jl.logistic(l1=a),
            linear_model.LogisticRegression(
                C=C, l1_ratio=1, solver="liblinear", intercept_scaling=100, max_iter=50
            ),
            binary,
            linear(cross_entropy, l1),
        ),
        "linear SVM": (
            jl.linear_svm(C),
            svm.SVC(C=C, kernel="linear", max_iter=20_000),
            binary,
            hinge,
        ),
        "RBF SVM": (
            jl.kernel_svm(jl.kernels.rbf(gamma), C),
            svm.SVC(C=C, gamma=gamma, max_iter=10**5),
            binary,
            dual,
        ),
    }[name]


NAMES = [
    "least squares",
    "ridge",
    "lasso",
    "logistic",
    "softmax",
    "sparse logistic",
    "linear SVM",
    "RBF SVM",
]


def case(seed):
    random = np.random.default_rng(seed)
    name, dtype = NAMES[seed % len(NAMES)], random.choice([np.float32, np.float64])
    X, signal = (array.astype(dtype).astype(float) for array in features(random))
    return (
        name,
        dtype,
        X,
        *contest(name, 10 ** random.uniform(-5, 0), X, signal, random.choice([0.02, 0.5])),
    )


def verdict(seed):
    name, dtype, X, model, peer, y, objective = case(seed)
    fit = jl.fit(model, X.astype(dtype), y.astype(dtype) if y.dtype.kind == "f" else y)
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        try:
            theirs = objective(peer.fit(X, y), X, y)
        except ValueError:
            theirs = np.inf
    ours = objective(fit, X, y)
    # An exact fit is exact only to the rounding of the data.
    worse = ours > theirs + 2e-3 * abs(theirs) + 1e-7 * y.var() * (name == "least squares")
    found = "fine"
    if not np.isfinite(ours):
        found = "not finite"
    elif fit.converged and worse:
        found = "falsely converged"
    elif not fit.converged:
        found = "unconverged, and " + ("worse" if worse else "no worse") + " than the peer"
        found += ", which warned" * bool(complaints)
    if found != "fine":
        print(
            seed,
            name,
            dtype.__name__,
            X.shape,
            found,
            fit.status.name,
            f"{ours:.6g} {theirs:.6g}",
            flush=True,
        )
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for found, count in Counter(
        map(verdict, range(int(sys.argv[-1]) if sys.argv[1:] else 4000))
    ).items():
        print(count, found)
