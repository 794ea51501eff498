"""Penalties and heads beyond the usual ones, wide sparse fits, and leaving one out."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from benchmarks.tasks import installed, linear_scores, ours, peer


def _falling(features):
    return 0.05 * np.linspace(1, 0.2, features)


def _mcp(w, strength=0.05, gamma=3):
    sizes = np.minimum(abs(w), gamma * strength)
    return (strength * sizes - sizes**2 / 2 / gamma).sum()


PENALTIES = {
    "total variation": (
        lambda p, d: p.total_variation(0.05),
        lambda w: 0.05 * abs(np.diff(w)).sum(),
        lambda cp, w: (0.05 * cp.tv(w), []),
    ),
    "simplex": (lambda p, d: p.simplex(), lambda w: 0, lambda cp, w: (0, [w >= 0, cp.sum(w) == 1])),
    "nuclear": (
        lambda p, d: p.nuclear(0.5),
        lambda w: 0.5 * np.linalg.norm(w, "nuc"),
        lambda cp, w: (0.5 * cp.normNuc(w), []),
    ),
    "SLOPE": (
        lambda p, d: p.slope(_falling(d)),
        lambda w: _falling(len(w)) @ -np.sort(-abs(w)),
        None,
    ),
    "MCP": (lambda p, d: p.mcp(0.05, 3), _mcp, None),
}


@dataclass
class Penalised:
    """Least squares. cvxpy is given the triangle of a QR factorisation in place of the rows."""

    name: str

    def contenders(self):
        build, _, convex = PENALTIES[self.name]
        own = ours(
            lambda jl, X, y: jl.linear_model(jl.losses.squared(), build(jl.penalties, X.shape[1]))
        )
        return installed(
            {"jaxlin": own} | ({"cvxpy": self.cvxpy} if convex else {"skglm": self.skglm})
        )

    def cvxpy(self, X, y):
        import cvxpy as cp

        def call():
            (Q, R), w = np.linalg.qr(X - X.mean(0)), cp.Variable((X.shape[1], *y.shape[1:]))
            penalty, constraints = PENALTIES[self.name][2](cp, w)
            misfit = cp.sum_squares((R @ w - Q.T @ y) / len(X) ** 0.5) / 2
            cp.Problem(cp.Minimize(misfit + penalty), constraints).solve()
            return w.value, y.mean(0) - X.mean(0) @ w.value

        return call, tuple

    def skglm(self, X, y):
        import skglm

        if self.name == "MCP":
            return peer("skglm.MCPRegression", alpha=0.05, gamma=3)(X, y)

        def call():
            parts = skglm.datafits.Quadratic(), skglm.penalties.SLOPE(_falling(X.shape[1]))
            solver = skglm.solvers.FISTA(1000, 1e-4, "fixpoint")
            w = (
                skglm.GeneralizedLinearEstimator(*parts, solver)
                .fit(X - X.mean(0), y - y.mean())
                .coef_
            )
            return w, y.mean() - X.mean(0) @ w

        return call, tuple

    def objective(self, answer, X, y):
        misfit = ((linear_scores(answer, X)[0] - y) ** 2).sum() / len(X) / 2
        return misfit + PENALTIES[self.name][1](np.asarray(answer[0], float))


class SparseQuantile:
    def contenders(self):
        def build(jl, X, y):
            return jl.linear_model(jl.losses.quantile(0.5), jl.penalties.l1(0.02))

        name = "sklearn.linear_model.QuantileRegressor"
        peers = {
            f"sklearn {each}": peer(name, alpha=0.02, solver=each)
            for each in ("highs", "highs-ipm")
        }
        return {"jaxlin": ours(build), **peers}

    def objective(self, answer, X, y):
        return abs(linear_scores(answer, X)[0] - y).mean() / 2 + 0.02 * abs(answer[0]).sum()


class CrammerSinger:
    def contenders(self):
        settings = {"C": 0.1, "multi_class": "crammer_singer", "fit_intercept": False}
        return {
            "jaxlin": ours(lambda jl, X, y: jl.crammer_singer(0.1, intercept=False)),
            "sklearn liblinear": peer("sklearn.svm.LinearSVC", **settings),
        }

    def objective(self, answer, X, y):
        (scores, norm), own = linear_scores(answer, X), np.eye(y.max() + 1, dtype=bool)[y]
        return norm + 0.1 * ((scores + ~own).max(1) - scores[own]).sum()


class SoftLabels:
    """The peer gets each row once for each class, with its probability as the weight."""

    def contenders(self):
        return {
            "jaxlin": ours(lambda jl, X, y: jl.logistic(l2=1 / len(X))),
            "sklearn lbfgs": self.sklearn,
        }

    def sklearn(self, X, y):
        from sklearn.linear_model import LogisticRegression

        def call():
            labels = np.arange(y.shape[1]).repeat(len(X))
            return LogisticRegression().fit(np.tile(X, (y.shape[1], 1)), labels, y.T.ravel())

        return call, lambda fit: (fit.coef_.T, fit.intercept_)

    def objective(self, answer, X, y):
        scores, norm = linear_scores(answer, X)
        return (norm - (y * (scores - np.logaddexp.reduce(scores, 1, keepdims=True))).sum()) / len(
            X
        )


class LeftOut:
    """Beside the fit itself, so that a speed-up of 0.5 is the time of two fits."""

    def contenders(self):
        return {"jaxlin": self.left_out, "the fit alone": ours(self.build, lambda fit: 0)}

    def build(self, jl, X, y):
        return jl.ridge(1e-3) if y.dtype.kind == "f" else jl.logistic(l2=1e-3)

    def left_out(self, X, y):
        import jaxlin as jl

        fit = jl.fit(self.build(jl, X, y), X, y)
        return lambda: jl.leave_one_out(fit, X, y), lambda scores: 0

    def objective(self, answer, X, y):
        return 1


class SparseLogistic:
    def contenders(self):
        def build(jl, X, y):
            return jl.logistic(l1=1 / X.shape[0], intercept=False)

        settings = {"l1_ratio": 1, "solver": "liblinear", "fit_intercept": False}
        return installed(
            {
                "jaxlin": ours(build),
                "sklearn liblinear": peer("sklearn.linear_model.LogisticRegression", **settings),
                "skglm": peer(
                    "skglm.SparseLogisticRegression",
                    settings=lambda X: {"alpha": 1 / X.shape[0]},
                    fit_intercept=False,
                ),
            }
        )

    def objective(self, answer, X, y):
        scores = linear_scores(answer, X)[0]
        return (np.logaddexp(0, scores) - y * scores).sum() + abs(answer[0]).sum()


def _words():
    import scipy.sparse

    generator = np.random.default_rng(0)
    X = scipy.sparse.random_array((20_000, 50_000), density=0.002, rng=0, format="csr")
    scores = X @ (generator.normal(size=50_000) * (generator.random(50_000) < 0.05)) * 3
    return {"X": X, "y": generator.binomial(1, expit(scores))}


def _targets(load, soft=False):
    def with_targets():
        X, generator = load()["X"], np.random.default_rng(1)
        scores = X[:, :3] @ generator.normal(size=(3, 10)) + generator.normal(size=(len(X), 10))
        return {
            "X": X,
            "y": np.exp(scores) / np.exp(scores).sum(1, keepdims=True) if soft else scores,
        }

    return with_targets


def jobs(Job, synthetic):
    tall = synthetic(5000, 200)
    tasks = {
        **{
            f"{name}, 5,000 x 200": (Penalised(name), tall)
            for name in PENALTIES
            if name != "nuclear"
        },
        "nuclear, 5,000 x 40 x 10": (Penalised("nuclear"), _targets(synthetic(5000, 40))),
        "sparse quantile, 5,000 x 50": (SparseQuantile(), synthetic(5000, 50)),
        "Crammer-Singer, 10,000 x 30 x 5": (CrammerSinger(), synthetic(10_000, 30, 5)),
        "Crammer-Singer, 25 x 640 x 5": (CrammerSinger(), synthetic(25, 640, 5)),
        "soft labels, 20,000 x 50 x 10": (SoftLabels(), _targets(synthetic(20_000, 50), soft=True)),
        "leave-one-out of ridge, 20,000 x 50": (LeftOut(), synthetic(20_000, 50)),
        "leave-one-out of logistic, 20,000 x 50": (LeftOut(), synthetic(20_000, 50, 2)),
        "L1 logistic, sparse 20,000 x 50,000": (SparseLogistic(), _words),
    }
    return {name: Job(*each, False, "float64") for name, each in tasks.items()}
