"""Preconditioned conjugate gradients, for positive semi-definite systems."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import select

Operator = Callable[[Array], Array]


class Preconditioner(Protocol):
    """A pytree that roughly inverts a matrix."""

    def solve(self, rhs: Array, /) -> Array: ...


class _State(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array
    steps: Array
    best: Array
    best_size: Array


def conjugate_gradient(
    apply: Operator, precondition: Operator, rhs: Array, tol: Array | float, max_steps: int
) -> tuple[Array, Array]:
    """The best solution seen, and its relative residual.

    Unlike JAX's `cg`, it judges the residual in the preconditioner's norm, which raw features need,
    and it stops at a direction of no curvature.
    """

    def step(state: _State) -> _State:
        product = apply(state.direction)
        curvature = jnp.vdot(state.direction, product)
        length = jnp.where(curvature > 0, state.size / curvature, 0)
        residual = state.residual - length * product
        plain = precondition(residual)
        size = jnp.vdot(residual, plain)
        steps = jnp.where(curvature > 0, state.steps + 1, max_steps)
        direction = plain + size / state.size * state.direction
        x, better = state.x + length * state.direction, abs(size) < state.best_size
        best = select(better, (x, abs(size)), (state.best, state.best_size))
        return _State(x, residual, direction, size, steps, *best)

    plain = precondition(rhs)
    first = jnp.vdot(rhs, plain)
    zeros = jnp.zeros_like(rhs)
    start = _State(zeros, rhs, plain, first, jnp.int32(0), zeros, abs(first))
    end = lax.while_loop(lambda s: (s.size > tol**2 * first) & (s.steps < max_steps), step, start)
    return end.best, jnp.sqrt(end.best_size / jnp.where(first == 0, 1, abs(first)))
