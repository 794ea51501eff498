"""Runs a function while counting what an accelerator would pay for: turns, steps and arithmetic."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr"}
CALLS |= dict.fromkeys(["custom_jvp_call", "custom_vjp_call"], "call_jaxpr")
CALLS |= {"custom_vmap_call": "call"}


class Counts(NamedTuple):
    turns: int
    """Tests of a loop's condition, and `cond`s. The host waits for each."""
    steps: int
    """Of loops of fixed length, which the host sends without waiting."""
    flops: int
    """In matrix products, factorisations and triangular solves."""


def flops(equation):
    name, shape = equation.primitive.name, equation.invars[0].aval.shape if equation.invars else ()
    entries = math.prod(equation.outvars[0].aval.shape) if equation.outvars else 0
    if name == "dot_general":
        summed = equation.params["dimension_numbers"][0][0]
        return 2 * entries * math.prod(shape[axis] for axis in summed)
    share = {"cholesky": 1 / 3, "triangular_solve": 1, "qr": 2, "geqrf": 2, "eigh": 9, "svd": 14}
    return share[name] * entries * min(shape[-2:]) if name in share else 0


def evaluate(closed, inputs, tally):
    """The jaxpr's outputs, and the tally with its counts added."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    values |= zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)

    def read(atoms):
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    arithmetic = 0.0
    for equation in jaxpr.eqns:
        primitive, given, params = equation.primitive, read(equation.invars), equation.params
        if primitive.name in CALLS:
            outputs, tally = evaluate(params[CALLS[primitive.name]], given, tally)
        elif primitive.name in CONTROL:
            outputs, tally = CONTROL[primitive.name](given, tally, equation=equation, **params)
        else:
            outputs = primitive.bind(*given, **primitive.get_bind_params(params))
            outputs = outputs if primitive.multiple_results else [outputs]
            arithmetic += flops(equation)
        values |= zip(equation.outvars, outputs, strict=True)
    return read(jaxpr.outvars), added(tally, flops=arithmetic)


def added(tally, turns=0, steps=0, flops=0):
    return Counts(tally.turns + turns, tally.steps + steps, tally.flops + flops)


def counted_while(given, tally, cond_jaxpr, body_jaxpr, cond_nconsts, body_nconsts, **_):
    split = cond_nconsts + body_nconsts

    def holds(values):
        return evaluate(cond_jaxpr, [*given[:cond_nconsts], *values], tally)[0][0]

    def body(carry):
        new, tally = evaluate(body_jaxpr, [*given[cond_nconsts:split], *carry[0]], carry[1])
        if (going := holds(carry[0])).ndim:
            # Under vmap, the fits that are done keep their values.
            spread = [jnp.expand_dims(going, range(going.ndim, jnp.ndim(a))) for a in new]
            new = [*map(jnp.where, spread, new, carry[0], strict=True)]
        return new, added(tally, turns=1)

    start = given[split:], added(tally, turns=1)
    return lax.while_loop(lambda carry: holds(carry[0]).any(), body, start)


def counted_cond(given, tally, branches, **_):
    each = [lambda tally, own=own: evaluate(own, given[1:], tally) for own in branches]
    return lax.switch(given[0], each, added(tally, turns=1))


def counted_scan(given, tally, equation, jaxpr, length, reverse, **_):
    def unscanned(outer, inner):
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    inside = getattr(jaxpr, "jaxpr", jaxpr)
    split = unscanned(equation.invars, inside.invars)
    num_carry = unscanned(equation.outvars, inside.outvars)
    num_consts = split - num_carry

    def body(carry, some):
        outputs, tally = evaluate(jaxpr, [*given[:num_consts], *carry[0], *some], carry[1])
        return (outputs[:num_carry], tally), outputs[num_carry:]

    start = given[num_consts:split], added(tally, steps=length)
    (carry, tally), stacked = lax.scan(body, start, given[split:], length, reverse)
    return [*carry, *stacked], tally


CONTROL = {"while": counted_while, "cond": counted_cond, "scan": counted_scan}


def counted(function, *arrays):
    """`function(*arrays)`, and its `Counts`."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arrays)
    zero = Counts(jnp.int32(0), jnp.int32(0), jnp.float32(0))
    outputs, tally = jax.jit(lambda arrays: evaluate(jaxpr, arrays, zero))(jax.tree.leaves(arrays))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs), Counts(*map(int, tally))
