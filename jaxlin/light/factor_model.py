"""A stand-in for a GLM's Hessian whose columns are uncorrelated but for a few common factors."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.problems.preconditioners import Diagonal

_MOST_FACTORS = 8


class Woodbury(NamedTuple):
    """The inverse of a diagonal, less `correction @ correction.T`."""

    diagonal: Diagonal
    correction: np.ndarray
    least_pivot: float = 1.0

    def solve(self, rhs: Any) -> Any:
        return self.diagonal.solve(rhs) - self.correction @ (rhs @ self.correction)


class FactorModel(NamedTuple):
    """The rows' covariance is about `diag(variance) + loadings @ loadings.T`."""

    mean: np.ndarray
    variance: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, mean: np.ndarray) -> FactorModel | None:
        """From a sample of rows, unless their other correlations are more than chance gives."""
        rows, width = sample.shape
        apart = (sample - mean.astype(sample.dtype)) / rows**0.5
        similarity = _similarity(apart)
        basis = np.linalg.qr(similarity @ (similarity @ similarity[:, :_MOST_FACTORS]))[0]
        values, vectors = np.linalg.eigh(basis.T @ similarity @ basis)
        # Chance gives eigenvalues up to the edge of the Marchenko-Pastur law.
        scores = basis @ vectors[:, values > 2 * (1 + (width / rows) ** 0.5) ** 2]
        loadings = apart.T @ scores
        if scores.size:
            apart -= scores @ loadings.T
            similarity = _similarity(apart)
        is_chance = np.square(similarity).sum() / width - width / rows < 2
        return cls(mean, np.square(apart).sum(0), loadings) if is_chance else None

    def inverse(self, curvature: float, ridge: np.ndarray) -> Woodbury:
        """Of the Hessian whose rows have this curvature in all. The intercept comes last."""
        diagonal: Any = curvature * np.pad(self.variance, (0, 1), constant_values=1) + ridge
        scaled = self.loadings / diagonal[:-1, None]
        core = np.eye(scaled.shape[1]) / curvature + self.loadings.T @ scaled
        correction = np.linalg.solve(np.linalg.cholesky(core), scaled.T).T
        mean: Any = self.mean
        return Woodbury(
            Diagonal(mean, diagonal, False), np.vstack([correction, -mean @ correction])
        )


def _similarity(apart: np.ndarray) -> np.ndarray:
    """Between the rows. It has the eigenvalues of the columns' correlation matrix."""
    units = apart / np.maximum(np.linalg.norm(apart, axis=0), np.finfo(apart.dtype).tiny)
    return units @ units.T
