"""A linear problem in the coordinates in which an optax optimizer meets it."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import select
from jaxlin.data.products import matmul
from jaxlin.data.rows import per_row
from jaxlin.linalg.design import Linear
from jaxlin.problems.base import Landscape
from jaxlin.problems.linear_objective import LinearObjective


def landscape(
    problem: LinearObjective, mean: Array, variance: Array, moves: Linear | None
) -> Landscape:
    """The mean loss as a function of the weights of standardised features.

    Args:
        moves: false for what the optimizer has frozen.
    """
    design, non_smooth, unit = problem.design, problem.non_smooth, problem.mass.sum()
    # With centred features, a step in the weights would move a frozen intercept.
    centred = jnp.array(True) if moves is None else moves.b.all()
    variance += jnp.where(centred, 0, (mean + design.centre) ** 2)
    mean = jnp.where(centred, mean, -design.centre)
    variance += design.weights(problem.penalty_diagonal(problem.start)) / unit
    scale = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    if non_smooth:
        # A power of two keeps a weight exactly at its bound.
        scale = jnp.ldexp(
            jnp.ones_like(scale), jnp.frexp(non_smooth.pooled(lax.stop_gradient(scale)) / 2**0.5)[1]
        )
    scale = per_row(scale, problem.start)

    def theta(x: Linear) -> Array:
        w = x.w / scale
        return jnp.concatenate([w, (x.b - matmul(mean, w))[None]]) if design.intercept else w

    def value(x: Linear, rows: Array | None, gain: Array) -> Array:
        if rows is None:
            return problem.value(theta(x), problem.matvec(theta(x))) / unit
        misfit = problem.misfit_in(rows, theta(x), gain)
        return (misfit + problem.penalty(theta(x))) / unit

    def prox(x: Linear, step: Array) -> tuple[Linear, Array]:
        assert non_smooth is not None
        w = non_smooth.prox(x.w / scale, step / unit / scale**2)
        return Linear(w * scale, x.b), non_smooth(w) / unit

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
        start, value, theta, unit, used, cost, prox if non_smooth else None, 0, settled, reported
    )
