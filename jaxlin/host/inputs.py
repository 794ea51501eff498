"""The rows that the user gave `fit`, which are refused with a reason if they are bad."""

import typing
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._jax.float64 import readable
from jaxlin._jax.functions import holds_users
from jaxlin._jax.mesh import on_host, spans_hosts
from jaxlin._jax.resident import is_resident, measured, scalars
from jaxlin._jax.tracing import Numbers, PyTree, is_traced, is_transforming
from jaxlin.data.classes import class_sizes
from jaxlin.data.dataset import SOFT_LABELS, Data
from jaxlin.data.offsets import OFFSET
from jaxlin.data.room import LEAST_ROOM, default_room
from jaxlin.data.rows import without_missing
from jaxlin.interfaces.component import Component, routed
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.validity import in_domain
from jaxlin.reading.arrays import (
    as_array,
    as_native,
    as_numbers,
    count_rows,
    is_missing,
    require_aligned,
    require_finite,
    require_rows,
)
from jaxlin.reading.columns import Columns, find_columns, read_features
from jaxlin.reading.dtypes import float_dtype
from jaxlin.reading.labels import as_labels, as_soft_labels, find_classes
from jaxlin.reading.weights import read_weights

_SPARE_COPIES = 8


class Inputs(NamedTuple):
    data: Data
    dtype: np.dtype
    classes: np.ndarray | None
    """`None` for a real target, and for traced labels."""
    columns: Columns
    used: np.ndarray | None
    real_y: bool

    missing: tuple[int, ...] | bool = ()
    groups: Numbers | None = None
    """A number for each row. The data has them too, if the model has folds of its own."""
    memory: int | None = None
    is_direct: bool = True
    """Whether the call is outside any transformation."""

    def delivered(self, result: PyTree) -> PyTree:
        """In the form in which the caller can use it."""
        return on_host(result) if self.is_direct else readable(result)

    @property
    def room(self) -> int:
        """The bytes that a job may need. Whoever holds `X` can spare a few copies of it."""
        copies = _SPARE_COPIES * self.data.X.size * self.dtype.itemsize
        return max(int(self.memory or default_room()), LEAST_ROOM, copies)

    def bound(self, model: Any) -> Any:
        classes = np.arange(model.target.size) if self.classes is None else self.classes
        outline = Outline.of(self.data, self.dtype, classes, self.columns)
        return model.bind(outline._replace(room=self.room))

    def require_finite_features(self) -> None:
        require_finite(
            "X", without_missing(self.data.X, self.missing), self.used, self.columns.names
        )


def _read_classes(
    model: Component, y: Any, n: int, used: Any, known: Any, whole: bool, in_place: bool
) -> tuple[Any, np.ndarray | None]:
    if spans_hosts(y):
        # No process can read them all, so they are indices, as traced labels are.
        count = model.target.n_classes or max(int(y.max()) + 1, 2)
        return require_rows("y", y, n), np.arange(count)
    labels = require_rows("y", as_labels(y, in_place), n)
    if is_traced(labels):
        return labels, None
    if known is not None:
        own, index = find_classes(labels, used, None)
        place = {label: k for k, label in enumerate(known.tolist())}
        for label in [label for label in own.tolist() if label not in place][:1]:
            raise ValueError(
                f"y has the label {label!r}, which is not among the classes {known.tolist()}: "
                "give every label as classes= with the first batch"
            )
        return np.array([place[label] for label in own.tolist()], np.int32)[index], known
    n_classes = model.target.n_classes if whole else None
    classes, index = find_classes(labels, used, n_classes)
    present = classes
    if n_classes is not None:
        present = classes[measured(class_sizes, index, used, count=n_classes) > 0]
    if whole and len(present) == 1:
        only = present.tolist()[0]
        raise ValueError(f"y has only one class, {only!r}, among the rows in use; it needs two")
    return index, classes


def _read_values(model: Component, y: Any, n: int, used: Any) -> Any:
    y = require_rows("y", as_numbers("y", y), n)
    if model.target.kind == "multilabel":
        if y.ndim != 2 or not y.shape[1]:
            raise ValueError(f"multilabel needs y of shape (rows, labels), got {y.shape}")
        if not is_traced(y) and not (is_resident(y) and scalars(((y == 0) | (y == 1)).all())):
            odd = ~np.isin(y, (0, 1)) & (True if used is None else np.asarray(used)[:, None])
            for row, column in np.argwhere(odd)[:1]:
                raise ValueError(
                    f"y must be 0 or 1, but is {y[row, column]} in row {row}, column {column}"
                )
    elif not model.is_opaque and (y.ndim > 2 or not y.size):
        raise ValueError(f"y must have shape (rows,) or (rows, targets), got {y.shape}")
    elif not model.traits.many_targets and (y := _without_column_axis(y)).ndim > 1:
        raise ValueError(f"{model!r} fits one target, but y has shape {y.shape}")
    return y


def _without_column_axis(values: Any) -> Any:
    return values[:, 0] if values.shape[1:] == (1,) else values


def _require_scores(model: Component, offset: Any, classes: np.ndarray | None) -> None:
    """One offset for all of a row's classes would change nothing."""
    size = model.target.size if classes is None else len(classes)
    if size > 2 and offset.shape[1:] != (size,):
        raise ValueError(f"the offset must have a column for each of the {size} classes")


def _require_domain(model: Component, y: Any, extras: dict[str, Any], used: Any) -> None:
    rows = Data(typing.cast(Any, None), y, None, extras)
    if not is_resident(y):
        rows = rows.replace(y=np.asarray(y), extras=jax.device_get(extras) if extras else {})
    defined, condition = in_domain(model, rows)
    if defined is not True and not scalars(defined.all()):
        undefined = ~np.reshape(defined, (len(y), -1)).all(1) & (True if used is None else used)
        for row in np.flatnonzero(undefined)[:1]:
            held = ", ".join(
                f"{name} = {values[row]}"
                for name, values in {"y": rows.y, **rows.extras}.items()
                if name != OFFSET
            )
            raise ValueError(f"the loss needs {condition}, which row {row} breaks: it has {held}")


