"""Tells whether the user's functions still compute what they did when a program was compiled.

`jit` knows a function by its identity alone, so it would miss a new value of a global or of a
variable in a closure, and silently fit the old objective. The functions are traced on each call.
"""

import zlib
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax.extend import core

from jaxlin._base.data import Data
from jaxlin._base.pytree import PyTree, holds_users, is_traced
from jaxlin.solvers.descent import Descent


def _value(constant: Any) -> Hashable:
    if is_traced(constant):
        return object()
    if jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key):
        constant = jax.random.key_data(constant)
    return zlib.crc32(np.ascontiguousarray(constant).view(np.uint8)), np.shape(constant)


def _describe(item: Any) -> Iterator[Hashable]:
    if hasattr(item, "eqns"):
        yield from map(_value, getattr(item, "consts", ()))
        names: dict[Any, int] = {var: i for i, var in enumerate(item.invars)}
        for equation in item.eqns:
            yield equation.primitive.name
            for var in equation.invars:
                yield _value(var.val) if isinstance(var, core.Literal) else names.get(var)
            names.update({var: len(names) + i for i, var in enumerate(equation.outvars)})
            yield from _describe(tuple(equation.params.values()))
    elif isinstance(item, tuple):
        for entry in item:
            yield from _describe(entry)
    elif isinstance(item, int | float | str):
        yield item


def _digest(function: Callable[..., Any], *arguments: Any) -> int:
    return hash(tuple(_describe(jax.make_jaxpr(function)(*arguments))))


def fingerprint(model: Any, data: Data, start: PyTree, solver: Any) -> tuple[Hashable, Hashable]:
    """Values that change whenever the user's functions in the model, or the optimizer, do."""

    def exercise(model: Any, data: Data, start: PyTree) -> PyTree:
        model, data = model.adapted(data).arranged(model.target.indexed(data))
        return model.exercise(model.target.encoded(data), start)

    def update(model: Any, data: Data, start: PyTree) -> PyTree:
        model, data = model.adapted(data).arranged(model.target.indexed(data))
        x = model.optimized(model.target.encoded(data), start)
        optimizer = optax.with_extra_args_support(solver.optimizer)
        size = partial(optax.tree.norm, squared=True)
        return optimizer.update(
            x, optimizer.init(x), x, value=size(x), grad=x, value_fn=lambda x: size(x)
        )

    return (
        _digest(exercise, model, data, start) if holds_users(model) else None,
        _digest(update, model, data, start) if isinstance(solver, Descent) else None,
    )
