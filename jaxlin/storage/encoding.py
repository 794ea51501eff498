"""A fit as JSON and named arrays, and back. Reading builds only this package's own data types."""

import itertools
from typing import Any

import jax
import numpy as np

from jaxlin import codes
from jaxlin._jax.functions import Bound, Function, is_users, traceable
from jaxlin._jax.mesh import on_host
from jaxlin._jax.module import Module, Static, as_part
from jaxlin._jax.networks import Rest, is_network
from jaxlin._jax.resident import cut
from jaxlin.host.result import Fit
from jaxlin.interfaces.predictor import Fitted
from jaxlin.reading.labels import Classes
from jaxlin.solvers.optimizer import Optimizer
from jaxlin.storage.schema import FUNCTIONS, TAGS, TYPES, attributes
from jaxlin.streaming.online import NOT_SAVED

_HOLDERS = {Classes: "values", codes.Code: "matrix", Function: "function", Static: "value"}
_VAGUE_FIELDS = ("function", "terms", "inner", "left", "right")


def _fit_fields(fit: Fit) -> dict[str, Any]:
    """Without what `_fit` makes again. Of the user's functions, only the constants are kept."""
    fit = cut(on_host(fit)).uncut()
    snapshot = fit._snapshot
    return {
        "model": fit.fitted_model,
        "given": fit._given,
        "_solution": fit._solution,
        "_predictor": fit._predictor,
        "_classes": fit._classes,
        "_columns": fit._columns,
        "_row_shape": fit._row_shape,
        "outline": snapshot.outline if snapshot else [],
        "constants": snapshot.constants if snapshot else [],
    }


def _fit(fields: dict[str, Any]) -> Fit:
    fitted = Fitted(fields["model"], fields["_solution"], fields["_predictor"])
    fit = Fit.of(
        fields["given"], fitted, fields["_classes"], fields["_columns"], fields["_row_shape"]
    )
    return fit.with_constants(fields["outline"], fields["constants"])


def _subclass_fields(value: Module) -> dict[str, str]:
    """Attributes by stored name, without the user's static ones, which may hold anything."""
    ours = attributes(type(value))
    bases = (base for base in type(value).__mro__ if not is_users(base))
    inherited = {name for base in bases for name in vars(base).get("__dataclass_fields__", ())}
    own = (f.name for f, _ in value._fields() if f.name in inherited or "static" not in f.metadata)
    return ours | {name: name for name in own if name not in ours.values()}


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
        if kind is Rest:
            name = self._named(value.outline, value.structure.node_data()[0].__name__, role)
            return {"rest": name, "arrays": self(value.arrays)}
        if kind is Bound:
            return {"Bound": self(value.function, role)}
        if kind is Fit:
            return {"type": "Fit", "fields": self._fields(_fit_fields(value), role)}
        if kind in _HOLDERS:
            held = getattr(value, _HOLDERS[kind])
            return {kind.__name__: self(held, role)}
        if kind in TAGS:
            fields = {stored: getattr(value, name) for stored, name in attributes(kind).items()}
            return {"type": TAGS[kind], "fields": self._fields(fields, role)}
        for name in (name for name, known in FUNCTIONS.items() if known is value):
            return {"function": name}
        if isinstance(value, Module):
            names = _subclass_fields(value)
            fields = {stored: getattr(value, name) for stored, name in names.items()}
            own = [held for field, held in value._fields() if field.name not in names.values()]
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
                return FUNCTIONS[name]
            case {"user": name}:
                return traceable(users[name])
            case {"Static": value}:
                return Static(read(value))
            case {"pytree": name} | {"subclass": name} | {"rest": name} if isinstance(
                users[name], type
            ):
                raise TypeError(
                    f"{name} is a class: pass any instance of it, as {name}={name}(...)"
                )
            case {"rest": name, "arrays": kept}:
                return Rest.split(users[name])[1].replace(arrays=read(kept))
            case {"pytree": name, "leaves": leaves}:
                like = Rest.split(users[name])[0] if is_network(users[name]) else users[name]
                is_whole = len(leaves["list"]) == len(jax.tree.leaves(users[name]))
                structure = jax.tree.structure(users[name] if is_whole else like)
                return jax.tree.unflatten(structure, read(leaves))
            case {"subclass": name, "fields": fields}:
                names = attributes(type(users[name]))
                return users[name].replace(**{names.get(k, k): read(v) for k, v in fields.items()})
            case {"type": "Fit", "fields": fields}:
                return _fit({key: read(each) for key, each in fields.items()})
            case {"type": name, "fields": fields}:
                kind: Any = TYPES[name][0]
                values = {own: read(fields[stored]) for stored, own in attributes(kind).items()}
                if issubclass(kind, Module):
                    return object.__new__(kind).replace(**values)
                return kind(**values)
        return node

    return read(node)
