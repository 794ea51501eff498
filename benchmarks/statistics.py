"""Sparse models, paths, other losses, projections and tables, in the form that `tasks` sets out."""

from dataclasses import dataclass

import numpy as np

from benchmarks.tasks import indices, installed, linear_scores, ours, peer

L1 = 0.01


def grid(X, y):
    """The 100 strengths that every contender is given."""
    top = abs(X.T @ (y - y.mean())).max() / len(X)
    return top * np.geomspace(1, 1e-3 if len(X) > X.shape[1] else 1e-2, 100)


class Lasso:
    def contenders(self):
        return installed(
            {
                "jaxlin": ours(lambda jl, X, y: jl.lasso(L1)),
                "sklearn": peer("sklearn.linear_model.Lasso", alpha=L1, precompute=True),
                "skglm": peer("skglm.Lasso", alpha=L1),
            }
        )

    def penalty(self, w):
        return L1 * abs(w).sum()

    def objective(self, answer, X, y):
        return ((linear_scores(answer, X)[0] - y) ** 2).mean() / 2 + self.penalty(answer[0])


class GroupLasso(Lasso):
    def contenders(self):
        def build(jl, X, y):
            penalty = jl.penalties.group_lasso(L1, np.arange(X.shape[1]) // 4)
            return jl.linear_model(jl.losses.squared(), penalty)

        return installed(
            {"jaxlin": ours(build), "skglm": peer("skglm.GroupLasso", groups=4, alpha=2 * L1)}
        )

    def penalty(self, w):
        return 2 * L1 * np.linalg.norm(w.reshape(-1, 4), axis=1).sum()


class LassoPath:
    """The objective is the mean over the path."""

    family = "normal"

    def contenders(self):
        return installed(
            {"jaxlin": self.ours, "glum": self.glum, "sklearn": self.sklearn, "skglm": self.skglm}
        )

    def ours(self, X, y, **_):
        import jaxlin as jl

        model, strengths = (
            jl.lasso(1.0) if self.family == "normal" else jl.logistic(l1=1.0),
            grid(X, y),
        )
        return lambda: jl.path(model, X, y, strengths), lambda path: tuple(path.fits.params)

    def glum(self, X, y, **_):
        from glum import GeneralizedLinearRegressor

        settings = {
            "family": self.family,
            "l1_ratio": 1,
            "alpha": grid(X, y).tolist(),
            "alpha_search": True,
        }
        return (
            lambda: GeneralizedLinearRegressor(**settings).fit(X, y.astype(X.dtype)),
            lambda fit: (fit.coef_path_, fit.intercept_path_),
        )

    def sklearn(self, X, y, **_):
        from sklearn.linear_model import lasso_path

        def call():
            mean = X.mean(0)
            w = lasso_path(X - mean, y - y.mean(), alphas=strengths)[1].T
            return w, y.mean() - w @ mean

        strengths = grid(X, y)
        return call, tuple

    def skglm(self, X, y, **_):
        import skglm

        def call():
            kind = skglm.Lasso if self.family == "normal" else skglm.SparseLogisticRegression
            estimator, columns, found = kind(warm_start=True), np.asfortranarray(X), []
            for strength in strengths:
                estimator.set_params(alpha=strength).fit(columns, y)
                found.append((estimator.coef_.flatten(), np.squeeze(estimator.intercept_)))
            return found

        strengths = grid(X, y)
        return call, lambda found: tuple(map(np.array, zip(*found, strict=True)))

    def objective(self, answer, X, y, **_):
        w, b = (np.asarray(part, float) for part in answer)
        scores = w @ X.T + b[:, None]
        losses = (
            (scores - y) ** 2 / 2
            if self.family == "normal"
            else np.logaddexp(0, scores) - y * scores
        )
        return np.mean(losses.mean(1) + grid(X, y) * abs(w).sum(1))


class LogisticPath(LassoPath):
    family = "binomial"

    def contenders(self):
        return installed({"jaxlin": self.ours, "glum": self.glum, "skglm": self.skglm})


@dataclass
class GLM:
    loss: str

    def contenders(self):
        found = {"jaxlin": ours(lambda jl, X, y: jl.linear_model(getattr(jl.losses, self.loss)()))}
        if self.loss == "huber":
            return installed(found | {"skglm": self.skglm_huber})
        estimator = f"sklearn.linear_model.{self.loss.title()}Regressor"
        found["sklearn newton-cholesky"] = peer(estimator, alpha=0, solver="newton-cholesky")
        found["glum"] = peer("glum.GeneralizedLinearRegressor", alpha=0, family=self.loss)
        return installed(found)

    def skglm_huber(self, X, y):
        from skglm import datafits, penalties, solvers

        parts = {
            "datafit": datafits.Huber(1.0),
            "penalty": penalties.L1(0.0),
            "solver": solvers.AndersonCD(),
        }
        return peer("skglm.GeneralizedLinearEstimator", **parts)(X, y)

    def objective(self, answer, X, y):
        scores = linear_scores(answer, X)[0]
        if self.loss == "huber":
            inner = np.minimum(abs(scores - y), 1)
            return np.mean(inner * (abs(scores - y) - inner / 2))
        return np.mean(
            np.exp(scores) - y * scores if self.loss == "poisson" else y * np.exp(-scores) + scores
        )


class Quantile:
    def contenders(self):
        return installed(
            {
                "jaxlin": ours(lambda jl, X, y: jl.linear_model(jl.losses.quantile(0.9))),
                "statsmodels": self.statsmodels,
            }
        )

    def statsmodels(self, X, y):
        import statsmodels.api as sm

        return lambda: sm.QuantReg(y, sm.add_constant(X)).fit(0.9).params, lambda p: (p[1:], p[0])

    def objective(self, answer, X, y):
        residuals = y - linear_scores(answer, X)[0]
        return np.maximum(0.9 * residuals, -0.1 * residuals).mean()


class Figure:
    """A task whose contenders each compute one figure, which should agree."""

    def objective(self, answer, **_):
        return float(answer)


class LeaveOneOut(Figure):
    strengths = np.geomspace(10, 1e-6, 100)

    def contenders(self):
        return {"jaxlin": self.ours, "sklearn": self.sklearn}

    def ours(self, X, y):
        import jaxlin as jl

        return lambda: jl.ridge_loo(X, y, self.strengths), lambda result: result.mse.min()

    def sklearn(self, X, y):
        alphas = self.strengths * (len(X) - 1)
        return peer("sklearn.linear_model.RidgeCV", lambda fit: -fit.best_score_, alphas=alphas)(
            X, y
        )


class LDA:
    """The objective is the error rate on the test rows, or else on the training rows."""

    def contenders(self):
        name = "sklearn.discriminant_analysis.LinearDiscriminantAnalysis"

        def predicting(prepare):
            def prepared(X, y, X_test=None, **_):
                return prepare(X, y)[0], lambda fit: fit.predict(X if X_test is None else X_test)

            return prepared

        found = {"jaxlin": ours(lambda jl, X, y: jl.lda())}
        found |= {f"sklearn {solver}": peer(name, solver=solver) for solver in ("svd", "lsqr")}
        return {contender: predicting(prepare) for contender, prepare in found.items()}

    def objective(self, answer, y, y_test=None, **_):
        return np.mean(answer != (y if y_test is None else y_test))


class PCA:
    """The objective is the share of variance that 50 components miss."""

    def contenders(self):
        settings = {"read": lambda fit: fit.components_.T, "n_components": 50}
        return installed(
            {
                "jaxlin": ours(lambda jl, X, y: jl.pca(50), lambda fit: fit.params.w),
                "sklearn": peer("sklearn.decomposition.PCA", **settings),
                "sklearnex": peer("sklearnex.decomposition.PCA", **settings),
            }
        )

    def objective(self, answer, X, **_):
        return 1 - (X @ answer).var(0).sum() / X.var(0).sum()


class Summary(Figure):
    """The figure is the sum of the standard errors."""

    def contenders(self):
        return installed({"jaxlin": self.ours, "statsmodels": self.statsmodels})

    def ours(self, X, y):
        import jaxlin as jl

        return lambda: jl.summary(jl.fit(jl.logistic(), X, y), X, y).stderr, np.sum

    def statsmodels(self, X, y):
        import statsmodels.api as sm

        return lambda: sm.Logit(indices(y), sm.add_constant(X)).fit(disp=0).bse, np.sum


class VIF(Summary):
    def ours(self, X, y):
        import jaxlin as jl

        return lambda: jl.vif(X)["vif"], np.sum

    def statsmodels(self, X, y):
        from statsmodels.stats.outliers_influence import variance_inflation_factor

        Z = np.column_stack([X, np.ones(len(X))])
        return lambda: [variance_inflation_factor(Z, j) for j in range(X.shape[1])], np.sum
