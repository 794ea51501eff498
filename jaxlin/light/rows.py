"""The rows of a NumPy `X`, read in place a block at a time, on all cores."""

import contextlib
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np

from jaxlin._jax.resident import power_of_two
from jaxlin._jax.threads import count_threads, in_background, single_threaded_blas
from jaxlin.data.dataset import Data
from jaxlin.data.matrix import sample_places
from jaxlin.data.sizes import padded

_BYTES_A_THREAD, _MOST_THREADS = 2**20, 16
_FEW_ROWS, _FEW_ENTRIES = 512, 2**17
"""Up to here a call costs more than its rows do, so padding is all but free."""
NARROW = 32
"""NumPy is slow on rows shorter than this, so a copy of them is laid out by column."""


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, which itself keeps the interpreter's lock when the result is small."""
    return np.dot(a, b) if b.flags.forc else a @ b


def _added(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(np.add(x, y, dtype=np.float64) for x, y in zip(a, b, strict=True))


class Rows(contextlib.ExitStack):
    """The rows that have weight. As a context, it has the threads of `threaded`."""

    def __init__(self, data: Data, intercept: bool = True) -> None:
        super().__init__()
        self.X, self.intercept = np.asarray(data.X), intercept
        self.dtype, self.width = self.X.dtype, self.X.shape[1]
        self.count, self.chosen, self.weights = len(self.X), None, None
        if data.weights is not None:
            used = np.flatnonzero(weights := np.asarray(data.weights))
            self.count = len(used)
            # Padding only adds rows at the end, which leaves the others to be read in place.
            self.chosen = used if self.count and used[-1] >= self.count else None
            self.weights = None if ((own := weights[used]) == 1).all() else own
        self.total = self.count if self.weights is None else self.weights.sum(dtype=np.float64)
        self.centre = self._typical() if intercept else np.zeros(self.width, self.dtype)
        self.threads = 1

    def _typical(self) -> np.ndarray:
        """Column medians of a sample, or zeros if every column spreads about as far as that."""
        sample = np.sort(self.of(self.X, (sample_places(self.count) * self.count).astype(int)), 0)
        middle, quarter = sample[len(sample) // 2], len(sample) // 4
        is_near = (abs(middle) <= 2 * (sample[-1 - quarter] - sample[quarter])).all()
        return np.zeros_like(middle) if is_near else middle

    def of(self, array: Any, part: Any = None) -> np.ndarray:
        """Of an array with an entry for each row of `X`, those of some rows in use, or of all."""
        array, part = np.asarray(array), slice(self.count) if part is None else part
        if self.chosen is None:
            return array[: self.count][part]
        rows = self.chosen[part]
        return array.take(rows, 0) if array.flags.c_contiguous else array[rows]

    def scattered(self, values: Any) -> Any:
        """From entries for the rows in use, one for each row of `X`, with 0 for the others."""
        whole = np.zeros(len(self.X), values.dtype)
        whole[slice(self.count) if self.chosen is None else self.chosen] = values[: self.count]
        return whole

    def padded(self, data: Data) -> Data:
        """The rows in use without `X`, filled up with rows of weight 0 to one of a few sizes."""
        # The folds of small data are padded to all its rows, and so share the refit's program.
        is_fold = self.X.size <= _FEW_ENTRIES and 2 * self.count > len(self.X)
        size = len(self.X) if is_fold else self.count
        size = max(power_of_two(size), 64) if size <= _FEW_ROWS else padded(size)

        def lengthened(array: Any) -> Any:
            own = np.empty((size, *array.shape[1:]), array.dtype)
            own[: self.count] = self.of(array)
            own[self.count :] = own[0]
            return own

        weights = np.zeros(size)
        weights[: self.count] = 1 if self.weights is None else self.weights
        extras = {name: lengthened(values) for name, values in data.extras.items()}
        return Data(None, lengthened(data.y), weights, extras)

    def block(self, part: slice, centre: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Some rows less `centre`: a view, unless there is something to do."""
        X = self.of(self.X, part)
        if dtype == X.dtype and dtype.itemsize in X.strides and not centre.any():
            return X
        order: Any = "F" if self.width < NARROW else "K"
        return np.subtract(X, centre, dtype=dtype, order=order)

    def parts(self, most: int) -> list[slice]:
        """Ranges of at most so many rows. They are even in number, to suit the threads."""
        count = -(-self.count // most)
        size = -(-self.count // (count + count % 2 * (count > 1)))
        return [slice(first, min(first + size, self.count)) for first in range(0, self.count, size)]

    def threaded(self, row_bytes: int) -> Self:
        """Gives each core some of the blocks, which is faster than BLAS's threads on each."""
        self.threads = count_threads(self.count * row_bytes // _BYTES_A_THREAD, _MOST_THREADS)
        if self.threads > 1:
            self.enter_context(single_threaded_blas())
        return self

    def _in_lanes(self, work: Callable[[list[Any]], Any], items: list[Any]) -> list[Any]:
        count = min(self.threads, len(items))
        if count == 1:
            return [work(items)]
        edges = [len(items) * lane // count for lane in range(count + 1)]
        first, *others = (items[a:b] for a, b in pairwise(edges))
        later = [in_background(work, own) for own in others]
        return [work(first), *(each.result() for each in later)]

    def mapped[T, R](self, work: Callable[[T], R], items: list[T]) -> list[R]:
        lanes = self._in_lanes(lambda own: [*map(work, own)], items)
        return [result for lane in lanes for result in lane]

    def summed[T](self, work: Callable[[T], tuple[Any, ...]], items: list[T]) -> list[np.ndarray]:
        """The sums of each of `work`'s results, in float64."""
        lanes = self._in_lanes(lambda own: reduce(_added, map(work, own)), items)
        return [np.asarray(each, np.float64) for each in reduce(_added, lanes)]
