"""The user's functions, each call of them staged into a jaxpr and its constants.

`jit` knows a function by its identity, so it would miss a new value of a global, and compile again
for each new lambda. A program therefore records the calls that it makes. Each time it is run, those
calls are traced again: their jaxprs choose the compiled program, and their constants go into it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from jaxlin._jax.functions import Function, is_function
from jaxlin._jax.jaxprs import Jaxpr, described_value
from jaxlin._jax.precision import full_precision
from jaxlin._jax.tracing import map_nodes


class _Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    weak_type: bool


class _Code(NamedTuple):
    """Another of the user's functions, by its place among those of the program."""

    slot: int


class _Value(NamedTuple):
    kind: type
    value: Any


_CALLBACK = "callback"
"""Stands for a function of ours that the user's is given, such as a line search's objective."""


class Call(NamedTuple):
    """One call of a function, without the values of its arrays."""

    slot: int
    method: str | None
    structure: PyTreeDef
    arguments: tuple[Any, ...]

    @property
    def by_shapes(self) -> Call:
        """Without the dtypes, which JAX may change when a fit passes through `jit`."""
        return self._replace(
            arguments=tuple(a.shape if type(a) is _Array else a for a in self.arguments)
        )


class Stage(NamedTuple):
    jaxpr: Jaxpr
    constants: list[Any]


class Staged(Function):
    """Takes a function's place while a program is traced, and runs its stages."""

    def __init__(self, plain: Function, slot: int, lookup: Callable[[Call], Stage]) -> None:
        vars(self).update(function=plain.function, interface=plain.interface, is_users=True)
        self.plain, self.slot, self.lookup = plain, slot, lookup

    __eq__, __hash__ = object.__eq__, object.__hash__

    def call(self, method: str | None, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs), is_function)
        arguments = tuple(map(_abstracted, leaves))
        jaxpr, constants = self.lookup(Call(self.slot, method, structure, arguments))
        if jaxpr.extra is not None:
            return self.plain.call(method, *args, **kwargs)
        arrays = [a for a, kind in zip(leaves, arguments, strict=True) if type(kind) is _Array]
        # A method may return its own instance, whose code must stay staged.
        staged = {leaf.plain: leaf for leaf in leaves if isinstance(leaf, Staged)}
        return map_nodes(is_function, lambda code: staged.get(code, code), jaxpr(constants, arrays))


jax.tree_util.register_static(Staged)


def _abstracted(leaf: Any) -> Any:
    if isinstance(leaf, Staged):
        return _Code(leaf.slot)
    if isinstance(leaf, jax.Array | np.ndarray | np.generic | float):
        kind = jax.typeof(leaf)
        return _Array(kind.shape, kind.dtype, kind.weak_type)
    return _CALLBACK if callable(leaf) and not is_function(leaf) else _Value(type(leaf), leaf)


def stage(call: Call, functions: Sequence[Function]) -> Stage:
    """What the call computes now."""
    called_back = []

    def stand_in(*arguments: Any, **_: Any) -> Any:
        called_back.append(True)
        return sum(jnp.sum(leaf * leaf) for leaf in jax.tree.leaves(arguments))

    def run(*arrays: Any) -> Any:
        given = iter(arrays)

        def filled(argument: Any) -> Any:
            match argument:
                case _Array():
                    return next(given)
                case _Code(slot):
                    return functions[slot]
                case _Value(_, value):
                    return value
            return stand_in

        args, kwargs = jax.tree.unflatten(call.structure, map(filled, call.arguments))
        return functions[call.slot].call(call.method, *args, **kwargs)

    def baked(constants: list[Any]) -> Any:
        # A jaxpr cannot hold the real callback, so it only tells whether the function has changed.
        # The program then traces the function itself, and so depends on its constants too.
        return tuple(map(described_value, constants)) if called_back else None

    arrays = (each for each in call.arguments if type(each) is _Array)
    shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in arrays]
    with full_precision():
        return Stage(*Jaxpr.of(run, shapes, baked))


class Recorder(dict[Call, Stage]):
    """Stages each call when it is first made."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self.functions = functions

    def __missing__(self, call: Call) -> Stage:
        self[call] = stage(call, self.functions)
        return self[call]
