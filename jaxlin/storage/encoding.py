"""A fit as JSON and named arrays, and back. Reading builds only this package's own data types."""

import dataclasses
import itertools
import sys
from functools import cache
from typing import Any

import jax
import numpy as np
import optax

from jaxlin import codes, metrics
from jaxlin._base.labels import Classes
from jaxlin._base.pytree import Function, Module
from jaxlin.streaming.online import NOT_SAVED

_PLACES = "_base design kernels losses metrics.calling models moments penalties result solvers.base"
_STORED = tuple(f"jaxlin.{place}" for place in (*_PLACES.split(), "steps", "streaming"))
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


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.users: dict[Any, str] = {}
        """The name under which each of the user's functions and pytrees is asked for."""

    def _array(self, value: Any) -> dict[str, Any]:
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return {"key": self._array(jax.random.key_data(value))}
        array = np.array(value, order="C")
        if array.dtype.kind not in "biuf":
            return {"text": array.astype(str).tolist(), "dtype": array.dtype.str}
        self.arrays[name := str(len(self.arrays))] = array
        return {"array": name}

    def _named(self, identity: Any, own: str, role: str) -> str:
        if identity not in self.users:
            name = own if own.isidentifier() else role
            names = (f"{name}_{n}" if n > 1 else name for n in itertools.count(1))
            self.users[identity] = next(each for each in names if each not in self.users.values())
        return self.users[identity]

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
        if isinstance(value, optax.GradientTransformation):
            return NOT_SAVED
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
            fields = {
                name: self(getattr(value, name), role if name in _VAGUE_FIELDS else name.strip("_"))
                for name in _field_names(kind) or ()
            }
            return {"type": kind.__name__, "fields": fields}
        for name in (name for name, known in _functions().items() if known is value):
            return {"function": name}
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
            case {"function": name}:
                return _functions()[name]
            case {"user": name}:
                return users[name]
            case {"pytree": name, "leaves": leaves}:
                return jax.tree.unflatten(jax.tree.structure(users[name]), read(leaves))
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
