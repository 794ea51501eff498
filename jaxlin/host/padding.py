"""Copies of the data with rows of weight 0 added, so that near sizes share a program."""

from typing import Any

import jax
import numpy as np

from jaxlin._jax.threads import in_parts
from jaxlin._jax.tracing import PyTree
from jaxlin.batch.gathering import map_rows
from jaxlin.data.dataset import Data
from jaxlin.data.matrix import Centred, sample_places
from jaxlin.data.sizes import aligned
from jaxlin.data.sparse import is_sparse

_BYTES_WORTH_ALIGNING = 2**13


def lengthened(array: Any, rows: int, dtype: Any = None) -> np.ndarray:
    """A copy in `dtype`, filled up to `rows` with the first row."""
    array = np.asarray(array)
    # XLA copies a small array in less time than aligning it takes.
    empty = aligned if array.nbytes > _BYTES_WORTH_ALIGNING else np.empty
    result = empty((rows, *array.shape[1:]), dtype or array.dtype)
    in_parts(lambda part: np.copyto(result[part], array[part], "unsafe"), array)
    result[len(array) :] = result[0]
    return result


def _centred(X: np.ndarray, used: np.ndarray | None, rows: int, dtype: np.dtype) -> Centred:
    """Lengthened to `rows`."""
    chosen = None if used is None else np.flatnonzero(used)
    count = len(X if chosen is None else chosen)
    sample = (sample_places(rows) * count).astype(int)
    sample = np.sort(X[sample if chosen is None else chosen[sample]].astype(dtype), axis=0)
    design, centre = aligned((rows, X.shape[1] + 1), dtype), sample[len(sample) // 2]

    def fill(part: slice) -> None:
        with np.errstate(all="ignore"):
            np.subtract(X[part], centre, out=design[part, :-1], casting="unsafe")
        design[part, -1] = 1

    in_parts(fill, X)
    design[len(X) :] = 0
    if used is not None:
        design[: len(X)][~used] = 0
    return Centred(design, centre)


def padded_data(data: Data, rows: int, dtype: np.dtype, centred: bool = False) -> Data:
    """Concrete data with `X` in `dtype`, filled up with rows of weight 0."""
    weights = np.zeros(rows, dtype)
    weights[: len(data)] = 1 if data.weights is None else data.weights
    others = data.y, data.extras, data.groups
    y, extras, groups = jax.tree.map(lambda array: lengthened(array, rows), others)
    if is_sparse(data.X):
        X = data.X.with_rows(rows)
    elif centred:
        used = weights[: len(data)] > 0
        X = _centred(data.X, None if used.all() else used, rows, dtype)
    else:
        X = lengthened(data.X, rows, dtype)
    is_clean = bool(weights[: len(data)].all())
    return data.replace(X=X, y=y, weights=weights, extras=extras, groups=groups, is_clean=is_clean)


def resized_rows(params: PyTree, rows: int, by_row: PyTree) -> PyTree:
    """With what has an entry for each training row cut, or filled with zeros, to `rows`."""

    def resize(leaf: Any) -> Any:
        resized = np.zeros((*leaf.shape[:-1], rows), leaf.dtype)
        resized[..., : leaf.shape[-1]] = leaf[..., :rows]
        return resized

    if params is None or by_row is False:
        return params
    return map_rows(by_row, resize, params)
