"""Random orders and folds in which a row of weight 0 takes no place."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._data import Data


def shuffled_rows(used: Array, key: Any, within: Array | None = None) -> Array:
    """The rows in use in random order, or so within each value of `within`; then the others."""
    draws = jax.random.bits(jax.random.key(0) if key is None else key, used.shape, "uint32")
    return jnp.lexsort((draws[jnp.cumsum(used) - 1], *([] if within is None else [within]), ~used))


def deal(data: Data, count: int, key: Any, stratified: bool) -> Array:
    """Each row's fold. If `stratified`, each class index in `data.y` is spread evenly."""
    order = shuffled_rows(data.counts > 0, key, data.y if stratified else None)
    return (
        jnp.zeros(len(data), jnp.int32)
        .at[order]
        .set(jnp.arange(len(data), dtype=jnp.int32) % count)
    )
