"""Sparse matrices as pytrees."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import as_real
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.data.chunks import Chunks, product
from jaxlin.data.matrix import Matrix

MOST_DENSE_BYTES = 2**32


def require_room(what: str, rows: int, columns: int, way_out: str) -> None:
    if (size := 8 * rows * columns) > MOST_DENSE_BYTES:
        raise ValueError(
            f"{what} would be {rows:,} x {columns:,}, which takes {size / 2**30:,.1f} GiB in "
            f"float64, past the limit of {MOST_DENSE_BYTES >> 30} GiB: {way_out}"
        )


class Sparse(Matrix):
    """`entries * scale + shift`, with a scale and a shift for each column.

    It has `shape`, `dtype`, `X @ w` and `r @ X`. Scaling or centring it leaves it sparse.
    """

    by_row: Chunks
    by_column: Chunks
    scale: Array | None = None
    shift: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.lines, self.by_column.lines

    @property
    def size(self) -> int:
        """About how many entries are stored."""
        return self.by_row.values.size

    def __matmul__(self, W: Array) -> Array:
        W = jnp.asarray(W, self.dtype)
        scaled = W if self.scale is None else (W.T * self._as_row(self.scale, W)).T
        result = product(self.by_row, self.by_column, scaled)
        if self.shift is None:
            return result
        return result + (W.T * self._as_row(self.shift, W)).sum(-1)[None]

    def __rmatmul__(self, R: Array) -> Array:
        R = jnp.asarray(R, self.dtype)
        result = product(self.by_column, self.by_row, R.T).T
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

    def rows(self, chosen: Array) -> Array:
        return self._finished(self.by_row.dense(chosen, self.shape[1]))

    def columns(self, chosen: Array) -> Array:
        return self._finished(self.by_column.dense(chosen, len(self)).T, chosen)

    def _with_entries(self, new: Callable[[Array, Array, Array], Array]) -> Self:
        """With `new(values, rows, columns)` in place of the stored values."""
        rows, columns = self.by_row, self.by_column
        return self.replace(
            by_row=rows._replace(values=new(rows.values, rows.line[:, None], rows.place)),
            by_column=columns._replace(
                values=new(columns.values, columns.place, columns.line[:, None])
            ),
        )

    def mapped(self, entry: Callable[[Array], Array]) -> Self:
        """A function that keeps zeros, such as `abs`, of every entry."""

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
        return getattr(jax.ops, f"segment_{reduce}")(
            getattr(values, reduce)(1).astype(values.dtype),
            self.by_column.line,
            self.shape[1],
            indices_are_sorted=True,
        )

    def extremes(self, used: Array) -> tuple[Array, Array]:
        """The least and the greatest entry of each column, over the rows in use."""
        values = self.by_column.values
        stored = (values != 0) & used[self.by_column.place]
        has_zero = self.by_columns("sum", stored.astype(jnp.int32)) < used.sum(dtype=jnp.int32)
        ends = jnp.stack(
            [
                self.by_columns("min", jnp.where(stored, values, jnp.inf)),
                self.by_columns("max", jnp.where(stored, values, -jnp.inf)),
            ]
        )
        with_zero = jnp.stack([jnp.minimum(ends[0], 0), jnp.maximum(ends[1], 0)])
        ends = self._finished(jnp.where(has_zero[None], with_zero, ends))
        return ends.min(0), ends.max(0)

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
    return isinstance(node, Sparse)


def dense(X: Any) -> Array:
    if not isinstance(X, Sparse):
        return X
    require_room("this model needs a dense X, which", *X.shape, "keep fewer columns or rows")
    return X.rows(jnp.arange(len(X)))


densified = program(dense)


def _from_traced(X: Any) -> Sparse:
    X = X.sum_duplicates(nse=X.nse)

    def chunks(axis: int) -> Chunks:
        # Unused entries have indices past the end, and so belong to no line.
        order = jnp.argsort(X.indices[:, axis])
        starts = jnp.searchsorted(
            X.indices[order, axis], jnp.arange(X.shape[axis] + 1, dtype=X.indices.dtype)
        )
        return Chunks.of(as_real(X.data[order]), X.indices[order, 1 - axis], starts)

    return Sparse(chunks(0), chunks(1))


def _without_offsets(X: Any) -> tuple[Any, Any]:
    """CSC less the median of each full column whose middle half lies far from 0."""
    shift = np.zeros(X.shape[1], X.dtype)
    for column in np.flatnonzero(np.diff(X.indptr) == X.shape[0]):
        values = X.data[X.indptr[column] : X.indptr[column + 1]]
        low, median, high = np.sort(values)[
            [len(values) // 4, len(values) // 2, -1 - len(values) // 4]
        ]
        if np.isfinite([low, high]).all() and high - low < abs(median) / 4:
            values -= median
            shift[column] = median
    return X, shift if shift.any() else None


def without_repeats(X: Any) -> Any:
    """A SciPy matrix with repeated entries merged in its own dtype, as `toarray` merges them."""
    if not getattr(X, "has_canonical_format", True):
        X = X.copy()
        X.sum_duplicates()
    return X


def from_any(X: Any, dtype: Callable[[Any], Any]) -> Sparse:
    """From a SciPy sparse matrix or array, or JAX's BCOO or BCSR."""
    import scipy.sparse

    if X.ndim != 2 or X.dtype.kind == "c":
        raise ValueError(f"a sparse X must be a real matrix, got {X.dtype} of shape {X.shape}")
    if not scipy.sparse.issparse(X):
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        X = X.update_layout(n_batch=0, n_dense=0)
        if is_traced(X):
            return _from_traced(X)
        values, places = np.asarray(X.data), np.asarray(X.indices)
        real = (places < X.shape).all(1)
        X = scipy.sparse.coo_array((values[real], places[real].T), X.shape)
    if 0 in X.shape:
        raise ValueError(f"X has no {'columns' if X.shape[0] else 'rows'}")
    X = (X if X.dtype.kind == "f" else without_repeats(X)).astype(dtype(X), copy=False)
    columns = X.tocsc(copy=True)
    columns.sum_duplicates()
    columns, shift = _without_offsets(columns)
    unchanged = X.format == "csr" and shift is None and columns.nnz == X.nnz
    layouts = (X if unchanged else columns.tocsr(), columns)
    with ThreadPoolExecutor(2) as pool:
        by_row, by_column = pool.map(
            lambda A: Chunks.of(A.data[: A.nnz], A.indices[: A.nnz], A.indptr), layouts
        )
    return Sparse(by_row, by_column, None, shift)
