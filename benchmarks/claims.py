"""Insurance models on a frame with categories of hundreds of levels, beside glum."""

from functools import partial

import numpy as np
from scipy.special import xlogy

from benchmarks.tasks import coefficients, installed

LEVELS = {"region": 300, "vehicle": 500, "job": 100, "cover": 8}
NUMBERS = 6


def policies(rows=500_000, seed=0):
    """Each row's numbers, categories, years of exposure, count of claims, and their amount."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, NUMBERS)) + generator.normal(size=(rows, 1)) / 2
    scores, codes = X @ generator.normal(size=NUMBERS) / 8 - 1, []
    for count in LEVELS.values():
        shares = 1 / (np.arange(count) + 10)
        codes.append(generator.choice(count, rows, p=shares / shares.sum()))
        scores += (generator.normal(size=count) / 4 * (generator.random(count) < 0.4))[codes[-1]]
    years = generator.uniform(0.2, 2, rows)
    counts = generator.poisson(years * np.exp(scores) * generator.gamma(2, 0.5, rows))
    return {
        "X": X * 10 + 40,
        "codes": np.column_stack(codes),
        "years": years,
        "counts": counts.astype(float),
        "amounts": generator.gamma(2 * counts, 0.5),
    }


def as_frame(X, codes):
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("x")
    for (name, count), own in zip(LEVELS.items(), codes.T, strict=True):
        frame[name] = pd.Categorical.from_codes(own, [f"{name} {k:03}" for k in range(count)])
    return frame


class Claims:
    """One fit with a weak ridge. The objective is the mean deviance plus that."""

    ridge = 1e-5

    def __init__(self, family):
        self.is_tweedie = family == "Tweedie"

    def contenders(self):
        return installed({"jaxlin": self.ours, "glum": self.glum})

    def ours(self, X, codes, years, counts, amounts):
        import jaxlin as jl

        loss = jl.losses.tweedie(1.5) if self.is_tweedie else jl.losses.negative_binomial(0.5)
        model = jl.pipeline(jl.one_hot(), jl.linear_model(loss, jl.penalties.l2(self.ridge)))
        frame, y = as_frame(X, codes), amounts if self.is_tweedie else counts
        return lambda: jl.fit(model, frame, y, extras={"exposure": years}), lambda fit: tuple(
            fit.params[-1]
        )

    def glum(self, X, codes, years, counts, amounts):
        import glum

        family = (
            glum.TweedieDistribution(1.5)
            if self.is_tweedie
            else glum.NegativeBinomialDistribution(0.5)
        )
        estimator = glum.GeneralizedLinearRegressor(family=family, alpha=self.ridge, l1_ratio=0)
        frame, y = as_frame(X, codes), amounts if self.is_tweedie else counts
        return lambda: estimator.fit(frame, y, offset=np.log(years)), coefficients

    def objective(self, answer, X, codes, years, counts, amounts):
        mean = years * np.exp(scores_of(answer, X, codes))
        if self.is_tweedie:
            losses = 2 * (amounts**0.5 - mean**0.5) ** 2 / mean**0.5
        else:
            losses = xlogy(counts, counts / mean) - (counts + 2) * np.log((counts + 2) / (mean + 2))
        return losses.mean() + self.ridge * (answer[0] ** 2).sum() / 2


def scores_of(answer, X, codes):
    w, b = answer
    firsts = NUMBERS + np.cumsum([0, *LEVELS.values()])[:-1]
    return X @ w[:NUMBERS] + w[codes + firsts].sum(1) + b


class ClaimsSearch:
    """An elastic-net Poisson path of 20 strengths on five folds, and the refit of the best."""

    strengths = np.geomspace(1e-2, 1e-5, 20)

    def contenders(self):
        peers = {f"glum n_jobs={jobs}": partial(self.glum, jobs) for jobs in (1, 2)}
        return installed({"jaxlin": self.ours, **peers})

    def ours(self, X, codes, years, counts, **_):
        import jaxlin as jl

        def build(strength):
            model = jl.linear_model(jl.losses.poisson(), jl.penalties.elastic_net(strength))
            return jl.pipeline(jl.one_hot(), model)

        frame, folds, grid = as_frame(X, codes), np.arange(len(X)) % 5, {"strength": self.strengths}
        return (
            lambda: jl.grid_search(build, frame, counts, grid, folds, extras={"exposure": years}),
            lambda search: (*search.best.params[-1], search.values["strength"]),
        )

    def glum(self, jobs, X, codes, years, counts, **_):
        import glum
        from sklearn.model_selection import PredefinedSplit

        settings = {"alphas": self.strengths, "cv": PredefinedSplit(np.arange(len(X)) % 5)}
        estimator = glum.GeneralizedLinearRegressorCV(
            family="poisson", l1_ratio=0.5, n_jobs=jobs, **settings
        )
        frame = as_frame(X, codes)
        return (
            lambda: estimator.fit(frame, counts, offset=np.log(years)),
            lambda fit: (*coefficients(fit), fit.alpha_),
        )

    def objective(self, answer, X, codes, years, counts, **_):
        (w, _, strength), mean = answer, years * np.exp(scores_of(answer[:2], X, codes))
        losses = xlogy(counts, counts / mean) - counts + mean
        return losses.mean() + strength * (abs(w) + w**2 / 2).sum() / 2


class Study:
    """A Poisson model with splines, and its errors in 1,000 clusters. It is judged by their sum."""

    def contenders(self):
        return installed({"jaxlin": self.ours, "statsmodels": self.statsmodels})

    def ours(self, X, years, counts, **_):
        import jaxlin as jl

        model, extras = (
            jl.pipeline(jl.splines(5), jl.linear_model(jl.losses.poisson())),
            {"offset": np.log(years)},
        )

        def call():
            fit = jl.fit(model, X, counts, extras=extras)
            return jl.summary(fit, X, counts, extras=extras, groups=np.arange(len(X)) % 1000)

        return call, lambda summary: summary.stderr

    def statsmodels(self, X, years, counts, **_):
        import statsmodels.api as sm
        from scipy.interpolate import BSpline

        def basis(x):
            knots = np.pad(np.quantile(x, np.linspace(0, 1, 4)), 3, "edge")
            return BSpline.design_matrix(x, knots, 3).toarray()[:, 1:]

        def call():
            Z = sm.add_constant(np.hstack([*map(basis, X.T)]))
            model = sm.GLM(counts, Z, sm.families.Poisson(), offset=np.log(years))
            return model.fit(cov_type="cluster", cov_kwds={"groups": np.arange(len(X)) % 1000})

        return call, lambda fit: fit.bse

    def objective(self, answer, **_):
        return answer.sum()


def jobs(Job):
    tasks = {
        "Tweedie, frame of 500,000": Claims("Tweedie"),
        "negative binomial, frame of 500,000": Claims("negative binomial"),
        "elastic-net Poisson search, frame of 500,000": ClaimsSearch(),
    }
    found = {name: Job(task, policies, False, "float64") for name, task in tasks.items()}
    study = Job(Study(), partial(policies, 100_000), False, "float64")
    return found | {"splines and clustered errors, 100,000 x 6": study}
