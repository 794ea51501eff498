"""Batches of any size as pieces of one size, so that a stream compiles once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._base.arrays import typed_data
from jaxlin._base.data import Data
from jaxlin._base.sparse import is_sparse
from jaxlin.design import Design
from jaxlin.inputs import Inputs

_MOST_ENTRIES, _LEAST_ROWS = 2**21, 64


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def piece_rows(first: Data) -> int:
    most = len(first) if is_sparse(first.X) else max(_MOST_ENTRIES // first.X.shape[1], 1024)
    return _power_of_two(max(min(len(first), most), _LEAST_ROWS))


def pieces(given: Inputs, rows: int, dtype: np.dtype, order: Any = None) -> Iterator[Data]:
    """The rows in use, in `order` if that is given. A sparse batch stays whole and in its order."""
    data = given.data
    if is_sparse(data.X):
        data = data.lengthened(max(rows, _power_of_two(len(data))), dtype)
        data = data.replace(X=data.X.with_chunks(_power_of_two), is_clean=False)
        yield typed_data(data, dtype, given.real_y)
        return
    data = jax.tree.map(np.asarray, data)
    order = np.flatnonzero(given.used) if order is None and given.used is not None else order
    for first in range(0, len(data if order is None else order), rows):
        chosen = slice(first, first + rows) if order is None else order[first : first + rows]
        some = jax.tree.map(lambda a, at=chosen: a[at] if order is None else a.take(at, 0), data)
        yield typed_data(some.lengthened(rows, dtype), dtype, given.real_y)


class Spread(NamedTuple):
    """The weight of the rows so far, and each column's mean and variance."""

    weight: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, design: Design, weights: Array) -> "Spread":
        mean, variance = design.moments(weights)
        return cls(weights.sum(), design.centre + mean, variance)

    @classmethod
    def empty(cls, columns: int, dtype: np.dtype) -> "Spread":
        return cls(*(jnp.zeros(shape, dtype) for shape in ((), columns, columns)))

    def merged(self, other: "Spread") -> "Spread":
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        variance = (1 - share) * (self.variance + share * apart**2) + share * other.variance
        return Spread(weight, self.mean + share * apart, variance)
