"""Sparse matrices as pytrees."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import namespace
from jaxlin.data.chunks import Chunks, product
from jaxlin.data.matrix import Matrix
from jaxlin.data.room import Need


def require_dense_room(what: str, shape: tuple[int, ...]) -> None:
    size = " x ".join(f"{length:,}" for length in shape)
    way_out = "keep fewer columns or rows"
    Need(f"{what}, at {size} in float64,", 8 * math.prod(shape), way_out).require()


class Compressed(Matrix):
    """`entries * scale + shift`, with a scale and a shift for each column, and most entries 0.

    It has `shape`, `dtype`, `X @ w` and `r @ X`. Scaling or centring it leaves it compressed.
    """

    if TYPE_CHECKING:

        @property
        def scale(self) -> Array | None: ...

        @property
        def shift(self) -> Array | None: ...

    @property
    def size(self) -> int:
        """About how many entries are stored."""
        raise NotImplementedError

    def _times(self, W: Array) -> Array:
        """`entries @ W`."""
        raise NotImplementedError

    def _transposed_times(self, R: Array) -> Array:
        """`entries.T @ R`."""
        raise NotImplementedError

    def columns(self, chosen: Array) -> Array:
        raise NotImplementedError

    def mapped(self, entry: Callable[[Array], Array]) -> Self:
        """A function that keeps zeros, such as `abs`, of every entry."""
        raise NotImplementedError

    def extremes(self, used: Array) -> tuple[Array, Array]:
        """The least and the greatest entry of each column, over the rows in use."""
        raise NotImplementedError

    def least_magnitudes(self) -> Array:
        """Of each column's `entries * scale` other than 0; infinite if there is none."""
        raise NotImplementedError

    def to_scipy(self) -> Any:
        """The concrete `entries * scale`."""
        raise NotImplementedError

    def __matmul__(self, W: Array) -> Array:
        W = jnp.asarray(W, self.dtype)
        result = self._times(W if self.scale is None else (W.T * self._as_row(self.scale, W)).T)
        if self.shift is None:
            return result
        return result + (W.T * self._as_row(self.shift, W)).sum(-1)[None]

    def __rmatmul__(self, R: Array) -> Array:
        R = jnp.asarray(R, self.dtype)
        result = self._transposed_times(R.T).T
        result = result if self.scale is None else result * self._as_row(self.scale, R)
        if self.shift is None:
            return result
        return result + R.sum(-1, keepdims=True) * self._as_row(self.shift, R)

    @staticmethod
    def _as_row(vector: Array, like: Array) -> Array:
        return vector if like.ndim == 1 else vector[None]

    def __sub__(self, row: Array) -> Self:
        return self.replace(shift=(0 if self.shift is None else self.shift) - row[0])

    def __mul__(self, row: Array) -> Self:
        scale = row[0] if self.scale is None else self.scale * row[0]
        return self.replace(scale=scale, shift=None if self.shift is None else self.shift * row[0])

    def _finished(self, entries: Array, columns: Any = slice(None)) -> Array:
        entries = entries if self.scale is None else entries * self.scale[columns][None]
        return entries if self.shift is None else entries + self.shift[columns][None]


