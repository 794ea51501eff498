"""Searches, samplers, metrics and batches of fits, in the form that `tasks` sets out."""

import itertools
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.statistics import grid
from benchmarks.tasks import Logistic, coefficients, indices, installed, jitted


def fold_numbers(y):
    return np.random.default_rng(0).permutation(len(y)) % 5


def splits(y):
    folds = fold_numbers(y)
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(5)]


def with_jobs(name, prepare):
    """A peer on one process, whose BLAS has both cores, and on two."""
    return {
        f"{name}, n_jobs={jobs}": lambda jobs=jobs, **arrays: prepare(jobs, **arrays)
        for jobs in (1, 2)
    }


class Search:
    """Five folds and a refit. The objective is the best mean loss on the folds."""

    def ours(self, X, y, **_):
        import jaxlin as jl

        folds, (build, values, metric) = fold_numbers(y), self.setup(jl, X, y)

        def read(search):
            return 1 - search.mean.max() if metric == "accuracy" else search.mean.min()

        return lambda: jl.grid_search(build, X, y, values, folds, metric, progress=False), read

    def objective(self, answer, **_):
        return answer


class LassoSearch(Search):
    def setup(self, jl, X, y):
        return jl.lasso, {"l1": grid(X, y)}, "mse"

    def contenders(self):
        def sklearn(jobs, X, y, **_):
            from sklearn.linear_model import LassoCV

            peer = LassoCV(alphas=grid(X, y), cv=splits(y), n_jobs=jobs)
            return lambda: peer.fit(X, y), lambda fit: fit.mse_path_.mean(1).min()

        return {"jaxlin": self.ours, **with_jobs("sklearn LassoCV", sklearn)}


class PipelineSearch(Search):
    costs = np.array([1e-3, 1e-2, 1e-1, 1])

    def setup(self, jl, X, y):
        def build(C):
            return jl.pipeline(jl.standardize(), jl.logistic(l2=1.25 / (C * len(X))))

        return build, {"C": self.costs}, "log_loss"

    def contenders(self):
        def sklearn(jobs, X, y, **_):
            from sklearn.linear_model import LogisticRegression
            from sklearn.model_selection import GridSearchCV
            from sklearn.pipeline import make_pipeline
            from sklearn.preprocessing import StandardScaler

            model = make_pipeline(StandardScaler(), LogisticRegression())
            values = {"logisticregression__C": self.costs}
            peer = GridSearchCV(model, values, cv=splits(y), scoring="neg_log_loss", n_jobs=jobs)
            return lambda: peer.fit(X, y), lambda fit: -fit.best_score_

        return {"jaxlin": self.ours, **with_jobs("sklearn GridSearchCV", sklearn)}


class LogisticSearch(Search):
    costs = np.geomspace(1e-4, 1e4, 10)

    def setup(self, jl, X, y):
        return lambda C: jl.logistic(l2=1.25 / (C * len(X))), {"C": self.costs}, "log_loss"

    def contenders(self):
        def sklearn(solver):
            def prepare(jobs, X, y, **_):
                from sklearn.linear_model import LogisticRegressionCV

                peer = LogisticRegressionCV(
                    Cs=self.costs,
                    cv=splits(y),
                    scoring="neg_log_loss",
                    solver=solver,
                    n_jobs=jobs,
                    max_iter=1000,
                )
                return lambda: peer.fit(
                    X, y
                ), lambda fit: -next(iter(fit.scores_.values())).mean(0).max()

            return with_jobs(f"sklearn LogisticRegressionCV {solver}", prepare)

        return {"jaxlin": self.ours, **sklearn("lbfgs"), **sklearn("newton-cholesky")}


class KernelSearch(Search):
    def values(self, X):
        return {"C": [0.3, 1, 3, 10, 30], "gamma": np.array([0.1, 0.3, 1, 3]) / X.shape[1]}

    def setup(self, jl, X, y):
        return lambda C, gamma: jl.kernel_svm(jl.kernels.rbf(gamma), C), self.values(X), "accuracy"

    def contenders(self):
        def peer(library):
            def prepare(jobs, X, y, **_):
                from sklearn.model_selection import GridSearchCV

                svc = __import__(f"{library}.svm").svm.SVC()
                search = GridSearchCV(svc, self.values(X), cv=splits(y), n_jobs=jobs)
                return lambda: search.fit(X, y), lambda fit: 1 - fit.best_score_

            return lambda **arrays: prepare(2, **arrays), lambda **arrays: prepare(1, **arrays)

        both, one = peer("sklearnex")
        return installed(
            {
                "jaxlin": self.ours,
                "sklearn n_jobs=2": peer("sklearn")[0],
                "sklearnex n_jobs=1": one,
                "sklearnex n_jobs=2": both,
            }
        )


