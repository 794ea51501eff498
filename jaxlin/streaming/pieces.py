"""Batches of any size as pieces of few sizes, so that a stream seldom compiles."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlin._jax.resident import power_of_two
from jaxlin._jax.tracing import is_traced
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.host.inputs import Inputs
from jaxlin.host.padding import padded_data
from jaxlin.linalg.design import Design
from jaxlin.reading.arrays import as_numbers
from jaxlin.reading.dtypes import typed_data

_MOST_ENTRIES, _CHEAP_ENTRIES, _LEAST_ROWS, _SLACK = 2**21, 2**15, 64, 16


def piece_rows(batch: Data, current: int) -> int:
    """The current size, which has a program, unless this batch is far larger or smaller."""
    width = batch.X.shape[1]
    most = len(batch) if is_sparse(batch.X) else max(_MOST_ENTRIES // width, 1024)
    wanted = power_of_two(max(min(len(batch), most), _LEAST_ROWS))
    wastes = current > _SLACK * wanted and current * width > _CHEAP_ENTRIES
    return wanted if wastes or _SLACK * current < wanted else current


def has_no_weight(weights: Any) -> bool:
    if weights is None or is_traced(weights):
        return False
    return len(weights) > 0 and not np.any(as_numbers("weights", weights))


def pieces(given: Inputs, rows: int, dtype: np.dtype, order: Any = None) -> Iterator[Data]:
    """The rows in use, in `order` if that is given. A sparse batch stays whole and in its order."""
    data = given.data
    if is_sparse(data.X):
        data = padded_data(data, max(rows, power_of_two(len(data))), dtype)
        data = data.replace(X=data.X.with_chunks(power_of_two), is_clean=False)
        yield typed_data(data, dtype, given.real_y)
        return
    data = jax.tree.map(np.asarray, data)
    order = np.flatnonzero(given.used) if order is None and given.used is not None else order
    for first in range(0, len(data if order is None else order), rows):
        chosen = slice(first, first + rows) if order is None else order[first : first + rows]
        some = jax.tree.map(lambda a, at=chosen: a[at] if order is None else a.take(at, 0), data)
        yield typed_data(padded_data(some, rows, dtype), dtype, given.real_y)


class Spread(NamedTuple):
    """The weight of the rows so far, and each column's mean and variance."""

    weight: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, design: Design, weights: Array) -> Spread:
        mean, variance = design.moments(weights)
        return cls(weights.sum(), design.centre + mean, variance)

    def merged(self, other: Spread) -> Spread:
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        variance = (1 - share) * (self.variance + share * apart**2) + share * other.variance
        return Spread(weight, self.mean + share * apart, variance)
