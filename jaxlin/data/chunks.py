"""The layout of a sparse matrix: each line (row or column) cut into chunks of one width.

A product is then a few gathers, which XLA fuses into one loop, and a short sorted scatter.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import namespace
from jaxlin.data.sizes import aligned, padded

_CHUNKS_AT_ONCE = 1024


class Chunks(NamedTuple):
    """The last chunk of a line, and the chunks after the last line, are filled up with zeros."""

    values: Array
    """(chunks, width)"""
    place: Array
    """(chunks, width): each value's place in its line."""
    line: Array
    """(chunks,)"""
    first: Array
    """(lines + 1,): where each line's chunks start."""

    @classmethod
    def of(cls, values: Any, index: Any, starts: Any) -> Chunks:
        """From compressed rows or columns."""
        xp, lines = namespace(values, starts), len(starts) - 1
        width = 32 if len(values) > 96 * lines else 16 if len(values) > 32 * lines else 8
        first = xp.pad(xp.cumsum(-(-xp.diff(starts) // width)), (1, 0)).astype("int32")
        count = padded(int(first[-1]) + 1 if xp is np else len(values) // width + lines + 1)
        line: Any
        if xp is np:
            line = np.repeat(np.arange(lines, dtype="int32"), np.diff(first))
            line = np.pad(line, (0, count - len(line)), constant_values=lines - 1)
        else:
            line = jnp.searchsorted(first, jnp.arange(count, dtype="int32"), side="right") - 1
            line = jnp.minimum(line, lines - 1).astype("int32")
        starts = starts if xp is np else starts.astype("int32")
        start = starts[line] + (xp.arange(count, dtype=starts.dtype) - first[line]) * width
        lengths = (starts[line + 1] - start).clip(0, width).astype("int8")
        real = xp.arange(width, dtype="int8")[None] < lengths[:, None]

        def laid_out(entries: Any) -> Any:
            if xp is jnp:
                places = start[:, None] + jnp.arange(width, dtype="int32")[None]
                return jnp.where(real, jnp.pad(entries, (0, 1))[places], 0)
            result = aligned(real.shape, entries.dtype)
            result[:], result[real] = 0, entries
            return result

        return cls(laid_out(values), laid_out(index.astype("int32", copy=False)), line, first)

    @property
    def lines(self) -> int:
        return len(self.first) - 1

    def dense(self, lines: Array, length: int) -> Array:
        """The given lines as an array, in time that follows their own entries."""
        first, line_values, line_index = map(jnp.asarray, (self.first, self.values, self.place))
        lines = jnp.clip(lines, 0, self.lines - 1)
        ends = jnp.cumsum(first[lines + 1] - first[lines])
        size = min(len(line_values), 2**18) if on_accelerator() else _CHUNKS_AT_ONCE
        method = "scan_unrolled" if on_accelerator() else "scan"

        def add(turn: Array, result: Array) -> Array:
            place = jnp.int32(turn) * size + jnp.arange(size, dtype="int32")
            owner = jnp.searchsorted(ends, place, side="right", method=method)
            chunk = first[lines[owner] + 1] - (ends[owner] - place)
            return result.at[owner[:, None], line_index[chunk]].add(line_values[chunk], mode="drop")

        zeros = jnp.zeros((len(lines), length), self.values.dtype)
        return lax.fori_loop(0, -(-ends[-1] // size), add, zeros)


def _gathered(W: Array, *parts: Array) -> Array:
    chunks = Chunks(*parts[:4])
    if on_accelerator():
        # There, the threads that read a chunk together want it in one piece.
        rows = W.at[chunks.place].get(mode="promise_in_bounds", wrap_negative_indices=False)
        sums = (rows * chunks.values.reshape(*chunks.values.shape, *(1,) * (W.ndim - 1))).sum(1)
        return jax.ops.segment_sum(sums, chunks.line, chunks.lines, indices_are_sorted=True)
    # Pins the layout, so that each gather reads a whole row.
    W = lax.optimization_barrier(W.ravel()).reshape(W.shape)
    terms = (
        W.at[chunks.place[:, j]].get(mode="promise_in_bounds", wrap_negative_indices=False)
        * chunks.values[:, j].reshape(-1, *(1,) * (W.ndim - 1))
        for j in range(chunks.values.shape[1])
    )
    return jax.ops.segment_sum(sum(terms), chunks.line, chunks.lines, indices_are_sorted=True)


# As a primitive, its transpose is the product in the other layout and a batch becomes more columns
# of `W`. JAX's own rules would give a scatter and a strided gather, each tens of times slower.
_product = Primitive("sparse_product")


def product(chunks: Chunks, transposed: Chunks, W: Array) -> Array:
    """`matrix @ W`, for a matrix given in both layouts."""
    return _product.bind(W, *chunks, *transposed)


def _shape(W: Any, *parts: Any) -> Any:
    return jax.core.ShapedArray((parts[3].shape[0] - 1, *W.shape[1:]), W.dtype)


def _batch(inputs: Any, axes: Any) -> tuple[Array, int]:
    if any(axis is not None for axis in axes[1:]):
        return jax.vmap(_gathered, tuple(axes))(*inputs), 0
    W = jnp.moveaxis(inputs[0], axes[0], -1)
    return _product.bind(W, *inputs[1:]), W.ndim - 1


def _transpose(cotangent: Any, W: Any, *parts: Any) -> list[Any]:
    pulled = _product.bind(ad.instantiate_zeros(cotangent), *parts[4:], *parts[:4])
    return [pulled, *[None] * len(parts)]


_product.def_impl(program(_gathered))
_product.def_abstract_eval(_shape)
mlir.register_lowering(_product, mlir.lower_fun(_gathered, multiple_results=False))
batching.primitive_batchers[_product] = _batch
ad.primitive_transposes[_product] = _transpose
ad.defjvp(
    _product,
    lambda change, W, *parts: _product.bind(change, *parts),
    lambda change, W, values, *parts: _gathered(W, change, *parts),
    *[None] * 7,
)
