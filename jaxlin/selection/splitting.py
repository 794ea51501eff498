"""Which rows train and which test."""

import itertools
import numbers
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.batch.folds import Folds
from jaxlin.data.room import Need
from jaxlin.data.shuffling import places, shuffled_rows
from jaxlin.host.inputs import Inputs, read, read_groups
from jaxlin.interfaces.component import Component
from jaxlin.reading.arrays import as_native, count_rows, require_aligned
from jaxlin.reading.labels import as_labels, find_classes


def _require_room(given: Inputs, count: int) -> None:
    n, outputs = len(given.data), 1 if given.classes is None else len(given.classes)
    way_out = "use fewer folds or, to leave out each row of a ridge regression, ridge_loo"
    size = count * n * (16 + 2 * outputs * given.dtype.itemsize)
    Need(f"{count:,} folds of {n:,} rows", size, way_out).require(given.room)


def _from_pairs(pairs: Iterable[Any], given: Inputs) -> Folds:
    n = len(given.data)

    def counted(rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (n,) else rows
        if rows.dtype.kind not in "iu" or not rows.size or rows.min() < 0 or rows.max() >= n:
            raise ValueError(
                f"each fold must be a (train, test) pair of some of the {n} row indices"
            )
        return np.bincount(rows, minlength=n).astype(np.int16)

    each = []
    for pair in pairs:
        each.append([*map(counted, pair)])
        _require_room(given, len(each))
    train, test = map(np.stack, zip(*each, strict=True))
    is_partition = (test.sum(0) == 1).all() and (train + test == 1).all()
    return Folds(train > 0, test > 0) if is_partition else Folds(train, test)


def _dealt(given: Inputs, count: Any, key: Any, stratify: bool, classes: int) -> Folds:
    data, groups = given.data, given.groups
    used = data.used
    most = len(data) if is_traced(used) else used.sum()
    if not isinstance(count, numbers.Integral) or not 2 <= int(count) <= most:
        raise ValueError(f"folds must be an integer from 2 to {most}, got {count!r}")
    if groups is not None and not is_traced(groups):
        found = len(np.unique(groups if is_traced(used) else groups[used]))
        if found < int(count):
            raise ValueError(f"{count} folds need as many groups, but there are {found}")
    _require_room(given, int(count))
    return Folds.dealt(used, int(count), key, data.y if stratify else None, groups, classes)


def _read(given: Inputs, folds: Any, groups: Any, key: Any, stratify: bool, classes: int) -> Folds:
    data, n = given.data, len(given.data)
    if isinstance(folds, numbers.Number | str):
        return _dealt(given, folds, key, stratify, classes)
    if hasattr(folds, "split"):
        arguments = np.zeros((n, 1)), data.y, *([] if groups is None else [groups])
        if hasattr(folds, "get_n_splits"):
            _require_room(given, folds.get_n_splits(*arguments))
        return _from_pairs(folds.split(*arguments), given)
    if is_traced(folds if isinstance(folds, jax.Array) else None):
        raise TypeError("folds must be concrete; to vary them under vmap, vary the key")
    if not hasattr(folds, "shape"):
        head = [*itertools.islice(folds := iter(folds), 1)]
        folds = itertools.chain(head, folds)
        if head and isinstance(head[0], tuple | list):
            return _whole_groups(_from_pairs(folds, given), given.groups)
        folds = list(folds)
    if not (numbered := read_groups(folds, n, "folds")).any():
        raise ValueError(f"folds must name a fold, of two or more, for each of the {n} rows")
    _require_room(given, int(numbered.max()) + 1)
    return _whole_groups(Folds.of(numbered, numbered.max() + 1), given.groups)


def _whole_groups(folds: Folds, groups: Any) -> Folds:
    for fold, (train, test) in enumerate(zip(*folds, strict=True)):
        if isinstance(groups, np.ndarray) and np.isin(groups[test > 0], groups[train > 0]).any():
            raise ValueError(
                f"fold {fold} has one group on both sides: give groups a number of folds"
            )
    return folds


def read_with_folds(
    model: Component, rows: tuple[Any, ...], folds: Any, key: Any, stratify: bool, **more: Any
) -> tuple[Inputs, Folds]:
    """The input, and folds of which each trains on every class and tests on some row.

    Args:
        rows: `X`, `y`, the weights, the extras and the groups.
        more: for `inputs.read`.
    """
    (X, y, weights, extras, groups), target = rows, model.target
    given = read(model, X, y, weights, extras, groups=groups, folds=folds, **more)
    classes = target.size if given.classes is None else len(given.classes)
    found = _read(given, folds, groups, key, stratify and target.has_classes, classes)
    return given, _checked(found, given)


def _checked(found: Folds, given: Inputs) -> Folds:
    data = given.data
    if is_traced((found, data.weights)):
        return found
    used = np.ones(len(data), bool) if given.used is None else given.used
    for fold, (train, test) in enumerate(zip(*found, strict=True)):
        if not ((test > 0) & used).any() or not ((train > 0) & used).any():
            raise ValueError(f"fold {fold} leaves no rows to train on, or none to test on")
        if given.classes is not None:
            whole = np.bincount(data.y[used], minlength=len(given.classes))
            part = np.bincount(data.y[(train > 0) & used], minlength=len(given.classes))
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
    if hasattr(frame := as_native(array), "to_native"):
        return frame[rows].to_native()
    return (jax.numpy.asarray(array) if is_traced(rows) else array)[rows]


def train_test_split(
    *arrays: Any, test_size: float = 0.25, stratify: Any = None, groups: Any = None, key: Any = None
) -> list[Any]:
    """Shuffles the rows by `key`, and gives the training and the test part of each array or frame.

    Args:
        arrays: arrays, lists, frames or sparse matrices, all with the same rows.
        test_size: a share of the rows, or a number of them.
        stratify: labels, of which each part gets the same shares.
        groups: each row's group, which stays on one side; the size is then met only roughly.
        key: a JAX key for the random draws; by default `jax.random.key(0)`.

    Returns:
        A list with the training part and then the test part of each array.

    Example:
        >>> train, test = jl.train_test_split(np.arange(8), test_size=0.25)
        >>> len(train), len(test)
        (6, 2)
    """
    named = {f"arrays[{place}]": array for place, array in enumerate(arrays)}
    require_aligned(named | {"stratify": stratify, "groups": groups})
    lengths = set(map(count_rows, arrays))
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
        index = read_groups(groups, n)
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
