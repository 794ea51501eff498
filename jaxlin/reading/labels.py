"""The user's labels as class indices, and back."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.float64 import computed_in
from jaxlin._jax.mesh import spans_hosts
from jaxlin._jax.module import read_only
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident, scalars
from jaxlin._jax.tracing import is_traced, masked, namespace
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import padded
from jaxlin.data.target import Target, are_probabilities
from jaxlin.reading.arrays import as_array, as_numbers, is_missing
from jaxlin.reading.dtypes import as_floats, float_dtype

_FEW_CLASSES = 16


def as_labels(y: Any, in_place: bool = False) -> Any:
    labels = as_array("y", y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"y must hold one label a row, got shape {labels.shape}; "
            "for a 0/1 matrix of several labels a row, wrap the model in multilabel; "
            "only logistic takes probabilities"
        )
    return labels if is_traced(labels) or (in_place and is_resident(labels)) else np.asarray(labels)


def as_soft_labels(y: Any, n_classes: int | None, used: Any) -> Any:
    """A matrix of each class's probability, checked if it is concrete; or `None` for labels."""
    shape = (
        y.shape if hasattr(y, "shape") else np.shape(y[:1]) if isinstance(y, list | tuple) else ()
    )
    if len(shape) < 2:
        return None
    if (soft := as_array("y", y)).ndim != 2 or soft.shape[1] < 2:
        return None
    soft = as_numbers("y", soft)
    if n_classes not in (None, soft.shape[1]):
        raise ValueError(f"y has {soft.shape[1]} columns of probabilities, for {n_classes} classes")
    soft = as_floats(soft, float_dtype(soft))
    if not is_traced((soft, used)):
        rows = np.asarray(soft)
        for row in np.flatnonzero(~are_probabilities(rows) & (True if used is None else used))[:1]:
            raise ValueError(
                f"soft labels must be non-negative and add up to 1 in each row, unlike {rows[row]} "
                f"in row {row}; for several labels a row, wrap the model in multilabel"
            )
    return soft


def _factorized(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values, among which are all the labels, and each row's place among them."""
    if labels.dtype.kind in "biu":
        low, high = int(labels.min()), int(labels.max())
        if high - low < 256 and high < 2**62:
            codes = labels.astype(np.intp, copy=False)
            return np.arange(low, high + 1).astype(labels.dtype), codes - low if low else codes
    if labels.dtype != object:
        distinct = np.unique(labels)
        return distinct, np.searchsorted(distinct, labels)
    entries = labels.tolist()
    place = {value: i for i, value in enumerate(dict.fromkeys(entries))}
    return np.fromiter(place, object), np.fromiter(map(place.__getitem__, entries), np.intp)


def _require_one_kind(name: str, values: np.ndarray) -> None:
    for value in filter(np.ndim, values):
        raise TypeError(f"{name} holds {value!r}, but a label is one number or one text")
    if len({(isinstance(value, str), isinstance(value, bytes)) for value in values}) > 1:
        raise TypeError(f"{name} mixes text with numbers or bytes: use one kind of label")


class Labels(NamedTuple):
    """Concrete labels of any type. The checks look at distinct values only."""

    values: np.ndarray
    codes: np.ndarray
    """Each row's place in `values`."""
    seen: np.ndarray
    """The proper labels of the rows in use."""

    @classmethod
    def read(
        cls, name: str, labels: np.ndarray, used: Any, lenient: Collection[str] = ()
    ) -> Labels:
        """Raises for a `"missing"` or `"continuous"` value, or passes over it if `lenient`."""
        if labels.dtype == object and used is not None:
            labels = np.where(used, labels, labels[[used.argmax()]])
        values, codes = _factorized(labels)
        is_seen = np.bincount(codes if used is None else codes[used], minlength=len(values)) > 0
        for code in np.flatnonzero(is_seen) if values.dtype.kind in "fmMO" else ():
            value = values[code]
            is_fraction = isinstance(value, float | np.floating) and not float(value).is_integer()
            fault = "missing" if is_missing(value) else "continuous" if is_fraction else None
            if fault and fault not in lenient:
                row = ((codes == code) & (True if used is None else used)).argmax()
                raise ValueError(
                    f"{name} has a {fault} value ({value}) in row {row}, which is no label"
                )
            is_seen[code] = not fault
        if values.dtype == object:
            _require_one_kind(name, values[is_seen])
        return cls(values, codes, values[is_seen])

    def indices(self, classes: list[Any], otherwise: int = -1) -> np.ndarray:
        """Each row's place among `classes`."""
        place = {label: i for i, label in enumerate(classes)}
        table = [place.get(value, otherwise) for value in self.values.tolist()]
        return self.codes if table == [*range(len(table))] else np.array(table)[self.codes]


def filled_up(found: list[Any], size: int) -> list[Any] | None:
    """All `size` classes, if the labels that were found are class indices or a sign."""
    if size == 2 and found == [-1]:
        return [-1, 1]
    return [*range(size)] if set(found) <= set(range(size)) else None


def find_classes(labels: Any, used: Any, n_classes: int | None) -> tuple[np.ndarray, Any]:
    """The sorted classes of the rows in use, and each row's index among them."""
    if is_resident(labels):
        own, order = _distinct_in_place(labels, used)
        classes, places = find_classes(own, None, n_classes)
        return classes, order if len(own) == len(classes) else _taken(places, order)
    read = Labels.read("y", labels, None if used is None else np.asarray(used))
    classes = np.array(sorted(read.seen)) if labels.dtype == object else read.seen
    found = classes.tolist()
    if n_classes is not None and n_classes != len(found):
        if not (every := classes.dtype.kind in "biuf" and filled_up(found, n_classes)):
            raise ValueError(
                f"y has {len(found)} classes but the model has {n_classes}, "
                f"so its labels must be indices from 0 to {n_classes - 1}"
            )
        found, classes = every, np.array(every, np.result_type(classes.dtype, np.int16))
    return classes, read.indices(found, 0).astype(np.int32)


@program
def _indices(y: Array, weights: Array | None, *, count: int) -> Array:
    y = y.astype(float_dtype(y))
    if count == 2:
        has_zero = ((y == 0) & (True if weights is None else weights > 0)).any()
        y = jnp.where((y == -1) & ~has_zero, 0, y)
    return jnp.where((y >= 0) & (y < count) & (y == jnp.round(y)), y, -1).astype(jnp.int32)


def indexed(data: Data, target: Target) -> Data:
    """With class indices for labels that the host cannot read, which may be -1/+1 or bool too.

    Any other value becomes -1.
    """
    if not target.has_classes or not (is_traced(data.y) or spans_hosts(data.y)):
        return data
    y = _indices(data.y, data.weights, count=target.size)
    return data.replace(y=y, idle=None if data.idle is None else data.idle & (y >= 0))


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


@program
def _are_whole(labels: Array, used: Array | None) -> Array:
    return (labels % 1 == 0).all(where=used)


def _distinct_in_place(labels: Array, used: Any) -> tuple[np.ndarray, Array]:
    """The sorted labels of the rows in use, and each row's index among them, left on its device."""
    if jnp.issubdtype(labels.dtype, jnp.floating) and not scalars(_are_whole(labels, used)):
        # Reading them on the host raises the error that names the row.
        Labels.read("y", *jax.device_get((labels, used)))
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
    most = 2**24 if classes.dtype.kind == "f" else 2**31
    return bool(np.abs(classes.astype(float)).max() < most)
