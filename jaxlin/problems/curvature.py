"""Second derivatives of a linear problem, whole or as a preconditioner, all from autodiff."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.tracing import in_any_fit, ratio
from jaxlin.linalg.cholesky import NEGLIGIBLE
from jaxlin.problems import preconditioners
from jaxlin.problems.linear_objective import LinearObjective
from jaxlin.problems.smooth import Point

_MOST_BLOCKS, _ROWS_A_COLUMN, _EARLY_STEPS = 32, 80, 3
_LEAST_DEAR_WIDTH = 32
"""From here on, a Hessian costs so many steps that an estimate of it pays."""


def _floored(curvature: Array, slopes: Array, point: Point, worth: Array) -> Array:
    """Gives a little curvature to rows on a straight stretch of the loss, such as Huber's."""
    pull = jnp.abs(point.slopes).sum()
    size = worth + jnp.finfo(pull.dtype).eps * pull
    floor = 1e-4 * jnp.abs(slopes) * ratio(pull, size)
    return jnp.where(jnp.abs(curvature) < floor, floor, curvature)


def hessian(problem: LinearObjective, point: Point, rows: Array | None, convex: bool) -> Array:
    theta, scores = point.theta, point.scores
    design = problem.design if rows is None else problem.design.columns(rows)
    penalty = (problem.convex_part() if convex else problem).penalty_hessian(theta, rows)

    def own(curvature: Array) -> Array:
        return _floored(
            jnp.abs(curvature) if convex else curvature, point.slopes, point, problem.worth(point)
        )

    if scores.ndim == 1:
        return design.gram(own(problem.hvp(scores, jnp.ones_like(scores)))) + penalty

    def against(k: Array) -> Array:
        is_k = jnp.broadcast_to(jnp.arange(scores.shape[1]) == k, scores.shape)
        curvature = problem.hvp(scores, is_k.astype(scores.dtype))
        return jax.vmap(design.gram, 1)(jnp.where(is_k, own(curvature), curvature))

    blocks = lax.map(against, jnp.arange(scores.shape[1]))
    # Curvature along a free shift that no penalty holds keeps that shift at rest.
    size = jnp.einsum("kkjj->kj", blocks).mean(0)
    unheld = (
        jnp.diagonal(penalty).reshape(len(size), -1).mean(1) <= 2 * NEGLIGIBLE * problem.eps * size
    )
    if problem.non_smooth or problem.is_held:
        unheld = jnp.arange(len(size)) >= len(design.weights(size))
    blocks += jnp.diag(jnp.where(unheld & problem.shift_free, size / len(blocks), 0))[None, None]
    return blocks.transpose(2, 0, 3, 1).reshape(penalty.shape) + penalty


def early_hessian(problem: LinearObjective, point: Point, steps: Array) -> Array:
    """From the Gram matrix that many fits share, and else from evenly spaced rows.

    A sample does not serve if few of its rows carry some column, as with a rare category.
    """
    design, (n, width) = problem.design, problem.design.shape
    size = _ROWS_A_COLUMN * width
    samples = 4 * size <= n and design.can_be_sampled
    if point.scores.ndim > 1 or width < _LEAST_DEAR_WIDTH:
        return problem.hessian(point)
    bent = problem.hvp(point.scores, jnp.ones_like(point.scores))
    bent = _floored(bent, point.slopes, point, problem.worth(point))

    def sampled() -> Array:
        rows: Any = np.arange(size) * n // size
        some, weights = design.take(rows), bent[rows] * (n / size)
        shares = weights[:, None] * some.dense() ** 2
        spread = shares.sum(0) ** 2 > size / 20 * (shares**2).sum(0)
        exact = in_any_fit(~((steps < _EARLY_STEPS) & spread.all()))
        return lax.cond(exact, lambda: design.gram(bent), lambda: some.gram(weights))

    own = sampled if samples else lambda: design.gram(bent)
    if (shared := problem.shared_gram) is None:
        return own() + problem.penalty_hessian(point.theta)
    gram = lax.cond(in_any_fit(steps > 0), own, lambda: shared * abs(bent).sum())
    return gram + problem.penalty_hessian(point.theta)


def own_curvatures(problem: LinearObjective, point: Point, each: bool) -> Array:
    """Each row's curvature in each score alone, (n, K), or their mean, (n, 1)."""
    n, count = len(problem.mass), point.scores[0].size
    index = jnp.arange(count, dtype=problem.mass.dtype)[None, :]

    def along(probe: Array) -> Array:
        probe = jnp.broadcast_to(probe, (n, count))
        bent = problem.hvp(point.scores, probe.reshape(point.scores.shape))
        return jnp.abs((probe * bent.reshape(n, count)).sum(1))

    slopes = jnp.abs(point.slopes).reshape(n, count)
    if each or count == 1:
        curvatures = lax.map(lambda k: along((index == k).astype(index.dtype)), index[0]).T
        return _floored(curvatures, slopes, point, problem.worth(point))
    # Over the rows these cosines are orthogonal, so one product gives the mean diagonal.
    angle = 2.399963 * jnp.arange(n, dtype=index.dtype)[:, None]
    mean = 2 * along(jnp.cos(angle * (index + 1))) / count
    return _floored(mean, slopes.mean(1), point, problem.worth(point))[:, None]


def diagonal_preconditioner(problem: LinearObjective, point: Point) -> Any:
    curvature = own_curvatures(problem, point, each=False)[:, 0]
    return preconditioners.diagonal(
        problem.design, curvature, problem.penalty_diagonal(point.theta)
    )


def preconditioner(problem: LinearObjective, point: Point) -> Any:
    design, count = problem.design, point.scores[0].size
    (n, width), ridge = design.shape, problem.penalty_diagonal(point.theta)
    if not problem.gram_fits or width > n:
        return diagonal_preconditioner(problem, point)
    each = count <= _MOST_BLOCKS and 2 * count * width**2 * ridge.dtype.itemsize <= problem.memory
    curvatures = own_curvatures(problem, point, each)
    held = ridge > 2 * NEGLIGIBLE * problem.eps * design.rmatvec(curvatures.mean(1), jnp.square)
    inverses = preconditioners.block_inverses(design, curvatures, ridge)
    shift_free = jnp.asarray(problem.shift_free & problem.is_ridge)
    return preconditioners.Blocks(inverses, shift_free, jnp.where(held, 1 / ridge, 0))
