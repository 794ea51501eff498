"""Concrete labels of any type as class indices. The checks look at distinct values only."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.tracing import is_traced
from jaxlin.metrics._rows import Given
from jaxlin.reading.arrays import as_array, is_missing

INVALID = int(np.iinfo(np.int32).min)
"""What an invalid fit predicts in place of an integer label."""


def _factorized(labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Values, and each row's place among them."""
    if labels.dtype.kind in "biu":
        low, high = int(labels.min()), int(labels.max())
        if high - low < 256 and high < 2**62:
            values = np.arange(low, high + 1).astype(labels.dtype).tolist()
            codes = labels.astype(np.intp, copy=False)
            return values, codes - low if low else codes
    if labels.dtype != object:
        distinct = np.unique(labels)
        return distinct.tolist(), np.searchsorted(distinct, labels)
    entries = labels.tolist()
    place = {value: i for i, value in enumerate(dict.fromkeys(entries))}
    return list(place), np.fromiter(map(place.__getitem__, entries), np.intp, len(entries))


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes)


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float | np.floating) and not float(value).is_integer()


class Labels(NamedTuple):
    values: list[Any]
    codes: np.ndarray
    """Each row's place in `values`."""
    seen: list[Any]
    """The proper labels of the rows that may have weight."""

    @classmethod
    def read(cls, name: str, labels: np.ndarray, given: Given) -> Labels:
        values, codes = _factorized(labels)
        unknown = is_traced(given.weights)
        used = codes if given.weights is None or unknown else codes[given.weights > 0]
        seen = []
        for code in np.flatnonzero(np.bincount(used)):
            value = values[code]
            missing = is_missing(value)
            if not (missing or _is_fraction(value)):
                seen.append(value)
            elif not unknown and (name == "y_true" or not missing):
                row = ((codes == code) & given.checked()).argmax()
                what = (
                    "a missing value (None or NaN)" if missing else f"a continuous value, {value},"
                )
                raise ValueError(f"{name} has {what} in row {row}, where a label should be")
        if len(set(map(_is_text, seen))) > 1:
            raise TypeError(f"{name} mixes text with numbers: use one kind of label")
        return cls(values, codes, seen)

    def as_predictions(self, truth: list[Any]) -> Labels:
        """Without the marks of an invalid fit, given the labels known to be true ones."""
        if self.seen and truth and _is_text(self.seen[0]) != _is_text(truth[0]):
            raise TypeError(
                f"the labels are like {truth[0]!r} but the predictions like {self.seen[0]!r}: "
                "give both as text or both as numbers (class indices: fit.classes[index])"
            )
        indices = truth != [1] and all(isinstance(v, numbers.Real) and not v < 0 for v in truth)
        marks = (INVALID, -1) if indices else (INVALID,)
        return self._replace(seen=[value for value in self.seen if value not in marks])

    def indices(self, classes: list[Any]) -> np.ndarray:
        """Each row's class, or -1."""
        place = {label: i for i, label in enumerate(classes)}
        table = [place.get(value, -1) for value in self.values]
        return self.codes if table == [*range(len(table))] else np.array(table)[self.codes]


def read_classes(classes: Any, n_classes: int | None) -> list[Any] | None:
    if n_classes is not None and (not isinstance(n_classes, numbers.Integral) or n_classes < 2):
        raise ValueError(f"n_classes must be an integer, 2 or more; got {n_classes!r}")
    # The classes of a fit to traced labels are traced too, and follow the rule for those labels.
    if classes is None or is_traced(classes):
        return None
    array = np.asarray(as_array("classes", classes))
    if array.ndim != 1 or len(set(array.tolist())) != len(array) or not len(array):
        raise ValueError(f"classes must list distinct labels, got {classes!r}")
    if n_classes not in (None, len(array)):
        raise ValueError(f"classes has {len(array)} labels, but there are {n_classes} classes")
    return array.tolist()


def settle_classes(seen: list[Any], size: int | None) -> list[Any]:
    """The sorted labels, filled up to `size` if they are class indices or signs."""
    found = sorted(set(seen))
    if len(found) == size or (size is None and len(found) > 1):
        return found
    if found == [-1] and size in (None, 2):
        return [-1, 1]
    if set(found) <= set(range(size or 2)):
        return [*range(size or 2)]
    if size is None:
        return found
    advice = "name them all with classes=" if len(found) < size else "give a score for each class"
    raise ValueError(
        f"there are {len(found)} labels, {found[:10]}, where {size} classes are expected: {advice}"
    )
