"""Pictures of the rows, coloured by class, as a fit sees them."""

from typing import Any

import numpy as np

from jaxlin.host.result import Fit
from jaxlin.interfaces.component import is_rebalanced
from jaxlin.interfaces.trainable import Composite
from jaxlin.metrics._classes import with_scores
from jaxlin.metrics._rows import Given
from jaxlin.plots._canvas import Axes, axes, colours, legend, literal, require_single
from jaxlin.reading.arrays import as_matrix, require_finite
from jaxlin.reading.columns import feature_names


def _classes(fit: Fit) -> list[Any]:
    require_single(fit)
    if not fit.fitted_model.target.has_classes:
        raise ValueError("this plot needs the fit of a classifier with one label a row")
    return np.asarray(fit.classes).tolist()


def _class_index(y: Any, n: int, classes: list[Any]) -> np.ndarray:
    given = Given.read(y, np.zeros(n), None, "X")
    return with_scores(given, None, classes, binary=False).rows.y


def _two_features(fit: Fit, X: Any) -> tuple[np.ndarray, Any]:
    X, columns = as_matrix("X", X, fit.feature_names)
    if X.shape[1:] != (2,):
        raise ValueError(f"decision regions need two features, but X has shape {X.shape}")
    require_finite("X", X, columns=columns)
    return np.asarray(X, float), columns


def _dot_area(n: int) -> float:
    return float(np.clip(6000 / n, 4, 26))


def _scatter_classes(ax: Axes, points: np.ndarray, index: np.ndarray, classes: list[Any]) -> None:
    style: dict[str, Any] = {"s": _dot_area(len(points)), "edgecolors": "white", "linewidths": 0.4}
    for k, colour in enumerate(colours(len(classes))):
        ax.scatter(*points[index == k].T, color=colour, label=literal(classes[k]), **style)


def _grid(points: np.ndarray, resolution: int) -> list[np.ndarray]:
    low, high = points.min(0), points.max(0)
    pad = np.where(high > low, 0.08 * (high - low), 1)
    return list(np.meshgrid(*np.linspace(low - pad, high + pad, resolution).T))


def _draw_level(
    ax: Axes, grid: list[np.ndarray], height: np.ndarray, level: float, **style: Any
) -> bool:
    crosses = bool(height.min() < level < height.max())
    if crosses:
        ax.contour(*grid, height, [level], colors="0.2", **style)
    return crosses


def _draw_regions(ax: Axes, grid: list[np.ndarray], scores: np.ndarray) -> None:
    """Fills where each class leads. Contours of the lead are smooth, unlike those of labels."""
    scores = np.stack([0 * scores, scores], -1) if scores.ndim == 2 else scores
    scores = np.clip(scores, -1e30, 1e30)
    for k, colour in enumerate(colours(scores.shape[-1])):
        lead = scores[..., k] - np.delete(scores, k, -1).max(-1)
        if lead.max() > 0:
            ax.contourf(*grid, lead, [0, 2 * lead.max()], colors=[colour], alpha=0.18)
            _draw_level(ax, grid, lead, 0, linewidths=0.8)


def decision_regions(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    X_test: Any = None,
    y_test: Any = None,
    support: bool = True,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Where a classifier of two features predicts each class, with the rows in their colours.

    A two-class SVM also shows its margins, where the score is -1 and +1.

    Args:
        fit: of a classifier.
        X: the rows to draw, (n, 2).
        y: their labels.
        X_test: more rows, drawn as outlined diamonds, in the colours of `y_test` if given.
        y_test: the labels of `X_test`.
        support: ring an SVM's support vectors, for which `X` must be the training rows.
        resolution: points along each side of the grid on which the fit is scored.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 2]], [0, 0, 1, 1]
        >>> ax = jl.plots.decision_regions(jl.fit(jl.linear_svm(), X, y), X, y)
    """
    classes = _classes(fit)
    X, columns = _two_features(fit, X)
    index = _class_index(y, len(X), classes)
    if X_test is None and y_test is not None:
        raise ValueError("y_test needs X_test")
    tests = X[:0] if X_test is None else _two_features(fit, X_test)[0]
    test_index = None if y_test is None else _class_index(y_test, len(tests), classes)
    vectors = getattr(fit.details, "support", None)
    if vectors is not None and is_rebalanced(fit.fitted_model):
        vectors = vectors[vectors < len(X)]  # The others are SMOTE's own rows.
    if support and vectors is not None and (vectors >= len(X)).any():
        raise ValueError(
            "to mark support vectors X must be the training rows; or pass support=False"
        )
    grid = _grid(np.concatenate([X, tests]), resolution)
    nodes = np.stack(grid, -1).reshape(-1, 2)
    scores = np.asarray(fit.decision_function(nodes))
    scores = scores.reshape(resolution, resolution, *scores.shape[1:])
    if np.isnan(scores).any():
        raise ValueError("the fit is invalid, so it has no regions")

    ax = axes(ax)
    _draw_regions(ax, grid, scores)
    _scatter_classes(ax, X, index, classes)
    if scores.ndim == 2 and _scores_are_margins(fit):
        dashed: dict[str, Any] = {"linewidths": 0.8, "linestyles": "--"}
        if sum(_draw_level(ax, grid, scores, side, **dashed) for side in (-1, 1)):
            ax.plot([], [], "--", color="0.2", linewidth=0.8, label="margin")
    area = _dot_area(len(X))
    if support and vectors is not None:
        ring: dict[str, Any] = {"facecolors": "none", "edgecolors": "0.15", "linewidths": 0.7}
        ax.scatter(X[vectors, 0], X[vectors, 1], s=3 * area, label="support vector", **ring)
    if len(tests):
        diamond: dict[str, Any] = {"marker": "D", "s": 1.3 * area, "edgecolors": "black"}
        fill = "white" if test_index is None else colours(len(classes))[test_index]
        ax.scatter(*tests.T, facecolors=fill, **diamond)
        ax.scatter([], [], facecolors="white", label="test", **diamond)
    across, up = map(literal, feature_names(columns, 2))
    ax.set(xlabel=across, ylabel=up, xlim=nodes[[0, -1], 0], ylim=nodes[[0, -1], 1])
    legend(ax, beside=True)
    return ax


def _scores_are_margins(fit: Fit) -> bool:
    """Calibration keeps an SVM's details, but turns its scores into log odds."""
    return hasattr(fit.details, "margin") and not isinstance(fit.fitted_model.parts[-1], Composite)


def lda_projection(fit: Fit, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The rows along the first two directions of an LDA fit.

    With a single direction, it is a histogram for each class.

    Args:
        fit: of `lda`, or of a pipeline that ends in it.
        X: the rows to draw.
        y: their labels.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
        >>> ax = jl.plots.lda_projection(jl.fit(jl.lda(), X, y), X, y)
    """
    classes = _classes(fit)
    points = np.asarray(fit.transform(X))[:, :2]
    index, ax = _class_index(y, len(points), classes), axes(ax)
    names = [f"discriminant {j + 1}" for j in range(points.shape[1])]
    if points.shape[1] == 1:
        edges = np.histogram_bin_edges(points, int(np.clip(2 * len(points) ** 0.5, 10, 60)))
        for k, colour in enumerate(colours(len(classes))):
            heights = np.histogram(points[index == k], edges)[0]
            ax.stairs(heights, edges, fill=True, color=colour, alpha=0.6, label=literal(classes[k]))
        names.append("rows")
    else:
        _scatter_classes(ax, points, index, classes)
    ax.set(xlabel=names[0], ylabel=names[1])
    legend(ax, beside=True)
    return ax
