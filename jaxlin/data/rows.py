"""Arrays that have one entry a row."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.mesh import count_devices
from jaxlin._jax.tracing import PyTree, namespace
from jaxlin.data.coded import Coded
from jaxlin.data.matrix import is_matrix
from jaxlin.data.products import matmul
from jaxlin.data.sparse import is_sparse


def per_row(vector: Array, like: Array) -> Array:
    """`vector`, shaped to broadcast along the first axis of `like`."""
    return vector.reshape(vector.shape + (1,) * (like.ndim - vector.ndim))


def take_rows(array: Any, rows: Array) -> Array:
    return array.rows(rows) if is_matrix(array) else jnp.asarray(array).at[rows].get(mode="clip")


def filled(tree: PyTree, keep: Array) -> PyTree:
    """With the first row that is kept in place of each that is not."""
    first = jnp.argmax(keep)[None]
    return jax.tree.map(lambda a: jnp.where(per_row(keep, a), a, take_rows(a, first)), tree)


def finite_rows(array: Any) -> Array:
    if is_matrix(array):
        return array.finite_rows()
    if array.ndim == 2 and jnp.issubdtype(array.dtype, jnp.floating):
        # A product is the fastest pass, and with so small a factor it cannot overflow.
        small = jnp.full(array.shape[1], 2.0**-32, array.dtype)
        return jnp.isfinite(matmul(lax.stop_gradient(array), small))
    return jnp.isfinite(array).all(tuple(range(1, array.ndim)))


def without_missing(X: Any, missing: tuple[int, ...] | bool) -> Any:
    """With 0 for NaN in the columns, or with `True` in any, that may have missing values."""
    if missing is True and isinstance(X, Coded):
        return X.replace(numbers=without_missing(X.numbers, True))
    if not missing or is_sparse(X):
        return X
    allowed = np.isin(np.arange(X.shape[1]), range(X.shape[1]) if missing is True else missing)
    return namespace(X).where((X != X) & allowed[None], 0, X)


def count_shards(rows: PyTree) -> int:
    """Into how many equal parts these rows may be split over the mesh."""
    leaves, devices = jax.tree.leaves(rows, is_sparse), count_devices()
    return 1 if any(map(is_sparse, leaves)) or len(leaves[0]) % devices else devices


def by_shard(function: Callable[..., Any], *rows: PyTree) -> Any:
    """The stacked results for each shard, which so is never cut across devices."""
    count = count_shards(rows)
    split = jax.tree.map(lambda a: a.reshape(count, len(a) // count, *a.shape[1:]), rows)
    return jax.vmap(function)(*split)