def read_groups(groups: Any, n: int, name: str = "groups", used: Any = None) -> Any:
    """Any labels, as numbers from 0."""
    values = require_rows(name, as_array(name, groups).ravel(), n)
    if is_traced(values):
        return values
    values = np.asarray(values)
    missing = [*map(is_missing, values)] if values.dtype == object else values != values
    for row in np.flatnonzero(missing if used is None else missing & np.asarray(used))[:1]:
        raise ValueError(f"{name} has a missing value in row {row}")
    values = np.array([*map(str, values)]) if values.dtype == object else values
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def read(
    model: Component,
    X: Any,
    y: Any,
    weights: Any,
    extras: Any,
    columns: Columns | None = None,
    classes: np.ndarray | None = None,
    whole: bool = True,
    *,
    groups: Any = None,
    folds: Any = None,
    memory: int | None = None,
    others: Sequence[Any] = (),
    in_place: bool = False,
) -> Inputs:
    """Checks all but the values of `X`, which a compiled fit checks in passing.

    A batch, which is not `whole`, may have one class, and is read by the `columns` and `classes`
    of the batches before it. `others` are the metrics, and other models' traits, on these rows.
    If `in_place`, labels and weights that lie on an accelerator with `X` are left there.
    """
    if extras is not None and not isinstance(extras, Mapping):
        raise TypeError("extras must be a dict of arrays, each with one entry a row")
    named = {f"extras[{name!r}]": values for name, values in (extras or {}).items()}
    named["times"] = getattr(folds, "times", None)
    require_aligned({"X": X, "y": y, "weights": weights, "groups": groups, "folds": folds, **named})
    X, used = as_native(X), None
    bare, traits = model.is_opaque, model.traits
    if weights is not None and traits.categorical is not None:
        own, used, _ = read_weights(weights, count_rows(X))
        used = own > 0 if is_traced(own) else used
    if columns is None and traits.categorical is not None:
        columns = find_columns(X, traits.categorical, None if is_traced(used) else used)
    X, columns = read_features(X, columns or Columns(), used)
    if X.ndim != 2 and not (bare and X.ndim):
        raise ValueError(
            f"X must have shape (rows, features), got {X.shape}; "
            "for a single feature, use X.reshape(-1, 1)"
        )
    if 0 in X.shape:
        raise ValueError(f"X has no {'columns' if len(X) else 'rows'}")
    n, dtype = len(X), float_dtype(X)
    unknown = is_traced(weights) or spans_hosts(weights)
    in_place = in_place and is_resident(X)
    weights, used, is_narrow = read_weights(weights, n, "X", in_place and is_resident(weights))
    dtype = dtype if is_narrow else np.dtype(np.float64)
    extras = {
        name: require_rows(f"extras[{name!r}]", as_numbers(f"extras[{name!r}]", values), n)
        for name, values in (extras or {}).items()
    }
    checked = {f"extras[{name!r}]": values for name, values in extras.items()}
    soft = None
    if model.target.kind == "none":
        y = None
    elif y is None:
        if not bare or model.target.has_classes:
            raise TypeError("y is missing: fit(model, X, y)")
    elif (
        traits.takes_soft_labels
        and (soft := as_soft_labels(y, model.target.n_classes, None if unknown else used))
        is not None
    ):
        classes = np.arange(soft.shape[1]) if classes is None else classes
        if len(classes) != soft.shape[1]:
            raise ValueError(f"y has {soft.shape[1]} columns, for {len(classes)} classes")
        y = require_rows("y", soft, n).argmax(1).astype(np.int32)
    elif model.target.has_classes:
        y, classes = _read_classes(model, y, n, used, classes, whole, in_place)
    else:
        y = checked["y"] = _read_values(model, y, n, used)
        if model.target.kind == "real" and not is_traced(X) and (y.dtype.kind == "f" or not bare):
            dtype = max(dtype, float_dtype(y))
    extras = routed(model, extras, others)
    if not bare and np.ndim(y) == 1:
        # A user's own loss may want the axis.
        vectors = extras.keys() & {"exposure", OFFSET} if holds_users(model) else extras
        extras |= {name: _without_column_axis(extras[name]) for name in vectors}
    extras |= {} if soft is None else {SOFT_LABELS: soft}
    if OFFSET in extras and whole and model.target.has_classes:
        _require_scores(model, extras[OFFSET], classes)
    # Traced weights may leave out the rows that are not finite; the fit's status will tell.
    used = np.zeros(n, bool) if unknown else used
    for name, values in checked.items():
        require_finite(name, values, used)
    if y is not None and not is_traced((y, extras)) and not spans_hosts(y):
        _require_domain(model, y, extras, used)
    real_y = not bare and not model.target.has_classes
    missing = traits.missing
    if missing is not True and traits.categorical is not None:
        missing = tuple(each.position for each in columns.categories)
    groups = None if groups is None else read_groups(groups, n, used=used)
    has_folds = any(getattr(each, "has_folds", False) for each in (traits, *others))
    data = Data(X, y, weights, extras, groups if has_folds else None)
    direct = not is_transforming()
    return Inputs(data, dtype, classes, columns, used, real_y, missing, groups, memory, direct)


def require_width(given: Inputs, width: int | None) -> None:
    if width not in (None, given.data.X.shape[1]):
        raise ValueError(f"X has {given.data.X.shape[1]} columns, but had {width} before")
