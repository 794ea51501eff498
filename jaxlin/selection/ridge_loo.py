"""Leave-one-out for ridge regression, at every strength from one decomposition."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import computed_in
from jaxlin._jax.module import as_number
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import in_any_fit
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.room import Need
from jaxlin.data.sparse import dense
from jaxlin.host import inputs
from jaxlin.host.settings import grid_size
from jaxlin.linalg.design import Design
from jaxlin.linalg.eigen import principal_axes
from jaxlin.models.presets import least_squares
from jaxlin.reading.dtypes import cast, typed_data


class LeaveOneOut(NamedTuple):
    strengths: Array
    mse: Array
    """For each strength, the weighted mean squared error of `predictions`."""
    predictions: Array
    """(strengths, rows) or (strengths, rows, targets): each from the fit without that row."""
    best: Array
    """The strength of least error."""


def _orthogonal(coordinates: Array, weights: Array, values: Array, intercept: bool) -> Array:
    """Rounding mixes the long axes into the short ones, and this takes them out again."""
    if intercept:
        coordinates -= matmul(weights, coordinates)[None] / weights.sum()
    lengths = jnp.sqrt(values)[None]
    units = coordinates / lengths
    gram = matmul(units.T, weights[:, None] * units)
    lower = jnp.linalg.cholesky(gram + jnp.diag(jnp.diagonal(gram) == 0).astype(gram.dtype))
    return solve_triangular(lower, units.T, lower=True).T * lengths


def _spectrum(X: Array, weights: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Each axis's weighted sum of squares, the rows' coordinates, and which axes are not noise."""
    eps, is_wide = jnp.finfo(X.dtype).eps, len(X) <= X.shape[1]
    if is_wide:
        values, vectors = principal_axes(X, weights)
    else:
        values, vectors = principal_axes(Design(X, jnp.zeros_like(X[0]), False).gram(weights), None)
    sizes = matmul(jnp.sqrt(lax.stop_gradient(matmul(weights, X**2))), abs(vectors))
    real = values > ((64 * eps) ** 2 if is_wide else 64 * eps) * sizes**2
    # Among columns of very unlike scales, that test could pass more axes than the rows span.
    real &= jnp.arange(len(values), dtype="int32") < (weights > 0).sum(dtype="int32") - int(
        intercept
    )
    return jnp.where(real, values, 1), jnp.where(real[None], matmul(X, vectors), 0), real


