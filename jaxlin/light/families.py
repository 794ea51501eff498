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

type Kernel = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From log means and `y` to values, slopes and curvatures."""

_BLOCK_ROWS = 16_384


def _tweedie(power: float, log_mean: np.ndarray, y: np.ndarray) -> Any:
    rise, fall = 2 - power, 1 - power
    upper = np.exp(rise * log_mean) if rise else 1
    lower = y * np.exp(fall * log_mean) if fall else y
    value = (upper / rise if rise else log_mean) - (lower / fall if fall else y * log_mean)
    return value, upper - lower, rise * upper - fall * lower


def _negative_binomial(dispersion: float, log_mean: np.ndarray, y: np.ndarray) -> Any:
    mean = np.exp(log_mean)
    excess, size = dispersion * mean, y + 1 / dispersion
    inverse = 1 / (1 + excess)
    value = size * np.log1p(excess) - y * log_mean
    return value, (mean - y) * inverse, size * excess * inverse**2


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
            y = self.y[part]
            values = kernel(np.log(y + (y == 0)), y)[0] * self.weights[part] * (y > 0)
            return values.sum(), abs(values).sum()

        self.least, self.size = map(float, rows.summed(saturated, self.parts))
        """The kernel at a perfect fit, and the size of the terms that a deviance cancels."""

    def __call__(self, scores: np.ndarray, level: float) -> tuple[float, np.ndarray, np.ndarray]:
        slopes, bends = np.empty((2, len(scores)))

        @np.errstate(all="ignore")
        def block(part: slice) -> tuple[Any, ...]:
            value, slope, bend = self.kernel(scores[part] + self.shift[part] + level, self.y[part])
            np.multiply(slope, self.weights[part], out=slopes[part])
            np.multiply(bend, self.weights[part], out=bends[part])
            return (np.einsum("i,i", value, self.weights[part]),)

        return max(float(self.rows.summed(block, self.parts)[0]) - self.least, 0), slopes, bends
