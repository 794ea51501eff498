"""Probabilities as scores from 1 to 100, and named bands of those scores."""

from collections.abc import Mapping
from itertools import pairwise
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.host.result import Fit
from jaxlin.interfaces.component import is_rebalanced
from jaxlin.metrics._averages import chosen_class, positive_index
from jaxlin.metrics._classes import with_scores
from jaxlin.metrics._rows import Given, as_rows, ratio
from jaxlin.reading.arrays import as_numbers, require_aligned
from jaxlin.reading.dtypes import float_dtype
from jaxlin.reading.labels import to_labels
from jaxlin.tables import Table

TOP_SCORE = 100
BANDS = MappingProxyType({"pass": 30, "review": 70, "reject": TOP_SCORE})


def _of_class(probabilities: Any, classes: Any, positive: Any) -> Any:
    if positive is None:
        if probabilities.shape[-1] != 2:
            raise ValueError("with more than two classes, say which is the risk with positive=")
        return probabilities[..., 1]
    if classes.ndim == 1 and not is_traced((classes, positive)):
        return probabilities[..., positive_index(classes.tolist(), positive)]
    # A fit to traced labels holds its classes as an array, with a row for each fit of a batch.
    xp, match = namespace(probabilities, classes, positive), (classes == positive)[..., None, :]
    return xp.where(match.any(-1), xp.where(match, probabilities, 0).sum(-1), np.nan)


def _predicted(fit: Fit, X: Any, positive: Any, allow_rebalanced: bool, extras: Any) -> Any:
    if X is None:
        raise TypeError("X is missing: risk_scores(fit, X)")
    if is_rebalanced(fit.fitted_model) and not allow_rebalanced:
        raise ValueError(
            "the model was trained on another class ratio than the data's, so its outputs are "
            "not real probabilities: wrap it in calibrated, or pass allow_rebalanced=True for "
            "scores that only rank the rows"
        )
    probabilities = fit.predict_proba(X, extras=extras)
    if fit.fitted_model.target.kind != "multilabel":
        return _of_class(probabilities, fit.classes, positive)
    labels = np.arange(probabilities.shape[-1])
    return probabilities if positive is None else _of_class(probabilities, labels, positive)


def _given(probabilities: Any, positive: Any) -> Any:
    p = as_numbers("probabilities", probabilities)
    p = as_rows("probabilities", p) if p.ndim else p
    if not is_traced(p) and (outside := np.asarray(p)[(p < 0) | (p > 1)]).size:
        raise ValueError(f"probabilities must be between 0 and 1, unlike {outside[0]:g}")
    if p.ndim == 2:
        return _of_class(p, np.arange(p.shape[1]), positive)
    if positive is not None:
        raise ValueError("positive picks a column, but there is only one probability a row")
    return p


def risk_scores(
    fit_or_probabilities: Any,
    X: Any = None,
    *,
    positive: Any = None,
    allow_rebalanced: bool = False,
    extras: dict[str, Any] | None = None,
) -> Any:
    """`max(1, ceil(100 * p))` for each row's probability p: integers (n,) from 1 to 100.

    Where there is no probability, as from an invalid fit, the score is 0.

    Args:
        fit_or_probabilities: a fit that has `predict_proba`, or probabilities, (n,) or (n, K). A
            multilabel fit gives scores (n, labels).
        X: the rows that a fit is to score.
        positive: the label (for probabilities, the column) that is the risk; by default the second
            of two.
        extras: those of these rows, as for `predict`.
        allow_rebalanced: accept a model with class weights or resampling, whose scores rank the
            rows but misstate their risk.

    Returns:
        The scores, as int32.

    Raises:
        ValueError: if the model was rebalanced, and that is not allowed.

    Example:
        >>> print(jl.risk_scores([0.0, 0.071, 0.5]))
        [ 1  8 50]
    """
    if isinstance(fit_or_probabilities, Fit):
        p = _predicted(fit_or_probabilities, X, positive, allow_rebalanced, extras)
    elif X is not None:
        raise TypeError("X needs a fit to score it: risk_scores(fit, X)")
    else:
        p = _given(fit_or_probabilities, positive)
    xp, dtype = namespace(p), float_dtype(p)
    # Comparing with the edges keeps 0.07 at 7, where 100 * 0.07 rounds to just over it.
    edges = (np.arange(1, TOP_SCORE) / TOP_SCORE).astype(dtype)
    scores = 1 + xp.searchsorted(edges, p.astype(dtype))
    return xp.where((p >= 0) & (p <= 1), scores, 0).astype(np.int32)


