"""A fit as JSON and named arrays, and back. Reading builds only this package's own data types."""

import dataclasses
import itertools
import sys
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxlin import codes, metrics
from jaxlin._base.functions import Bound, Function
from jaxlin._base.labels import Classes
from jaxlin._base.mesh import on_host
from jaxlin._base.pytree import Module, as_part
from jaxlin._base.resident import cut
from jaxlin.models.predictor import Fitted
from jaxlin.result import Fit
from jaxlin.solvers.optimizer import Optimizer
from jaxlin.streaming.online import NOT_SAVED

_PLACES = "_base design kernels losses metrics.calling models moments penalties result solvers.base"
_STORED = tuple(f"jaxlin.{place}" for place in (*_PLACES.split(), "steps", "streaming"))
_INPUT_FIELDS = ("_classes", "_columns", "_row_shape")
_VAGUE_FIELDS = ("function", "terms", "inner", "left", "right")


def _field_names(kind: type) -> list[str] | None:
    if issubclass(kind, Module):
        return [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return list(getattr(kind, "_fields", ())) or None


@cache
def _types() -> dict[str, type]:
    """By their bare names, so that a type can move between modules."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(_STORED)]
    return {
        kind.__name__: kind
        for module in modules
        for kind in vars(module).values()
        if isinstance(kind, type) and kind.__module__ == module.__name__ and kind is not Module
        if _field_names(kind) is not None
    }


@cache
def _functions() -> dict[str, Any]:
    return {
        f"{m.__name__}.{name}": getattr(m, name) for m in (codes, metrics) for name in m.__all__
    }


def _fit_fields(fit: Fit) -> dict[str, Any]:
    """Without what `_fit` makes again. Of the user's functions, only the constants are kept."""
    fit = cut(on_host(fit)).uncut()
    snapshot = fit._snapshot
    return {
        "model": fit.fitted_model,
        "given": fit._given,
        **{name: getattr(fit, name) for name in ("_solution", "_predictor", *_INPUT_FIELDS)},
        "outline": snapshot.outline if snapshot else [],
        "constants": snapshot.constants if snapshot else [],
    }


def _fit(fields: dict[str, Any]) -> Fit:
    fitted = Fitted(fields["model"], fields["_solution"], fields["_predictor"])
    fit = Fit.of(fields["given"], fitted, *(fields[name] for name in _INPUT_FIELDS))
    return fit.with_constants(fields["outline"], fields["constants"])


def _saved_fields(value: Module) -> dict[str, Any]:
    """Of a user's subclass. Its own static fields may hold anything, and so come from the user."""
    ours = {
        field.name
        for base in type(value).__mro__
        if _types().get(base.__name__) is base
        for field in dataclasses.fields(base)
    }
    return {
        field.name: held
        for field, held in value._fields()
        if field.name in ours or not field.metadata.get("static")
    }


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.users: dict[Any, str] = {}
        """The name under which each of the user's functions and pytrees is asked for."""

    def _array(self, value: Any) -> dict[str, Any]:
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return {"key": self._array(jax.random.key_data(value))}
        array = np.array(value, order="C")
        for entry in array.flat if array.dtype == object else ():
            raise TypeError(
                f"labels of type {type(entry).__name__}, such as {entry!r}, cannot be saved: "
                "fit to text or numbers, as from y.astype(str)"
            )
        if array.dtype.kind not in "biuf":
            # A duration's text names its unit, which NumPy cannot read back.
            plain = array.astype(np.int64) if array.dtype.kind == "m" else array.astype(str)
            return {"text": plain.tolist(), "dtype": array.dtype.str}
        self.arrays[name := str(len(self.arrays))] = array
        return {"array": name}

    def _named(self, identity: Any, own: str, role: str) -> str:
        if identity not in self.users:
            name = own if own.isidentifier() else role
            names = (f"{name}_{n}" if n > 1 else name for n in itertools.count(1))
            self.users[identity] = next(each for each in names if each not in self.users.values())
        return self.users[identity]

    def _fields(self, fields: dict[str, Any], role: str) -> dict[str, Any]:
        return {
            name: self(value, role if name in _VAGUE_FIELDS else name.strip("_"))
            for name, value in fields.items()
        }

    def __call__(self, value: Any, role: str = "model") -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self(value.item()) if isinstance(value, np.str_) else self._array(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return {"float": value.hex()}
        if kind in (tuple, list, dict):
            items = value.items() if kind is dict else value
            return {kind.__name__: [self(item, role) for item in items]}
        if isinstance(value, Optimizer) or value is NOT_SAVED:
            return {"unsaved": "optimizer"}
        if kind is Bound:
            return {"Bound": self(value.function, role)}
        if kind is Fit:
            return {"type": "Fit", "fields": self._fields(_fit_fields(value), role)}
        if kind in (Classes, codes.Code, Function):
            held = (
                value.values
                if kind is Classes
                else value.function
                if kind is Function
                else value.matrix
            )
            return {kind.__name__: self(held, role)}
        if _types().get(kind.__name__) is kind:
            fields = {name: getattr(value, name) for name in _field_names(kind) or ()}
            return {"type": kind.__name__, "fields": self._fields(fields, role)}
        for name in (name for name, known in _functions().items() if known is value):
            return {"function": name}
        if isinstance(value, Module):
            fields = _saved_fields(value)
            own = [held for field, held in value._fields() if field.name not in fields]
            name = self._named((kind, *own), kind.__name__, role)
            return {"subclass": name, "fields": self._fields(fields, role)}
        if not jax.tree_util.all_leaves([value]):
            leaves, structure = jax.tree.flatten(value)
            return {"pytree": self._named(structure, kind.__name__, role), "leaves": self(leaves)}
        if callable(value):
            return {"user": self._named(id(value), getattr(value, "__name__", ""), role)}
        raise TypeError(f"a {kind.__name__} ({value!r}) cannot be saved: use text or numbers")


def decoded(node: Any, arrays: dict[str, np.ndarray], users: dict[str, Any]) -> Any:
    def read(node: Any) -> Any:
        match node:
            case {"array": name}:
                return arrays[name]
            case {"text": values, "dtype": dtype}:
                return np.array(values).astype(dtype)
            case {"key": data}:
                return jax.random.wrap_key_data(read(data))
            case {"float": digits}:
                return float.fromhex(digits)
            case {"tuple": items}:
                return tuple(map(read, items))
            case {"list": items}:
                return list(map(read, items))
            case {"dict": items}:
                return dict(map(read, items))
            case {"Classes": values}:
                return Classes(read(values))
            case {"Code": matrix}:
                return codes.Code(read(matrix))
            case {"Function": function}:
                return Function(read(function))
            case {"Bound": tree}:
                return as_part("a function", read(tree))
            case {"unsaved": "optimizer"}:
                return NOT_SAVED
            case {"function": name}:
                return _functions()[name]
            case {"user": name}:
                return users[name]
            case {"pytree": name, "leaves": leaves}:
                return jax.tree.unflatten(jax.tree.structure(users[name]), read(leaves))
            case {"subclass": name, "fields": fields}:
                return users[name].replace(**{key: read(each) for key, each in fields.items()})
            case {"type": "Fit", "fields": fields}:
                return _fit({key: read(each) for key, each in fields.items()})
            case {"type": name, "fields": fields}:
                kind: Any = _types()[name]
                values = {field: read(fields[field]) for field in _field_names(kind) or ()}
                return (
                    object.__new__(kind).replace(**values)
                    if issubclass(kind, Module)
                    else kind(**values)
                )
        return node

    return read(node)
