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

_MOST_STEPS, _MOST_STEPS_A_ROUND, _STIFFENING = 500, 50, 5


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
    damping: Array
    """Of that stiffness. Few rows leave the envelope flat up to the next kink."""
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
        here = envelope.evaluate(state.theta, envelope.matvec(state.theta) + problem.smooth.nudge)
        damped = envelope.hessian(here) + jnp.diag(state.damping * stiffness.ravel())
        inverse = Flat(factorise(damped))
        direction = -inverse.solve(here.gradient)
        point = line_search(envelope, here, direction, flatness=0.1)
        is_whole = abs(point.theta - here.theta).max() > abs(direction).max() / 2
        landed, worth = envelope.landed(point.theta), abs(point.value) + eps * abs(size)
        apart = point.theta - landed
        distance = (metric * apart**2).sum()
        decrement = jnp.vdot(point.gradient, inverse.solve(point.gradient))
        is_solved = decrement <= jnp.maximum(state.share * distance / 1000, aim * worth)
        is_stuck = (state.round_steps >= _MOST_STEPS_A_ROUND) | (point.theta == state.theta).all()
        ends = is_solved | is_stuck
        is_far = (distance > aim * worth) | ((decrement > aim * worth) & (state.share < stiffest))
        return _State(
            point.theta,
            state.multipliers + jnp.where(ends, stiffness * apart, 0),
            jnp.where(ends, jnp.minimum(_STIFFENING * state.share, stiffest), state.share),
            jnp.clip(state.damping * jnp.where(is_whole, 0.1, 4), eps, 1),
            landed,
            ends & ~is_far,
            jnp.where(ends, 0, state.round_steps + 1),
            state.steps + 1,
        )

    share = jnp.where(diagonal > 0, diagonal / metric, 1).min().clip(eps**0.6) / 10
    # At first the envelope rounds off each kink over about the size of the weights.
    soft = problem.landed_penalty(first.theta) / (metric * first.theta**2).sum()
    share = jnp.where(soft > 0, jnp.minimum(share, soft), share).clip(eps**0.8)
    theta, zero, damping = first.theta, jnp.int32(0), jnp.full_like(share, 0.01)
    start = _State(theta, 0 * theta, share, damping, theta, jnp.array(False), zero, zero)
    end = lax.while_loop(lambda state: ~state.is_done & (state.steps < _MOST_STEPS), advance, start)
    return end.landed
