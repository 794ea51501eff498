"""The host layer: reads what the user gave `fit`, and refuses it with a reason if it is bad."""

import numbers
import typing
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._jax.functions import holds_users
from jaxlin._jax.mesh import spans_hosts
from jaxlin._jax.module import as_real
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident, measured, scalars
from jaxlin._jax.tracing import PyTree, is_traced
from jaxlin.data.classes import class_sizes
from jaxlin.data.dataset import Data
from jaxlin.data.room import LEAST_ROOM, default_memory, default_room
from jaxlin.data.rows import without_missing
from jaxlin.data.sparse import is_sparse
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.objective import first_params
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.validity import in_domain
from jaxlin.problems.solution import Options
from jaxlin.reading.arrays import (
    all_finite,
    as_array,
    as_native,
    as_numbers,
    count_rows,
    is_missing,
    require_aligned,
    require_finite,
)
from jaxlin.reading.columns import Columns, find_columns, read_features
from jaxlin.reading.dtypes import as_floats, float_dtype
from jaxlin.reading.labels import as_labels, find_classes
from jaxlin.solvers.base import Solver
from jaxlin.solvers.descent import Descent
from jaxlin.solvers.optimizer import Optimizer, is_optimizer

DEFAULT_OPTAX_STEPS = 1000
LEAST_MEMORY = 2**20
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
    groups: Any = None
    """A number for each row. The data has them too, if the model has folds of its own."""
    memory: int | None = None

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


def _require_rows(name: str, array: Any, n: int) -> Any:
    if array.ndim == 0 or len(array) != n:
        found = len(array) if array.ndim else "none"
        raise ValueError(f"X has {n} rows but {name} has {found}")
    return array


@program
def _extremes(weights: Any) -> tuple[Any, Any, Any]:
    """The least weight, the least that is over 0 or else 1, and the greatest."""
    weights = weights.astype(float_dtype(weights))
    return weights.min(), weights.min(where=weights > 0, initial=1), weights.max()


def _read_weights(weights: Any, n: int, in_place: bool = False) -> tuple[Any, Any, bool]:
    """The weights; the rows that they leave in, if known and not all; and if float32 will do."""
    if weights is None:
        return None, None, True
    weights = _require_rows("weights", as_numbers("weights", weights), n)
    if weights.size != n:
        raise ValueError(f"weights must hold one number a row, got shape {weights.shape}")
    weights = weights.reshape(n)
    if is_traced(weights) or spans_hosts(weights):
        return weights, None, True
    weights = as_floats(weights, float_dtype(weights)) if in_place else np.asarray(weights)
    least, smallest, greatest = map(float, measured(_extremes, weights))
    if not np.isfinite([least, greatest]).all():
        require_finite("weights", weights)
    if least < 0:
        raise ValueError(f"weights has a negative value in row {(weights < 0).argmax()}")
    if greatest == 0:
        raise ValueError("weights are all zero, which leaves no rows to fit")
    # Float32 must hold their sums and products too.
    return weights, None if least > 0 else weights > 0, smallest > 1e-15 and greatest < 1e15


def _read_classes(
    model: Component, y: Any, n: int, used: Any, known: Any, whole: bool, in_place: bool
) -> tuple[Any, np.ndarray | None]:
    if spans_hosts(y):
        # No process can read them all, so they are indices, as traced labels are.
        return _require_rows("y", y, n), np.arange(
            model.target.n_classes or max(int(y.max()) + 1, 2)
        )
    labels = _require_rows("y", as_labels(y, in_place), n)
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
    y = _require_rows("y", as_numbers("y", y), n)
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


def _require_domain(model: Component, y: Any, extras: dict[str, Any], used: Any) -> None:
    rows = Data(typing.cast(Any, None), y, None, extras)
    defined, condition = in_domain(
        model, rows if is_resident(y) else jax.tree.map(np.asarray, rows)
    )
    if defined is not True and not (
        scalars(defined.all()) if is_resident(defined) else np.all(defined)
    ):
        undefined = ~np.reshape(defined, (len(y), -1)).all(1) & (True if used is None else used)
        for row in np.flatnonzero(undefined)[:1]:
            raise ValueError(f"the loss needs {condition}, which row {row} breaks")


