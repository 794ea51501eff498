"""Accelerated proximal gradient steps: FISTA (Beck and Teboulle 2009), with restarts."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import PyTree, in_any_fit, masked, ratio, select
from jaxlin.problems.base import Problem
from jaxlin.problems.proximal import ProximalProblem
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import Solver
from jaxlin.solvers.loop import iterate
from jaxlin.solvers.multipliers import near_minimum

_STEPS_BEFORE_NEWTON = 80
"""So many settle a well-conditioned problem, for the cost of a few of Newton's."""


class _Place(NamedTuple):
    theta: Array
    scores: Array


class _State(NamedTuple):
    now: _Place
    before: _Place
    age: Array
    """Steps since the momentum was last dropped."""
    stiffness: Array
    """In units of the metric."""
    estimate: Array
    objective: Array
    taken: Array


class proximal(Solver[ProximalProblem]):
    """For a smooth objective plus any penalty that has a value and a `prox`.

    It takes accelerated gradient steps. If those are slow, up to 512 parameters get Newton's too.
    The default tolerance is 1e-4 in float32 and 1e-7 in float64, within 50,000 steps.

    Example:
        >>> model = jl.linear_model(jl.losses.squared(), jl.penalties.simplex())
        >>> X, y = [[1, 0], [0, 1], [0, 0], [1, 1]], [3, 1, 0, 4]
        >>> jl.fit(model, X, y, solver=jl.solvers.proximal()).params.w.round(2)
        array([1., 0.])
    """

    TOLERANCES: ClassVar = {"float32": 1e-4, "float64": 1e-7}

    def refusal(self, problem: Problem) -> str | None:
        suits = isinstance(problem, ProximalProblem) and not getattr(
            problem.smooth, "piecewise", False
        )
        return None if suits else "a smooth loss with a non-smooth penalty"

    def solve(self, problem: ProximalProblem, options: Options, state: PyTree) -> Solution:
        smooth, eps = problem.smooth, jnp.finfo(problem.smooth.start.dtype).eps
        stop = options.stop(smooth.start.dtype, **self.TOLERANCES, max_steps=50_000)
        first = smooth.evaluate(smooth.start, smooth.matvec(smooth.start) + smooth.nudge)
        metric = problem.metric(first)

        def placed(theta: Array) -> tuple[_Place, Array, Array]:
            place = _Place(theta, smooth.matvec(theta))
            value = smooth.value(*place)
            return place, value, value + problem.landed_penalty(theta)

        def step(state: _State) -> _State:
            carry = 1 - 3 / (state.age + 3).astype(metric.dtype)
            theta, scores = (a + carry * (a - b) for a, b in zip(*state[:2], strict=True))
            ahead, stiffness = (
                smooth.evaluate(theta, scores + smooth.nudge),
                state.stiffness * metric,
            )
            now, value, objective = placed(
                problem.prox(theta - ahead.gradient / stiffness, 1 / stiffness)
            )
            move = now.theta - theta
            bound = (stiffness * move**2).sum() / 2
            slack = 64 * eps * (abs(value) + abs(first.value))
            bent = value - ahead.value - jnp.vdot(ahead.gradient, move)
            goes_on = ((stiffness * move * (now.theta - state.now.theta)).sum() >= 0) & ~(
                objective > state.objective + slack
            )
            # Only a curvature that rounding does not hide may lengthen the step.
            eased = state.stiffness * jnp.where((bent < bound / 2) & (bound > 100 * slack), 0.9, 1)
            estimate = jnp.sqrt(ratio(2 * bound, abs(objective) + eps * abs(first.value)))
            taken = _State(
                now,
                state.now,
                masked(goes_on, state.age + 1),
                eased,
                estimate,
                objective,
                state.taken,
            )
            refused = state._replace(age=0 * state.age, stiffness=2 * state.stiffness)
            return select(bent <= bound + slack, taken, refused)

        def leap(state: _State) -> _State:
            theta = state.now.theta
            point = smooth.evaluate(theta, state.now.scores + smooth.nudge)
            near, _, lower = placed(near_minimum(problem, point, first.value, metric, stop))
            ahead = state._replace(now=near, before=near, age=0 * state.age, objective=lower)
            return select(
                (lower <= state.objective + 64 * eps * abs(lower)) & is_due(state), ahead, state
            )

        def is_due(state: _State) -> Array:
            is_far = state.estimate > jnp.sqrt(stop.tol) / 10
            return (is_far & (state.taken == _STEPS_BEFORE_NEWTON)) | (
                state.taken == 4 * _STEPS_BEFORE_NEWTON
            )

        def advance(state: _State) -> _State:
            if problem.is_small:
                state = lax.cond(in_any_fit(is_due(state)), leap, lambda same: same, state)
            return step(state)._replace(taken=state.taken + 1)

        def prove(state: _State) -> tuple[_State, Array]:
            return state, problem.optimality(problem.at(state.now.theta), stop.tol)

        (start, _, objective), one, zero = (
            placed(smooth.start),
            jnp.ones_like(stop.tol),
            jnp.int32(0),
        )
        begin = _State(start, start, zero, one, jnp.inf * one, objective, zero)
        outcome = iterate(begin, advance, prove, stop, patience=500, sharpening=0.1)
        return outcome.solution(smooth.params(outcome.state.now.theta), outcome.state.objective)
