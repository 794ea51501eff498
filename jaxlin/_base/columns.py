"""The names of the input's columns, and the categories of those that hold categories."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlin._base.arrays import as_array, as_matrix, as_native, as_numbers, stacked_columns
from jaxlin._base.labels import is_missing
from jaxlin._base.pytree import is_traced


class Categories(NamedTuple):
    position: int
    labels: tuple[Any, ...]
    coded: bool
    """Whether a label reaches the model as its index. A numeric column keeps its values."""
    has_missing: bool


class Columns(NamedTuple):
    names: tuple[Any, ...] | None = None
    categories: tuple[Categories, ...] = ()


def _vectors(X: Any, names: tuple[Any, ...] | None) -> tuple[list[Any], Any]:
    frame = as_native(X)
    if not hasattr(frame, "columns"):
        array = as_array("X", frame)
        if array.ndim != 2:
            raise ValueError(f"X must have shape (rows, features), got {array.shape}")
        return [array[:, j] for j in range(array.shape[1])], None
    names = tuple(frame.columns) if names is None else names
    for name in set(names) - set(frame.columns):
        raise ValueError(f"X lacks the column {name!r}, which the model was fitted on")
    return [frame.get_column(name) for name in names], names


def _holds_labels(vector: Any) -> bool:
    if hasattr(vector, "is_null") and type(vector.dtype).__name__ in ("Categorical", "Enum"):
        return True
    values = as_array("X", vector)
    return values.dtype.kind in "OSU" and any(isinstance(value, str) for value in values)


def _values(vector: Any) -> list[Any]:
    """With labels such as dates and intervals as their text."""
    values = np.asarray(as_array("X", vector)).tolist()
    odd = {
        value: value.item() if isinstance(value, np.number | np.bool_) else str(value)
        for value in set(values)
        if not isinstance(value, str | int | float) and not is_missing(value)
    }
    return [odd.get(value, value) for value in values] if odd else values


def _in_order(labels: set[Any], vector: Any) -> tuple[Any, ...]:
    declared = getattr(vector.dtype, "categories", ())
    place = {v: k for k, v in enumerate(_values(np.array(declared, object)))}
    return tuple(sorted(labels, key=lambda v: (place.get(v, 0), type(v) is str, v)))


def find_columns(X: Any, named: Any, used: np.ndarray | None) -> Columns:
    """With the categories of every text or categorical column, and of those that are `named`."""
    vectors, names = _vectors(X, None)
    keys = list(range(len(vectors)) if names is None else names)
    for key in set(named) - set(keys):
        raise ValueError(f"one_hot names the column {key!r}, which X lacks")
    found = []
    for position, (key, vector) in enumerate(zip(keys, vectors, strict=True)):
        if not (coded := _holds_labels(vector)) and key not in named:
            continue
        if isinstance(named, Mapping) and named.get(key) is not None:
            found.append(Categories(position, named[key], coded, False))
            continue
        if is_traced(vector):
            raise ValueError("a traced X needs its categories: one_hot({column: [0, 1, 2]})")
        distinct = set(
            _values(vector) if used is None else itertools.compress(_values(vector), used)
        )
        labels = _in_order({value for value in distinct if not is_missing(value)}, vector)
        found.append(Categories(position, labels, coded, len(labels) < len(distinct)))
    return Columns(names, tuple(found))


def _codes(name: str, vector: Any, labels: tuple[Any, ...]) -> np.ndarray:
    """Each value's index among the labels; -1 if it is not one, and NaN if it is missing."""
    values = _values(vector)
    index = {value: np.nan if is_missing(value) else -1 for value in set(values)}
    kinds = {isinstance(label, str) for label in labels}
    for value in (
        v for v, code in index.items() if code < 0 and kinds and isinstance(v, str) not in kinds
    ):
        raise TypeError(f"{name} holds {value!r}, but its categories are like {labels[0]!r}")
    index |= {label: code for code, label in enumerate(labels)}
    return np.fromiter(map(index.__getitem__, values), np.float32, len(values))


def read_features(X: Any, columns: Columns) -> tuple[Any, Columns]:
    """`X` as numbers, and its columns. A frame's are picked by name, if names are known."""
    coded = {each.position: each.labels for each in columns.categories if each.coded}
    if not coded:
        X, names = as_matrix("X", X, columns.names)
        return X, columns._replace(names=names)
    vectors, names = _vectors(X, columns.names)
    titles = [f"column {name!r} of X" for name in names or range(len(vectors))]
    numbers = [
        _codes(titles[j], vector, coded[j]) if j in coded else as_numbers(titles[j], vector)
        for j, vector in enumerate(vectors)
    ]
    return stacked_columns(numbers), columns._replace(names=names)
