"""Typical values, which a few rows cannot move however large they are."""

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._base.data import Data

OUTLYING = 30
"""A value is an outlier if it is this many median deviations from the median."""


def weighted_median(values: Array, weights: Array) -> Array:
    order = jnp.argsort(lax.stop_gradient(values))
    below = jnp.cumsum(weights[order])
    middle = [(below >= below[-1] / 2).argmax(), (below > below[-1] / 2).argmax()]
    return values[order[jnp.stack(middle)]].mean()


def rough_median(values: Array, used: Array) -> Array:
    """Of each column, over a sample of the rows in use, which spares a sort."""
    rows = Data(values.reshape(len(values), -1), None, used.astype(values.dtype))
    return rows.centre().reshape(values.shape[1:])


def median_and_deviation(y: Array, used: Array) -> tuple[Array, Array]:
    """The median of `y`, and the median distance from it of the values that differ from it."""
    centre = rough_median(y, used)
    apart = abs(y - centre[None]).reshape(len(y), -1).max(1)
    varies = used & (apart > 0)
    typical = jnp.where(varies.any(), rough_median(apart, varies), abs(centre).max())
    return centre, typical


def winsorised(y: Array, used: Array) -> Array:
    """`y` with its outliers pulled in, for measuring its size."""
    centre, deviation = median_and_deviation(y, used)
    distance = OUTLYING * deviation
    return jnp.clip(y, (centre - distance)[None], (centre + distance)[None])
