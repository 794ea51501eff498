"""A linear problem in the coordinates in which an optax optimizer meets it."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._base.data import per_row
from jaxlin._base.products import matmul
from jaxlin._base.pytree import select
from jaxlin.design import Linear
from jaxlin.solvers.descent import Landscape

if TYPE_CHECKING:
    from jaxlin.solvers.linear_problem import LinearProblem


def landscape(
    problem: "LinearProblem", mean: Array, variance: Array, moves: Linear | None
) -> Landscape:
    """The mean loss as a function of the weights of standardised features.

    Args:
        moves: false for what the optimizer has frozen.
    """
    design, kinks, unit = problem.design, problem.kinks, problem.mass.sum()
    # With centred features, a step in the weights would move a frozen intercept.
    centred = jnp.array(True) if moves is None else moves.b.all()
    variance += jnp.where(centred, 0, (mean + design.centre) ** 2)
    mean = jnp.where(centred, mean, -design.centre)
    variance += design.weights(problem.penalty_diagonal(problem.start)) / unit
    scale = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    if kinks:
        # A power of two keeps a weight exactly at its bound.
        scale = jnp.ldexp(
            jnp.ones_like(scale), jnp.frexp(kinks.pooled(lax.stop_gradient(scale)) / 2**0.5)[1]
        )
    scale = per_row(scale, problem.start)

    def theta(x: Linear) -> Array:
        w = x.w / scale
        return jnp.concatenate([w, (x.b - matmul(mean, w))[None]]) if design.intercept else w

    def value(x: Linear, rows: Array | None, gain: Array) -> Array:
        if rows is None:
            return problem.value(theta(x), problem.image(theta(x))) / unit
        misfit = problem.misfit_in(rows, theta(x), gain)
        return (misfit + problem.penalty(theta(x))) / unit

    def prox(x: Linear, step: Array) -> tuple[Linear, Array]:
        assert kinks is not None
        w = kinks.prox(x.w / scale, step / unit / scale**2)
        return Linear(w * scale, x.b), kinks(w) / unit

    w = design.weights(problem.start)
    start = Linear(w * scale, (problem.start[-1] + matmul(mean, w)) * int(design.intercept))

    def settled(x: Linear, landed: Linear) -> Linear:
        return jax.tree.map(lambda a, b, first: jnp.where(a == first, a, b), x, landed, start)

    def reported(x: Linear, params: Linear) -> Linear:
        """What is frozen keeps its very bits, and so softmax keeps its common shift."""
        if moves is None:
            return params
        still_w, still_b = x.w == start.w, x.b == start.b
        still_b &= ~centred | still_w.all()
        plain = design.to_params(theta(x))
        kept = Linear(
            jnp.where(still_w & ~moves.w | still_w.all(), problem.given.w, plain.w),
            jnp.where(still_b & design.intercept, problem.given.b, plain.b),
        )
        return select(moves.w.all() & centred & ~still_w.all(), params, kept)

    used, cost = problem.mass > 0, problem.start.size
    return Landscape(
        start, value, theta, unit, used, cost, prox if kinks else None, 0, settled, reported
    )
