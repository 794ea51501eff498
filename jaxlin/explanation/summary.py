"""The statistics that explain a linear fit. They run on the host, in float64."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import losses, penalties
from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import x64
from jaxlin._jax.functions import taken
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.sparse import is_sparse
from jaxlin.explanation.inference import MOST_COEFFICIENTS, PseudoInverse, Sums, sums
from jaxlin.explanation.report import Sampling, Summary
from jaxlin.explanation.sandwich import design_matrix, jackknifed, score_spread
from jaxlin.explanation.units import Units
from jaxlin.host import inputs
from jaxlin.host.result import Fit
from jaxlin.interfaces.transform import FeatureMap
from jaxlin.models.dispersion import Dispersed
from jaxlin.models.linear import LinearModel
from jaxlin.reading.dtypes import cast, typed_data

_FLOAT64 = np.dtype(np.float64)


_METHODS = {
    "classical": "Classical errors",
    "sandwich": "Sandwich (HC0) errors",
    "HC3": "Sandwich (HC3) errors",
    "cluster": "Errors clustered in {} groups",
}


class _Sample(NamedTuple):
    """The training rows as the linear model sees them, on the host in float64."""

    data: Data
    groups: np.ndarray | None
    precisions: bool
    """Whether its weights are those. Otherwise they are counts."""

    @property
    def copies(self) -> np.ndarray:
        """How many rows each stands for."""
        counts = np.asarray(self.data.counts)
        return np.sign(counts) if self.precisions else counts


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
        by_row = np.vstack([np.pad(-centre, (0, 1), constant_values=1), by_row[:-1]])
    by_row = by_row if units.undoing is None else units.undoing @ by_row
    return np.kron(by_row, np.eye(scores)[1:] - np.eye(scores)[0] if scores > 1 else 1)


def _spread(
    sample: _Sample, found: Sums, inverse: np.ndarray, intercept: bool, errors: str
) -> tuple[np.ndarray, np.ndarray]:
    """The sandwich's filling, and the directions of which it says nothing."""
    used = np.flatnonzero(sample.copies)
    Z = design_matrix(sample.data.X, np.asarray(found.centre), intercept)[used]
    rows, copies = jax.tree.map(lambda a: a[used], (found.rows, sample.copies))
    slopes, untold = rows.slopes, inverse[:, :0]
    if sample.groups is not None:
        return score_spread(Z, slopes, sample.groups[used]), untold
    if errors == "HC3":
        slopes, untold = jackknifed(Z, rows, inverse, copies)
    return score_spread(Z, slopes / np.sqrt(copies)[:, None], np.arange(len(used))), untold


def _aic(model: LinearModel, sample: _Sample, loss: float, dispersion: float, size: int) -> float:
    declared, used = losses.declared(model.loss), sample.copies > 0
    weights, y = np.asarray(sample.data.counts)[used], np.asarray(sample.data.y, float)[used]
    extras = {name: values[used] for name, values in taken(model.loss, sample.data.extras).items()}
    # As in statsmodels, a normal model's likelihood is at the maximum in its variance too.
    scale = 2 * loss / sample.copies.sum() if declared.is_squared else dispersion
    are_precisions = sample.precisions and declared.likelihood == "scaled"
    each: Any = scale / (weights if are_precisions else np.ones_like(weights))
    constants = np.asarray(declared.normaliser(jax.numpy.asarray(y), each, **extras))
    return float(2 * (loss / scale + np.sum(constants * (1 if are_precisions else weights)) + size))


