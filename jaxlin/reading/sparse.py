"""The sparse matrices of SciPy and JAX, as jaxlin's."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin._jax.module import as_real
from jaxlin._jax.threads import in_threads
from jaxlin._jax.tracing import is_traced
from jaxlin.data.chunks import Chunks
from jaxlin.data.sparse import Sparse
from jaxlin.reading.dtypes import float_dtype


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
        quarter = len(values) // 4
        low, median, high = np.sort(values)[[quarter, len(values) // 2, -1 - quarter]]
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


def sparse(X: Any) -> Sparse:
    """A SciPy, BCOO or BCSR matrix as a pytree that passes through `jit` and `vmap`.

    `fit` and `predict` convert for themselves, so convert to save that time, or to pass `X` as an
    argument.

    Args:
        X: the sparse matrix.

    Returns:
        A pytree that has `shape`, `X @ w` and `r @ X`.

    Example:
        >>> import scipy.sparse
        >>> X = jl.sparse(scipy.sparse.eye_array(3, dtype="float32"))
        >>> print(jax.jit(lambda X: X @ jnp.arange(3.0))(X))
        [0. 1. 2.]
    """
    import scipy.sparse

    if isinstance(X, Sparse):
        return X
    if not hasattr(X, "todense"):
        raise TypeError(f"X must be a SciPy, BCOO or BCSR matrix, got {type(X).__name__}")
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
    X = (X if X.dtype.kind == "f" else without_repeats(X)).astype(float_dtype(X), copy=False)
    columns = X.tocsc(copy=True)
    columns.sum_duplicates()
    columns, shift = _without_offsets(columns)
    unchanged = X.format == "csr" and shift is None and columns.nnz == X.nnz
    layouts = (X if unchanged else columns.tocsr(), columns)
    by_row, by_column = in_threads(_chunks, layouts, 2)
    return Sparse(by_row, by_column, None, shift)


def _chunks(X: Any) -> Chunks:
    return Chunks.of(X.data[: X.nnz], X.indices[: X.nnz], X.indptr)
