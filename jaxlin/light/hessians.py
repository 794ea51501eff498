"""Factors of a large GLM's Hessian, as rough as will do: from a sample, and in float32.

A softmax gets a matrix for each class, as in `preconditioners.Blocks`.
"""

import enum
from typing import Any, NamedTuple

import numpy as np

from jaxlin.light.cholesky import Factor
from jaxlin.light.factor_model import FactorModel
from jaxlin.light.glm import LEAST_FLOAT32_PIVOT
from jaxlin.light.outcome import require
from jaxlin.light.passes import Passes
from jaxlin.light.rows import NARROW, product

_ROWS_A_COLUMN, _LEAST_SAMPLE = 30, 2048
_DEAR = 3
"""A Hessian that costs more passes than this is not worth having where a factor model holds."""
_ENTRIES_AT_ONCE = 2**19


class Care(enum.IntEnum):
    FACTOR_MODEL = 0
    SAMPLED = 1
    WHOLE = 2
    FLOAT64 = 3


class Inverse(NamedTuple):
    factors: list[Any]

    @property
    def least_pivot(self) -> float:
        return min(each.least_pivot for each in self.factors)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        solved = np.array([each.solve(row) for each, row in zip(self.factors, rhs, strict=True)])
        return solved - solved.mean(0) if len(solved) > 1 else solved


class Hessians:
    def __init__(self, passes: Passes) -> None:
        self.passes, self.glm, self.width = passes, passes.glm, len(passes.glm.ridge)
        count = passes.rows.count
        self.sample = max(_ROWS_A_COLUMN * self.width, _LEAST_SAMPLE)
        # A sample would miss the few rows that carry a rare category.
        self.some = np.concatenate([Z[:: max(count // 256, 1)] for _, Z in passes.blocks])
        is_even = (self.some != np.sort(self.some[:5], 0)[2 * (count > 2)]).mean(0).min() > 1 / 20
        self.least_care = Care.SAMPLED if is_even and 2 * self.sample < count else Care.WHOLE
        is_dear = is_even and self.cost(self.least_care) > _DEAR
        self.model = FactorModel.of(self.some, self._mean()) if is_dear else None
        self.first_care = self.least_care if self.model is None else Care.FACTOR_MODEL

    def _mean(self) -> np.ndarray:
        """The errors of a sample's means would add up over the columns, so these are exact."""
        return self.passes.pulled(self.glm.data.weights[None])[0, :-1] * self.glm.rows.intercept

    def cost(self, care: Care) -> float:
        """About how many passes over the rows a factor takes as long as."""
        glm, width, count = self.glm, self.width, self.glm.rows.count
        rows = self.sample if care == Care.SAMPLED else count
        work = rows * width * (3 + width / 40) + width**3 / 20
        return glm.scores * work / (count * glm.row_cost) * 8 / glm.rows.dtype.itemsize

    def error(self, care: Care) -> float:
        """About what share of the gradient a step by such a factor leaves, at best."""
        sampling = (self.width / self.sample) ** 0.5 if care == Care.SAMPLED else 0
        return max(sampling, 0.3 * (self.glm.scores > 1))

    def inverse(self, curvatures: np.ndarray, care: Care) -> Inverse:
        """With more care from now on, if the factor is too near singular for less."""
        # A loss that is not convex may have several minima, on which the solvers must agree.
        require(curvatures.min() >= 0 and curvatures.any(1).all())
        if care == Care.FACTOR_MODEL and self.model is not None:
            return Inverse([self.model.inverse(each, self.glm.ridge) for each in curvatures.sum(1)])
        care, ridge = max(care, self.least_care), np.diag(self.glm.ridge)
        spacings = curvatures.sum(1) / self.sample

        def on_block(block: tuple[slice, np.ndarray]) -> tuple[Any, ...]:
            pairs = zip(curvatures[:, block[0]], spacings, strict=True)
            return tuple(self._gram(block[1], *pair, care) for pair in pairs)

        grams = self.glm.rows.summed(on_block, self.passes.blocks)
        found = Inverse([Factor.of(each + ridge) for each in grams])
        if found.least_pivot > LEAST_FLOAT32_PIVOT or care == Care.FLOAT64:
            return found
        self.least_care = Care(care + 1)
        return self.inverse(curvatures, care)

    def _gram(self, Z: np.ndarray, curvature: np.ndarray, spacing: float, care: Care) -> Any:
        if care == Care.SAMPLED:
            # Each row is drawn in proportion to its curvature, so those that matter are.
            ladder = np.cumsum(np.minimum(curvature / spacing, 1), dtype=np.float64)
            drawn = np.searchsorted(ladder, np.arange(0.5, ladder[-1]))
            Z, curvature = Z[drawn], np.maximum(curvature[drawn], spacing)
        dtype = np.float64 if care == Care.FLOAT64 else np.float32
        order: Any = "F" if Z.shape[1] < NARROW or Z.strides[0] < Z.strides[1] else "C"
        step = max(_ENTRIES_AT_ONCE // self.width, 2 * self.width)
        total = np.zeros((self.width, self.width), dtype)
        for first in range(0, len(Z), step):
            roots = np.sqrt(curvature[first : first + step], dtype=dtype)
            A = np.empty((len(roots), self.width), dtype, order)
            A[:, :-1], A[:, -1] = Z[first : first + step], self.glm.rows.intercept
            A *= roots[:, None]
            total += product(A.T, A)
        return total
