"""The lasso on a covariance matrix, by solving for the weights that are not zero."""

import numpy as np

from jaxlin.light.cholesky import Factor
from jaxlin.light.outcome import Declined, require

_MOST_SOLVES, _JITTER = 200, 1e-11


class ActiveSet:
    """Minimises `w @ A @ w / 2 - c @ w + l1 @ abs(w)`, and keeps the factor of the last face.

    Each round admits the weights whose slopes are over `l1 + allowed`, and drops all that then take
    the wrong sign. Once that fails to descend, they leave one at a time, which always does.
    """

    def __init__(self, A: np.ndarray, l1: np.ndarray, rank: float = np.inf) -> None:
        self.A, self.l1, self.rank = A, l1, rank
        self.face, self.factor, self.is_singular = np.zeros(0, int), Factor.of(np.eye(1)), False

    def _solved(self, chosen: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        if not np.array_equal(chosen, self.face):
            block = self.A if len(chosen) == len(self.A) else self.A.take(chosen, 0).take(chosen, 1)
            self.face, self.factor = chosen, Factor.of(block)
            self.is_singular = self.factor.least_pivot < _JITTER
            if self.is_singular:
                # Dependent columns then get large weights, of which some have the wrong sign.
                self.factor = Factor.of(block + np.diag(_JITTER * block.diagonal()))
            require(self.factor.least_pivot)
        return self.factor.solve(rhs[chosen])

    def _entering(self, w: np.ndarray, slope: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """No more than the rows leave room for."""
        entering = (w == 0) & (abs(slope) > self.l1 + allowed)
        room = max((self.rank - np.count_nonzero(w)) / 3, 1)
        if entering.sum() > room:
            pressure = entering * (abs(slope) - self.l1) / np.sqrt(self.A.diagonal() + ~entering)
            entering &= pressure >= np.sort(pressure)[-int(room)]
        return entering

    def minimum(self, w: np.ndarray, slope: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """From `w`, where `slope` is `c - A @ w`."""
        A, l1, is_bold = self.A, self.l1, True
        entering = self._entering(w, slope, allowed)
        signs, free, moving = (
            np.sign(np.where(entering, slope, w)),
            entering | (w != 0) | (l1 == 0),
            w,
        )
        for _ in range(_MOST_SOLVES):
            v, chosen = w * free, np.flatnonzero(free)
            if len(chosen):
                left = np.flatnonzero(v != w)
                v[chosen] += self._solved(chosen, slope + w[left] @ A[left] - l1 * signs)
            if (wrong := (v * signs < 0) & (l1 > 0)).any():
                if not is_bold:
                    reach = np.where(wrong, moving / (moving - v), np.inf)
                    moving, wrong = moving + reach.min() * (v - moving), reach == reach.min()
                free = free & ~wrong
                continue
            after = slope - A @ (v - w)
            rise = l1 @ (abs(v) - abs(w)) - (slope + after) @ (v - w) / 2
            is_same_face = np.array_equal(v != 0, w != 0)
            if rise < 0 or is_same_face or not is_bold:
                w, slope = v, after
            else:
                is_bold = False
            entering, moving = self._entering(w, slope, allowed), w
            if w is v and not entering.any():
                return w
            signs, free = np.sign(np.where(entering, slope, w)), entering | (w != 0) | (l1 == 0)
        raise Declined
