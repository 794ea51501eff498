"""Which rows train and which test."""

import heapq
import numbers
from typing import Any

import jax
import numpy as np

from jaxlin._base.arrays import as_array
from jaxlin._base.labels import as_labels, find_classes
from jaxlin._base.pytree import is_traced, namespace
from jaxlin._base.shuffling import deal, places, shuffled_rows
from jaxlin.inputs import Inputs
from jaxlin.models.held_out import Folds


def _indices(name: str, values: Any, n: int) -> np.ndarray:
    values = np.ravel(as_array(name, values))
    if len(values) != n:
        raise ValueError(f"X has {n} rows but {name} has {len(values)}")
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[
        1
    ]


def _grouped(groups: np.ndarray, used: np.ndarray, count: int, key: Any) -> np.ndarray:
    """The largest groups first, each to the fold that has fewest rows."""
    sizes = np.bincount(groups, used)
    if (sizes > 0).sum() < count:
        raise ValueError(f"{count} folds need as many groups, but there are {(sizes > 0).sum()}")
    order, fold_of = np.asarray(shuffled_rows(sizes > 0, key)), np.zeros(len(sizes), np.int32)
    loads = [(0.0, fold) for fold in range(count)]
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        load, fold_of[group] = loads[0]
        heapq.heapreplace(loads, (load + sizes[group], loads[0][1]))
    return fold_of[groups]


def _from_pairs(pairs: list[Any], n: int) -> Folds:
    def counted(rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (n,) else rows
        if rows.dtype.kind not in "iu" or not rows.size or rows.min() < 0 or rows.max() >= n:
            raise ValueError(
                f"each fold must be a (train, test) pair of some of the {n} row indices"
            )
        return np.bincount(rows, minlength=n).astype(np.int16)

    train, test = (np.stack([counted(rows) for rows in side]) for side in zip(*pairs, strict=True))
    is_partition = (test.sum(0) == 1).all() and (train + test == 1).all()
    return Folds(train > 0, test > 0) if is_partition else Folds(train, test)


def _read(given: Inputs, folds: Any, groups: Any, key: Any, stratify: bool) -> Folds:
    data, n = given.data, len(given.data)
    if hasattr(folds, "split") and not isinstance(folds, str):
        folds = folds.split(np.zeros((n, 1)), data.y, *([] if groups is None else [groups]))
    elif groups is not None and not isinstance(folds, numbers.Integral):
        raise ValueError("groups need a number of folds; folds that you give are used as they are")
    if isinstance(folds, numbers.Number | str):
        used: Any = np.ones(n, bool) if data.weights is None else data.weights > 0
        most = n if is_traced(used) else used.sum()
        if not isinstance(folds, numbers.Integral) or not 2 <= int(folds) <= most:
            raise ValueError(f"folds must be an integer from 2 to {most}, got {folds!r}")
        if groups is None:
            return Folds.of(deal(used, int(folds), key, data.y if stratify else None), int(folds))
        used = np.ones(n, bool) if is_traced(used) else used
        return Folds.of(_grouped(_indices("groups", groups, n), used, int(folds), key), int(folds))
    if is_traced(folds if isinstance(folds, jax.Array) else None):
        raise TypeError("folds must be concrete; to vary them under vmap, vary the key")
    listed = folds if hasattr(folds, "shape") else list(folds)
    if isinstance(listed, list) and listed and isinstance(listed[0], tuple | list):
        return _from_pairs(listed, n)
    if not (numbered := _indices("folds", listed, n)).any():
        raise ValueError(f"folds must name a fold, of two or more, for each of the {n} rows")
    return Folds.of(numbered, numbered.max() + 1)


def read_folds(given: Inputs, folds: Any, groups: Any, key: Any, stratify: bool) -> Folds:
    """The folds, each of which trains on every class and tests on some row."""
    found, data = _read(given, folds, groups, key, stratify), given.data
    if is_traced((found, data.weights)):
        return found
    used = np.ones(len(data), bool) if given.used is None else given.used
    for fold, (train, test) in enumerate(zip(*found, strict=True)):
        if not ((test > 0) & used).any() or not ((train > 0) & used).any():
            raise ValueError(f"fold {fold} leaves no rows to train on, or none to test on")
        if given.classes is not None:
            whole, part = (
                np.bincount(data.y[rows], minlength=len(given.classes))
                for rows in (used, (train > 0) & used)
            )
            for index in np.flatnonzero((whole > 0) & (part == 0)):
                rows = "one row" if whole[index] == 1 else "rows"
                raise ValueError(
                    f"class {given.classes[index]} has {rows} in fold {fold} alone, "
                    "which so cannot train on it"
                )
    return found


def _taken(array: Any, rows: Any) -> Any:
    if hasattr(array, "iloc"):
        return array.iloc[rows]
    if hasattr(array, "tocsr"):
        return array.tocsr()[rows]
    if isinstance(array, list | tuple):
        return [array[row] for row in rows]
    return (jax.numpy.asarray(array) if is_traced(rows) else array)[rows]


def train_test_split(
    *arrays: Any, test_size: float = 0.25, stratify: Any = None, groups: Any = None, key: Any = None
) -> list[Any]:
    """Shuffles the rows by `key`, and gives the training and the test part of each array or frame.

    Args:
        test_size: a share of the rows, or a number of them.
        stratify: labels, of which each part gets the same shares.
        groups: each row's group, which stays on one side; the size is then met only roughly.
    """
    lengths = {array.shape[0] if hasattr(array, "shape") else len(array) for array in arrays}
    if len(lengths) != 1:
        raise ValueError(f"the arrays must have one number of rows, got {sorted(lengths)}")
    n = lengths.pop()
    size = (
        test_size if isinstance(test_size, numbers.Integral) else int(np.ceil(test_size * n - 1e-9))
    )
    if not 0 < size < n:
        raise ValueError(f"test_size must leave some of the {n} rows on each side, got {test_size}")
    if stratify is not None and groups is not None:
        raise ValueError("give stratify or groups, not both")
    everything = np.ones(n, bool)
    if groups is not None:
        index = _indices("groups", groups, n)
        order = np.asarray(shuffled_rows(np.ones(index.max() + 1, bool), key))
        if len(order) < 2:
            raise ValueError("a split needs at least two groups")
        totals = np.cumsum(np.bincount(index)[order])[:-1]
        last = abs(totals - size).argmin()
        tested, size = places(order)[index] <= last, int(totals[last])
    else:
        if stratify is not None and not is_traced(stratify := as_labels(stratify)):
            stratify = find_classes(stratify, None, None)[1]
        if stratify is not None and len(stratify) != n:
            raise ValueError(f"the arrays have {n} rows but stratify has {len(stratify)}")
        # Evenly spaced places in an order that goes class by class.
        spaced = np.diff((np.arange(n + 1) * size + n // 2) // n) > 0
        place = places(shuffled_rows(everything, key, stratify))
        tested = namespace(place).asarray(spaced)[place]
    order = shuffled_rows(everything, key, tested)
    return [
        _taken(array, rows) for array in arrays for rows in (order[: n - size], order[n - size :])
    ]
