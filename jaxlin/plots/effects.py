"""Pictures of what a fit says of one feature, and of what it leaves."""

from typing import Any

import numpy as np

from jaxlin.data.sparse import dense
from jaxlin.explanation import residuals as measured
from jaxlin.explanation.report import Summary
from jaxlin.host.result import Fit
from jaxlin.interfaces.outline import Naming
from jaxlin.losses import declared
from jaxlin.plots._canvas import GUIDE, Axes, axes, colours, legend, literal, require_single

_POINTS, _MOST_LEVELS, _MOST_DOTS, _BINS = 200, 30, 5000, 20
_PREDICTIONS = {"exposure": "rate", "trials": "probability"}


def _typical(numbers: np.ndarray, categorical: set[int]) -> np.ndarray:
    def one(j: int) -> float:
        if j in categorical:
            values, counts = np.unique(numbers[:, j], return_counts=True)
            return values[counts.argmax()]
        known = numbers[~np.isnan(numbers[:, j]), j]
        return float(np.median(known)) if len(known) else np.nan

    return np.array([*map(one, range(numbers.shape[1]))])


def _levels(values: np.ndarray, category: Any) -> tuple[np.ndarray, list[str]]:
    """The commonest categories as the model sees them, and their labels."""
    grid, counts = np.unique(values, return_counts=True)
    grid = grid[np.sort(np.argsort(-counts, stable=True)[:_MOST_LEVELS])]
    places = category.places(grid)
    known = (places >= 0) | np.isnan(grid)
    return grid[known], [
        literal(category.labels[k]) if k >= 0 else "missing" for k in places[known]
    ]


def effect(summary: Summary, X: Any, column: Any, *, ax: Axes | None = None) -> Axes:
    """The prediction against one column, with its confidence band, for a typical row.

    That row has the median of each other column of `X`, or its commonest category, an exposure of
    1 and no offset. Of a categorical column, the 30 commonest levels are drawn.

    Args:
        summary: from `jaxlin.summary`. If it has no errors, as after a penalty, there is no band.
        X: rows that give the column's range and the typical row, such as those of training.
        column: its name or position.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 7]
        >>> ax = jl.plots.effect(jl.summary(jl.fit(jl.least_squares(), X, y), X, y), X, 0)
    """
    if not isinstance(summary, Summary):
        raise TypeError("effect takes the result of summary(fit, X, y), which has the errors")
    fit, numbers = summary.fit, np.asarray(dense(summary._units.read(X)), float)
    naming = Naming.of(fit._columns, numbers.shape[1])
    place, categories = naming.find(column)[0], {c.position: c for c in fit._columns.categories}
    values, labels = numbers[:, place], None
    if place in categories:
        grid, labels = _levels(values, categories[place])
    else:
        grid = np.linspace(np.nanmin(values), np.nanmax(values), _POINTS)
    rows = np.tile(_typical(numbers, {*categories}), (len(grid), 1))
    rows[:, place] = grid
    curves, ax = summary._mean_and_limits(rows).reshape(len(grid), -1, 3).T, axes(ax)
    count = curves.shape[1]
    for k, (middle, lower, upper) in enumerate(curves.swapaxes(0, 1)):
        style: Any = {
            "color": colours(count)[k],
            "label": literal(fit.classes[k]) if count > 1 else None,
        }
        if labels is None:
            ax.plot(grid, middle, **style)
            ax.fill_between(grid, lower, upper, color=style["color"], alpha=0.2, linewidth=0)
        else:
            at = np.arange(len(grid)) + (k - (count - 1) / 2) * 0.6 / count
            ax.plot(at, middle, "o", **style)
            ax.vlines(at, lower, upper, color=style["color"])
    if labels is None:
        rug = np.nanquantile(values, np.linspace(0, 1, 101))
        ax.plot(rug, 0 * rug + 0.015, "|", color="0.4", transform=ax.get_xaxis_transform())
    else:
        slanted: Any = {"rotation": 45, "ha": "right"} if len("".join(labels)) > 40 else {}
        ax.set_xticks(range(len(labels)), labels, **slanted)
    title = _PREDICTIONS.get(declared(fit.fitted_model.traits.loss).size_extra or "", "prediction")
    if fit.classes is not None:
        title = "probability" + f" of {literal(fit.classes[1])}" * (count == 1)
    ax.set(xlabel=literal(naming.names[place]), ylabel=title)
    legend(ax)
    return ax


def residuals(
    fit: Fit, X: Any, y: Any, *, extras: dict[str, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Each row's residual against its expected value, and their means in 20 groups of rows.

    The residual is `y - prediction` or, for a GLM or a classifier, Pearson's: that over the
    standard deviation that the family gives it. If the model is right, the means stay near 0.

    Args:
        fit: of one real target, or of two classes.
        X: the features, in any form that `fit` takes.
        y: labels or values, one a row.
        extras: those of these rows.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 7]
        >>> ax = jl.plots.residuals(jl.fit(jl.least_squares(), X, y), X, y)
    """
    require_single(fit)
    (expected, left, is_pearson), ax = measured.residuals(fit, X, y, extras), axes(ax)
    order = np.argsort(expected)
    shown = order[:: -(-len(order) // _MOST_DOTS)]
    shown = np.union1d(shown, np.argsort(-abs(left))[:20])
    ax.plot(expected[shown], left[shown], ".", alpha=min(1, 0.15 + 100 / len(shown)), markersize=4)
    ax.axhline(0, **GUIDE)
    if len(order) >= 5 * _BINS:
        bins = np.array_split(order, _BINS)
        middle, mean, error = np.array(
            [(np.median(expected[b]), left[b].mean(), left[b].std() / len(b) ** 0.5) for b in bins]
        ).T
        label = "mean, with two standard errors"
        ax.errorbar(middle, mean, 2 * error, color="C1", marker="o", markersize=3, label=label)
    if is_pearson and fit.classes is None and 0 < 30 * expected.min() < expected.max():
        ax.set_xscale("log")
    title = "expected value" if fit.classes is None else f"probability of {literal(fit.classes[1])}"
    ax.set(xlabel=title, ylabel="Pearson residual" if is_pearson else "residual")
    legend(ax)
    return ax
