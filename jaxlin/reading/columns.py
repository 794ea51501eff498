"""The names of the input's columns, and the categories of those that hold categories."""

import itertools
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.float64 import computed_in
from jaxlin._jax.tracing import array_module, is_traced, namespace
from jaxlin.data.sparse import densified, is_sparse
from jaxlin.reading.arrays import (
    as_array,
    as_matrix,
    as_native,
    as_numbers,
    declared_categories,
    factorised,
    is_missing,
    stacked_columns,
)
from jaxlin.reading.dtypes import float_dtype
from jaxlin.reading.sparse import sparse

_GLANCE = 256
_INTERVAL = re.compile(r"([(\[])(-?\d+), (-?\d+)([)\]])")


class Categories(NamedTuple):
    position: int
    labels: tuple[Any, ...]
    coded: bool
    """Whether a label reaches the model as its index. Small numbers keep their values."""
    has_missing: bool

    def places(self, values: Any) -> Any:
        """For a column as the model sees it: each value's place among the labels, or -1."""
        xp, count = array_module(values), len(self.labels)
        if self.coded or not count:
            return xp.where((values >= 0) & (values < count), values, -1).astype("int32")
        own = np.array(self.labels, values.dtype)
        order = np.argsort(own).astype(np.int32)
        single = xp.asarray(own[order], np.float32)
        place = xp.searchsorted(single, values.astype(np.float32)).clip(max=count - 1)
        nearest = xp.asarray(own[order])[place]
        # A fraction is the same category in float32 as in float64.
        is_same = xp.where(
            nearest == nearest.round(),
            values == nearest,
            values.astype(np.float32) == single[place],
        )
        return xp.where(is_same, xp.asarray(order)[place], -1)

    def unknown(self, values: Any) -> Any:
        return (self.places(values) < 0) & ~((values != values) & self.has_missing)


class Encoding(NamedTuple):
    """What a model asks for."""

    named: Mapping[Any, Any]
    """The columns that hold categories, beside those of text, with any labels that were given."""
    strict: bool


class Columns(NamedTuple):
    names: tuple[Any, ...] | None = None
    categories: tuple[Categories, ...] = ()
    strict: bool = False
    """Whether a value outside the categories is an error."""

    def with_unknown_as_infinite(self, X: Any) -> Any:
        """For a trace, which cannot raise: such a row is then treated as any bad row is."""
        for each in self.categories if self.strict else ():
            unknown = each.unknown(X[:, each.position])[:, None]
            X = namespace(X).where(
                unknown & (np.arange(X.shape[1]) == each.position)[None], np.inf, X
            )
        return X


def _vectors(X: Any, names: tuple[Any, ...] | None) -> tuple[list[Any], Any]:
    if (is_sparse(X) or hasattr(X, "todense")) and not hasattr(X, "toarray"):
        X = sparse(X)
        X = computed_in(X.dtype, partial(densified, X))
        X = X if is_traced(X) else np.asarray(X)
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
    if hasattr(vector, "is_null") and vector.dtype.is_numeric():
        return False
    # Text shows in the first rows, which spares reading them all.
    if len(vector) > _GLANCE and _holds_labels(vector[:_GLANCE]):
        return True
    values = as_array("X", vector)
    return values.dtype.kind in "OSU" and any(isinstance(value, str) for value in values)


def _label(value: Any) -> Any:
    """A date or an interval as its text."""
    if isinstance(value, np.datetime64):
        coarse = value.astype("datetime64[us]")
        value = coarse.item() if coarse == value else value
    value = value.to_timedelta64() if hasattr(value, "to_timedelta64") else value
    value = value.item() if isinstance(value, np.timedelta64) else value
    if isinstance(value, str | int | float) or is_missing(value):
        return value
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def as_category_labels(vector: Any) -> list[Any]:
    array = np.asarray(as_array("X", vector))
    values = list(array) if array.dtype.kind == "M" else array.tolist()
    odd = {value: label for value in set(values) if (label := _label(value)) is not value}
    return [odd.get(value, value) for value in values] if odd else values


def _distinct(vector: Any) -> tuple[list[Any], np.ndarray]:
    """A column's distinct values as labels, and each row's index among them."""
    rows, index = factorised(vector)
    return as_category_labels(vector[rows]), index


def _in_order(labels: set[Any], vector: Any) -> tuple[Any, ...]:
    declared = dict.fromkeys(map(_label, declared_categories(vector)))
    place = {label: k for k, label in enumerate(declared)}
    return tuple(sorted(labels, key=lambda v: (place.get(v, 0), type(v) is str, v)))


