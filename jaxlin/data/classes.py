"""The rows and the weight of each class, from class indices."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import namespace
from jaxlin.data.dataset import Data
from jaxlin.data.shuffling import shuffled_rows


@program
def class_sizes(y: Any, weights: Any, *, count: int) -> Any:
    """The rows in use of each class, from class indices."""
    xp = namespace(y, weights)
    y = xp.asarray(y).astype("int32")
    used = y >= 0 if weights is None else (y >= 0) & (weights > weights.dtype.type(0))
    if xp is np:
        return np.bincount(y[used], minlength=count).astype("int32")
    return (used[None] & (y[None] == jnp.arange(count, dtype="int32")[:, None])).sum(1, "int32")


def class_weights(y: Any, weights: Any, count: int, dtype: Any = None) -> Any:
    """In float64 on the host, and otherwise in `dtype`."""
    xp = namespace(y, weights)
    y = xp.asarray(y, "int32")
    if xp is np:
        return np.bincount(y + 1, weights, count + 1)[1:].astype(float)
    member = y[None] == jnp.arange(count, dtype="int32")[:, None]
    return jnp.where(member, 1 if weights is None else jnp.asarray(weights)[None], 0).sum(1, dtype)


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
        xp, sizes = (
            namespace(data.y, data.weights, key),
            class_sizes.body(data.y, data.weights, count=count),
        )
        order = shuffled_rows(xp.asarray(data.used), key, xp.asarray(data.y))
        return cls(order, sizes, xp.cumsum(sizes, dtype="int32") - sizes)
