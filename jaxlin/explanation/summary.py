"""The statistics that explain a linear fit. They run on the host, in float64."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxlin import losses, penalties
from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import x64
from jaxlin.data.dataset import Data
from jaxlin.explanation.inference import MOST_COEFFICIENTS, Sums, pseudo_inverse, sums
from jaxlin.explanation.units import Units
from jaxlin.host import inputs
from jaxlin.host.result import Fit
from jaxlin.interfaces.transform import FeatureMap
from jaxlin.models.linear import LinearModel
from jaxlin.reading.arrays import require_aligned
from jaxlin.reading.dtypes import cast, typed_data
from jaxlin.tables import Table

_FLOAT64 = np.dtype(np.float64)


@dataclass(repr=False, eq=False)
class Summary:
    """Arrays have the intercept first. Past two classes they have a column for each class but the
    first, against which it is compared. What the data cannot determine has NaN errors.
    """

    fit: Fit
    _units: Units
    names: list[str]
    coef: np.ndarray
    mean_row: np.ndarray
    statistics: dict[str, float] = field(default_factory=dict)
    """Those that apply of `rows`, `r_squared`, `deviance`, `dispersion` and `aic`."""
    refusal: str | None = None
    """Why there are no standard errors, if there are none."""
    method: str = ""
    _inference: dict[str, np.ndarray] = field(default_factory=dict)

    def _inferred(self, name: str) -> np.ndarray:
        if self.refusal:
            raise ValueError(f"there are no standard errors or p-values: {self.refusal}")
        return self._inference[name].reshape(self.coef.shape)

    @property
    def stderr(self) -> np.ndarray:
        return self._inferred("stderr")

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided, against a coefficient of 0."""
        return self._inferred("p-value")

    @property
    def interval(self) -> np.ndarray:
        """The lower and upper confidence limits, along a last axis."""
        return np.stack([self._inferred("lower"), self._inferred("upper")], axis=-1)

    @property
    def odds_ratio(self) -> np.ndarray:
        if not losses.declared(self.fit.fitted_model.traits.loss).is_log_odds:
            raise AttributeError("only a logistic fit has odds ratios")
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    def contributions(self, row: Any) -> Table:
        """`w * (row - mean row)` by feature, after the mean row's score: they sum to the row's."""
        w, b = self._units.params
        if hasattr(row, "index") and hasattr(row, "to_frame"):
            row = row.to_frame().T
        rows = row if hasattr(row, "columns") else [np.ravel(row)]
        values = np.ravel(self._units.columns(rows)).astype(float)
        parts = np.concatenate([[self.mean_row @ w + b], (w.T * (values - self.mean_row)).T])
        titles = ["contribution"] if w.ndim == 1 else map(str, self.fit.classes)
        columns = dict(zip(titles, np.atleast_2d(parts.T), strict=True))
        names = ["mean row", *self.names[-len(w) :]]
        return Table("Contributions to the score", names, {"value": [np.nan, *values], **columns})

    @property
    def table(self) -> Table:
        names = self.names
        columns = {"coef": self.coef, **self._inference}
        if hasattr(self, "odds_ratio"):
            unknown = False if self.refusal else np.isnan(self.stderr)
            columns["odds ratio"] = np.where(unknown, np.nan, self.odds_ratio)
        columns = {
            name: np.reshape(values, self.coef.shape).T.ravel() for name, values in columns.items()
        }
        notes = [", ".join(f"{name} {value:.7g}" for name, value in self.statistics.items())]
        notes += [
            f"No standard errors or p-values: {self.refusal}." if self.refusal else self.method
        ]
        if self.fit.classes is not None:
            first, *others = self.fit.classes
            names = (
                [f"{c}: {name}" for c in others for name in names] if self.coef.ndim > 1 else names
            )
            notes += [
                f"Scores are for {others[0] if len(others) == 1 else 'each class'} against {first}."
            ]
        if not self.refusal and np.isnan(self.stderr).any():
            notes += ["- marks what cannot be estimated: columns are collinear, or separate rows."]
        return Table(repr(self.fit.fitted_model), names, columns, notes)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def _refusal(fit: Fit, model: LinearModel, penalty: float) -> str | None:
    if fit.fitted_model.traits.rebalances and not model.target.is_weighted:
        return "resampling makes the fit describe another population than the data's"
    if any(
        isinstance(step, FeatureMap) and step.target.kind != "none"
        for step in fit.fitted_model.parts
    ):
        return "a step, such as lda, chose the features with the same labels"
    if any(isinstance(term, penalties.NonSmooth) for term in penalties.terms(model.penalty)):
        return (
            "the penalty selected or bounded the coefficients, so their distribution is not normal"
        )
    if penalty != 0:
        return "the penalty biases the coefficients toward zero"
    if model.target.is_weighted:
        return "class weights make the fit describe another population than the data's"
    if losses.has_pieces(model.loss):
        return "the loss has no curvature to estimate them from; bootstrap with vmap over weights"
    return None if fit.converged else f"the fit did not converge ({fit.status.name})"


