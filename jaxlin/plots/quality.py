"""Pictures of metrics, called like them with `(y_true, prediction, weights)`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlin import metrics
from jaxlin.metrics._averages import chosen_class
from jaxlin.metrics._classes import with_predictions, with_scores
from jaxlin.metrics._rows import Given
from jaxlin.plots._canvas import GUIDE, Axes, axes, legend, literal

_MOST_ANNOTATED = 20
_UNIT = (-0.02, 1.02)


def _curves(given: Given, positive: Any, classes: Any, label: Any) -> Iterator[tuple[str, Any]]:
    """For each class to draw, the start of its legend entry and the metrics' options."""
    data = with_scores(given, None, classes, binary=positive is None)
    if not data.rows.valid:
        raise ValueError("the scores hold NaN, as those of an invalid fit do")
    chosen = chosen_class(data, "auto", positive)
    for name in data.classes if chosen is None else [data.classes[chosen]]:
        parts = ([] if label is None else [label]) + ([name] if chosen is None else [])
        start = ", ".join(map(literal, parts))
        yield start and f"{start}: ", {"positive": name, "classes": data.classes}


def roc(
    y_true: Any,
    scores: Any,
    weights: Any = None,
    *,
    positive: Any = None,
    classes: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ROC curve and its area; past two classes, one curve a class.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        scores: (n,), higher for the positive class, or (n, K) with a column a class or label.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        positive: the label (or the matrix's column) of the one class to measure.
        classes: all the labels in order, if one may be absent.
        label: names the curve, for when several share `ax`.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> ax = jl.plots.roc([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4])
    """
    given = Given.read(y_true, scores, weights, "scores")
    curves, ax = list(_curves(given, positive, classes, label)), axes(ax)
    for name, options in curves:
        false, true, _ = metrics.roc_curve(*given, **options)
        ax.plot(false, true, label=f"{name}AUC {metrics.auc(*given, **options):.3f}")
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", xlim=_UNIT, ylim=_UNIT)
    legend(ax, loc="lower right")
    return ax


def precision_recall(
    y_true: Any,
    scores: Any,
    weights: Any = None,
    *,
    positive: Any = None,
    classes: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Precision against recall, as steps whose area is the average precision.

    Args:
        y_true: the true labels, (n,), or a 0/1 matrix, (n, labels).
        scores: (n,), higher for the positive class, or (n, K) with a column a class or label.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        positive: the label (or the matrix's column) of the one class to measure.
        classes: all the labels in order, if one may be absent.
        label: names the curve, for when several share `ax`.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> ax = jl.plots.precision_recall([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4])
    """
    given = Given.read(y_true, scores, weights, "scores")
    curves, ax = list(_curves(given, positive, classes, label)), axes(ax)
    for name, options in curves:
        precision, recall, _ = metrics.precision_recall_curve(*given, **options)
        area = metrics.average_precision(*given, **options)
        ax.plot(recall, precision, drawstyle="steps-post", label=f"{name}AP {area:.3f}")
        if len(curves) == 1:
            ax.axhline(float(precision[0]), **GUIDE)  # What chance scores.
    ax.set(xlabel="recall", ylabel="precision", xlim=_UNIT, ylim=_UNIT)
    legend(ax, loc="lower left")
    return ax


def confusion_matrix(
    y_true: Any,
    prediction: Any,
    weights: Any = None,
    *,
    classes: Any = None,
    normalize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The (K, K) counts of true against predicted labels.

    Colour always shows the share, so that a rare class is as easy to read as a common one.

    Args:
        y_true: the true labels, (n,).
        prediction: the predicted labels, in the shape of `y_true`.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        classes: all the labels in order, if one may be absent.
        normalize: writes each true class's shares in place of the counts.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> ax = jl.plots.confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
    """
    given = Given.read(y_true, prediction, weights)
    data = with_predictions(given, None, classes)
    if data.is_multilabel:
        raise ValueError("a confusion matrix is for one label a row: pass one column")
    if not data.rows.valid:
        raise ValueError("the predictions hold missing values, as those of an invalid fit do")
    counts = metrics.confusion_matrix(*given, classes=classes)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), np.finfo(float).tiny)
    ax, size, names = axes(ax), len(counts), list(map(literal, data.classes))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if size > _MOST_ANNOTATED:
        ax.figure.colorbar(image, ax=ax, label="share of the true class")
    else:
        style = ".2f" if normalize else ",.0f" if (counts % 1 == 0).all() else ".3g"
        for (i, j), value in np.ndenumerate(shares if normalize else counts):
            colour = "white" if shares[i, j] > 0.55 else "black" if value else "0.65"
            points = min(11, 90 / size)
            ax.text(j, i, f"{value:{style}}", ha="center", va="center", color=colour, size=points)
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded, step = size * max(map(len, names)) > 40, 1 + (size - 1) // 30
    ax.set_xticks(range(0, size, step), names[::step], **(slanted if crowded else {}))
    ax.set_yticks(range(0, size, step), names[::step])
    ax.set(xlabel="predicted", ylabel="true")
    return ax