def read_groups(groups: Any, n: int, name: str = "groups", used: Any = None) -> Any:
    """Any labels, as numbers from 0."""
    values = _require_rows(name, as_array(name, groups).ravel(), n)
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
    require_aligned({"X": X, "y": y, "weights": weights, "groups": groups, "folds": folds, **named})
    X, used = as_native(X), None
    bare, traits = model.is_opaque, model.traits
    if weights is not None and traits.categorical is not None:
        own, used, _ = _read_weights(weights, count_rows(X))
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
    weights, used, is_narrow = _read_weights(weights, n, in_place and is_resident(weights))
    dtype = dtype if is_narrow else np.dtype(np.float64)
    extras = {
        name: _require_rows(f"extras[{name!r}]", as_numbers(f"extras[{name!r}]", values), n)
        for name, values in (extras or {}).items()
    }
    for name in extras:
        if not any(each.takes(name) for each in (traits, *others)):
            raise TypeError(f"extras has {name!r}, but no loss or metric of {model!r} takes it")
    checked = {f"extras[{name!r}]": values for name, values in extras.items()}
    if model.target.kind == "none":
        y = None
    elif y is None:
        if not bare or model.target.has_classes:
            raise TypeError("y is missing: fit(model, X, y)")
    elif model.target.has_classes:
        y, classes = _read_classes(model, y, n, used, classes, whole, in_place)
    else:
        y = checked["y"] = _read_values(model, y, n, used)
        if model.target.kind == "real" and not is_traced(X) and (y.dtype.kind == "f" or not bare):
            dtype = max(dtype, float_dtype(y))
    if not bare and np.ndim(y) == 1:
        # A user's own loss may want the axis.
        vectors = extras.keys() & {"exposure"} if holds_users(model) else extras
        extras |= {name: _without_column_axis(extras[name]) for name in vectors}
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
    return Inputs(data, dtype, classes, columns, used, real_y, missing, groups, memory)


def require_width(given: Inputs, width: int | None) -> None:
    if width not in (None, given.data.X.shape[1]):
        raise ValueError(f"X has {given.data.X.shape[1]} columns, but had {width} before")


def require_integer(name: str, value: Any, least: int) -> Any:
    whole = isinstance(value, numbers.Real) and np.isfinite(float(value)) and float(value) % 1 == 0
    if value is not None and not (whole and value >= least):
        raise ValueError(f"{name} must be an integer, {least} or more; got {value!r}")
    return value if value is None else int(value)


def settings(
    solver: Any = None,
    key: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    batch_size: Any = None,
    memory: Any = None,
) -> Options:
    if tol is not None and not is_traced(tol):
        if np.ndim(tol) or not 0 < tol < np.inf:
            raise ValueError(f"tol must be a positive number, got {tol!r}")
        tol = float(tol)
    if key is not None and not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0); got {key!r}")
    max_steps = require_integer("max_steps", max_steps, 0)
    batch_size = require_integer("batch_size", batch_size, 1)
    memory = require_integer("memory, in bytes,", memory, LEAST_MEMORY) or default_memory()
    if is_optimizer(solver):
        steps = DEFAULT_OPTAX_STEPS if max_steps is None else max_steps
        key = jax.random.key(0) if key is None and batch_size else key
        return Options(
            Descent(Optimizer(solver), steps, batch_size),
            tol,
            None,
            memory,
            key,
        )
    if isinstance(solver, type):
        raise TypeError(f"solver is the class {solver.__name__}: call it, as {solver.__name__}()")
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(
            "solver must be an optax optimizer, such as optax.adam(1e-2), or one of "
            f"jaxlin.solvers, such as solvers.newton(); got {solver!r}"
        )
    if batch_size is not None:
        raise ValueError("batch_size needs an optax solver: the exact solvers use every row")
    return Options(solver, tol, max_steps and min(max_steps, 2**31 - 1), memory, key)


def grid_size(strengths: Any) -> int:
    """How many strengths to choose, or 0 if they are given."""
    counted = isinstance(strengths, int | np.integer)
    if not (strengths >= 1 if counted else np.ndim(strengths) == 1 and len(strengths)):
        raise ValueError("strengths must be a list of numbers, or how many of them to choose")
    return int(strengths) if counted else 0


def read_start(model: Component, init: PyTree, data: Data) -> PyTree:
    """Starting parameters as floats, checked against the model's own."""
    if init is None:
        return None
    start = jax.tree.map(
        lambda x: as_real(x) if is_traced(x) or is_resident(x) else np.asarray(x, np.float64), init
    )
    if not is_traced(start) and not measured(all_finite, start):
        raise ValueError("init holds NaN or an infinity")
    if not model.is_opaque:
        shapes = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, np.float32), data.replace(X=None)
        )
        shapes = shapes.replace(
            X=data.X.astype(np.float32)
            if is_sparse(data.X)
            else jax.ShapeDtypeStruct(data.X.shape, np.float32)
        )
        if model.target.has_classes:
            shapes = shapes.replace(y=jax.ShapeDtypeStruct(data.y.shape, np.int32))
        expected = jax.tree.map(
            np.shape, jax.eval_shape(lambda *both: _zeros(*both), model, shapes)
        )
        if (found := jax.tree.map(np.shape, start)) != expected:
            raise ValueError(f"init should have the shapes {expected}, but has {found}")
    return start


@program
def _zeros(model: Component, data: Data) -> PyTree:
    return first_params(model, data)
