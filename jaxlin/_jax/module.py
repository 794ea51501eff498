"""The pytree base class of models, losses, penalties and kernels."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.functions import Bound, Function, is_users, signature
from jaxlin._jax.tracing import is_traced

_CODE = "_code"


def static(**field: Any) -> Any:
    """A field that is part of the pytree's structure: a new value compiles a new program.

    Args:
        field: those of `dataclasses.field`, such as `default`.

    Returns:
        The field.

    Example:
        >>> class power(jl.losses.Loss):
        ...     degree: int = jl.static(default=2)
        >>> jax.tree.leaves(power(4))
        []
    """
    return dataclasses.field(metadata={"static": True}, **field)


_RANGES: dict[str, Callable[[Any], Any]] = {
    "a number or an infinity": lambda x: x == x,
    "over 0 and at most 1": lambda x: (x > 0) & (x <= 1),
    "positive": lambda x: x > 0,
    "between 0 and 1": lambda x: (x >= 0) & (x <= 1),
    "strictly between 0 and 1": lambda x: (x > 0) & (x < 1),
    "finite": lambda x: abs(x) < np.inf,
    "finite and non-negative": lambda x: (x >= 0) & (x < np.inf),
    "finite and positive": lambda x: (x > 0) & (x < np.inf),
}


def number(must_be: str, **field: Any) -> Any:
    """A numeric field. Out of range, it raises when concrete and invalidates a fit when traced.

    Args:
        must_be: `"finite"`, `"positive"`, `"finite and positive"`, `"finite and non-negative"`,
            `"between 0 and 1"`, `"strictly between 0 and 1"`, `"over 0 and at most 1"` or
            `"a number or an infinity"`.
        field: those of `dataclasses.field`, such as `default`.

    Returns:
        The field.

    Example:
        >>> class shifted(jl.losses.Loss):
        ...     by: float = jl.number("finite and positive", default=1.0)
        >>> shifted(-1.0)
        Traceback (most recent call last):
        ValueError: by must be finite and positive, got -1.0
    """
    if must_be not in _RANGES:
        raise ValueError(f"must_be must be one of {list(_RANGES)}; got {must_be!r}")
    return dataclasses.field(metadata={"must_be": must_be}, **field)


def part(**field: Any) -> Any:
    """A field that holds a callable: a callable pytree, or any function."""
    return dataclasses.field(metadata={"part": True}, **field)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """Any hashable value, as part of a pytree's structure."""

    value: Any


def shown_value(value: Any) -> str:
    if isinstance(value, jax.core.Tracer):
        return "..."
    is_scalar = isinstance(value, np.ndarray | np.generic | Array) and not value.ndim
    return f"{value:.6g}" if is_scalar else repr(value)


def as_part(name: str, value: Any) -> Any:
    if isinstance(value, type):
        raise TypeError(f"{name} is the class {value.__name__}: call it, as {value.__name__}(...)")
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, got {value!r}")
    if value is None or isinstance(value, Module | Function | Bound):
        return value
    return Function(value) if jax.tree_util.all_leaves([value]) else Bound(value)


def as_real(value: Any) -> Array:
    """A JAX array of floats, of the default dtype if it held integers."""
    array = jnp.asarray(value)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def as_number(name: str, value: Any, must_be: str) -> Any:
    if type(value) is float and _RANGES[must_be](value):
        return value
    if is_traced(value):
        return as_real(value)
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not np.all(_RANGES[must_be](array)):
        raise ValueError(f"{name} must be {must_be}, got {value}")
    return read_only(array.astype(np.float64)) if array.ndim else float(array)


def as_count(name: str, value: Any, least: int = 1, *, or_none: bool = False) -> Any:
    if value is None and or_none:
        return None
    if not (isinstance(value, numbers.Real) and float(value).is_integer() and not value < least):
        raise ValueError(f"{name} must be an integer, {least} or more; got {value!r}")
    return math.floor(value)


def read_only(leaf: Any) -> Any:
    """A NumPy array that refuses edits, which a fit would otherwise ignore or drift with."""
    if isinstance(leaf, np.ndarray) and leaf.flags.writeable:
        leaf = leaf.view()
        leaf.flags.writeable = False
    return leaf


_fields_of: Callable[[Any], tuple[dataclasses.Field[Any], ...]] = cache(dataclasses.fields)


