"""Preconditioned conjugate gradients, for positive semi-definite systems."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

Operator = Callable[[Array], Array]


class _State(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array
    steps: Array


def conjugate_gradient(
    apply: Operator, precondition: Operator, rhs: Array, tol: Array | float, max_steps: int
) -> tuple[Array, Array]:
    """The solution and its relative residual.

    Unlike JAX's `cg`, it judges the residual in the preconditioner's norm, which raw features need,
    and it stops at a direction of no curvature.
    """

    def step(state: _State) -> _State:
        image = apply(state.direction)
        curvature = jnp.vdot(state.direction, image)
        length = jnp.where(curvature > 0, state.size / curvature, 0)
        residual = state.residual - length * image
        plain = precondition(residual)
        size = jnp.vdot(residual, plain)
        steps = jnp.where(curvature > 0, state.steps + 1, max_steps)
        direction = plain + size / state.size * state.direction
        return _State(state.x + length * state.direction, residual, direction, size, steps)

    plain = precondition(rhs)
    first = jnp.vdot(rhs, plain)
    end = lax.while_loop(
        lambda state: (state.size > tol**2 * first) & (state.steps < max_steps),
        step,
        _State(jnp.zeros_like(rhs), rhs, plain, first, jnp.int32(0)),
    )
    return end.x, jnp.sqrt(jnp.abs(end.size) / jnp.where(first == 0, 1, first))