def _infer(
    result: Summary, sample: _Sample, found: Sums, extent: np.ndarray, errors: str, level: float
) -> None:
    """Adds the errors, tests and intervals, and the statistics that need a likelihood."""
    model: Any = result.fit.fitted_model.parts[-1]
    loss, scores = losses.declared(model.loss), np.size(result._units.params.b)
    centre, inverse = np.asarray(found.centre), PseudoInverse.of(np.asarray(found.information))
    contrasts = _contrasts(model, result._units, centre, scores)
    rank, rows = inverse.rank * max(scores - 1, 1) // scores, result.statistics["rows"]
    is_scaled, is_classical = loss.likelihood == "scaled", errors == "classical"
    if rows <= rank and (is_scaled or not is_classical):
        result.refusal = f"{rank} coefficients leave no degrees of freedom in {rows:g} rows"
        return
    dispersion = float(found.pearson) / (rows - rank) if is_scaled else 1.0
    covariance, groups = dispersion * inverse.matrix, 0
    if not is_classical:
        spread, untold = _spread(sample, found, inverse.matrix, model.intercept, errors)
        inverse = inverse._replace(null=np.hstack([inverse.null, untold]))
        covariance = inverse.matrix @ spread @ inverse.matrix
    if sample.groups is not None:
        groups = len(np.unique(sample.groups[sample.copies > 0]))
        covariance *= groups / (groups - 1) * (rows - 1) / (rows - rank)
    freedom = rows - rank if is_scaled and is_classical else np.inf
    least = 1e-12 * dispersion * bool(groups and loss.likelihood)
    sampling = Sampling(centre, covariance, inverse, contrasts, freedom, level, groups, least)
    result._found = sampling
    # Where rows are separated, Newton's step stays long however small the gradient has become.
    coef, drift = result.coef.ravel(), abs(contrasts @ (inverse.matrix @ found.gradient))
    extent = np.concatenate([[1] * model.intercept, extent])
    runaway = (drift * np.repeat(extent, len(coef) // len(extent)) > 0.05) & (
        drift > abs(coef) / 200
    )
    known = inverse.determines(contrasts) & contrasts.any(1) & (~runaway | loss.is_squared)
    variance = abs(((contrasts @ covariance) * contrasts).sum(1))
    if least:
        known &= variance > least * ((contrasts @ inverse.matrix) * contrasts).sum(1)
    variance[~known] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * sampling.law.sf(abs(coef) / variance**0.5)
    lower, upper = sampling.around(coef, variance).T
    result._inference = {
        "stderr": variance**0.5,
        "p-value": p_value,
        "lower": lower,
        "upper": upper,
    }
    result.method = f"{_METHODS[errors].format(groups)}; {100 * level:g}% intervals."
    if is_scaled:
        result.statistics["dispersion"] = dispersion
    if (loss.likelihood or is_classical) and dispersion > 0:
        size = rank + isinstance(result.fit._given.parts[-1], Dispersed)
        if np.isfinite(aic := _aic(model, sample, float(found.loss), dispersion, size)):
            result.statistics["aic"] = aic


def _read(
    fit: Fit, units: Units, X: Any, y: Any, weights: Any, extras: Any, groups: Any
) -> tuple[Data, Any, Any]:
    """The rows as the linear model sees them, the numbers of `X`, and the groups."""
    given = inputs.read(fit.fitted_model, X, y, weights, extras, fit._columns, groups=groups)
    if given.data.X.shape[1:] != fit._row_shape:
        raise ValueError(
            f"X must have the {fit._row_shape[0]} columns that the model was fitted on"
        )
    given.require_finite_features()
    given.bound(fit.fitted_model.parts[-1])
    if groups is not None:
        own = np.asarray(given.groups)
        if len(np.unique(own if given.used is None else own[given.used])) < 2:
            raise ValueError("all rows are in one cluster, and clustered errors need at least two")
    data = typed_data(given.data.replace(X=units.features(given.data.X)), _FLOAT64, given.real_y)
    return jax.device_get(data), given.data.X, given.groups


def _mean_and_extent(columns: Any, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, in the rows in use."""
    if is_sparse(columns):
        columns = jax.device_put(columns).keeping(counts > 0)
        mean, ends = matmul(counts, columns) / counts.sum(), columns.extremes(counts > 0)
    else:
        columns, counts = columns[counts > 0], counts[counts > 0]
        mean, ends = counts @ columns / counts.sum(), (columns.min(0), columns.max(0))
    return np.asarray(mean), abs(np.array(ends) - np.asarray(mean)).max(0)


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
    groups: Any = None,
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
        errors: `"classical"` takes the loss for a negative log-likelihood, and is the default if
            the loss declares one. `"sandwich"` (HC0), `"HC3"` and `"cluster"` do not.
        groups: each row's cluster, for `errors="cluster"`.
        level: of the confidence intervals.
        original_units: undoes a pipeline's last scalers and projections, so that coefficients are
            for the columns that went into those.

    Returns:
        `names` and `coef`, with the intercept first; `stderr`, `p_value` and `interval`; and
        `statistics`. It prints as a table, and has methods for Wald tests and for the intervals of
        new rows.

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
    loss = losses.declared(model.loss)
    errors = errors or (
        "cluster" if groups is not None else "classical" if loss.likelihood else "sandwich"
    )
    errors = {"hc0": "sandwich", "hc3": "HC3"}.get(str(errors).lower(), errors)
    if errors not in _METHODS or not 0 < level < 1:
        raise ValueError(f"errors must be one of {list(_METHODS)}, and level between 0 and 1")
    if (errors == "cluster") != (groups is not None):
        raise ValueError(
            "errors='cluster' and groups go together: give each row's cluster as groups"
        )
    with x64():
        data, numbers, clusters = _read(fit, units, X, y, weights, extras, groups)
        sample = _Sample(data, clusters, weight_kind == "precisions")
        typed, params = cast((model, units.own_params), _FLOAT64)
        found = jax.device_get(sums(typed, data, params, errors=errors))
        counts = np.asarray(data.counts)
        y = np.where(counts > 0, (data.less_offset() if loss.is_residual else data).y, 0)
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
        columns = data.X if units.undoing is None else units.columns(numbers)
        mean, extent = _mean_and_extent(columns, counts)
        names = ["intercept"] * model.intercept + units.naming.names
        result = Summary(fit, units, names, coef, mean)
        result.statistics["rows"] = float(sample.copies.sum())
        if loss.is_squared and about_mean > 0:
            result.statistics["r_squared"] = float(1 - 2 * found.loss / counts.sum() / about_mean)
        elif loss.likelihood:
            result.statistics["deviance"] = 2 * float(found.loss)
        if isinstance(loss, losses.negative_binomial):
            result.statistics["dispersion"] = float(loss.dispersion)
        result.refusal = _refusal(fit, model, float(found.penalty))
        if not result.refusal:
            _infer(result, sample, found, extent, errors, level)
    return result
