"""Errors of real predictions, of shape (n,) or, for several targets, (n, targets)."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.metrics._rows import Given, Rows, as_real, ratio, whole_rows
from jaxlin.metrics.marking import metric
from jaxlin.reading.arrays import require_finite


def measured(
    formula: Callable[[Rows], Any],
    y_true: Any,
    prediction: Any,
    weights: Any,
    average: str | None,
    option: Any = None,
) -> Any:
    """The formula's value for these rows. It runs in JAX if they, or its `option`, are traced."""
    if average not in ("macro", None):
        raise ValueError(f"average must be 'macro' or None, got {average!r}")
    y, prediction, weights = Given.read(y_true, prediction, weights)
    given = Given(as_real("y_true", y), as_real("prediction", prediction), weights)
    given.require_same_shape()
    usable = None
    if is_traced((given, option)):
        usable = whole_rows(namespace(y).isfinite(given.y) & ~jnp.isnan(given.output))
    rows = given.rows(usable)
    with np.errstate(all="ignore"):
        each = formula(rows._replace(y=rows.floats(rows.y), output=rows.floats(rows.output)))
    # Bad values show in the result, which spares good ones a pass over the data.
    if is_traced(each) or not np.isfinite(each).all():
        require_finite("y_true", given.y, given.checked())
    return rows.result(each.mean() if average else each)


def _squared_error(rows: Rows) -> Any:
    return rows.mean_square(rows.y - rows.output)


def _absolute_error(rows: Rows) -> Any:
    return rows.mean(abs(rows.y - rows.output))


def _explained(rows: Rows) -> Any:
    # Measured from one of its own values, a constant target has a variance of exactly 0.
    centred = rows.y - rows.y[0 if rows.weights is None else rows.weights.argmax()][None]
    centred -= rows.mean(centred)[None]
    variance = rows.mean_square(centred)
    error = _squared_error(rows)
    return 1 - rows.xp.where(variance == 0, rows.xp.sign(error), ratio(error, variance))


@metric(greater_is_better=False)
def mse(y_true: Any, prediction: Any, weights: Any = None, *, average: str | None = "macro") -> Any:
    """The weighted mean of `(y - prediction)**2`.

    Args:
        y_true: the true values, (n,) or (n, targets).
        prediction: the predicted values, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: `"macro"` for the mean over the targets, or `None` for each one's value.

    Returns:
        A number, of which less is better.

    Example:
        >>> print(jl.metrics.mse([1, 5], [2, 2]))
        5.0
    """
    return measured(_squared_error, y_true, prediction, weights, average)


@metric(greater_is_better=False)
def mae(y_true: Any, prediction: Any, weights: Any = None, *, average: str | None = "macro") -> Any:
    """The weighted mean of `|y - prediction|`.

    Args:
        y_true: the true values, (n,) or (n, targets).
        prediction: the predicted values, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: `"macro"` for the mean over the targets, or `None` for each one's value.

    Returns:
        A number, of which less is better.

    Example:
        >>> print(jl.metrics.mae([1, 5], [2, 2]))
        2.0
    """
    return measured(_absolute_error, y_true, prediction, weights, average)


@metric()
def r2(y_true: Any, prediction: Any, weights: Any = None, *, average: str | None = "macro") -> Any:
    """`1 - mse / variance(y)`.

    A constant target scores 1 if it is predicted exactly, and otherwise 0.

    Args:
        y_true: the true values, (n,) or (n, targets).
        prediction: the predicted values, in the same shape.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: `"macro"` for the mean over the targets, or `None` for each one's value.

    Returns:
        A number, which is at most 1.

    Example:
        >>> print(jl.metrics.r2([1, 5], [2, 4]))
        0.75
    """
    return measured(_explained, y_true, prediction, weights, average)
