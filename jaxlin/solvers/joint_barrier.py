"""Mehrotra's predictor and corrector for the multiclass hinge. Arrays are (classes, rows).

The steps hardly grow with the rows or with `C`, but never reach the exact multipliers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.tracing import masked, select
from jaxlin.linalg.cholesky import Flat, factorise
from jaxlin.problems.joint_hinge import JointHinge
from jaxlin.problems.solution import Stop

_MOST_STEPS, _COLUMNS_AT_ONCE = 60, 1024


class _Iterate(NamedTuple):
    theta: Array
    multipliers: Array
    slack: Array
    """How far each class's cost is under the row's loss."""


def _hessian(problem: JointHinge, theta: Array, stiffness: Array) -> Array:
    """As springs between the pairs of classes, which leaves no difference of large terms."""
    count, width = theta.shape[1], len(theta)
    first, second = np.triu_indices(count, 1)
    springs = stiffness[first] * stiffness[second] * (problem.mass / stiffness.sum(0))[None]
    at_once = max(_COLUMNS_AT_ONCE // width, 1)
    at_once = max(size for size in range(1, min(at_once, len(first)) + 1) if not len(first) % size)
    grams = lax.map(problem.design.gram, springs, batch_size=at_once if at_once > 1 else None)
    pair, own = np.zeros((count, count), np.int32), np.eye(count, dtype=bool)[:, :, None, None]
    pair[first, second] = pair[second, first] = np.arange(len(first))
    apart = masked(~own, grams[pair])
    blocks = masked(own, apart.sum(1, keepdims=True)) - apart
    # A shift of all classes changes no loss. Stiffening it moves no solution, and fixes the gauge.
    blocks += (grams.sum(0) * np.eye(width, dtype=theta.dtype) / count**2)[None, None]
    return blocks.transpose(2, 0, 3, 1).reshape(theta.size, -1) + problem.penalty_hessian(theta)


def near_minimum(problem: JointHinge, stop: Stop) -> tuple[Array, Array, Array]:
    """A `theta` and multipliers, (rows, classes), that are near the minimum; and the steps."""
    mass, own, used = problem.mass[None], problem.own_class().T, problem.mass[None] > 0
    aim = jnp.maximum(stop.tol / 30, 8 * problem.eps)

    def gap(at: _Iterate) -> Array:
        return (mass * at.multipliers * at.slack).sum()

    def advance(
        carry: tuple[_Iterate, Array, Array, Array],
    ) -> tuple[_Iterate, Array, Array, Array]:
        at, infeasibility, _, steps = carry
        stiffness = at.multipliers / at.slack
        shares = stiffness / stiffness.sum(0, keepdims=True)
        inverse = Flat(factorise(_hessian(problem, at.theta, stiffness)))
        is_stiffest = (shares == shares.max(0, keepdims=True)).astype(shares.dtype)
        is_stiffest /= is_stiffest.sum(0, keepdims=True)

        def toward(change: Array) -> tuple[_Iterate, Array]:
            """The step that changes each product by that much, and the inverse of its room."""
            push = change / at.slack
            push -= shares * push.sum(0, keepdims=True)
            force = mass * (at.multipliers - own + push)
            theta = -inverse.solve(problem.penalty_slope(at.theta) + problem.rmatvec(force.T))
            rise = problem.matvec(theta).T
            # The stiffest class would magnify the rounding of its difference from the mean.
            rise -= (is_stiffest * rise).sum(0, keepdims=True)
            pull = push + stiffness * (rise - (shares * rise).sum(0, keepdims=True))
            pull, slack = masked(used, pull), masked(used, change - at.slack * pull)
            slack /= at.multipliers
            fastest = jnp.maximum(-pull / at.multipliers, -slack / at.slack).max()
            return _Iterate(theta, pull, slack), fastest

        def moved(by: _Iterate, length: Array) -> _Iterate:
            return jax.tree.map(lambda x, dx: x + length * dx, at, by)

        products = at.multipliers * at.slack
        guess, fastest = toward(-products)
        shrink = gap(moved(guess, 1 / jnp.maximum(fastest, 1))) / gap(at)
        centre = shrink**3 * gap(at) / (len(own) * mass.sum())
        direction, fastest = toward(centre - products - guess.multipliers * guess.slack)
        length = 0.99 / jnp.maximum(fastest, 0.99)
        now, infeasibility = moved(direction, length), infeasibility * (1 - length)
        loss = jnp.vdot(problem.mass, problem.costs(now.theta).max(1))
        error = jnp.maximum(gap(now) / (loss + problem.penalty(now.theta)), infeasibility)
        return select(jnp.isfinite(error), now, at), infeasibility, error, steps + 1

    theta, one = jnp.zeros_like(problem.start), jnp.ones_like(stop.tol)
    costs = problem.costs(theta).T
    start = _Iterate(theta, jnp.ones_like(own) / len(own), costs.max(0, keepdims=True) + 1 - costs)
    most = jnp.minimum(stop.max_steps - 1, _MOST_STEPS)
    end, _, _, steps = lax.while_loop(
        lambda carry: (carry[2] > aim) & (carry[3] < most), advance, (start, one, one, jnp.int32(0))
    )
    # Each product is now tiny, so one of its factors is far under its usual size.
    usual = (mass * (1 - own) * end.multipliers).sum() / mass.sum()
    is_kept = (end.multipliers > usual * end.slack) | (end.slack == end.slack.min(0, keepdims=True))
    kept = masked(is_kept, end.multipliers)
    return end.theta, (kept / kept.sum(0, keepdims=True)).T, steps
