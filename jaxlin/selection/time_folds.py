"""Folds that train on the past and test on what follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from jaxlin._jax.module import as_count
from jaxlin.host.inputs import read_groups
from jaxlin.reading.arrays import as_array, require_aligned


@dataclass(frozen=True, eq=False)
class TimeFolds:
    """A splitter, in scikit-learn's sense."""

    count: int
    times: Any
    gap: int

    def get_n_splits(self, *_: Any) -> int:
        return self.count

    def split(self, X: Any, *_: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        require_aligned({"X": X, "times": self.times})
        n = len(X)
        moments = np.arange(n) if self.times is None else _moments(self.times, n)
        size = n // (self.count + 1)
        edges = [*np.sort(moments)[n - size * np.arange(self.count, 0, -1) - (not size)], np.inf]
        if len(set(edges)) <= self.count or edges[0] <= self.gap:
            # Some moment has so many rows that the blocks go by moments instead.
            last = int(moments.max()) + 1
            size = last // (self.count + 1)
            edges = [*(last - size * np.arange(self.count, 0, -1)), np.inf]
            if not size or edges[0] <= self.gap:
                raise ValueError(
                    f"{last} distinct times are too few for {self.count} folds and a gap of "
                    f"{self.gap}"
                )
        for first, end in pairwise(edges):
            tested = (moments >= first) & (moments < end)
            yield np.flatnonzero(moments < first - self.gap), np.flatnonzero(tested)


def _moments(times: Any, n: int) -> np.ndarray:
    """Each row's rank among the distinct times."""
    values = np.asarray(as_array("times", times))
    ranks = read_groups(values, n, "times")
    # Groups put objects in the order of their text, and times have their own.
    return np.unique(values, return_inverse=True)[1].ravel() if values.dtype == object else ranks


def time_folds(n: int = 5, times: Any = None, *, gap: int = 0) -> TimeFolds:
    """For `folds=`: cuts the rows into `n + 1` blocks in time order, and tests on the last `n`.

    Each fold trains on all that comes before its block. Rows of one time stay together.

    Args:
        n: how many folds.
        times: each row's time, as a number or a date; by default the rows are in order.
        gap: how many distinct times before each block to leave out of its training.

    Returns:
        A splitter, which scikit-learn also takes.

    Example:
        >>> print(*jl.time_folds(2, [2001, 2003, 2002]).split(np.zeros(3)))
        (array([0]), array([2])) (array([0, 2]), array([1]))
    """
    return TimeFolds(as_count("n", n), times, as_count("gap", gap, 0))
