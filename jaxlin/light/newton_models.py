"""The quadratic of a proximal Newton step, as a matrix or by products.

The intercept is eliminated, which centres the columns on their mean under the curvature.
"""

import numpy as np

from jaxlin.light.active_set import ActiveSet
from jaxlin.light.columns import Columns, Scattered
from jaxlin.light.outcome import require

_MOST_PRODUCTS = 300


def least_subgradient(w: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """Its size, for each weight."""
    return np.maximum(abs(gradient + l1 * np.sign(w)) - l1 * (w == 0), 0)


class Quadratic:
    is_singular = False

    def __init__(self, columns: Columns, curvature: np.ndarray, intercept: bool) -> None:
        self.columns, self.curvature, self.total = columns, curvature, curvature.sum()
        self.mean = columns.pulled(curvature) / self.total * intercept

    def penalise(self, l1: np.ndarray, l2: np.ndarray) -> None:
        self.l1, self.l2 = l1, l2

    def minimum(
        self, w: np.ndarray, gradient: np.ndarray, sizes: np.ndarray, error: float, aim: float
    ) -> np.ndarray:
        """From `w`, whose least subgradient is `error` times `sizes`, on the way to `aim` times."""
        raise NotImplementedError


class ByMatrix(Quadratic):
    faces: ActiveSet

    def __init__(self, columns: Columns, curvature: np.ndarray, intercept: bool) -> None:
        super().__init__(columns, curvature, intercept)
        self.gram = columns.gram(curvature)
        self.gram -= np.outer(self.mean * self.total, self.mean)
        self.diagonal = np.maximum(self.gram.diagonal(), 0)

    def penalise(self, l1: np.ndarray, l2: np.ndarray) -> None:
        if hasattr(self, "faces") and np.array_equal(l2, self.l2):
            self.faces.l1 = l1
        else:
            np.fill_diagonal(self.gram, self.diagonal + l2)
            self.faces = ActiveSet(self.gram, l1, np.inf if l2.all() else self.columns.count)
        super().penalise(l1, l2)

    def minimum(
        self, w: np.ndarray, gradient: np.ndarray, sizes: np.ndarray, error: float, aim: float
    ) -> np.ndarray:
        found = self.faces.minimum(w, -gradient, aim / 4 * sizes)
        self.is_singular = self.faces.is_singular
        return found


class ByProducts(Quadratic):
    """For many sparse columns, which are seldom much correlated."""

    def __init__(self, columns: Columns, curvature: np.ndarray, intercept: bool) -> None:
        require(isinstance(columns, Scattered))
        assert isinstance(columns, Scattered)
        super().__init__(columns, curvature, intercept)
        squares = columns.squares(curvature)
        self.variances = np.maximum(squares - self.total * self.mean**2, 1e-12 * squares)

    def _times(self, v: np.ndarray) -> np.ndarray:
        scores = self.columns.times(v) - self.mean @ v
        return self.columns.pulled(self.curvature * scores) + self.l2 * v

    def minimum(
        self, w: np.ndarray, gradient: np.ndarray, sizes: np.ndarray, error: float, aim: float
    ) -> np.ndarray:
        diagonal = self.variances + self.l2
        diagonal[diagonal == 0] = 1
        allowed = max(min(error**1.3, error / 4), aim / 3) * sizes
        method = self._accelerated if self.l1.any() else self._conjugate
        return method(w, gradient, diagonal, allowed)

    def _conjugate(
        self, w: np.ndarray, slope: np.ndarray, diagonal: np.ndarray, allowed: np.ndarray
    ) -> np.ndarray:
        direction, size = -slope / diagonal, slope @ (slope / diagonal)
        for _ in range(_MOST_PRODUCTS):
            bent = self._times(direction)
            if not (curvature := direction @ bent) > 0:
                break
            w, slope = w + size / curvature * direction, slope + size / curvature * bent
            if (abs(slope) <= allowed).all():
                break
            size, before = slope @ (slope / diagonal), size
            direction = size / before * direction - slope / diagonal
        return w

    def _accelerated(
        self, w: np.ndarray, slope: np.ndarray, diagonal: np.ndarray, allowed: np.ndarray
    ) -> np.ndarray:
        """FISTA (Beck and Teboulle 2009), which restarts when it turns against its last move."""
        ahead, slope_ahead, bound, run = w, slope, 1.5, 0
        for _ in range(_MOST_PRODUCTS):
            step = 1 / (bound * diagonal)
            z = ahead - step * slope_ahead
            new = z - np.clip(z, -step * self.l1, step * self.l1)
            move = new - ahead
            bent = self._times(move)
            if move @ bent > (1 + 1e-9) * (move @ (move / step)):
                bound *= 2
                continue
            new_slope = slope_ahead + bent
            run = 0 if (diagonal * move) @ (new - w) < 0 else run + 1
            momentum = run / (run + 3)
            ahead, slope_ahead = (
                new + momentum * (new - w),
                new_slope + momentum * (new_slope - slope),
            )
            w, slope, bound = new, new_slope, 0.93 * bound
            if (least_subgradient(w, slope, self.l1) <= allowed).all():
                break
        return w
