"""What is timed. A task names its contenders and scores an answer in float64: lower is better.

A contender takes the arrays and returns `(call, read)`: the call to time, and what turns its
result into an answer. Libraries are imported there, so that each is charged its own memory.
"""

import importlib
import importlib.util
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp


def ours(build, read=lambda fit: tuple(fit.params)):
    def prepare(X, y, **_):
        import jaxlin as jl

        return lambda: jl.fit(build(jl, X, y), X, y), read

    return prepare


def under_jit(build):
    """With the arrays as arguments, and labels as indices."""

    def prepare(X, y, **_):
        import jax

        import jaxlin as jl

        model, X, y = build(jl, X, y), np.asarray(X), np.asarray(y)
        run, y = (
            jax.jit(lambda X, y: jl.fit(model, X, y).params),
            y if y.dtype.kind == "f" else indices(y),
        )

        def call():
            with jax.enable_x64(X.dtype == np.float64):
                return jax.device_get(run(X, y))

        return call, tuple

    return prepare


def coefficients(estimator):
    return np.squeeze(estimator.coef_.T), np.squeeze(estimator.intercept_)


def peer(path, read=coefficients, settings=lambda X: {}, **fixed):
    def prepare(X, y, **_):
        module, name = path.rsplit(".", 1)
        estimator = getattr(importlib.import_module(module), name)
        target = y.astype(int) if y.dtype == bool else y
        return lambda: estimator(**fixed, **settings(X)).fit(X, target), read

    return prepare


def installed(contenders):
    """Drops peers that have no build for this machine."""
    return {k: v for k, v in contenders.items() if importlib.util.find_spec(k.split()[0])}


def linear_scores(answer, X):
    w, b = (np.asarray(part, np.float64) for part in answer)
    return X @ w + b, (w * w).sum() / 2


def rbf_norm(X, beta):
    """`beta @ K @ beta`, with `gamma = 1 / features`."""
    from sklearn.metrics.pairwise import rbf_kernel

    X, beta = X[beta != 0], beta[beta != 0]
    return sum(
        beta[i : i + 512] @ rbf_kernel(X[i : i + 512], X) @ beta for i in range(0, len(X), 512)
    )


def indices(y):
    return np.searchsorted(np.unique(y), y)


@dataclass
class Ridge:
    every_interface: bool = False

    def contenders(self):
        def build(jl, X, y):
            return jl.ridge(1 / len(X))

        others = {
            "jaxlin under jit": under_jit(build),
            "jaxlin.sklearn": peer("jaxlin.sklearn.Ridge"),
        }
        return installed(
            {
                "jaxlin": ours(build),
                **(others if self.every_interface else {}),
                "sklearn cholesky": peer("sklearn.linear_model.Ridge", solver="cholesky"),
                "sklearnex": peer("sklearnex.linear_model.Ridge"),
            }
        )

    def objective(self, answer, X, y):
        scores, penalty = linear_scores(answer, X)
        return (((y - scores) ** 2).sum() / 2 + penalty) / len(X)


@dataclass
class Logistic:
    C: float = 1.0
    by_hand: bool = False
    every_interface: bool = False
    few_parameters: bool = False
    """Whether a peer's Newton solver is worth trying."""

    def model(self, jl, X, y):
        return jl.logistic(l2=1 / (self.C * X.shape[0]))

    def contenders(self):
        settings = {"C": self.C, "max_iter": 5000}
        sklearn = "sklearn.linear_model.LogisticRegression"
        found = {
            "jaxlin": ours(self.model),
            "sklearn lbfgs": peer(sklearn, **settings),
            "sklearn newton-cg": peer(sklearn, solver="newton-cg", **settings),
            "sklearnex": peer("sklearnex.linear_model.LogisticRegression", **settings),
        }
        if self.every_interface:
            found["jaxlin under jit"] = under_jit(
                lambda jl, X, y: jl.logistic(l2=1 / (self.C * len(X)), n_classes=len(np.unique(y)))
            )
            found["jaxlin.sklearn"] = peer("jaxlin.sklearn.LogisticRegression", C=self.C)
        if self.by_hand or self.few_parameters:
            found["sklearn newton-cholesky"] = peer(sklearn, solver="newton-cholesky", **settings)
        if self.by_hand:
            found["jaxlin hand-written loss"] = self.hand_written
            found["glum"] = peer(
                "glum.GeneralizedLinearRegressor",
                settings=lambda X: {"alpha": 1 / (self.C * len(X))},
                family="binomial",
            )
        return installed(found)

    def hand_written(self, X, y, **_):
        import jax

        def loss(scores, y):
            return jax.nn.softplus(scores) - y * scores

        def build(jl, X, y):
            return jl.linear_model(loss, jl.penalties.l2(1 / (self.C * len(X))), target="binary")

        return ours(build)(X, y)

    def objective(self, answer, X, y, **_):
        scores, penalty = linear_scores(answer, X)
        scores = scores if scores.ndim == 2 else np.stack([0 * scores, scores], axis=1)
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), indices(y)]
        return (losses.sum() + penalty / self.C) / len(y)


