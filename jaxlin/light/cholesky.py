"""A Cholesky factor on the host."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack


class Factor(NamedTuple):
    """Of a matrix scaled to a unit diagonal. A column of zeros leaves its weight alone."""

    upper: np.ndarray
    scale: np.ndarray
    least_pivot: float
    """The least share of a column that the ones before it do not explain; 0 with no factor."""

    @classmethod
    def of(cls, matrix: np.ndarray) -> Factor:
        scale = np.sqrt(matrix.diagonal())
        scale[scale == 0] = 1
        unit = matrix / scale / scale[:, None]
        unit.flat[:: len(unit) + 1] = 1
        try:
            # SciPy's has threads of its own, which would fight those that NumPy has left spinning.
            upper = np.linalg.cholesky(unit).T
        except np.linalg.LinAlgError:
            return cls(unit, scale, 0.0)
        least = float(upper.diagonal().min() * (scale.max() < np.inf)) ** 2
        return cls(upper, scale, least if least > 0 else 0.0)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """For a vector, or for each row of a matrix."""
        return lapack.dpotrs(self.upper, (rhs / self.scale).T)[0].T / self.scale

    @property
    def amplification(self) -> float:
        """About by how much a solve magnifies the rounding of the matrix's entries."""
        reciprocal = self.least_pivot and lapack.dpocon(self.upper, 1.0)[0]
        return 1 / reciprocal if reciprocal else np.inf
