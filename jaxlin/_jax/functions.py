"""The user's own code, as a part of a pytree."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_OPTIONAL_METHODS = ("init", "decision_function")


def is_users(node: Any) -> bool:
    """Whether a callable was written outside this package."""
    if isinstance(node, Function | Bound):
        return node.is_users
    return callable(node) and not str(getattr(node, "__module__", "")).startswith("jaxlin.")


def signature(function: Any) -> inspect.Signature:
    """Without evaluating the annotations, which may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


class Interface(NamedTuple):
    """What a program may ask about a function without calling it."""

    parameters: tuple[str, ...]
    takes_any_keyword: bool
    methods: tuple[str, ...]
    optional: tuple[str, ...] = ()
    """The parameters whose default is `None`."""

    @classmethod
    def of(cls, function: Any) -> Interface:
        methods = tuple(name for name in _OPTIONAL_METHODS if hasattr(function, name))
        try:
            parameters = signature(function).parameters.values()
        except TypeError, ValueError:  # An optimizer is not callable, and a C function is mute.
            return cls((), True, methods)
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
        optional = tuple(each.name for each in parameters if each.default is None)
        return cls(tuple(each.name for each in parameters), takes_any, methods, optional)

    def takes(self, keyword: str) -> bool:
        return self.takes_any_keyword or keyword in self.parameters


class Packed:
    """A pytree of arrays that stands for an argument with other leaves too, such as functions."""

    def unpacked(self) -> Any:
        raise NotImplementedError


@jax.tree_util.register_static
class Function:
    """A function, or an object with methods, that counts as a pytree's structure.

    A compiled program knows it by what it computes, and not by its identity: see `staging`.
    """

    def __init__(self, function: Any) -> None:
        self.function = function

    @cached_property
    def interface(self) -> Interface:
        return Interface.of(self.function)

    @cached_property
    def is_users(self) -> bool:
        return not str(getattr(self.function, "__module__", "")).startswith("jaxlin.")

    def call(self, method: str | None, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the named method or, for `None`, the function. A class's instance comes first."""
        args = tuple(each.unpacked() if isinstance(each, Packed) else each for each in args)
        if method is not None and isinstance(self.function, type):
            return getattr(args[0], method)(*args[1:], **kwargs)
        target = self.function if method is None else getattr(self.function, method)
        return target(*args, **kwargs)

    def method(self, name: str) -> Callable[..., Any]:
        return partial(self.call, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(None, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.function is vars(other)["function"]

    def __hash__(self) -> int:
        return id(self.function)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


def is_function(node: Any) -> bool:
    """Whether a node is code of the user's, which programs must stage."""
    return isinstance(node, Function) and node.is_users


def holds_users(tree: Any) -> bool:
    return any(map(is_function, jax.tree.leaves(tree, is_function)))


@jax.tree_util.register_pytree_node_class
class Bound:
    """A callable pytree of the user's own type: its arrays are leaves, and its code is staged."""

    is_users = True

    def __init__(self, tree: Any, code: Function | None = None) -> None:
        self.function, self.code = tree, code or Function(type(tree))

    def tree_flatten(self) -> tuple[tuple[Any, Function], None]:
        return (self.function, self.code), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> Bound:
        return cls(*children)

    @property
    def interface(self) -> Interface:
        return Interface.of(self.function)

    def method(self, name: str) -> Callable[..., Any]:
        return partial(self.code.call, name, self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.method("__call__")(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self.function)


def interface(part: Any) -> Interface:
    return part.interface if isinstance(part, Function | Bound) else Interface.of(part)


def taken(part: Any, extras: dict[str, Any]) -> dict[str, Any]:
    """The extras that a loss has a keyword for. The others are for a metric."""
    own = interface(part) if extras else None
    return {k: values for k, values in extras.items() if own and k.isidentifier() and own.takes(k)}


def traceable(function: Any) -> Any:
    """JAX's function for one of NumPy's, and anything else as it is."""
    is_numpys = isinstance(function, np.ufunc)
    return getattr(jnp, function.__name__, function) if is_numpys else function