_checked_fields: Callable[[Any], list[dataclasses.Field[Any]]] = cache(
    lambda kind: [field for field in _fields_of(kind) if {"must_be", "part"} & {*field.metadata}]
)


@dataclass_transform(
    frozen_default=True,
    eq_default=False,
    field_specifiers=(static, number, part, dataclasses.field),
)
class Module:
    """A frozen dataclass whose fields are pytree children unless declared `static`."""

    __dataclass_fields__: dict[str, dataclasses.Field[Any]]

    formula: ClassVar[tuple[str, ...]] = ()
    """The methods that say what it computes."""
    shortcuts: ClassVar[tuple[str, ...]] = ()
    """Traits and methods that hold for one formula only. A subclass with another starts afresh."""
    staged: ClassVar[tuple[str, ...]] = ()
    """The methods of a user's subclass that programs call, which map pytrees to pytrees."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        for name in cls.shortcuts:
            newer = cls.__mro__[: cls.__mro__.index(definer(cls, name))]
            if any(method in vars(each) for each in newer for method in cls.formula):
                setattr(cls, name, vars(definer(cls, "shortcuts"))[name])
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = tuple(f.name for f in fields if f.metadata.get("static"))
        children = tuple(f.name for f in fields if f.name not in fixed)
        own = [name for name in cls.staged if is_users(getattr(cls, name, None))]
        for name in own:
            if not issubclass(definer(cls, name), Module) or name in vars(cls):
                setattr(cls, name, _staged(cls, name))
        if own:
            setattr(cls, _CODE, Function(cls))
            children += (_CODE,)

        def flatten(node: Any) -> Any:
            value = node.__getattribute__
            return tuple(map(value, children)), tuple(map(value, fixed))

        def flatten_with_keys(node: Any) -> Any:
            values, structure = flatten(node)
            return zip(map(jax.tree_util.GetAttrKey, children), values, strict=True), structure

        def unflatten(structure: Any, values: Any) -> Any:
            # JAX rebuilds nodes around placeholders, which must not meet the constructor's checks.
            node = object.__new__(cls)
            vars(node).update(zip(fixed + children, (*structure, *values), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __post_init__(self) -> None:
        for field in _checked_fields(type(self)):
            if (value := vars(self)[field.name]) is None:
                continue
            if "must_be" in field.metadata:
                vars(self)[field.name] = as_number(field.name, value, field.metadata["must_be"])
            else:
                vars(self)[field.name] = as_part(field.name, value)

    def _fields(self) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
        return ((field, vars(self)[field.name]) for field in _fields_of(type(self)))

    def replace(self, **changes: Any) -> Self:
        if not changes.keys() <= self.__dataclass_fields__.keys():
            unknown = min(changes.keys() - self.__dataclass_fields__.keys())
            raise TypeError(f"a {type(self).__name__} has no field {unknown!r} to replace")
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def in_range(self) -> Array:
        """Whether every `number` field, here and in nested modules, is in its range."""
        valid = jnp.array(True)
        for field, value in self._fields():
            if "must_be" in field.metadata and value is not None:
                valid &= jnp.all(_RANGES[field.metadata["must_be"]](value))
            for child in value if isinstance(value, tuple) else (value,):
                if isinstance(child, Module):
                    valid &= child.in_range()
        return valid

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={shown_value(value)}"
            for field, value in self._fields()
            if field.repr and value is not None and value is not field.default
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _staged(kind: type, name: str) -> Callable[..., Any]:
    """A user's method, whose calls go through the instance's code, which a program may stage."""
    method = vars(definer(kind, name))[name]
    # A static method, or a callable that is no function, does not take the instance.
    bound = getattr(method, "__get__", lambda *_: method)

    @wraps(getattr(kind, name))
    def staged(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        code = vars(self).get(_CODE)
        if code is None or type(code) is Function:
            return bound(self, type(self))(*args, **kwargs)
        return code.call(name, self, *args, **kwargs)

    own = signature(bound(object.__new__(kind), kind))
    instance = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
    vars(staged)["__signature__"] = own.replace(parameters=[instance, *own.parameters.values()])
    return staged


def definer(kind: type, name: str) -> type:
    """The class from which `kind` has an attribute."""
    return next(each for each in kind.__mro__ if name in vars(each))
