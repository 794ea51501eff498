"""Measures of predicted labels and probabilities.

Labels have shape (n,). For several labels a row, both arguments are 0/1 matrices (n, labels).
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin._jax.tracing import is_traced
from jaxlin.data.classes import MOST_COMPARED
from jaxlin.metrics._averages import averaged, chosen_class
from jaxlin.metrics._classes import Classified, with_predictions, with_scores
from jaxlin.metrics._rows import Given, as_real, ratio, whole_rows
from jaxlin.metrics.marking import Metric, metric

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
_SUM_TOLERANCE = 0.02
"""Lets rounded and half-precision probabilities pass."""


def _tallies(data: Classified) -> tuple[Any, Any, Any]:
    """For each class, the weight that is rightly predicted as it, that is it, and predicted so."""
    rows, size = data.rows, len(data.classes)
    if data.is_multilabel:
        return rows.total(rows.y & rows.output), rows.total(rows.y), rows.total(rows.output)
    if rows.xp is np and size <= MOST_COMPARED:
        counts = _confusion(data)
        return counts.diagonal(), counts.sum(1), counts.sum(0)
    right = rows.xp.where(rows.y == rows.output, rows.y, size)
    hits, actual, predicted = (rows.class_totals(i, size) for i in (right, rows.y, rows.output))
    return hits, actual, predicted


def _confusion(data: Classified) -> Any:
    rows, size = data.rows, len(data.classes)
    y, output = rows.y, rows.output
    if data.is_multilabel:
        cells = [rows.total(a & b) for a in (~y, y) for b in (~output, output)]
        return rows.xp.stack(cells, 1).reshape(size, 2, 2)
    if rows.xp is np or size > MOST_COMPARED:
        return rows.class_totals(y * size + output, size * size).reshape(size, size)
    every = jnp.arange(size, dtype=y.dtype)[:, None]
    actual = rows.floats(every == y[None]) * (1 if rows.weights is None else rows.weights[None])
    return jnp.matmul(actual, rows.floats(every == output[None]).T, precision="highest")


def confusion_matrix(
    y_true: Any,
    prediction: Any,
    weights: Any = None,
    *,
    n_classes: int | None = None,
    classes: Any = None,
) -> Any:
    """The weight of the rows of each class that are predicted as each class.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        prediction: the predicted labels, in the shape of `y_true`.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        (K, K), with the true class in the row. For a 0/1 matrix, (labels, 2, 2).

    Example:
        >>> jl.metrics.confusion_matrix([0, 0, 1], [0, 1, 1]).tolist()
        [[1.0, 1.0], [0.0, 1.0]]
    """
    data = with_predictions(Given.read(y_true, prediction, weights), n_classes, classes)
    return data.rows.result(_confusion(data))


@metric()
def accuracy(
    y_true: Any,
    prediction: Any,
    weights: Any = None,
    *,
    n_classes: int | None = None,
    classes: Any = None,
) -> Any:
    """The weighted share of rows whose every label is predicted rightly.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        prediction: the predicted labels, in the shape of `y_true`.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A number from 0 to 1.

    Example:
        >>> print(jl.metrics.accuracy([0, 0, 0, 1], [0, 0, 0, 0]))
        0.75
    """
    given = Given.read(y_true, prediction, weights)
    rows = with_predictions(given, n_classes, classes, needs_size=False).rows
    return rows.result(rows.mean(whole_rows(rows.y == rows.output)))


@metric()
def balanced_accuracy(
    y_true: Any,
    prediction: Any,
    weights: Any = None,
    *,
    n_classes: int | None = None,
    classes: Any = None,
) -> Any:
    """The mean recall of the classes in `y_true`. For a 0/1 matrix, its mean over the labels.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        prediction: the predicted labels, in the shape of `y_true`.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A number from 0 to 1.

    Example:
        >>> print(jl.metrics.balanced_accuracy([0, 0, 0, 1], [0, 0, 0, 0]))
        0.5
    """
    data = with_predictions(Given.read(y_true, prediction, weights), n_classes, classes)
    if data.is_multilabel:
        counts = _confusion(data)
        hits, actual = counts.diagonal(0, 1, 2), counts.sum(2)
    else:
        hits, actual, _ = _tallies(data)
    present = data.rows.floats(actual > 0).sum(-1)
    return data.rows.result(ratio(ratio(hits, actual).sum(-1), present).mean())


_AVERAGING = """

    A class with nothing to divide by scores 0.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        prediction: the predicted labels, in the shape of `y_true`.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: by default the second of two classes, and `"macro"` for more. `"macro"` is the
            mean over the classes that occur in either argument, `"weighted"` weighs them by
            their rows, `"micro"` pools their counts, and `None` gives every class's value, (K,).
        positive: the label (or the matrix's column) of the one class to measure.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A number from 0 to 1, or one for each class.

    Example:
        >>> print(jl.metrics.{name}([0, 0, 1, 1], [0, 1, 0, 1]))
        0.5
    """


def _share_of_hits(name: str, divisor: Callable[[Any, Any], Any], summary: str) -> Metric[...]:
    """The metric `true positives / divisor(actual positives, predicted positives)`."""

    def measure(
        y_true: Any,
        prediction: Any,
        weights: Any = None,
        *,
        average: str | None = "auto",
        positive: Any = None,
        n_classes: int | None = None,
        classes: Any = None,
    ) -> Any:
        data = with_predictions(Given.read(y_true, prediction, weights), n_classes, classes)
        chosen = chosen_class(data, average, positive)
        hits, actual, predicted = _tallies(data)
        whole = divisor(actual, predicted)
        if chosen is not None:
            return data.rows.result(ratio(hits[chosen], whole[chosen]))
        if average == "micro":
            return data.rows.result(ratio(hits.sum(), whole.sum()))
        counted = (actual + predicted > 0) | data.is_multilabel
        return data.rows.result(averaged(ratio(hits, whole), average, actual, counted))

    measure.__name__ = measure.__qualname__ = name
    measure.__doc__ = summary + _AVERAGING.format(name=name)
    return metric()(measure)


precision = _share_of_hits(
    "precision",
    lambda actual, predicted: predicted,
    "`TP / (TP + FP)`: the share of the rows predicted as a class that belong to it.",
)
recall = _share_of_hits(
    "recall",
    lambda actual, predicted: actual,
    "`TP / (TP + FN)`: the share of a class's rows that are predicted as it.",
)
f1 = _share_of_hits(
    "f1",
    lambda actual, predicted: (actual + predicted) / 2,
    "`2 TP / (2 TP + FP + FN)`: the harmonic mean of precision and recall.",
)


@metric("probability", greater_is_better=False)
def log_loss(
    y_true: Any,
    prediction: Any,
    weights: Any = None,
    *,
    n_classes: int | None = None,
    classes: Any = None,
) -> Any:
    """The weighted mean of `-log(p)`, where p, at least 2.2e-16, is the true label's probability.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        prediction: probabilities, (n, K), or (n,) for the second of two classes. For a 0/1 matrix
            they are (n, labels), and the labels' losses are averaged.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A number, of which less is better.

    Raises:
        ValueError: if `prediction` does not hold probabilities.

    Example:
        >>> print(jl.metrics.log_loss([0, 1], [0.5, 0.5]).round(3))
        0.693
    """
    given = Given.read(y_true, prediction, weights)
    p = as_real("prediction", given.output)
    by_class = p.ndim > given.y.ndim
    improper = ~whole_rows(~((p < 0) | (p > 1)))
    if by_class:
        with np.errstate(all="ignore"):
            improper |= abs(p.sum(1) - 1) > _SUM_TOLERANCE
    if not is_traced(p) and (bad := improper & given.checked()).any():
        raise ValueError(
            f"log_loss needs probabilities, between 0 and 1 and with a sum of 1 over the classes, "
            f"but row {bad.argmax()} holds {p[bad.argmax()]}: use predict_proba"
        )
    rows = with_scores(given._replace(output=p), n_classes, classes, usable=~improper).rows
    xp, p = rows.xp, rows.floats(rows.output)
    if by_class:
        of_truth = xp.take_along_axis(p, rows.y[:, None], 1)[:, 0]
    else:
        of_truth = xp.where(rows.y.astype(bool), p, 1 - p)
    return rows.result(-rows.mean(xp.log(xp.maximum(of_truth, _LEAST_PROBABILITY))).mean())
