"""Leave-one-out for ridge regression, at every strength from one decomposition."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import inputs, penalties
from jaxlin._base.arrays import cast, typed_data
from jaxlin._base.data import Data
from jaxlin._base.float64 import computed_in, readable
from jaxlin._base.mesh import on_host
from jaxlin._base.products import matmul
from jaxlin._base.programs import program
from jaxlin._base.pytree import is_traced, is_transforming
from jaxlin._base.sparse import dense
from jaxlin.design import Design
from jaxlin.models.linear import least_squares
from jaxlin.solvers.eigen import inverse_root, principal_axes


class LeaveOneOut(NamedTuple):
    strengths: Array
    mse: Array
    """For each strength, the weighted mean squared error of `predictions`."""
    predictions: Array
    """(strengths, rows) or (strengths, rows, targets): each from the fit without that row."""
    best: Array
    """The strength of least error."""


@program
def _leave_one_out(
    data: Data, strengths: Array | None, *, count: int, intercept: bool
) -> LeaveOneOut:
    data = data.replace(X=dense(data.X))
    data, valid = data.cleaned(), data.is_valid()
    weights, total, y = data.counts, data.counts.sum(), data.y.reshape(len(data), -1)
    X = data.X - intercept * data.centre()[None]
    X, mean = (
        X - intercept * matmul(weights, X)[None] / total,
        intercept * matmul(weights, y) / total,
    )
    if len(X) > X.shape[1]:
        values, vectors = principal_axes(
            Design(X, jnp.zeros_like(X[0]), False).gram(weights), False
        )
    else:
        values, vectors = principal_axes(
            X * (weights * inverse_root(weights, 0 * total))[:, None], True
        )
    if strengths is None:
        variances = jax.lax.stop_gradient(values / total)
        least = jnp.where(variances > 1e-12 * variances[0], variances, variances[0]).min()
        strengths = jnp.geomspace(1e2 * variances[0], 1e-4 * least, count, dtype=X.dtype)
    coordinates, removed = matmul(X, vectors), jnp.minimum(weights, 1)
    pulled = matmul(coordinates.T, weights[:, None] * (y - mean[None]))
    inverse = 1 / (abs(values)[None] + (total - removed.max()) * strengths[:, None])
    leverage = intercept / total + matmul(inverse, (coordinates**2).T)
    fitted = jax.vmap(lambda row: matmul(coordinates, row[:, None] * pulled))(inverse)
    errors = ((y - mean[None])[None] - fitted) / (1 - removed[None] * leverage)[..., None]
    mse = jnp.where(valid, matmul((errors**2).mean(2), weights) / total, jnp.nan)
    predictions = jnp.where((weights > 0)[None, :, None], y[None] - errors, jnp.nan)
    best = jnp.where(valid, strengths[mse.argmin()], jnp.nan)
    return LeaveOneOut(strengths, mse, predictions.reshape(-1, *data.y.shape), best)


def ridge_loo(
    X: Any, y: Any, strengths: Any = 100, *, weights: Any = None, intercept: bool = True
) -> LeaveOneOut:
    """What `ridge(l2)` predicts for each row when fitted to the others, for each strength `l2`.

    A row of weight k is k copies, of which one is left out. A row of weight under 1 is left out
    whole, which is exact only if such weights are all equal. A row of weight 0 has NaN predictions.

    Args:
        strengths: positive numbers, or how many to put on a log grid around the spectrum of `X`.
    """
    given = inputs.read(least_squares(), X, y, weights, None)
    given.require_finite_features()
    count = inputs.grid_size(strengths)
    grid = None if count else penalties.l2(strengths).strength
    if not count and not is_traced(grid) and not np.all(grid):
        raise ValueError("strengths must be positive")
    # One less the leverage cancels, so a direct call does not settle for float32.
    dtype = given.dtype if is_transforming() else np.dtype(np.float64)
    result = computed_in(
        dtype,
        lambda: _leave_one_out(
            typed_data(given.data, dtype, True), cast(grid, dtype), count=count, intercept=intercept
        ),
    )
    return readable(result) if is_transforming() else on_host(result)
