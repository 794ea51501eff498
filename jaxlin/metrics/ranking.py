"""Measures of the order in which scores put the rows, over every threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin._jax.tracing import Numbers
from jaxlin.data.rows import per_row
from jaxlin.metrics._averages import averaged, chosen_class
from jaxlin.metrics._classes import Classified, with_scores
from jaxlin.metrics._rows import Given, Rows, ratio
from jaxlin.metrics.marking import metric


class RocCurve(NamedTuple):
    false_positive_rate: Numbers
    true_positive_rate: Numbers
    thresholds: Numbers


class PrecisionRecallCurve(NamedTuple):
    precision: Numbers
    recall: Numbers
    thresholds: Numbers


class _Sweep(NamedTuple):
    """The weight that scores at least each threshold, as they fall from one that no row meets."""

    true: Numbers
    false: Numbers
    thresholds: Numbers


def _sweep(rows: Rows, is_positive: Any, scores: Any) -> _Sweep:
    xp, weights = rows.xp, rows.weights
    order = xp.argsort(scores)[::-1]
    scores, hit = scores[order], rows.floats(is_positive[order])
    weights = 1 if weights is None else weights[order]
    totals = xp.cumsum(hit * weights), xp.cumsum((1 - hit) * weights)
    ends_tie = xp.append(scores[1:] != scores[:-1], True)
    end: Any
    if xp is jnp:
        # Shapes are fixed, so every row of a tie repeats the point at the tie's end.
        end = lax.cummin(jnp.where(ends_tie, jnp.arange(len(hit)), len(hit)), reverse=True)
    else:
        end = slice(None) if ends_tie.all() else np.flatnonzero(ends_tie)
    starts = zip((0, 0, np.inf), (*totals, scores), strict=True)
    return _Sweep(*(xp.concatenate([xp.full(1, a, rows.dtype), b[end]]) for a, b in starts))


def _roc_area(sweep: _Sweep) -> Any:
    true, false, _ = sweep
    # As rates, since the product of two large totals may overflow.
    area = (ratio(1, false[-1]) * (false[1:] - false[:-1]) * (true[1:] + true[:-1])).sum() / 2
    return ratio(area, true[-1] * (false[-1] > 0).astype(true.dtype), np.nan)


def _precisions(sweep: _Sweep) -> Any:
    return ratio(sweep.true, sweep.true + sweep.false, 1)


def _precision_area(sweep: _Sweep) -> Any:
    gains = sweep.true[1:] - sweep.true[:-1]
    return ratio((gains * _precisions(sweep)[1:]).sum(), sweep.true[-1], np.nan)


def _read(given: Given, positive: Any, n_classes: int | None, classes: Any) -> Classified:
    data = with_scores(given, n_classes, classes, binary=positive is None)
    rows = data.rows
    xp, scores = rows.xp, rows.floats(rows.output)
    if scores.shape[1:] == (2,) and not data.is_multilabel:
        # Two logits rank by their difference. Probabilities do too, but would lose small values.
        with np.errstate(invalid="ignore"):
            sums_to_one = abs(scores[:, 0] + scores[:, 1] - 1) < 0.02
            if rows.weights is not None:
                sums_to_one |= rows.weights == 0
            scores = xp.where(sums_to_one.all(), scores, scores - scores[:, ::-1])
    return data._replace(rows=rows._replace(output=scores))


def _class_sweep(data: Classified, index: int) -> _Sweep:
    rows = data.rows
    is_positive = rows.y[:, index] if data.is_multilabel else rows.y == index
    scores = rows.output if rows.output.ndim == 1 else rows.output[:, index]
    return _sweep(rows, is_positive, scores)


def _area(formula: Callable[[_Sweep], Any], data: Classified, average: Any, positive: Any) -> Any:
    rows, xp = data.rows, data.rows.xp
    if (chosen := chosen_class(data, average, positive)) is not None:
        return rows.result(formula(_class_sweep(data, chosen)))
    scores, size = rows.output, len(data.classes)
    if scores.ndim == 1:
        scores = xp.stack([-scores, scores], 1)
    members = rows.y
    if not data.is_multilabel:
        members = rows.y[:, None] == xp.arange(size, dtype=rows.y.dtype)[None]
    if average == "micro":
        pooled = rows._replace(weights=None if rows.weights is None else rows.weights.repeat(size))
        return rows.result(formula(_sweep(pooled, members.ravel(), scores.ravel())))

    def one(is_positive: Any, column: Any) -> Any:
        return formula(_sweep(rows, is_positive, column))

    if xp is jnp:
        each = jax.vmap(one)(members.T, scores.T)
    else:
        each = np.array([*map(one, members.T.copy(), scores.T.copy(), strict=True)])
    return rows.result(averaged(each, average, rows.total(members), ~xp.isnan(each)))


def _one_sweep(data: Classified, positive: Any) -> _Sweep:
    if (chosen := chosen_class(data, "auto", positive)) is None:
        raise ValueError(f"a curve is for one class: pick one of {data.classes} with positive=")
    rows = data.rows
    if rows.xp is jnp and rows.weights is not None:
        # Tied with the lowest real row, a row of weight 0 adds no threshold of its own.
        used = per_row(rows.weights > 0, rows.output)
        lowest = jnp.where(used, rows.output, np.inf).min(0, keepdims=True)
        data = data._replace(rows=rows._replace(output=jnp.where(used, rows.output, lowest)))
    return _class_sweep(data, chosen)


@metric("score")
def auc(
    y_true: Any,
    scores: Any,
    weights: Any = None,
    *,
    average: str | None = "auto",
    positive: Any = None,
    n_classes: int | None = None,
    classes: Any = None,
) -> Any:
    """The area under the ROC curve: the chance that a positive row outscores a negative one.

    A tie counts half. Without both kinds of row it is NaN, and averages leave that class out.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        scores: (n,), higher for the positive class, or (n, K) with a column a class or label.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: by default the second of two classes, and for more the `"macro"` mean of each class
            against the rest. Also `"weighted"`, `"micro"`, or `None` for all values, (K,).
        positive: the label (or the matrix's column) of the one class to measure.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A number from 0 to 1, or one for each class.

    Example:
        >>> print(jl.metrics.auc([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]))
        0.75
    """
    data = _read(Given.read(y_true, scores, weights, "scores"), positive, n_classes, classes)
    return _area(_roc_area, data, average, positive)


@metric("score")
def average_precision(
    y_true: Any,
    scores: Any,
    weights: Any = None,
    *,
    average: str | None = "auto",
    positive: Any = None,
    n_classes: int | None = None,
    classes: Any = None,
) -> Any:
    """`sum(gain in recall * precision)` over the thresholds; NaN without a positive row.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        scores: (n,), higher for the positive class, or (n, K) with a column a class or label.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        average: as for `auc`.
        positive: the label (or the matrix's column) of the one class to measure.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A number from 0 to 1, or one for each class.

    Example:
        >>> print(jl.metrics.average_precision([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]).round(3))
        0.833
    """
    data = _read(Given.read(y_true, scores, weights, "scores"), positive, n_classes, classes)
    return _area(_precision_area, data, average, positive)


def roc_curve(
    y_true: Any,
    scores: Any,
    weights: Any = None,
    *,
    positive: Any = None,
    n_classes: int | None = None,
    classes: Any = None,
) -> RocCurve:
    """`FP / (FP + TN)`, `TP / (TP + FN)` and the falling thresholds of `score >= threshold`.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        scores: (n,), higher for the positive class, or (n, K) with a column a class or label.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        positive: the label (or the matrix's column) of the one class to measure.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A named tuple of the three. It starts at (0, 0, inf) and has a point for each distinct
        score; when traced, n + 1 points, of which tied ones repeat.

    Example:
        >>> jl.metrics.roc_curve([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]).true_positive_rate
        array([0. , 0.5, 0.5, 1. , 1. ])
    """
    data = _read(Given.read(y_true, scores, weights, "scores"), positive, n_classes, classes)
    true, false, thresholds = _one_sweep(data, positive)
    rates = ratio(false, false[-1], np.nan), ratio(true, true[-1], np.nan)
    return RocCurve(*map(data.rows.result, (*rates, thresholds)))


def precision_recall_curve(
    y_true: Any,
    scores: Any,
    weights: Any = None,
    *,
    positive: Any = None,
    n_classes: int | None = None,
    classes: Any = None,
) -> PrecisionRecallCurve:
    """Precision, recall and the rising thresholds of `score >= threshold`.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        scores: (n,), higher for the positive class, or (n, K) with a column a class or label.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        positive: the label (or the matrix's column) of the one class to measure.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        classes: all the labels in order, if one may be absent.

    Returns:
        A named tuple of the three. There is a threshold for each distinct score (when traced, n, of
        which tied ones repeat), and a last point, of precision 1 and recall 0, that has none.

    Example:
        >>> jl.metrics.precision_recall_curve([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]).recall
        array([1. , 1. , 0.5, 0.5, 0. ])
    """
    data = _read(Given.read(y_true, scores, weights, "scores"), positive, n_classes, classes)
    sweep = _one_sweep(data, positive)
    parts = _precisions(sweep), ratio(sweep.true, sweep.true[-1], np.nan), sweep.thresholds[1:]
    return PrecisionRecallCurve(*(data.rows.result(part[::-1]) for part in parts))
