"""The smaller parts of an applied study, and further estimators beside scikit-learn's own."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from benchmarks.estimators import error, predicting
from benchmarks.studies import Metric
from benchmarks.tasks import coefficients, installed, linear_scores, peer


@dataclass
class Counterpart:
    """The objective is the training error or, for one class, the share of rows outside."""

    module: str
    name: str
    settings: dict = field(default_factory=dict)

    def contenders(self):
        homes = {"jaxlin.sklearn": "jaxlin.sklearn", "sklearn": f"sklearn.{self.module}"}
        return {
            label: predicting(peer(f"{home}.{self.name}", **self.settings))
            for label, home in homes.items()
        }

    def objective(self, answer, y, **_):
        return np.mean(answer < 0) if self.name == "OneClassSVM" else error(answer, y)


class Successes:
    """Out of 1 to 20 trials a row."""

    def contenders(self):
        return installed({"jaxlin": self.ours, "statsmodels": self.statsmodels, "glum": self.glum})

    def ours(self, X, y, trials):
        import jaxlin as jl

        model = jl.linear_model(jl.losses.binomial())
        return lambda: jl.fit(model, X, y, extras={"trials": trials}), lambda fit: (*fit.params,)

    def statsmodels(self, X, y, trials):
        import statsmodels.api as sm

        def call():
            return sm.GLM(np.c_[y, trials - y], sm.add_constant(X), sm.families.Binomial()).fit()

        return call, lambda fit: (fit.params[1:], fit.params[0])

    def glum(self, X, y, trials):
        import glum

        estimator = glum.GeneralizedLinearRegressor(family="binomial", alpha=0)
        return lambda: estimator.fit(X, y / trials, trials), coefficients

    def objective(self, answer, X, y, trials):
        scores = linear_scores(answer, X)[0]
        return (trials * np.logaddexp(0, scores) - y * scores).mean()


class TimeSearch:
    """Ten strengths of a Poisson model on five folds in time order. It is judged by its refit."""

    strengths = np.geomspace(1, 1e-4, 10)

    def contenders(self):
        return {"jaxlin": self.ours, "sklearn GridSearchCV": self.sklearn}

    def ours(self, X, y):
        import jaxlin as jl

        def build(l2):
            return jl.linear_model(jl.losses.poisson(), jl.penalties.l2(l2))

        return (
            lambda: jl.grid_search(build, X, y, {"l2": self.strengths}, jl.time_folds(5)),
            lambda search: np.asarray(search.best.predict(X)),
        )

    def sklearn(self, X, y):
        from sklearn.linear_model import PoissonRegressor
        from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

        settings = {"cv": TimeSeriesSplit(5), "scoring": "neg_mean_poisson_deviance"}
        search = GridSearchCV(PoissonRegressor(), {"alpha": self.strengths}, **settings)
        return lambda: search.fit(X, y), lambda fitted: fitted.predict(X)

    def objective(self, answer, y, **_):
        return error(answer, y)


def _drawn(load, draw):
    """With what `draw(generator, scores)` gives in place of `y`."""

    def loaded():
        X, generator = load()["X"], np.random.default_rng(2)
        scores = X @ generator.normal(size=X.shape[1]) / 2 / X.shape[1] ** 0.5
        return {"X": X} | draw(generator, scores)

    return loaded


def _amounts(generator, scores):
    return {"y": generator.gamma(2, np.exp(scores) / 2)}


def _successes(generator, scores):
    trials = generator.integers(1, 21, len(scores))
    return {"y": generator.binomial(trials, expit(scores)) * 1.0, "trials": trials * 1.0}


def _several(generator, scores):
    return {"y": scores[:, None] * np.arange(5) + generator.normal(size=(len(scores), 5))}


def jobs(Job, synthetic):
    tall, few, linear = synthetic(100_000, 20), synthetic(4000, 20), "linear_model"
    amounts, classes = _drawn(tall, _amounts), synthetic(100_000, 20, 3)
    million = _drawn(synthetic(1_000_000, 1), _amounts)
    tasks = {
        "binomial counts, 100,000 x 20": (Successes(), _drawn(tall, _successes)),
        "Poisson search in time order, 100,000 x 20": (TimeSearch(), amounts),
        "deviance, 1,000,000 rows": (
            Metric("gamma_deviance", "mean_gamma_deviance", np.exp),
            million,
        ),
        "pinball, 1,000,000 rows": (Metric("pinball", "mean_pinball_loss", np.exp), million),
    }
    for module, name, load, settings in [
        (linear, "PoissonRegressor", amounts, {"alpha": 1e-3}),
        (linear, "GammaRegressor", amounts, {"alpha": 1e-3}),
        (linear, "TweedieRegressor", amounts, {"alpha": 1e-3, "power": 1.5}),
        (linear, "RidgeClassifier", classes, {}),
        (linear, "RidgeClassifierCV", classes, {}),
        (linear, "MultiTaskLasso", _drawn(tall, _several), {"alpha": 0.05}),
        (linear, "QuantileRegressor", few, {"alpha": 0.01}),
        ("svm", "LinearSVR", few, {}),
        ("svm", "OneClassSVM", few, {}),
        ("kernel_ridge", "KernelRidge", few, {"kernel": "rbf"}),
    ]:
        rows = 4000 if load is few else 100_000
        tasks[f"{name}, {rows:,} x 20"] = Counterpart(module, name, settings), load
    return {name: Job(*each, False, "float64") for name, each in tasks.items()}
