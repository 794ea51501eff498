"""The names of the input's columns, and the categories of those that hold categories."""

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
        values = np.asarray(as_array("X", vector))
        distinct = set((values if used is None else values[used]).tolist())
        labels = sorted(
            (v for v in distinct if not is_missing(v)), key=lambda v: (type(v) is str, v)
        )
        found.append(Categories(position, tuple(labels), coded, len(labels) < len(distinct)))
    return Columns(names, tuple(found))


def _codes(vector: Any, labels: tuple[Any, ...]) -> np.ndarray:
    """Each value's index among the labels; -1 if it is not one, and NaN if it is missing."""
    values = as_array("X", vector).tolist()
    index = {value: np.nan if is_missing(value) else -1 for value in set(values)}
    index |= {label: code for code, label in enumerate(labels)}
    return np.fromiter(map(index.__getitem__, values), np.float32, len(values))


def read_features(X: Any, columns: Columns) -> tuple[Any, Columns]:
    """`X` as numbers, and its columns. A frame's are picked by name, if names are known."""
    coded = {each.position: each.labels for each in columns.categories if each.coded}
    if not coded:
        X, names = as_matrix("X", X, columns.names)
        return X, columns._replace(names=names)
    vectors, names = _vectors(X, columns.names)
    numbers = [
        _codes(vector, coded[j])
        if j in coded
        else as_numbers(f"column {j if names is None else names[j]!r} of X", vector)
        for j, vector in enumerate(vectors)
    ]
    return stacked_columns(numbers), columns._replace(names=names)