class RiskBands(NamedTuple):
    band: np.ndarray
    """The name of each row's band."""
    table: Table
    """For each band: `from`, `to`, `count`, `share` and, given labels, `observed rate`."""

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def _band_tops(bands: Mapping[str, int]) -> np.ndarray:
    tops = list(bands.values()) if isinstance(bands, Mapping) else []
    whole = all(top in range(1, TOP_SCORE + 1) for top in tops)
    if not (whole and tops[-1:] == [TOP_SCORE] and all(a < b for a, b in pairwise(tops))):
        raise ValueError(
            f"bands must map each name to its highest score, rising to {TOP_SCORE}, "
            f"like {dict(BANDS)}; got {bands!r}"
        )
    return np.array(tops, int)


def risk_bands(
    scores: Any,
    y: Any = None,
    bands: Mapping[str, int] = BANDS,
    weights: Any = None,
    *,
    positive: Any = None,
    classes: Any = None,
) -> RiskBands:
    """Sorts risk scores, (n,), into named bands, and tabulates those. It runs on the host.

    Args:
        scores: integers from 1 to 100, as from `risk_scores`.
        y: true labels, (n,), for each band's observed rate: the weighted share of positive rows.
        bands: each band's name and highest score; by default pass 30, review 70 and reject 100.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        positive: the label that is the risk; by default the second of two.
        classes: all the labels, if `y` may lack one.

    Returns:
        Each row's `band`, and a `table` of the bands.

    Example:
        >>> print(jl.risk_bands([5, 50, 95]).band)
        ['pass' 'review' 'reject']
    """
    if is_traced((scores, y, weights)):
        raise TypeError("risk_bands makes a table on the host: call it outside jit, vmap and grad")
    require_aligned({"scores": scores, "y": y, "weights": weights})
    tops, scores = _band_tops(bands), as_numbers("scores", as_rows("scores", scores))
    if scores.ndim != 1:
        raise ValueError(f"scores must hold one number a row, got shape {scores.shape}")
    known = np.isin(scores, np.arange(1, TOP_SCORE + 1))
    index = np.where(known, np.searchsorted(tops, scores), -1)
    given = Given.read(np.zeros_like(index) if y is None else y, index, weights, "scores")
    if (bad := ~known & given.checked()).any():
        raise ValueError(
            f"scores must be integers from 1 to {TOP_SCORE}, as from risk_scores (where 0 means "
            f"an invalid fit), but row {bad.argmax()} holds {scores[bad.argmax()]}"
        )
    data = with_scores(given, None, classes, binary=False)
    rows, in_band = data.rows, data.rows.output.astype(int)
    count = rows.class_totals(in_band, len(tops))
    lows = np.append(1, tops[:-1] + 1)
    columns = {"from": lows, "to": tops, "count": count, "share": count / rows.mass}
    notes = []
    if y is not None:
        if (chosen := chosen_class(data, "auto", positive)) is None:
            raise ValueError(f"say which of {data.classes} is the risk with positive=")
        events = rows.class_totals(np.where(rows.y == chosen, in_band, len(tops)), len(tops))
        columns["observed rate"] = ratio(events, count, np.nan)
        notes = [f"The observed rate is that of {data.classes[chosen]}."]
    names = list(map(str, bands))
    return RiskBands(to_labels(index, np.array(names)), Table("Risk bands", names, columns, notes))