def _survive_float32(labels: tuple[Any, ...]) -> bool:
    small = all(not isinstance(label, str) and abs(label) <= 2**24 for label in labels)
    return small and len(np.unique(np.array(labels, np.float32))) == len(labels)


def find_columns(X: Any, encoding: Encoding, used: np.ndarray | None) -> Columns:
    """With the categories of every text or categorical column, and of those that are named."""
    (vectors, names), named = _vectors(X, None), encoding.named
    keys = list(range(len(vectors)) if names is None else names)
    for key in set(named) - set(keys):
        raise ValueError(f"one_hot names the column {key!r}, which X lacks")
    found = []
    for position, (key, vector) in enumerate(zip(keys, vectors, strict=True)):
        if not (coded := _holds_labels(vector)) and key not in named:
            continue
        labels, has_missing = named.get(key), False
        if labels is None:
            if is_traced(vector):
                raise ValueError("a traced X needs its categories: one_hot({column: [0, 1, 2]})")
            values, index = _distinct(vector)
            held = values if used is None else np.bincount(index[used], minlength=len(values))
            distinct = set(values if used is None else itertools.compress(values, held))
            labels = _in_order({value for value in distinct if not is_missing(value)}, vector)
            has_missing = len(labels) < len(distinct)
        found.append(
            Categories(position, labels, coded or not _survive_float32(labels), has_missing)
        )
    return Columns(names, tuple(found), encoding.strict)


def _spelling(label: Any) -> Any:
    """An interval is the same whether its ends are integers or floats."""
    match = isinstance(label, str) and _INTERVAL.fullmatch(label)
    return match.expand(r"\1\2.0, \3.0\4") if match else label


def _codes(name: str, vector: Any, labels: tuple[Any, ...]) -> np.ndarray:
    """Each value's index among the labels; -1 if it is not one, and NaN if it is missing."""
    if is_traced(vector):
        raise TypeError(
            f"{name} has categories such as {labels[-1]!r}, which a traced array cannot hold "
            "exactly: close over X, or number the categories from 0"
        )
    (values, places), kinds = _distinct(vector), {isinstance(label, str) for label in labels}
    known = {spell(v): k for spell in (_spelling, lambda v: v) for k, v in enumerate(labels)}
    index: dict[Any, float] = {}
    for value in set(values):
        if not is_missing(value) and kinds and isinstance(value, str) not in kinds:
            raise TypeError(f"{name} holds {value!r}, but its categories are like {labels[0]!r}")
        code = known.get(value, known.get(_spelling(value), -1))
        index[value] = np.nan if is_missing(value) else code
    return np.fromiter(map(index.__getitem__, values), np.float32, len(values)).take(places)


def read_features(X: Any, columns: Columns, used: Any = None) -> tuple[Any, Columns]:
    """`X` as numbers, and its columns. A frame's are picked by name, if names are known."""
    coded = {each.position: each.labels for each in columns.categories if each.coded}
    if not coded and not columns.strict:
        X, names = as_matrix("X", X, columns.names)
        return X, columns._replace(names=names)
    vectors, names = _vectors(X, columns.names)
    titles = [f"column {name!r} of X" for name in names or range(len(vectors))]
    numbers = [
        _codes(titles[j], vector, coded[j]) if j in coded else as_numbers(titles[j], vector)
        for j, vector in enumerate(vectors)
    ]
    if is_traced((numbers, used)):
        X = namespace(numbers).stack(numbers, axis=1)
        X = columns.with_unknown_as_infinite(X.astype(float_dtype(X)))
        return X, columns._replace(names=names)
    for each in columns.categories if columns.strict else ():
        if each.position < len(numbers):
            unknown = each.unknown(np.asarray(numbers[each.position], float))
            for row in np.flatnonzero(unknown if used is None else unknown & used)[:1]:
                value = as_category_labels(vectors[each.position])[row]
                raise ValueError(
                    f"{titles[each.position]} holds {value!r} in row {row}, which is not among its "
                    "categories; to score such a value as the baseline, pass unknown='zeros' to "
                    "one_hot"
                )
    return stacked_columns(numbers), columns._replace(names=names)


def feature_names(columns: Any, count: int) -> list[str]:
    return [f"x{j}" for j in range(count)] if columns is None else list(map(str, columns))
