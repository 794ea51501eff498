"""Linear discriminant analysis."""

from typing import Any, Self

import numpy as np
from sklearn import discriminant_analysis

import jaxlin as jl
from jaxlin.sklearn._base import Rows, validating_parameters
from jaxlin.sklearn._linear import LinearClassifier


class LinearDiscriminantAnalysis(
    LinearClassifier, discriminant_analysis.LinearDiscriminantAnalysis
):
    """scikit-learn's `LinearDiscriminantAnalysis`, fitted by `jaxlin.lda`."""

    @property
    def _is_spherical(self) -> bool:
        return self.shrinkage not in (None, "auto", 0)

    def _model(self, rows: Rows) -> Any:
        shrinkage = "ledoit_wolf" if self.shrinkage == "auto" else self.shrinkage
        model = jl.lda(shrinkage, self.n_components, self.priors, spherical=self._is_spherical)
        if self.solver == "svd" or self.priors is None:
            return model
        if np.shape(self.priors) != self.classes_.shape:
            raise ValueError(f"priors needs one entry for each of the {len(self.classes_)} classes")
        # The other solvers pool the classes' covariances by their priors, not by their sizes.
        shares = np.bincount(rows.y) / len(rows.y)
        class_weight = np.divide(self.priors, np.sum(self.priors) * shares)
        return jl.lda(
            shrinkage, self.n_components, class_weight=class_weight, spherical=self._is_spherical
        )

    @validating_parameters
    def fit(self, X: Any, y: Any) -> Self:
        """Fits Gaussian classes with one covariance, and Fisher's projection."""
        if self.covariance_estimator is not None:
            self._refuse("covariance_estimator", "use shrinkage")
        if self.solver == "svd" and self._chosen("tol") is not None:
            self._refuse("tol", "small singular values are not cut off; use shrinkage")
        rows = self._read_classes(X, y, None, accept_sparse=False, ensure_min_samples=2)
        if len(rows.y) == len(self.classes_):
            raise ValueError("The number of samples must be more than the number of classes.")
        fit, dtype = self._solve(self._model(rows), rows, tol=None), rows.X.dtype
        (w, b), details = fit.params, fit.details

        self.means_, self.priors_ = details.means.astype(dtype), details.priors.astype(dtype)
        self.xbar_, self.scalings_ = self.priors_ @ self.means_, w.astype(dtype)
        self._max_components = self._n_features_out = self.n_components or w.shape[1]
        self.explained_variance_ratio_ = details.explained_variance_ratio[: self._max_components]
        if self.store_covariance or self.solver != "svd":
            pooled = details.within_scatter / details.counts.sum()
            variances = np.diag(pooled)
            if self._is_spherical:
                variances = np.full_like(variances, variances.mean())
            self.covariance_ = pooled + details.shrinkage * (np.diag(variances) - pooled)

        # In the projection the classes are unit spheres, so their scores are linear in it.
        centres = details.means @ w + b
        coef = centres @ w.T
        intercept = centres @ b - (centres**2).sum(1) / 2 + np.log(details.priors)
        if len(self.classes_) == 2:
            coef, intercept = coef[1] - coef[0], intercept[1] - intercept[0]
        self._keep(coef, intercept, dtype)
        return self
