"""The lasso on a covariance matrix, by solving for the weights that are not zero."""

import numpy as np

from jaxlin.light.cholesky import Factor
from jaxlin.light.outcome import Declined, require

_MOST_SOLVES, _JITTER = 200, 1e-11


def lasso(
    A: np.ndarray, c: np.ndarray, l1: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, float]:
    """The minimum of `w @ A @ w / 2 - c @ w + l1 @ abs(w)`, and its face's amplification.

    Each round admits every weight whose slope is over `l1 + allowed`, and drops all that then take
    the wrong sign. Once that fails to descend, they leave one at a time, which always does.
    """
    w, signs, free = np.zeros_like(c), np.sign(c), abs(c) > l1
    value, moving, is_bold, amplification = 0.0, w, True, 1.0
    for _ in range(_MOST_SOLVES):
        v, chosen = np.zeros_like(c), np.flatnonzero(free)
        if len(chosen):
            factor = Factor.of(block := A[chosen][:, chosen])
            if factor.least_pivot < _JITTER:
                # Dependent columns then get large weights, of which some have the wrong sign.
                factor = Factor.of(block + np.diag(_JITTER * block.diagonal()))
            require(factor.least_pivot)
            v[chosen] = factor.solve((c - l1 * signs)[chosen])
        if (wrong := (v * signs < 0) & (l1 > 0)).any():
            if not is_bold:
                reach = np.where(wrong, moving / (moving - v), np.inf)
                moving, wrong = moving + reach.min() * (v - moving), reach == reach.min()
            free = free & ~wrong
            continue
        if (lower := (l1 * signs - c) @ v / 2) < value or not is_bold:
            w, value, amplification = v, lower, factor.amplification if len(chosen) else 1.0
        else:
            is_bold = False
        slope, moving = c - A @ w, w
        entering = (w == 0) & (abs(slope) > l1 + allowed)
        if not entering.any():
            return w, amplification
        signs, free = np.sign(np.where(entering, slope, w)), entering | (w != 0)
    raise Declined
