"""Work on an array a block of rows at a time, to bound memory and stay in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._data import per_row
from jaxlin._pytree import PyTree


def padded(size: int) -> int:
    """The next of a few sizes (four an octave), so that near sizes share a compiled program."""
    step = max(1 << max((size - 1).bit_length() - 3, 0), 8)
    return -(-size // step) * step


def _split(arrays: PyTree, most: int) -> tuple[int, int, int]:
    """Rows, block count and block size. The last block ends at the last row, and may overlap."""
    n = jax.tree.leaves(arrays)[0].shape[0]
    count = -(-n // max(most, 1))
    return n, count, -(-n // max(count, 1))


def _slice(arrays: PyTree, start: Array, size: int) -> PyTree:
    return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, size), arrays)


def reduce_blocks(
    function: Callable[[Any, Array], Array],
    rows: PyTree,
    weights: Array,
    most: int,
    combine: Callable[[Array, Array], Array] = jnp.add,
) -> Array:
    """`function(rows, weights)` combined over blocks. Rows that come twice get weight 0."""
    n, count, size = _split(rows, most)
    if count <= 1:
        return function(rows, weights)

    def block(index: Array) -> Array:
        start = jnp.minimum(index * size, n - size)
        some_rows, some_weights = _slice((rows, weights), start, size)
        fresh = start + jnp.arange(size) >= index * size
        return function(some_rows, jnp.where(per_row(fresh, some_weights), some_weights, 0))

    def add(total: Array, index: Array) -> tuple[Array, None]:
        value = block(index)
        return jnp.where(index == 0, value, combine(total, value)), None

    shape = jax.eval_shape(block, jnp.int32(0))
    return lax.scan(add, jnp.zeros(shape.shape, shape.dtype), jnp.arange(count, dtype="int32"))[0]


def map_blocks(function: Callable[[Any], Array], arrays: PyTree, most: int) -> Array:
    """A row-wise `function(arrays)`, computed on at most `most` rows at a time."""
    n, count, size = _split(arrays, most)
    if count <= 1:
        return function(arrays)

    def write(result: Array, start: Array) -> tuple[Array, None]:
        block = function(_slice(arrays, start, size))
        return lax.dynamic_update_slice_in_dim(result, block, start, 0), None

    shape = jax.eval_shape(lambda: function(_slice(arrays, jnp.int32(0), size)))
    starts = jnp.minimum(jnp.arange(count) * size, n - size)
    return lax.scan(write, jnp.zeros((n, *shape.shape[1:]), shape.dtype), starts)[0]