@program
def by_spectrum(
    data: Data, strengths: Array | None, *, count: int, intercept: bool, summed: bool
) -> LeaveOneOut:
    """A row's error is its residual over 1 less its leverage.

    Both vanish as a fit nears interpolation, so each is computed as what no penalty leaves, plus
    what the penalty adds, and never as a difference from the fit.
    """
    data = data.replace(X=dense(data.X))
    data, valid = data.cleaned(), data.is_valid()
    weights, total, y = data.counts, data.counts.sum(), data.y.reshape(len(data), -1)
    X, centred = data.X, y
    if intercept:
        X = X - data.centre()[None]
        X, centred = (a - matmul(weights, a)[None] / total for a in (X, y))
    values, coordinates, real = _spectrum(X, weights, intercept)
    if len(X) <= X.shape[1]:
        coordinates = _orthogonal(coordinates, weights, values, intercept)
    if strengths is None:
        variances = lax.stop_gradient(jnp.where(real, values, values[0]) / total)
        least = jnp.where(variances > 1e-12 * variances[0], variances, variances[0]).min()
        strengths = jnp.geomspace(1e2 * variances[0], 1e-4 * least, count, dtype=X.dtype)
    removed, used = jnp.minimum(weights, 1), weights > 0
    slopes = matmul(coordinates.T, weights[:, None] * centred) / values[:, None]
    shares = removed[:, None] * coordinates**2 / values[None]
    spare = 1 - int(intercept) * removed / total - shares.sum(1)
    interpolates = (real.sum() + int(intercept) >= used.sum()) & used
    alone = (spare < jnp.finfo(X.dtype).eps ** 0.7) | (interpolates & (weights <= 1))
    spare = jnp.where(alone, 0, spare)
    residuals = jnp.where((alone | interpolates)[:, None], 0, centred - matmul(coordinates, slopes))
    # The penalty is on the mean loss, of the rows that are left.
    others = jnp.ones_like(removed) if summed else total - jnp.where(used, removed, removed.max())

    def alike() -> Array:
        shrunk = 1 / (1 + values[None] / (others[0] * strengths[:, None]))
        scaled = (shrunk[:, None] * slopes.T[None]).reshape(-1, len(values))
        lost = matmul(scaled, coordinates.T).reshape(len(shrunk), -1, len(X)).swapaxes(1, 2)
        return (residuals[None] + lost) / (spare[None] + matmul(shrunk, shares.T))[..., None]

    def by_row(strength: Array) -> Array:
        shrunk = 1 / (1 + values[None] / (others[:, None] * strength))
        lost = matmul(coordinates * shrunk, slopes)
        return (residuals + lost) / (spare + (shares * shrunk).sum(1))[:, None]

    uneven = data.weights is not None and not summed and in_any_fit((others != others[0]).any())
    errors = (
        alike() if uneven is False else lax.cond(uneven, lambda: lax.map(by_row, strengths), alike)
    )
    mse = jnp.where(valid, matmul((errors**2).mean(2), weights) / total, jnp.nan)
    predictions = jnp.where(used[None, :, None], y[None] - errors, jnp.nan)
    best = jnp.where(valid, strengths[jnp.nan_to_num(mse, nan=jnp.inf).argmin()], jnp.nan)
    return LeaveOneOut(strengths, mse, predictions.reshape(-1, *data.y.shape), best)


def left_out(
    X: Any, y: Any, strengths: Any, weights: Any, intercept: bool, summed: bool
) -> LeaveOneOut:
    """`ridge_loo`; if `summed`, for a penalty that is added to the sum of the losses."""
    given = inputs.read(least_squares(), X, y, weights, None)
    given.require_finite_features()
    count = grid_size(strengths)
    grid = None if count else as_number("strengths", strengths, "finite and positive")
    outputs = (count or len(strengths)) * given.data.y.size
    way_out = "try fewer strengths or targets at once"
    Need(f"{outputs:,} predictions", 3 * 8 * outputs, way_out).require()
    # One less the leverage cancels, so a direct call does not settle for float32.
    dtype = np.dtype(np.float64) if given.is_direct else given.dtype

    def run() -> LeaveOneOut:
        data = typed_data(given.data, dtype, True)
        return by_spectrum(data, cast(grid, dtype), count=count, intercept=intercept, summed=summed)

    return given.delivered(computed_in(dtype, run))


@follows_data
def ridge_loo(
    X: Any, y: Any, strengths: Any = 100, *, weights: Any = None, intercept: bool = True
) -> LeaveOneOut:
    """What `ridge(l2)` predicts for each row when fitted to the others, for each strength `l2`.

    A row of weight k is k copies, of which one is left out. A row of weight under 1 is left out
    whole, and a row of weight 0 has NaN predictions.

    Args:
        X: the features, (rows, features), in any form that `fit` takes.
        y: values, (rows,) or (rows, targets).
        strengths: positive numbers, or how many to put on a log grid around the spectrum of `X`.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        intercept: whether to fit `b`, which is never penalised.

    Returns:
        The `strengths`, each one's `mse` and `predictions`, and the `best` strength.

    Example:
        >>> print(jl.ridge_loo([[0], [1], [2], [3]], [1, 3, 5, 7], [0.01, 1.0]).best)
        0.01
    """
    return left_out(X, y, strengths, weights, intercept, summed=False)
