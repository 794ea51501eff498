"""Work on arrays a block of rows at a time, to bound memory and stay in cache.

A block of a sparse matrix is dense. Rows that are sharded over a mesh are cut within each shard.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.tracing import PyTree
from jaxlin.data.rows import by_shard, count_shards, per_row
from jaxlin.data.sparse import is_sparse

_MOST_DENSE_ENTRIES = 2**24
_ACCELERATOR_ENTRIES = 2**23
MOST_KERNEL_ENTRIES = 2**28
"""In one block on an accelerator, if the memory budget allows."""


def rows_at_once(cpu_rows: int, width: int) -> int:
    """An accelerator is slowed by many small steps, and has no small cache to stay in."""
    return max(cpu_rows, _ACCELERATOR_ENTRIES // max(width, 1)) if on_accelerator() else cpu_rows


def _split(arrays: PyTree, most: int) -> tuple[int, int, int]:
    """Rows, block count and block size. The last block ends at the last row, and may overlap."""
    leaves = jax.tree.leaves(arrays, is_sparse)
    for matrix in filter(is_sparse, leaves):
        most = min(most, _MOST_DENSE_ENTRIES // matrix.shape[1])
    n = len(leaves[0])
    count = -(-n // max(most, 1))
    return n, count, -(-n // max(count, 1))


def _slice(arrays: PyTree, start: Any, size: int) -> PyTree:
    def cut(array: Any) -> Array:
        if is_sparse(array):
            return array.rows(start + jnp.arange(size, dtype="int32"))
        return array if size == len(array) else lax.dynamic_slice_in_dim(array, start, size)

    return jax.tree.map(cut, arrays, is_leaf=is_sparse)


def reduce_blocks(
    function: Callable[[Any, Array], Array],
    rows: PyTree,
    weights: Array,
    most: int,
    combine: Callable[[Array, Array], Array] = jnp.add,
) -> Array:
    """`function(rows, weights)` combined over blocks. Rows that come twice get weight 0."""
    most = rows_at_once(most, math.prod(jax.tree.leaves(rows, is_sparse)[0].shape[1:]))

    def reduce(rows: PyTree, weights: Array) -> Array:
        n, count, size = _split(rows, most)
        if count <= 1:
            return function(_slice(rows, 0, n), weights)

        def block(index: Array) -> Array:
            start = jnp.minimum(index * size, n - size)
            some_rows, some_weights = _slice((rows, weights), start, size)
            fresh = start + jnp.arange(size, dtype="int32") >= index * size
            return function(some_rows, jnp.where(per_row(fresh, some_weights), some_weights, 0))

        def add(total: Array, index: Array) -> tuple[Array, None]:
            value = block(index)
            return jnp.where(index == 0, value, combine(total, value)), None

        block = jax.jit(block, inline=True)  # Traced once, for its shape and for the loop.
        shape, indices = jax.eval_shape(block, jnp.int32(0)), jnp.arange(count, dtype="int32")
        return lax.scan(add, jnp.zeros(shape.shape, shape.dtype), indices)[0]

    if count_shards(rows) == 1:
        return reduce(rows, weights)
    each = by_shard(reduce, rows, weights)
    if combine is jnp.add:
        return each.sum(0)
    return lax.scan(lambda total, more: (combine(total, more), None), each[0], each[1:])[0]


def map_blocks(function: Callable[[Any], Array], arrays: PyTree, most: int) -> Array:
    """A row-wise `function(arrays)`, computed on at most `most` rows at a time."""

    def mapped(arrays: PyTree) -> Array:
        n, count, size = _split(arrays, most)
        if count <= 1:
            return function(_slice(arrays, 0, n))
        block = jax.jit(lambda start: function(_slice(arrays, start, size)), inline=True)

        def write(result: Array, start: Array) -> tuple[Array, None]:
            return lax.dynamic_update_slice_in_dim(result, block(start), start, 0), None

        shape = jax.eval_shape(block, jnp.int32(0))
        starts = jnp.minimum(jnp.arange(count, dtype="int32") * size, n - size)
        return lax.scan(write, jnp.zeros((n, *shape.shape[1:]), shape.dtype), starts)[0]

    if count_shards(arrays) == 1:
        return mapped(arrays)
    return lax.collapse(by_shard(mapped, arrays), 0, 2)