class Smote:
    """The objective is the largest class's share."""

    def contenders(self):
        def ours(X, y):
            import jaxlin as jl

            return lambda: jl.resample(jl.smote(), X, y), lambda result: result.y

        def imblearn(X, y):
            from imblearn.over_sampling import SMOTE

            return lambda: SMOTE(random_state=0).fit_resample(X, y), lambda result: result[1]

        return {"jaxlin": ours, "imblearn": imblearn}

    def objective(self, labels, **_):
        return np.bincount(indices(labels)).max() / len(labels)


class EasyEnsemble:
    """Ten logistic members. The objective is one less the balanced accuracy."""

    def contenders(self):
        def ours(X, y):
            import jaxlin as jl

            model = jl.easy_ensemble(jl.logistic(l2=0.5 / np.bincount(indices(y)).min()))
            return lambda: jl.fit(model, X, y), lambda fit: fit.predict(X)

        def imblearn(jobs, X, y):
            from imblearn.ensemble import EasyEnsembleClassifier
            from sklearn.linear_model import LogisticRegression

            member = LogisticRegression(solver="newton-cholesky")
            peer = EasyEnsembleClassifier(10, member, random_state=0, n_jobs=jobs)
            return lambda: peer.fit(X, y), lambda fit: fit.predict(X)

        return {"jaxlin": ours, **with_jobs("imblearn", imblearn)}

    def objective(self, predicted, X, y):
        return np.mean([np.mean(predicted[y == label] != label) for label in np.unique(y)])


@dataclass
class Metric:
    """Of the first feature as a score. The objective is the metric itself."""

    ours: str
    theirs: str
    link: object = np.copy

    def contenders(self):
        def contender(module, name):
            def prepare(X, y):
                function = getattr(__import__(module).metrics, name)
                output = self.link(X[:, 0]) if self.ours != "f1" else (X[:, 0] > 0).astype(y.dtype)
                return lambda: function(y, output), float

            return prepare

        return {
            "jaxlin": contender("jaxlin", self.ours),
            "sklearn": contender("sklearn.metrics", self.theirs),
        }

    def objective(self, answer, **_):
        return answer


class Bootstrap:
    """200 logistic refits. The objective is their mean, each on its own sample."""

    def counts(self, X):
        return np.random.default_rng(0).poisson(size=(200, len(X))).astype(X.dtype)

    def contenders(self):
        def ours(X, y):
            import jax

            import jaxlin as jl

            def refit(X, y, weights):
                return jl.fit(jl.logistic(l2=1 / weights.sum()), X, y, weights=weights).params

            call = jitted(jax.vmap(refit, (None, None, 0)), X, y, self.counts(X))
            return call, lambda fits: [*zip(*fits, strict=True)]

        def looped(X, y):
            from sklearn.linear_model import LogisticRegression

            peer, counts = LogisticRegression(solver="newton-cholesky"), self.counts(X)
            return lambda: [coefficients(peer.fit(X, y, weights)) for weights in counts], list

        return {"jaxlin": ours, "sklearn loop": looped}

    def objective(self, answer, X, y):
        samples = (np.repeat(np.arange(len(X)), k.astype(int)) for k in self.counts(X))
        return np.mean(
            [
                Logistic().objective(fit, X[rows], y[rows])
                for fit, rows in zip(answer, samples, strict=True)
            ]
        )


class Probes:
    """A logistic fit for each layer at ten strengths. The objective is their mean."""

    strengths = np.geomspace(1, 1e-3, 10)

    def contenders(self):
        def ours(X, y):
            import jax

            import jaxlin as jl

            def layer(rows):
                return jl.path(jl.logistic(l2=1.0), *rows, self.strengths).fits.params

            return jitted(lambda X, y: jax.lax.map(layer, (X, y)), X, y), lambda p: [
                *zip(p.w.reshape(-1, X.shape[2]), p.b.ravel(), strict=True)
            ]

        def looped(X, y):
            from sklearn.linear_model import LogisticRegression

            def call():
                jobs = itertools.product(zip(X, y, strict=True), 1 / self.strengths / X.shape[1])
                with threadpool_limits(1):  # Tens of times faster than with more.
                    return [coefficients(LogisticRegression(C=C).fit(*rows)) for rows, C in jobs]

            return call, list

        return {"jaxlin": ours, "sklearn loop": looped}

    def objective(self, answer, X, y):
        jobs = itertools.product(zip(X, y, strict=True), 1 / self.strengths / X.shape[1])
        return np.mean(
            [Logistic(C).objective(fit, *rows) for fit, (rows, C) in zip(answer, jobs, strict=True)]
        )
