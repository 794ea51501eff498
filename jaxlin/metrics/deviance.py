"""Deviances and the pinball loss, which judge a mean or a quantile of skewed values."""

from typing import Any

import numpy as np

from jaxlin import deviances
from jaxlin._jax.module import as_number
from jaxlin.data.rows import per_row
from jaxlin.metrics._rows import Rows, as_real
from jaxlin.metrics.marking import metric
from jaxlin.metrics.regression import measured
from jaxlin.reading.arrays import require_aligned, require_rows

_BLOCK_ROWS = 2**14


def _mean_where(rows: Rows, defined: Any, values: Any, condition: str) -> Any:
    """Outside the domain, concrete input is an error and traced input gives NaN."""
    if rows.xp is np:
        for index in np.argwhere(~defined & ~np.isnan(rows.output))[:1, 0]:
            raise ValueError(
                f"the metric needs {condition}, which row {rows.places()[index]} breaks"
            )
    elif rows.weights is not None:
        values = rows.xp.where(per_row(rows.weights > 0, values) | defined, values, 0)
        defined |= per_row(rows.weights == 0, values)
    return rows.mean(rows.xp.where(defined, values, np.nan))


def _by_ratio(power: float, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Poisson's or Gamma's half deviance, with one logarithm a row where Tweedie's takes five."""
    found = np.empty_like(mean)
    for first in range(0, len(y), _BLOCK_ROWS):
        part = slice(first, first + _BLOCK_ROWS)
        ratio = y[part] / mean[part]
        log, excess = np.log(ratio + (y[part] == 0)), ratio - 1
        found[part] = excess - log if power == 2 else mean[part] * (ratio * log - excess)
    return found


def _tweedie(power: Any, y_true: Any, prediction: Any, weights: Any, average: str | None) -> Any:
    def formula(rows: Rows) -> Any:
        xp, p = rows.xp, rows.xp.asarray(power, rows.dtype)
        is_usual = xp is np and power in (1, 2) and rows.output.min(initial=1) > 0
        if is_usual and deviances.tweedie_supports(rows.y.min(initial=1), p):
            return 2 * rows.mean(_by_ratio(power, rows.y, rows.output))
        defined = deviances.tweedie_supports(rows.y, p) & ~(rows.output <= 0)
        values = 2 * deviances.tweedie(xp.log(xp.where(defined, rows.output, 1)), rows.y, p)
        condition = "a positive prediction, and y_true >= 0 (y_true > 0 from a power of 2 on)"
        return _mean_where(rows, defined, values, condition)

    return measured(formula, y_true, prediction, weights, average, power)


@metric(greater_is_better=False)
def poisson_deviance(
    y_true: Any, prediction: Any, weights: Any = None, *, average: str | None = "macro"
) -> Any:
    """The weighted mean of `2 * (y * log(y / prediction) - y + prediction)`.

    Args:
        y_true: the counts, (n,) or (n, targets).
        prediction: their positive expected values, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: `"macro"` for the mean over the targets, or `None` for each one's value.

    Returns:
        A number, of which less is better.

    Example:
        >>> print(jl.metrics.poisson_deviance([0, 2], [1, 2]))
        1.0
    """
    return _tweedie(1.0, y_true, prediction, weights, average)


@metric(greater_is_better=False)
def gamma_deviance(
    y_true: Any, prediction: Any, weights: Any = None, *, average: str | None = "macro"
) -> Any:
    """The weighted mean of `2 * (y / prediction - log(y / prediction) - 1)`.

    Args:
        y_true: the positive values, (n,) or (n, targets).
        prediction: their positive expected values, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: `"macro"` for the mean over the targets, or `None` for each one's value.

    Returns:
        A number, of which less is better.

    Example:
        >>> print(jl.metrics.gamma_deviance([1, 2], [2, 1]).round(2))
        0.5
    """
    return _tweedie(2.0, y_true, prediction, weights, average)


@metric(greater_is_better=False)
def tweedie_deviance(
    y_true: Any,
    prediction: Any,
    weights: Any = None,
    *,
    power: Any = 1.5,
    average: str | None = "macro",
) -> Any:
    """The weighted mean of twice `losses.tweedie(power)`.

    Args:
        y_true: the true values, (n,) or (n, targets).
        prediction: their positive expected values, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        power: of the mean, to which the variance is in proportion.
        average: `"macro"` for the mean over the targets, or `None` for each one's value.

    Returns:
        A number, of which less is better.

    Example:
        >>> print(jl.metrics.tweedie_deviance([0, 1], [1, 1], power=1.5))
        2.0
    """
    return _tweedie(as_number("power", power, "finite"), y_true, prediction, weights, average)


@metric(greater_is_better=False)
def binomial_deviance(y_true: Any, prediction: Any, weights: Any = None, *, trials: Any = 1) -> Any:
    """The weighted mean of twice `losses.binomial()`.

    Args:
        y_true: the successes, (n,) or (n, targets).
        prediction: their expected numbers, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        trials: one number, or one a row.

    Returns:
        A number, of which less is better.

    Example:
        >>> print(jl.metrics.binomial_deviance([0, 2], [2, 2], trials=4).round(3))
        2.773
    """
    require_aligned({"y_true": y_true, "trials": trials})
    trials = as_real("trials", trials)

    def formula(rows: Rows) -> Any:
        xp, size = rows.xp, rows.xp.asarray(trials, rows.dtype)
        if size.ndim:
            size = require_rows("trials", size.ravel(), len(y_true), "y_true")
            size = per_row(size[rows.places()] if xp is np else size, rows.y)
        defined = (rows.y >= 0) & (rows.y <= size) & ~(rows.output < 0) & ~(rows.output > size)
        chance = xp.where(defined & (size > 0), rows.output / xp.where(size > 0, size, 1), 0.5)
        # A probability that has rounded to 0 or 1 would make one row's deviance infinite.
        chance = xp.clip(chance, xp.finfo(rows.dtype).tiny, 1 - xp.finfo(rows.dtype).eps)
        values = 2 * deviances.binomial(xp.log(chance), xp.log1p(-chance), rows.y, size)
        return _mean_where(rows, defined, values, "y_true and the prediction from 0 to trials")

    return measured(formula, y_true, prediction, weights, "macro", trials)


@metric(greater_is_better=False)
def pinball(
    y_true: Any,
    prediction: Any,
    weights: Any = None,
    *,
    q: Any = 0.5,
    average: str | None = "macro",
) -> Any:
    """The weighted mean of `max(q * r, (q - 1) * r)`, for `r = y - prediction`.

    Args:
        y_true: the true values, (n,) or (n, targets).
        prediction: the predicted quantiles, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        q: which quantile they are.
        average: `"macro"` for the mean over the targets, or `None` for each one's value.

    Returns:
        A number, of which less is better.

    Example:
        >>> print(jl.metrics.pinball([1, 5], [2, 2], q=0.75))
        1.25
    """
    q = as_number("q", q, "between 0 and 1")

    def formula(rows: Rows) -> Any:
        residual, share = rows.y - rows.output, rows.xp.asarray(q, rows.dtype)
        return rows.mean(rows.xp.maximum(share * residual, (share - 1) * residual))

    return measured(formula, y_true, prediction, weights, average, q)
