"""The user's labels as class indices, and back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._base.arrays import as_array, is_missing, require_finite
from jaxlin._base.float64 import computed_in
from jaxlin._base.pytree import is_traced, read_only


def as_labels(y: Any) -> Any:
    labels = as_array("y", y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"y must hold one label a row, got shape {labels.shape}; "
            "for a 0/1 matrix of several labels a row, wrap the model in multilabel"
        )
    return labels if is_traced(labels) else np.asarray(labels)


def _plain(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Python objects as an array of text or of numbers."""
    values = labels.tolist()
    distinct = set(values)
    if any(map(is_missing, distinct)):
        row = rows[list(map(is_missing, values)).index(True)]
        raise ValueError(f"y has a missing value (None or NaN) in row {row}")
    if len({isinstance(value, str) for value in distinct}) > 1:
        raise TypeError("y mixes text with numbers: use one kind of label")
    return np.array(values)


def find_classes(
    labels: np.ndarray, used: np.ndarray | None, n_classes: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of the rows in use, and each row's index among them."""
    rows = np.arange(len(labels)) if used is None else np.flatnonzero(used)
    if labels.dtype.kind == "f":
        require_finite("y", labels, used)
    if labels.dtype.kind in "mM":
        for row in rows[np.isnat(labels[rows])][:1]:
            raise ValueError(f"y has a missing value (NaT) in row {row}")
    seen = labels if used is None else labels[rows]
    seen = _plain(seen, rows) if seen.dtype == object else seen
    ordered = np.sort(seen)
    classes = ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]
    if classes.dtype.kind == "f" and (odd := classes[classes != np.round(classes)]).size:
        raise ValueError(f"y holds continuous values, such as {odd[0]:g}, but the model classifies")
    if n_classes is not None and len(classes) != n_classes:
        signed = n_classes == 2 and classes.tolist() == [-1]
        every = np.array([-1, 1]) if signed else np.arange(n_classes)
        if classes.dtype.kind not in "biuf" or not np.isin(classes, every).all():
            raise ValueError(
                f"y has {len(classes)} classes but the model has {n_classes}, "
                f"so its labels must be indices from 0 to {n_classes - 1}"
            )
        classes = every.astype(np.result_type(classes.dtype, np.int16))
    index = np.zeros(len(labels), np.int32)
    found = seen == classes[1] if len(classes) == 2 else np.searchsorted(classes, seen)
    index[slice(None) if used is None else rows] = found
    return classes, index


def require_stable(classes: np.ndarray) -> None:
    """Refuses labels that a batch without one of the classes would turn into other indices."""
    if classes.dtype.kind not in "biuf" or classes.tolist() in ([-1, 1], [*range(len(classes))]):
        return
    if ((classes >= -1) & (classes < len(classes))).any():
        raise ValueError(
            f"labels such as {classes.tolist()} could be taken for class indices: when calling "
            f"a model yourself, use 0 to {len(classes) - 1}, as from np.searchsorted(classes, y)"
        )


@jax.tree_util.register_static
class Classes:
    """Labels as part of a pytree's structure, which text cannot be a leaf of."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = read_only(values)
        self._key = (values.dtype.str, *values.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Classes) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def to_labels(index: Any, classes: Any) -> Any:
    """`classes[index]`. An index of -1, from an invalid fit, gives a value outside the classes."""
    numeric = classes.dtype.kind in "biuf"
    if not is_traced((index, classes)):
        index, classes = np.asarray(index), np.asarray(classes)
        if (index >= 0).all():
            return classes.take(index)
        if not numeric:
            return np.where(index >= 0, classes.astype(object)[index], None)
    if not numeric:
        return index
    is_real, xp = classes.dtype.kind == "f", jnp if is_traced((index, classes)) else np
    narrow, wide = (np.dtype(f"{'float' if is_real else 'int'}{bits}") for bits in (32, 64))
    exact = is_traced(classes) or fit_32_bits(classes)

    def labelled(dtype: np.dtype) -> Any:
        outside = np.nan if is_real else np.iinfo(np.int32).min
        return xp.where(index >= 0, xp.asarray(classes, dtype)[index], outside)

    return labelled(narrow) if exact else computed_in(np.dtype("float64"), lambda: labelled(wide))


def fit_32_bits(classes: Any) -> bool:
    """Whether JAX's default types hold these numeric labels exactly."""
    classes = np.asarray(classes)
    return bool(
        np.abs(classes.astype(float)).max() < (2**24 if classes.dtype.kind == "f" else 2**31)
    )
