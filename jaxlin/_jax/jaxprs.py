"""A function's jaxpr as a value: equal jaxprs compute the same from the same constants."""

import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

_DERIVATIVE_ORDERS = 2
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_DESCRIBED: WeakKeyDictionary[Any, dict[int, Hashable]] = WeakKeyDictionary()
"""JAX keeps the jaxprs of its own functions, so each is described only once."""


class Body:
    """A jaxpr as the parameter of a primitive of ours, into which JAX must not look."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr

    def run(self, *inputs: Any) -> Any:
        return jax.core.eval_jaxpr(self.jaxpr, (), *inputs)


def described_value(constant: Any) -> Hashable:
    if isinstance(constant, jax.core.Tracer):
        return object()
    if jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key):
        constant = jax.random.key_data(constant)
    array = np.asarray(constant)
    return array.dtype, array.shape, array.tobytes()


def _described_rule(equation: Any, orders: int) -> Hashable:
    """What a custom derivative computes, which shows only when it is taken."""
    body = equation.params["call_jaxpr"].jaxpr
    rule = equation.params.get("jvp_jaxpr_fun")
    if not orders or (rule and _JAX_FOLDER in rule.debug_info.func_src_info):
        return None
    inputs = [core.Var(atom.aval) for atom in equation.invars]
    outputs = [core.Var(atom.aval) for atom in equation.outvars]
    own = equation.replace(invars=inputs, outvars=outputs)
    alone = body.replace(constvars=[], invars=inputs, outvars=outputs, eqns=[own])
    count = equation.params["num_consts"]

    def pulled(*values: Any) -> Any:
        def run(*free: Any) -> Any:
            found = jax.core.eval_jaxpr(alone, (), *values[:count], *free)
            return [each for each in found if jnp.issubdtype(each.dtype, jnp.inexact)]

        found, vjp = jax.vjp(run, *values[count:])
        return found, [each for each in vjp(found) if each.dtype != jax.dtypes.float0]

    shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in inputs]  # type: ignore[attr-defined]
    # A rule that cannot be traced raises its own error in a fit that needs it.
    with contextlib.suppress(Exception), jax.numpy_dtype_promotion("standard"):
        return _described(jax.make_jaxpr(pulled)(*shapes), orders - 1)
    return None


def _described_parameter(value: Any, orders: int) -> Hashable:
    value = value.jaxpr if isinstance(value, Body) else value
    if hasattr(value, "eqns"):
        known = _DESCRIBED.setdefault(value, {})
        if orders not in known:
            known[orders] = _described(value, orders)
        return known[orders]
    if isinstance(value, tuple | list):
        return tuple(_described_parameter(each, orders) for each in value)
    return described_value(value) if isinstance(value, np.ndarray) else value


def _described(closed: Any, orders: int) -> Hashable:
    jaxpr = getattr(closed, "jaxpr", closed)
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbers = {var: number for number, var in enumerate(inputs)}

    def atom(var: Any) -> Hashable:
        return described_value(var.val) if isinstance(var, core.Literal) else numbers[var]

    constants = tuple(map(described_value, getattr(closed, "consts", ())))
    lines: list[Hashable] = [tuple(var.aval for var in inputs), constants]
    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, dict(equation.params)
        if name in ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call"):
            # Their other parameters are the rules, as closures that are new in every trace.
            parameters = {key: v for key, v in parameters.items() if hasattr(v, "eqns")}
            if "call_jaxpr" in parameters:
                lines.append(_described_rule(equation, orders))
        described = _described_parameter(tuple(parameters.values()), orders)
        lines.append((name, described, *map(atom, equation.invars)))
        for var in equation.outvars:
            numbers[var] = len(numbers)
    return *lines, tuple(map(atom, jaxpr.outvars))


def _stays(equation: Any, place: int) -> bool:
    """Whether an input is no constant to lift.

    Integers may be sizes or indices, and XLA computes a known power far faster.
    """
    atom = equation.invars[place]
    real = hasattr(atom, "val") and jnp.issubdtype(atom.aval.dtype, jnp.floating)
    return not real or (equation.primitive.name == "pow" and place == 1)


class Jaxpr:
    """A traced function of its constants and its arguments."""

    def __init__(self, jaxpr: Any, outputs: Any, packs: Sequence[int], extra: Hashable) -> None:
        self.jaxpr, self.outputs, self.packs, self.extra = jaxpr, outputs, tuple(packs), extra
        self._key = _described(jaxpr, _DERIVATIVE_ORDERS), outputs, self.packs, extra
        self._hash = hash(self._key)

    @classmethod
    def of(
        cls, function: Callable[..., Any], shapes: Sequence[Any], extra: Callable[[Any], Hashable]
    ) -> tuple[Jaxpr, list[Any]]:
        """The jaxpr and its constants: the arrays that it closes over, and its real numbers.

        Args:
            extra: from the constants, whatever else must be equal for jaxprs to be equal.
        """
        closed, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
        jaxpr, equations = closed.jaxpr, []
        numbers: dict[Any, list[tuple[Any, Any]]] = {}
        for equation in jaxpr.eqns:
            inputs: list[Any] = list(equation.invars)
            for place, atom in enumerate(inputs):
                if not _stays(equation, place):
                    inputs[place] = core.Var(atom.aval)
                    kind = atom.aval.dtype, atom.aval.shape
                    numbers.setdefault(kind, []).append((inputs[place], atom.val))
            equations.append(equation.replace(invars=inputs))
        # Numbers travel in one array for each dtype, because each argument takes time to send.
        packs = [np.array([v for _, v in pack], kind[0]) for kind, pack in numbers.items()]
        lifted = [var for pack in numbers.values() for var, _ in pack]
        inputs = [*lifted, *jaxpr.constvars, *jaxpr.invars]
        opened = jaxpr.replace(constvars=[], invars=inputs, eqns=equations)
        constants = [*packs, *closed.consts]
        own = cls(opened, jax.tree.structure(results), [*map(len, packs)], extra(constants))
        return own, constants

    def __call__(self, constants: Sequence[Any], arguments: Sequence[Any]) -> Any:
        count = len(self.packs)
        numbers = [number for pack in constants[:count] for number in jnp.unstack(pack)]
        values = map(jnp.asarray, (*numbers, *constants[count:], *arguments))
        pairs = zip(values, (var.aval.dtype for var in self.jaxpr.invars), strict=True)
        inputs = [value if value.dtype == dtype else value.astype(dtype) for value, dtype in pairs]
        flat = jax.core.eval_jaxpr(self.jaxpr, (), *inputs)
        return jax.tree.unflatten(self.outputs, map(jnp.asarray, flat))

    @property
    def outline(self) -> str:
        inputs = (var.aval.str_short() for var in self.jaxpr.invars)
        return " ".join([*inputs, *(each.primitive.name for each in self.jaxpr.eqns)])

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Jaxpr) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash


def count_equations(jaxpr: Any) -> int:
    """With those of the loops, branches and functions that it holds."""
    if isinstance(jaxpr, tuple):
        return sum(map(count_equations, jaxpr))
    equations = getattr(jaxpr.jaxpr if isinstance(jaxpr, Body) else jaxpr, "eqns", ())
    return sum(1 + count_equations(tuple(each.params.values())) for each in equations)