def _contrasts(model: LinearModel, units: Units, centre: np.ndarray, scores: int) -> np.ndarray:
    """The map from the flattened `theta` to the flattened coefficients."""
    by_row = np.eye(len(centre) + model.intercept)
    if model.intercept:
        by_row = np.vstack([np.append(-centre, 1), by_row[:-1]])
    by_row = by_row if units.undoing is None else units.undoing @ by_row
    return np.kron(by_row, np.eye(scores)[1:] - np.eye(scores)[0] if scores > 1 else 1)


def _infer(
    result: Summary,
    model: LinearModel,
    found: Sums,
    extent: np.ndarray,
    data: Data,
    precisions: bool,
    level: float,
) -> None:
    """Adds the errors, tests and intervals, and the statistics that need a likelihood."""
    from scipy import stats

    scores = np.size(result._units.params.b)
    contrasts = _contrasts(model, result._units, np.asarray(found.centre), scores)
    inverse, determined, rank = pseudo_inverse(np.asarray(found.information), contrasts)
    rank, rows = rank * max(scores - 1, 1) // scores, result.statistics["rows"]
    estimated = losses.declared(model.loss).dispersion == "estimated"
    if rows <= rank:
        result.refusal = f"{rank} coefficients leave no degrees of freedom in {rows:g} rows"
        return
    dispersion = float(found.pearson) / (rows - rank) if estimated else 1.0
    sandwich, bread = found.score_spread is not None, contrasts @ inverse
    terms = (bread @ found.score_spread) * bread if sandwich else dispersion * bread * contrasts
    variance = terms.sum(1)
    # Where rows are separated, Newton's step stays long however small the gradient has become.
    drift, extent = abs(bread @ found.gradient), np.append([1] * model.intercept, extent)
    extent = np.repeat(extent, len(bread) // len(extent))
    runaway = (drift * extent > 0.05) & (drift > abs(result.coef.ravel()) / 200)
    determined &= ~runaway | losses.declared(model.loss).is_squared
    stderr = np.where(determined & contrasts.any(1), np.sqrt(abs(variance)), np.nan)
    law = stats.t(rows - rank) if estimated and not sandwich else stats.norm()
    coef = result.coef.ravel()
    reach = law.isf((1 - level) / 2) * stderr
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * law.sf(abs(coef) / stderr)
    lower, upper = coef - reach, coef + reach
    result._inference = {"stderr": stderr, "p-value": p_value, "lower": lower, "upper": upper}
    result.method = (
        f"{'Sandwich (HC0)' if sandwich else 'Classical'} errors; {100 * level:g}% intervals."
    )
    if estimated:
        result.statistics["dispersion"] = dispersion
    declared = losses.declared(model.loss).dispersion is not None
    if (declared or not sandwich) and dispersion > 0:
        # As in statsmodels, a normal model's likelihood is at the maximum in its variance too.
        scale = (
            2 * float(found.loss) / rows if losses.declared(model.loss).is_squared else dispersion
        )
        weights, y = np.asarray(data.counts), np.asarray(data.y, float)
        weights, y = weights[weights > 0], y[weights > 0]
        each: Any = scale / (weights if precisions and estimated else np.ones_like(weights))
        constant = losses.declared(model.loss).normaliser(jax.numpy.asarray(y), each)
        constant = np.sum(np.asarray(constant) * (1 if precisions and estimated else weights))
        result.statistics["aic"] = float(2 * (found.loss / scale + constant + rank))


@follows_data
def summary(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    weight_kind: str | None = None,
    extras: dict[str, Any] | None = None,
    errors: str | None = None,
    level: float = 0.95,
    original_units: bool = False,
) -> Summary:
    """A table of a linear fit's coefficients, with their errors wherever those are valid.

    Args:
        fit: of a linear model, or a pipeline ending in one, to exactly this data.
        X: the features that the model was fitted on.
        y: the labels or values that it was fitted on.
        weights: the weights that it was fitted with, if any.
        weight_kind: `"counts"` (copies of a row) or `"precisions"` (inverse variances).
        extras: the extras that it was fitted with, if any.
        errors: `"classical"`, which takes the loss for a negative log-likelihood, or `"sandwich"`
            (HC0), which does not. By default classical if the loss declares a likelihood.
        level: of the confidence intervals.
        original_units: undoes a pipeline's last scalers and projections, so that coefficients are
            for the columns that went into those.

    Returns:
        `names` and `coef`, with the intercept first; `stderr`, `p_value` and `interval`; and
        `statistics`. It prints as a table.

    Raises:
        ValueError: if the data is not that of the fit.

    Example:
        >>> X, y = [[0], [0], [1], [1]], [0, 2, 3, 5]
        >>> result = jl.summary(jl.fit(jl.least_squares(), X, y), X, y)
        >>> print(result.coef.round(2), result.stderr.round(2))
        [1. 3.] [1.   1.41]
    """
    model = fit.fitted_model.parts[-1]
    if not isinstance(model, LinearModel) or np.ndim(fit.objective):
        raise TypeError(f"summary explains one fit of one linear model, not {fit!r}")
    units = Units.of(fit, original_units)
    w, b = units.params
    if w.ndim > 1 and not model.target.has_classes:
        raise ValueError("summary explains one target: fit a y of shape (rows,)")
    if w.size > MOST_COEFFICIENTS:
        raise ValueError(f"{w.size} coefficients are past summary's limit of {MOST_COEFFICIENTS}")
    if weight_kind not in ("counts", "precisions") and (weights is not None or weight_kind):
        raise ValueError("say what the weights are: weight_kind='counts' or 'precisions'")
    if errors not in (None, "classical", "sandwich") or not 0 < level < 1:
        raise ValueError("errors must be 'classical' or 'sandwich', and level between 0 and 1")
    require_aligned({"X": X, "y": y, "weights": weights, **(extras or {})})
    given = inputs.read(model, units.features(X), y, weights, extras)
    given.require_finite_features()
    declared = losses.declared(model.loss).dispersion is not None
    sandwich = errors == "sandwich" or not (errors or declared)
    precisions = weight_kind == "precisions"
    with x64():
        typed, data, params = cast(
            (model, typed_data(given.data, _FLOAT64, given.real_y), units.own_params), _FLOAT64
        )
        found = jax.device_get(sums(typed, data, params, sandwich=sandwich, precisions=precisions))
        counts = np.asarray(data.counts)
        y = np.where(counts > 0, data.y, 0)
        about_mean = np.average(
            (y - model.intercept * np.average(y, weights=counts)) ** 2, weights=counts
        )
        resampled = fit.fitted_model.traits.rebalances
        if not resampled and not np.isclose(
            found.objective, fit.objective, rtol=1e-3, atol=1e-6 * about_mean
        ):
            raise ValueError(
                "summary needs the X, y, weights and extras that the model was fitted on"
            )
        coef = np.concatenate([b[None], w]) if model.intercept else w
        coef = coef if w.ndim == 1 else coef[:, 1:] - coef[:, :1]
        columns = given.data.X if units.undoing is None else units.columns(X)
        columns, mass = np.asarray(columns)[counts > 0], counts[counts > 0]
        mean = mass @ columns / mass.sum()
        result = Summary(fit, units, ["intercept"] * model.intercept + units.names, coef, mean)
        result.statistics["rows"] = float((counts > 0).sum() if precisions else counts.sum())
        if losses.declared(model.loss).is_squared and about_mean > 0:
            result.statistics["r_squared"] = float(1 - 2 * found.loss / counts.sum() / about_mean)
        elif declared:
            result.statistics["deviance"] = 2 * float(found.loss)
        result.refusal = _refusal(fit, model, float(found.penalty))
        if not result.refusal:
            extent = np.maximum(columns.max(0) - mean, mean - columns.min(0))
            _infer(result, model, found, extent, data, precisions, level)
    return result
