"""The usual log-link families in NumPy, whose float64 `exp` is several times as fast as XLA's.

A kernel is `-log p(y)` as a function of the log mean, up to terms in `y` alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxlin import losses
from jaxlin.data.dataset import Data
from jaxlin.light.rows import Rows

type Kernel = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[Any, ...]]
"""From log means, weights and weighted `y`: two sums, whose difference is the value; then each
row's weighted slope and curvature."""

_BLOCK_ROWS = 32_768


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return np.einsum("i,i", a, b)


def _tweedie(power: float, log_mean: np.ndarray, mass: np.ndarray, y: np.ndarray) -> Any:
    if power == 1:
        mean = mass * np.exp(log_mean)
        return mean.sum(), _dot(y, log_mean), mean - y, mean
    rise, fall = 2 - power, 1 - power
    upper, lower = mass * np.exp(rise * log_mean) if rise else mass, y * np.exp(fall * log_mean)
    first, slopes = upper.sum() / rise if rise else _dot(mass, log_mean), upper - lower
    return first, lower.sum() / fall, slopes, rise * slopes + lower


def _negative_binomial(
    dispersion: float, log_mean: np.ndarray, mass: np.ndarray, y: np.ndarray
) -> Any:
    excess, size = dispersion * np.exp(log_mean), y + mass / dispersion
    width = 1 + excess
    pull = size * excess / width
    return _dot(size, np.log1p(excess)), _dot(y, log_mean), pull - y, pull / width


def kernel_of(loss: Any) -> Kernel | None:
    """`None` for any other loss, and next to a limit, where these formulas lose precision."""
    if type(loss) is losses.negative_binomial and np.ndim(loss.dispersion) == 0:
        dispersion = float(loss.dispersion or 0)
        return partial(_negative_binomial, dispersion) if dispersion > 1e-100 else None
    power = {losses.poisson: 1.0, losses.gamma: 2.0}.get(type(loss), 0.0)
    if type(loss) is losses.tweedie and np.ndim(loss.power) == 0:
        power = float(loss.power)
    suits = power in (1, 2) or (power > 1.01 and abs(power - 2) > 0.01)
    return partial(_tweedie, power) if suits else None


class Family:
    """The weighted deviance of the rows in use, in blocks that stay in cache."""

    def __init__(self, kernel: Kernel, rows: Rows, data: Data) -> None:
        def column(values: Any) -> np.ndarray:
            return values[: rows.count].astype(np.float64, copy=False)

        self.kernel, self.rows, self.parts = kernel, rows, rows.parts(_BLOCK_ROWS)
        self.y, self.weights = column(data.y), column(data.weights)
        self.shift = np.zeros(rows.count) if data.offset is None else column(data.offset)
        if "exposure" in data.extras:
            self.shift = self.shift + np.log(column(data.extras["exposure"]))

        def saturated(part: slice) -> tuple[Any, ...]:
            used = np.flatnonzero(self.y[part])
            y, mass = self.y[part][used], self.weights[part][used]
            first, second, *_ = kernel(np.log(y), mass, mass * y)
            return first - second, abs(first) + abs(second)

        self.least, size = map(float, rows.summed(saturated, self.parts))
        self.rounding = 64 * np.finfo(np.float64).eps * size
        """Of the value, which is a difference from `least`, the kernel at a perfect fit."""
        self.y = self.y * self.weights

    def __call__(self, scores: np.ndarray, level: float) -> tuple[float, np.ndarray, np.ndarray]:
        slopes, bends = both = np.empty((2, len(scores)))
        both[:, self.rows.count :] = 0

        @np.errstate(all="ignore")
        def block(part: slice) -> tuple[Any, ...]:
            log_mean = scores[part] + self.shift[part]
            log_mean += level
            terms = self.kernel(log_mean, self.weights[part], self.y[part])
            first, second, slopes[part], bends[part] = terms
            return (first - second,)

        return max(float(self.rows.summed(block, self.parts)[0]) - self.least, 0), slopes, bends
