"""The optimality conditions of a piecewise-linear loss, for implicit differentiation.

Pieces on a kink stay there, and their multipliers move. The others keep their multipliers. The
unknowns are `theta` followed by the change of each piece's force, and form a saddle point.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import ratio, select
from jaxlin.linalg.conjugate_gradient import conjugate_gradient
from jaxlin.linalg.design import Linear
from jaxlin.problems.base import Optimum
from jaxlin.problems.linear_objective import LinearObjective
from jaxlin.problems.pieces import Multipliers, Pieces, Support

_MOST_ROUNDS, _PATIENCE, _INNER_STEPS = 200, 4, 1000


class Held(NamedTuple):
    theta: Array
    active: Array
    on_kink: Array
    trace: Array
    """A trace of stiffness off the kinks, which settles what nothing else does."""
    shortfall: Array
    is_flat: Array
    """Whether no piece holds the intercept, which then stays midway between two `ends`."""
    ends: Array


class _Round(NamedTuple):
    x: Array
    best: Array
    least: Array
    first: Array
    idle: Array
    rounds: Array


class Springs(NamedTuple):
    """Solves the saddle point by the method of multipliers.

    Each round holds the pieces on a kink by springs, and solves for the exact system's residual. So
    the springs need not be so stiff that rounding would hide the penalty.
    """

    inverse: Any
    stiffness: Array

    def solve_system(self, apply: Callable[[Array], Array], rhs: Array) -> tuple[Array, Array]:
        count, springs = len(rhs) - self.stiffness.size, self.stiffness.ravel()

        def by_theta(theta: Array) -> Array:
            return apply(jnp.concatenate([theta, jnp.zeros_like(springs)]))

        def by_forces(forces: Array) -> Array:
            return apply(jnp.concatenate([jnp.zeros(count, rhs.dtype), forces]))[:count]

        def sprung(theta: Array) -> Array:
            both = by_theta(theta)
            return both[:count] + by_forces(springs * both[count:])

        def advance(last: _Round) -> _Round:
            residual = rhs - apply(last.x)
            pushed = residual[:count] + by_forces(springs * residual[count:])
            theta = conjugate_gradient(sprung, self.inverse.solve, pushed, 1e-2, _INNER_STEPS)[0]
            forces = springs * (by_theta(theta)[count:] - residual[count:])
            x = last.x + jnp.concatenate([theta, forces])
            # Where the kinks contradict each other the forces drift, but `theta` still settles.
            size = jnp.sqrt(abs(jnp.vdot(self.inverse.solve(pushed), pushed)))
            best, least = select(~(size >= last.least), (x, size), (last.best, last.least))
            idle = jnp.where(size < 0.99 * last.least, 0, last.idle + 1)
            return _Round(x, best, least, jnp.fmax(last.first, size), idle, last.rounds + 1)

        def goes_on(last: _Round) -> Array:
            coarse = last.least > jnp.finfo(rhs.dtype).eps ** 0.75 * last.first
            return coarse & (last.idle < _PATIENCE) & (last.rounds < _MOST_ROUNDS)

        zeros, zero = jnp.zeros_like(rhs), jnp.zeros((), rhs.dtype)
        start = _Round(zeros, zeros, zero + jnp.inf, zero, jnp.int32(0), jnp.int32(0))
        end = lax.while_loop(goes_on, advance, start)
        return end.best, ratio(end.least, end.first)


def spring(problem: LinearObjective) -> Array:
    """Many times as stiff as the penalty, in the direction in which that is stiffest."""
    variance = problem.design.moments(problem.mass)[1]
    ease = variance / problem.design.weights(problem.penalty_diagonal(problem.start))
    ease = jnp.where((ease > 0) & (ease < jnp.inf), ease, jnp.nan)
    least = jnp.fmax(jnp.nanmin(ease), jnp.fmin(jnp.nanmax(ease), 1 / problem.mass.sum()) / 100)
    return problem.eps**-0.4 / least


def optimum(problem: LinearObjective, support: Support, inverse: Callable[[Array], Any]) -> Optimum:
    """`inverse` gives that of the Hessian for each score's curvature."""
    pieces, mass = Pieces(problem), problem.mass
    theta = problem.start
    scores, on_kink = problem.matvec(theta), support.on_kink & pieces.used
    shortfall = pieces.offset - pieces.slope * scores[None]
    active = jnp.where(pieces.used, support.active, (shortfall > 0).astype(mass.dtype))
    is_flat, ends, _ = pieces.ends(scores, active)
    is_flat &= ~on_kink.any()
    settled = on_kink | ~pieces.used | (is_flat & bool(problem.terms))
    trace = jnp.where(settled, 0, problem.eps**0.5 * mass[None] * support.stiffness)
    springs = jnp.where(
        on_kink, jnp.minimum(spring(problem), mass[None] * support.most_stiffness), 0
    )
    # A free intercept has a unit curvature, which here is spread over the rows.
    curvature = (pieces.slope**2 * (springs + trace)).sum(0)
    curvature += jnp.where(is_flat & bool(problem.terms), mass / mass.sum(), 0)
    point = jnp.concatenate([theta, jnp.zeros(active.size, theta.dtype)])
    held = Held(theta, active, on_kink, trace, shortfall, is_flat, ends)
    return Optimum(point, held, Springs(inverse(curvature), springs))


def condition(
    problem: LinearObjective, point: Array, held: Held
) -> tuple[Array, tuple[Linear, Array, Multipliers]]:
    (offset, slope), mass = problem.pieces(problem.data.y), problem.mass
    theta, change = point[: len(held.theta)], point[len(held.theta) :].reshape(held.active.shape)
    unheld = jnp.where(held.is_flat, theta[-1] - held.theta[-1], 0)
    theta = theta.at[-1].add(-unheld)
    shortfall = offset - slope * problem.matvec(theta)[None]
    moved = shortfall - held.shortfall
    change = jnp.where(held.on_kink, change, held.trace * moved)
    forces = (slope * (mass[None] * held.active + change)).sum(0)
    balance = problem.penalty_slope(theta) - problem.rmatvec(forces)
    balance = balance.at[-1].set(jnp.where(held.is_flat, unheld, balance[-1]))
    residual = jnp.concatenate([balance, jnp.where(held.on_kink, moved, 0).ravel()])
    value = jnp.vdot(mass, (held.active * shortfall).sum(0)) + problem.penalty(theta)
    slopes = jnp.where(held.is_flat, slope.ravel()[held.ends], 1)
    shift = jnp.where(held.is_flat, (moved.ravel()[held.ends] / slopes).mean(), 0)
    active = held.active + change / jnp.where(mass > 0, mass, 1)[None]
    witness = Multipliers(active, shortfall - slope * shift)
    return residual, (problem.params(theta.at[-1].add(shift)), value, witness)