class Sparse(Compressed):
    """Any sparse matrix."""

    by_row: Chunks
    by_column: Chunks
    scale: Array | None = None
    shift: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.lines, self.by_column.lines

    @property
    def size(self) -> int:
        return self.by_row.values.size

    def _times(self, W: Array) -> Array:
        return product(self.by_row, self.by_column, W)

    def _transposed_times(self, R: Array) -> Array:
        return product(self.by_column, self.by_row, R)

    def rows(self, chosen: Array) -> Array:
        return self._finished(self.by_row.dense(chosen, self.shape[1]))

    def columns(self, chosen: Array) -> Array:
        return self._finished(self.by_column.dense(chosen, len(self)).T, chosen)

    def _with_entries(self, new: Callable[[Array, Array, Array], Array]) -> Self:
        """With `new(values, rows, columns)` in place of the stored values."""
        rows, columns = self.by_row, self.by_column
        rows = rows._replace(values=new(rows.values, rows.line[:, None], rows.place))
        values = new(columns.values, columns.place, columns.line[:, None])
        return self.replace(by_row=rows, by_column=columns._replace(values=values))

    def mapped(self, entry: Callable[[Array], Array]) -> Self:
        def new(values: Array, _: Array, columns: Array) -> Array:
            values = values if self.scale is None else values * jnp.asarray(self.scale)[columns]
            if self.shift is None:
                return entry(values)
            shift = jnp.asarray(self.shift)[columns]
            return entry(values + shift) - entry(shift)

        shift = None if self.shift is None else entry(self.shift)
        return self._with_entries(new).replace(scale=None, shift=shift)

    def keeping(self, rows: Array) -> Self:
        return self._with_entries(lambda values, row, _: jnp.where(rows[row], values, 0))

    def finite_rows(self) -> Array:
        return jnp.isfinite(self @ jnp.full(self.shape[1], 2.0**-32, self.dtype))

    def by_columns(self, reduce: str, values: Array) -> Array:
        """`"min"`, `"max"` or `"sum"` over each column, of values laid out as `by_column`'s."""
        by_chunk = getattr(values, reduce)(1).astype(values.dtype)
        by_segment = getattr(jax.ops, f"segment_{reduce}")
        return by_segment(by_chunk, self.by_column.line, self.shape[1], indices_are_sorted=True)

    def extremes(self, used: Array) -> tuple[Array, Array]:
        values = self.by_column.values
        stored = (values != 0) & used[self.by_column.place]
        has_zero = self.by_columns("sum", stored.astype(jnp.int32)) < used.sum(dtype=jnp.int32)
        least = self.by_columns("min", jnp.where(stored, values, jnp.inf))
        ends = jnp.stack([least, self.by_columns("max", jnp.where(stored, values, -jnp.inf))])
        with_zero = jnp.stack([jnp.minimum(ends[0], 0), jnp.maximum(ends[1], 0)])
        ends = self._finished(jnp.where(has_zero[None], with_zero, ends))
        return ends.min(0), ends.max(0)

    def least_magnitudes(self) -> Array:
        values = abs(self.replace(shift=None).mapped(lambda x: x).by_column.values)
        return self.by_columns("min", jnp.where(values == 0, jnp.inf, values))

    def to_scipy(self) -> Any:
        """In compressed columns, among whose stored entries are zeros."""
        import scipy.sparse

        values, place, line, first = map(np.asarray, self.by_column)
        end = first[-1]
        values = (
            values[:end]
            if self.scale is None
            else values[:end] * np.asarray(self.scale)[line[:end], None]
        )
        layout = values.ravel(), place[:end].ravel(), first * values.shape[1]
        return scipy.sparse.csc_array(layout, self.shape)

    def with_rows(self, count: int) -> Self:
        """Lengthened by empty rows."""
        first = self.by_row.first
        first = namespace(first).pad(first, (0, count - len(self)), mode="edge")
        return self.replace(by_row=self.by_row._replace(first=first))

    def with_chunks(self, size: Callable[[int], int]) -> Self:
        """Concrete, with `size(count)` chunks in each layout."""

        def filled(chunks: Chunks) -> Chunks:
            more = 0, size(len(chunks.line)) - len(chunks.line)
            values, index = (np.pad(array, (more, (0, 0))) for array in chunks[:2])
            return Chunks(values, index, np.pad(chunks.line, more, "edge"), chunks.first)  # type: ignore[arg-type]

        return self.replace(by_row=filled(self.by_row), by_column=filled(self.by_column))

    def __repr__(self) -> str:
        return f"sparse({self.by_row.first.shape[-1] - 1} x {self.by_column.first.shape[-1] - 1})"


def is_sparse(node: Any) -> bool:
    return isinstance(node, Compressed)


def dense(X: Any) -> Array:
    if not isinstance(X, Compressed):
        return X
    require_dense_room("this model needs a dense X, which", X.shape)
    return X.rows(jnp.arange(len(X)))


densified = program(dense)
