"""The rows and the weight of each class, from class indices."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import masked, namespace
from jaxlin.data.dataset import Data
from jaxlin.data.shuffling import shuffled_rows

MOST_COMPARED = 32
"""Up to this many classes, comparing each row with each class beats a scatter."""


def class_totals(y: Any, weights: Any, count: int, dtype: Any) -> Any:
    """The sum of the weights, or of ones, over the rows of each class index."""
    if namespace(y, weights) is np:
        y = np.asarray(y)
        places = np.where(y < 0, count, y) if np.min(y, initial=0) < 0 else y
        return np.bincount(places, weights, count)[:count].astype(dtype)
    y, terms = jnp.asarray(y, "int32"), jnp.asarray(1 if weights is None else weights, dtype)
    if count > MOST_COMPARED:
        return jnp.zeros(count, dtype).at[y].add(terms, mode="drop", wrap_negative_indices=False)
    members = y[None] == jnp.arange(count, dtype="int32")[:, None]
    return masked(members, terms.reshape(1, -1)).sum(1, dtype)


@program
def class_sizes(y: Any, weights: Any, *, count: int) -> Any:
    """The rows in use of each class."""
    used = None if weights is None else weights > weights.dtype.type(0)
    return class_totals(y, used, count, "int32")


def are_whole(weights: Any) -> Any:
    return True if weights is None else (weights == weights.round()).all()


def fewest(sizes: Any) -> Array:
    return namespace(sizes).where(sizes > 0, sizes, sizes.max()).min()


class ByClass(NamedTuple):
    """The rows in use, class after class, and in random order within each."""

    order: Array
    sizes: Array
    starts: Array

    @classmethod
    def of(cls, data: Data, count: int, key: Any) -> ByClass:
        xp = namespace(data.y, data.weights, key)
        sizes = class_sizes.body(data.y, data.weights, count=count)
        order = shuffled_rows(xp.asarray(data.used), key, xp.asarray(data.y))
        return cls(order, sizes, xp.cumsum(sizes, dtype="int32") - sizes)