def jitted(function, X, *others):
    """A call of the compiled function, in the dtype of `X`."""
    import jax

    run = jax.jit(function)

    def call():
        with jax.enable_x64(X.dtype == np.float64):
            return jax.device_get(run(X, *others))

    return call


class ManyFits:
    def contenders(self):
        return {"jaxlin": self.vmapped, "sklearn loop": self.looped}

    def vmapped(self, X, y):
        import jax

        import jaxlin as jl

        model = jl.logistic(l2=1 / X.shape[1])
        call = jitted(jax.vmap(lambda X, y: jl.fit(model, X, y).params), X, y)
        return call, lambda params: list(zip(*params, strict=True))

    def looped(self, X, y):
        from sklearn.linear_model import LogisticRegression

        def call():
            return [
                LogisticRegression(solver="newton-cholesky").fit(*d) for d in zip(X, y, strict=True)
            ]

        return call, lambda fits: [coefficients(fit) for fit in fits]

    def objective(self, answer, X, y):
        return np.mean([Logistic().objective(*each) for each in zip(answer, X, y, strict=True)])


class LinearSVM:
    def contenders(self):
        return {
            "jaxlin": ours(lambda jl, X, y: jl.linear_svm(C=1)),
            "sklearn liblinear": peer("sklearn.svm.LinearSVC", loss="hinge", max_iter=20_000),
        }

    def objective(self, answer, X, y):
        scores, penalty = linear_scores(answer, X)
        return np.maximum(0, 1 - (2 * indices(y) - 1) * scores).sum() + penalty


@dataclass
class KernelSVM:
    """RBF with `gamma = 1 / features`; one-vs-one past two classes."""

    C: float = 10.0
    libsvm: bool = True
    """False where it would take many minutes."""

    def model(self, jl, X, y):
        machine = jl.kernel_svm(jl.kernels.rbf(1 / X.shape[1]), C=self.C)
        return machine if y.dtype == bool or len(np.unique(y)) == 2 else jl.one_vs_one(machine)

    def contenders(self):
        def multipliers(estimator):
            alpha = np.zeros((len(estimator.dual_coef_), estimator.shape_fit_[0]))
            alpha[:, estimator.support_] = np.abs(estimator.dual_coef_)
            return alpha

        settings = {"read": multipliers, "C": self.C, "gamma": "auto", "cache_size": 1024}
        return installed(
            {
                "jaxlin": ours(self.model, lambda fit: np.atleast_2d(fit.params.alpha)),
                **({"sklearn libsvm": peer("sklearn.svm.SVC", **settings)} if self.libsvm else {}),
                "sklearnex": peer("sklearnex.svm.SVC", **settings),
            }
        )

    def objective(self, alpha, X, y, **_):
        """The sum of the machines' dual objectives, from multipliers in LIBSVM's layout."""
        y, total = indices(y), 0.0
        for i, j in zip(*np.triu_indices(y.max() + 1, 1), strict=True):
            beta = np.where(y == j, alpha[i], 0.0) - np.where(y == i, alpha[j - 1], 0.0)
            total += rbf_norm(X, beta.astype(float)) / 2 - np.abs(beta).sum()
        return total


@dataclass
class Prediction:
    """Predicts the test rows, or else all, with another task's fit. The objective is the error."""

    training: object

    def contenders(self):
        def predicting(prepare_training):
            def prepare(X, y, X_test=None, **_):
                X_test = X if X_test is None else X_test
                fitted = prepare_training(X, y)[0]()
                return lambda: fitted.predict(X_test), np.asarray

            return prepare

        return {name: predicting(each) for name, each in self.training.contenders().items()}

    def objective(self, answer, y, y_test=None, **_):
        return np.mean(answer != (y if y_test is None else y_test))
