"""The method of multipliers for a penalty, with semismooth Newton steps (Li, Sun and Toh 2018).

Each round minimises the smooth part plus the penalty's Moreau envelope. Newton's method is blind to
the conditioning that slows gradient steps, and the envelope stiffens only as the kinks get known.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin.linalg.cholesky import Flat, factorise
from jaxlin.problems.proximal import ProximalProblem
from jaxlin.problems.smooth import Point, SmoothProblem
from jaxlin.problems.solution import Stop
from jaxlin.solvers.line_search import line_search

_MOST_STEPS, _MOST_STEPS_A_ROUND, _STIFFENING = 300, 15, 5


class _Envelope(SmoothProblem):
    def __init__(self, problem: ProximalProblem, multipliers: Array, stiffness: Array) -> None:
        self.problem, self.stiffness = problem, stiffness
        self.inner, self.shift = problem.smooth, multipliers / stiffness

    def landed(self, theta: Array) -> Array:
        return self.problem.prox(lax.stop_gradient(theta) + self.shift, 1 / self.stiffness)

    def matvec(self, theta: Array) -> Array:
        return self.inner.matvec(theta)

    def rmatvec(self, slopes: Array) -> Array:
        return self.inner.rmatvec(slopes)

    def value(self, theta: Array, scores: Array) -> Array:
        landed = self.landed(theta)
        apart = theta - landed
        spring = (self.stiffness * apart * (apart / 2 + self.shift)).sum()
        return self.inner.value(theta, scores) + self.problem.landed_penalty(landed) + spring

    def hessian(self, point: Point) -> Array:
        jacobian = self.problem.prox_jacobian(point.theta + self.shift, 1 / self.stiffness)
        springs = jnp.diag(self.stiffness.ravel()) - self.stiffness.ravel()[:, None] * jacobian
        return self.problem.hessian(point) + (springs + springs.T) / 2


class _State(NamedTuple):
    theta: Array
    multipliers: Array
    share: Array
    """Of the metric, the envelope's stiffness."""
    landed: Array
    is_done: Array
    round_steps: Array
    steps: Array


def near_minimum(
    problem: ProximalProblem, first: Point, size: Array, metric: Array, stop: Stop
) -> Array:
    """A result of the prox that is near the minimum, for an objective that began at `size`."""
    eps, diagonal = jnp.finfo(metric.dtype).eps, problem.diagonal(first)
    aim, stiffest = jnp.maximum(stop.tol / 100, 4 * eps) ** 2, eps**-0.25

    def advance(state: _State) -> _State:
        stiffness = state.share * metric
        envelope = _Envelope(problem, state.multipliers, stiffness)
        point = envelope.evaluate(state.theta, envelope.matvec(state.theta) + problem.smooth.nudge)
        inverse = Flat(factorise(envelope.hessian(point)))
        point = line_search(envelope, point, -inverse.solve(point.gradient), flatness=0.1)
        landed, worth = envelope.landed(point.theta), abs(point.value) + eps * abs(size)
        apart, decrement = (
            point.theta - landed,
            jnp.vdot(point.gradient, inverse.solve(point.gradient)),
        )
        distance = (metric * apart**2).sum()
        is_solved = decrement <= jnp.maximum(state.share * distance / 1000, aim * worth)
        ends = (
            is_solved
            | (state.round_steps >= _MOST_STEPS_A_ROUND)
            | (point.theta == state.theta).all()
        )
        is_done = ends & ~(
            (distance > aim * worth) | ((decrement > aim * worth) & (state.share < stiffest))
        )
        return _State(
            point.theta,
            state.multipliers + jnp.where(ends, stiffness * apart, 0),
            jnp.where(ends, jnp.minimum(_STIFFENING * state.share, stiffest), state.share),
            landed,
            is_done,
            jnp.where(ends, 0, state.round_steps + 1),
            state.steps + 1,
        )

    share = jnp.where(diagonal > 0, diagonal / metric, 1).min().clip(eps**0.6) / 10
    # From a start that is near the minimum, these are near the true multipliers.
    ahead = first.theta - first.gradient / metric
    multipliers = (ahead - problem.prox(ahead, 1 / metric)) * metric
    zero = jnp.int32(0)
    start = _State(first.theta, multipliers, share, first.theta, jnp.array(False), zero, zero)
    end = lax.while_loop(lambda state: ~state.is_done & (state.steps < _MOST_STEPS), advance, start)
    return end.landed
