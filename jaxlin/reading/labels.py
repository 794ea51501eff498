"""The user's labels as class indices, and back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.float64 import computed_in
from jaxlin._jax.module import read_only
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident, scalars
from jaxlin._jax.tracing import is_traced, masked, namespace
from jaxlin.data.sizes import padded
from jaxlin.reading.arrays import as_array, is_missing, require_finite

_FEW_CLASSES = 16


def as_labels(y: Any, in_place: bool = False) -> Any:
    labels = as_array("y", y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"y must hold one label a row, got shape {labels.shape}; "
            "for a 0/1 matrix of several labels a row, wrap the model in multilabel"
        )
    return labels if is_traced(labels) or (in_place and is_resident(labels)) else np.asarray(labels)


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


def find_classes(labels: Any, used: Any, n_classes: int | None) -> tuple[np.ndarray, Any]:
    """The sorted classes of the rows in use, and each row's index among them."""
    if is_resident(labels):
        own, order = _distinct_in_place(labels, used)
        classes, places = find_classes(own, None, n_classes)
        return classes, order if len(own) == len(classes) else _taken(places, order)
    used = None if used is None else np.asarray(used)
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


@program
def _distinct(labels: Array, used: Array | None, *, most: int) -> tuple[Array, Array, Array]:
    """The least `most` of the labels in use, how many there are, and each row's index."""
    values = labels.astype("int8") if labels.dtype == bool else labels
    ordered = jnp.sort(values if used is None else jnp.where(used, values, values[used.argmax()]))
    rank = jnp.cumsum(jnp.append(False, ordered[1:] != ordered[:-1]), dtype="int32")
    firsts = jnp.searchsorted(rank, jnp.arange(most, dtype="int32"), method="scan_unrolled")
    classes = ordered.at[firsts].get(mode="clip")
    index = jnp.searchsorted(classes, values, method="scan_unrolled").astype("int32")
    return classes.astype(labels.dtype), rank[-1] + 1, masked(True if used is None else used, index)


def _distinct_in_place(labels: Array, used: Any) -> tuple[np.ndarray, Array]:
    """The sorted labels of the rows in use, and each row's index among them, left on its device."""
    if jnp.issubdtype(labels.dtype, jnp.floating):
        require_finite("y", labels, used)
    most, count = 0, _FEW_CLASSES
    while count > most:
        most = padded(int(count))
        *few, index = _distinct(labels, used, most=most)
        classes, count = scalars(few)
    return classes[:count], index


@program
def _taken(values: Any, index: Array) -> Array:
    return values[index]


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
    stays = numeric and is_resident(index) and fit_32_bits(classes)
    if stays and scalars(index.min(initial=0)) >= 0:
        return _taken(classes, index)
    if not (is_traced(index) or is_traced(classes) or stays):
        index, classes = np.asarray(index), np.asarray(classes)
        if (index >= 0).all():
            return classes.take(index)
        if not numeric:
            return np.where(index >= 0, classes.astype(object)[index], None)
    if not numeric:
        return index
    is_real, xp = classes.dtype.kind == "f", jnp if stays else namespace(index, classes)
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
