"""Typical values, which a few rows cannot move however large they are."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin.data.dataset import Data

_OUTLYING = 30
"""A value is an outlier if it is this many median deviations from the median."""
_MOST_SAMPLED, _LEAST_SHARE, _WIDEST = 511, 0.1, 1000


def weighted_median(values: Array, weights: Array) -> Array:
    order = jnp.argsort(lax.stop_gradient(values))
    below = jnp.cumsum(weights[order])
    middle = [(below >= below[-1] / 2).argmax(), (below > below[-1] / 2).argmax()]
    return values[order[jnp.stack(middle)]].mean()


def rough_quantile(values: Array, weights: Array, level: Any) -> Array:
    """Of each column, over a sample of the rows, which spares a long sort."""
    rows = Data(values.reshape(len(values), -1), None, weights)
    count = min(len(values), _MOST_SAMPLED) | 1
    # At uneven steps, because outliers may recur, as on one day of each week.
    places = (np.arange(count) + np.random.default_rng(0).uniform(0.01, 0.99, count)) / count
    index = jnp.round(level * (count - 1)).astype(jnp.int32)
    return rows.ordered_sample(places)[index].reshape(values.shape[1:])


class Bulk(NamedTuple):
    """Where the values of `y` that are no outliers lie."""

    centre: Array
    deviation: Array
    """A typical distance from it, among the values that differ from it."""

    @classmethod
    def of(cls, y: Array, weights: Array, level: Any = 0.5) -> Bulk:
        """About a quantile. Far from the median, it may lie among fewer than half of the rows."""
        y, weights = lax.stop_gradient((y, weights))
        centre = rough_quantile(y, weights, level)
        apart = abs(y - centre[None]).reshape(len(y), -1).max(1)
        varying = jnp.where(apart > 0, weights, 0)
        # Rows that tie with the centre are a part of the bulk, so fewer of the others need be.
        beyond = jnp.maximum(level, 1 - level) * weights.sum() / varying.sum()
        share = jnp.fmax(1 - beyond, _LEAST_SHARE).astype(y.dtype)
        typical, size = rough_quantile(apart, varying, share) / (2 * share), abs(centre).max()
        # If most rows tie, all the others may be outliers, and only the centre gives a scale.
        most = jnp.where((beyond > 1) & (size > 0), _WIDEST * size, jnp.inf)
        return cls(centre, jnp.where(varying.any(), jnp.minimum(typical, most), size))

    def winsorised(self, y: Array) -> Array:
        """`y` with its outliers pulled in, for measuring its size."""
        distance = _OUTLYING * self.deviation
        return jnp.clip(y, (self.centre - distance)[None], (self.centre + distance)[None])

    def outliers(self, y: Array) -> Array:
        return abs(y - self.centre[None]).reshape(len(y), -1).max(1) > _OUTLYING * self.deviation
