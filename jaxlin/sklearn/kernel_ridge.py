"""Kernel ridge regression."""

from typing import Any, Self

import numpy as np
from sklearn import kernel_ridge

import jaxlin as jl
from jaxlin.sklearn._base import Adapter, Rows, validating_parameters


class KernelRidge(Adapter, kernel_ridge.KernelRidge):
    """scikit-learn's `KernelRidge`, fitted by `jaxlin.kernel_ridge` on its own kernels."""

    def _coefficients(self, rows: Rows, alpha: float) -> np.ndarray:
        """For the kernel matrix `rows.X`: (rows, targets), from fits that have an intercept."""
        model = jl.kernel_ridge(jl.kernels.precomputed(), alpha / rows.total)

        def solved(y: np.ndarray) -> Any:
            return self._solve(model, rows._replace(y=y), tol=1e-10).params

        # Even coefficients add up to 1 and the fit's to 0, so they differ by a constant's.
        weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
        fitted, level = solved(rows.X @ weights / rows.total + alpha / rows.total)
        constant = (weights / rows.total - fitted) / level
        return np.column_stack([own + b * constant for own, b in map(solved, rows.y.T)])

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves `(K + alpha / sample_weight) @ dual_coef_ = y`."""
        rows = self._read_values(X, y, sample_weight, multi_output=True, ensure_all_finite=True)
        if not np.all(self.alpha):
            self._refuse("alpha", "it must be positive")
        targets = rows.y.reshape(len(rows.y), -1).astype(float)
        alphas, own = (
            np.ravel(self.alpha),
            rows._replace(X=np.asarray(self._get_kernel(rows.X), float)),
        )
        parts = np.split(targets, targets.shape[1], 1) if len(alphas) > 1 else [targets]
        each = [
            self._coefficients(own._replace(y=a), b) for a, b in zip(parts, alphas, strict=True)
        ]
        self.dual_coef_ = np.hstack(each).reshape(rows.y.shape).astype(rows.X.dtype)
        self.X_fit_ = rows.X
        return self
