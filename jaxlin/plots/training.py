"""Pictures of how a fit changes with its steps and its hyperparameters."""

import numbers
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from jaxlin.host.result import Fit
from jaxlin.plots._canvas import GUIDE, Axes, axes, colours, legend, literal, require_single
from jaxlin.reading.columns import feature_names
from jaxlin.selection.paths import Path

_MOST_NAMED = 10


class Search(Protocol):
    """The result of a search over S settings."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """Each hyperparameter's value in each setting, (S,)."""

    @property
    def scores(self) -> Any:
        """(S, folds)."""

    @property
    def train_scores(self) -> Any:
        """(S, folds)."""

    @property
    def metric(self) -> str: ...

    @property
    def values(self) -> Mapping[str, Any]:
        """The best setting."""


def _spans_decades(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return bool(values.size and values.min() > 0 and values.max() > 30 * values.min())


def _scale_across(ax: Axes, values: np.ndarray) -> None:
    """A log axis if the values span decades, with a linear stretch if one is 0."""
    if _spans_decades(values):
        ax.set_xscale("log")
    elif _spans_decades(nonzero := values[values != 0]):
        ax.set_xscale("symlog", linthresh=nonzero.min())


def loss_history(
    fit: Fit, *, label: str | None = None, window: int = 1, ax: Axes | None = None
) -> Axes:
    """The objective before each step of an optax solver, which is `fit.history`.

    Args:
        fit: by an optax solver.
        label: names the curve, for when several share `ax`.
        window: averages over that many steps, which calms the noise of mini-batches.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> import optax
        >>> fit = jl.fit(jl.least_squares(), [[0], [1]], [1, 3], solver=optax.sgd(0.1))
        >>> ax = jl.plots.loss_history(fit)
    """
    require_single(fit)
    if fit.history is None:
        raise ValueError("only a fit by an optax solver has a history: pass solver=optax.adam(...)")
    ax, history = axes(ax), np.asarray(fit.history)
    if not 1 <= window <= len(history):
        raise ValueError(f"window must be from 1 to the {len(history)} steps, got {window}")
    steps = np.arange(window - 1, len(history))
    smoothed = np.convolve(history, np.ones(window) / window, "valid")
    ax.plot(steps, smoothed, linewidth=1.2, label=None if label is None else literal(label))
    if fit.validation_history is not None:
        held = np.asarray(fit.validation_history)
        checks = np.flatnonzero(~np.isnan(held))
        name = "validation" if label is None else f"{literal(label)}, validation"
        ax.plot(checks + 1, held[checks], "--", color=ax.lines[-1].get_color(), label=name)
    drawn = np.concatenate([np.asarray(line.get_ydata(), float) for line in ax.lines])
    ax.set(xlabel="step", ylabel="objective", yscale="log" if _spans_decades(drawn) else "linear")
    legend(ax)
    return ax


def coefficient_path(path: Path, *, column: int | None = None, ax: Axes | None = None) -> Axes:
    """Each feature's weight against the penalty's strength. The ten that grow largest are named.

    Args:
        path: the result of `path`.
        column: for weights of shape (features, K), the class or target to draw.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> path = jl.path(jl.ridge(1.0), [[0], [1], [2], [3]], [1, 3, 5, 7], [3.75, 1.25])
        >>> ax = jl.plots.coefficient_path(path)
    """
    strengths, w = np.asarray(path.strengths), np.asarray(path.fits.params.w)
    if (w.ndim == 3) != (column is not None):
        raise ValueError(
            f"each fit has weights of shape {w.shape[1:]}: pass column= for a matrix, and only then"
        )
    order = np.argsort(strengths)
    strengths, w = strengths[order], w[order] if column is None else w[order, :, column]
    names = feature_names(path.fits.feature_names, w.shape[1])
    ranked, ax = np.argsort(-np.nan_to_num(abs(w)).max(0), kind="stable"), axes(ax)
    for j, colour in zip(ranked, colours(_MOST_NAMED), strict=False):
        ax.plot(strengths, w[:, j], color=colour, label=literal(names[j]))
    if len(ranked) > _MOST_NAMED:
        ax.plot(strengths, w[:, ranked[_MOST_NAMED:]], color="0.8", linewidth=0.7, zorder=1)
    ax.axhline(0, **GUIDE)
    _scale_across(ax, strengths)
    ax.set(xlabel="penalty strength", ylabel="weight")
    legend(ax, beside=True)
    return ax


def _shown(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    return literal(getattr(value, "__name__", value))


def _identity(value: Any) -> str:
    """Tells apart values that cannot be hashed or compared, or that are shown alike."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def _is_number(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and abs(float(value)) < np.inf


def _positions(ax: Axes, values: list[Any], best: Any) -> tuple[np.ndarray, float]:
    """Where the values, and the best one, lie across: by size, or evenly if not all are numbers."""
    if all(map(_is_number, values)):
        _scale_across(ax, np.array(values, float))
        return np.array(values, float), float(best)
    shown = {_identity(value): _shown(value) for value in values}
    keys, names = list(shown), list(shown.values())
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 50 else {}
    ax.set_xticks(range(len(names)), names, **slanted)
    return np.array([keys.index(_identity(value)) for value in values]), keys.index(_identity(best))


def validation_curve(
    search: Search, parameter: str | None = None, *, train: bool = True, ax: Axes | None = None
) -> Axes:
    """The mean held-out score, give or take its deviation over folds, along one hyperparameter.

    Args:
        search: the result of `grid_search`.
        parameter: the hyperparameter to put across, by default the one with the most values. Each
            combination of the others has its own line.
        train: also draw the training scores, dashed.
        ax: the matplotlib axes to draw on; by default new ones.

    Returns:
        The axes.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> search = jl.grid_search(jl.ridge, X, y, {"l2": [0.01, 1.0]}, folds=2)
        >>> ax = jl.plots.validation_curve(search)
    """
    settings = {
        name: values.tolist() if hasattr(values, "tolist") else list(values)
        for name, values in search.settings.items()
    }
    variety = {name: len(set(map(_identity, values))) for name, values in settings.items()}
    parameter = max(variety, key=variety.__getitem__) if parameter is None else parameter
    if parameter not in settings:
        raise ValueError(f"the search is over {list(settings)}, not {parameter!r}")
    others = [name for name in settings if name != parameter and variety[name] > 1]
    ax, scores = axes(ax), np.asarray(search.scores)
    across, best = _positions(ax, settings[parameter], search.values[parameter])
    lines: dict[str, list[int]] = {}
    for row in range(len(scores)):
        lines.setdefault(repr([settings[name][row] for name in others]), []).append(row)
    train = train and search.train_scores is not None
    for members, colour in zip(lines.values(), colours(len(lines)), strict=True):
        rows = sorted(members, key=across.__getitem__)
        name = ", ".join(f"{literal(n)} = {_shown(settings[n][rows[0]])}" for n in others)
        x, mean, spread = across[rows], scores[rows].mean(1), scores[rows].std(1)
        ax.plot(x, mean, "o-", color=colour, markersize=4, label=name or "validation")
        ax.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.13, linewidth=0)
        if train:
            ax.plot(x, np.asarray(search.train_scores)[rows].mean(1), "--", color=colour, lw=1)
    if train:
        ax.plot([], [], "--", color="0.3" if others else colours(1)[0], lw=1, label="training")
    ax.axvline(best, label=f"best: {_shown(search.values[parameter])}", **GUIDE)
    ax.set(xlabel=literal(parameter), ylabel=literal(search.metric))
    legend(ax, beside=bool(others))
    return ax
