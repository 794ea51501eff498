"""Proximal Newton on working sets, as in glmnet (Friedman, Hastie and Tibshirani 2010)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._base.devices import on_accelerator
from jaxlin._base.padding import padded
from jaxlin._base.precision import inner_precision
from jaxlin._base.pytree import PyTree, in_any_fit, masked, select
from jaxlin.solvers import curvature, quadratic
from jaxlin.solvers.base import Options, Solution, Solver, better, ratio
from jaxlin.solvers.conjugate_gradient import conjugate_gradient
from jaxlin.solvers.kinks import Kinks, best_trial
from jaxlin.solvers.linear_problem import LinearProblem
from jaxlin.solvers.loop import iterate
from jaxlin.solvers.smooth import Point

_WORKING_WEIGHTS, _LEAST_FEATURES, _MOST_HALVINGS = 256, 64, 60
_ACCELERATOR_WEIGHTS, _CG_STEPS = 1024, 100


class _State(NamedTuple):
    point: Point
    estimate: Array
    objective: Array
    violation: Array
    """For each row of `theta`."""


def _working_size(problem: LinearProblem, kinks: Kinks) -> int:
    features = len(problem.design.weights(problem.start))
    weights = _ACCELERATOR_WEIGHTS if on_accelerator() else _WORKING_WEIGHTS
    # The Hessian of a working set is there a few times over.
    weights = min(weights, max(int((problem.memory / 64) ** 0.5), _WORKING_WEIGHTS))
    size = max(weights // problem.start[0].size, _LEAST_FEATURES)
    # No more weights than rows are free. Room beyond them saves steps, where those are dear.
    size = min(size, padded((len(problem.mass) + 32) * (4 if on_accelerator() else 1)))
    size = max(size, 4 * kinks.groups.largest if kinks.groups else 0)
    return features if problem.is_quadratic or features <= 1.5 * size else size


def _working_set(kinks: Kinks, w: Array, violation: Array, size: int) -> tuple[Array, Array]:
    """The worst violators, then the free weights, then the rest; and which may move."""
    low, high = kinks.face(w)
    free = kinks.pooled((low < high).reshape(len(w), -1).any(1).astype(jnp.float32))
    urgency = kinks.pooled(violation / violation.max(initial=1e-30)).astype(jnp.float32)
    worst = (urgency >= lax.top_k(urgency, size // 4)[0][-1]) & (urgency > 0)
    priority = urgency + 2 * jnp.where(worst, 2, free)
    if kinks.groups is None:
        return lax.top_k(priority, size)[1], jnp.ones(size, bool)
    group = kinks.groups.group
    order = jnp.lexsort((group, -priority))
    return order[:size], group[order[:size]] != group[order[size]]


def _line_search(problem: LinearProblem, state: _State, target: Array) -> Point:
    """Backtracks from the whole step, which alone lands exactly on the kinks."""
    point, direction = state.point, target - state.point.theta
    # The scores are made afresh, or their rounding would add up over the steps.
    ahead = target, problem.image(target)
    promised = (
        jnp.vdot(point.gradient, direction) + problem.rough(target) - problem.rough(point.theta)
    )
    size = problem.worth(point) + abs(problem.rough(point.theta))
    slack = 256 * problem.eps * (size + jnp.abs(point.slopes * point.scores).sum())

    def reached(length: Array) -> tuple[Array, Array]:
        short = point.theta + length * direction, point.scores + length * (ahead[1] - point.scores)
        return select(length == 1, ahead, short)

    def too_long(length: Array) -> Array:
        gained = problem.rise(point, *reached(length))
        return ~(gained <= length * promised / 100 + slack) & (length > 0.5**_MOST_HALVINGS)

    length = lax.while_loop(too_long, lambda length: length / 2, jnp.ones_like(promised))
    stay = point.theta, point.scores
    return problem.evaluate(*select(length > 0.5**_MOST_HALVINGS, reached(length), stay))


def _newton_on_face(problem: LinearProblem, kinks: Kinks, point: Point, frees: bool) -> Point:
    """Moves all free weights at once, for when there are more than a working set holds.

    If it `frees` the violators too, the face changes so much that a rough step is enough.
    """
    features, gradient = len(problem.design.centre), problem.residual(point)
    inverse = curvature.diagonal_preconditioner(problem, point)
    low, high = kinks.face(point.theta[:features])
    free, start = jnp.ones(point.theta.shape, bool).at[:features].set(low < high), point.theta
    if frees:
        # A hair off its kink, a weight that presses to leave it is free on that side.
        hair = (problem.nudge + 4 * problem.eps * abs(start)) * jnp.sign(gradient)
        point, free = point._replace(theta=start - masked(~free, hair)), free | (gradient != 0)
    on_scores = jax.linearize(jax.grad(problem.misfit), point.scores)[1]
    on_theta = jax.linearize(
        jax.grad(lambda t: problem.penalty(t) + problem.rough(t)), point.theta
    )[1]

    def bend(v: Array) -> Array:
        return problem.pull(on_scores(problem.image(v))) + on_theta(v)

    move = conjugate_gradient(
        lambda v: masked(free, bend(v)),
        lambda v: masked(free, inverse.solve(v)),
        -masked(free, gradient),
        0.1 if frees else 1e-3,
        _CG_STEPS,
    )[0]
    lengths, weights = kinks.trials(point.theta[:features], move[:features])
    tried = jax.vmap(lambda length, w: (point.theta + length * move).at[:features].set(w))(
        lengths, weights
    )
    rises = jax.vmap(lambda theta: problem.rise(point, theta, problem.image(theta)))(tried)
    theta = tried[best_trial(rises + problem.worth(point) + problem.rough(point.theta))]
    theta = jnp.where(theta == point.theta, start, theta)
    return problem.evaluate(theta, problem.image(theta))


class coordinate_descent(Solver):
    """Coordinate descent inside Newton's method, for a smooth loss with a non-smooth penalty.

    The default tolerance is 1e-4 in float32 and 1e-7 in float64, within 1,000 steps.
    """

    def refusal(self, problem: Any) -> str | None:
        suits = isinstance(problem, LinearProblem) and problem.kinks and not problem.piecewise
        return None if suits else "a smooth loss with a non-smooth penalty"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        kinks, design = problem.kinks, problem.design
        assert kinks is not None
        tol = options.tolerance(problem.start.dtype, 1e-4, 1e-7)
        size, features = _working_size(problem, kinks), len(design.weights(problem.start))

        # Where products are cheap, a crowded fit needs no working set.
        frees = design.is_sparse and not kinks.groups

        def described(point: Point) -> _State:
            relative = ratio(jnp.abs(problem.residual(point)), problem.yardstick(point))
            violation = relative.reshape(len(relative), -1).max(1)
            return _State(
                point, violation.max(), point.value + problem.rough(point.theta), violation
            )

        def on_working_set(state: _State) -> _State:
            theta, gradient = state.point.theta, state.point.gradient
            chosen, movable, rows, own = jnp.arange(features), jnp.ones(features, bool), None, kinks
            if size < features:
                chosen, movable = _working_set(
                    kinks, theta[:features], state.violation[:features], size
                )
                rows, own = (
                    jnp.append(chosen, jnp.arange(features, len(theta), dtype=chosen.dtype)),
                    kinks.take(chosen),
                )
            rows_or_all = slice(None) if rows is None else rows
            with inner_precision(theta.dtype):
                H = problem.hessian(state.point, rows, convex=True)
            forcing = tol / 4 if problem.is_quadratic else jnp.maximum(tol / 4, state.estimate**2)
            allowed = (
                jnp.minimum(forcing, state.estimate / 10) * problem.yardstick(state.point)[chosen]
            )
            some = theta[rows_or_all], gradient[rows_or_all]
            held = ~movable if size < features and kinks.groups else None
            new = quadratic.with_intercept(H, some[1], some[0], size, own, allowed, held)
            target = theta.at[rows_or_all].set(new)
            return described(_line_search(problem, state, target))

        def is_crowded(state: _State) -> Array:
            low, high = kinks.face(state.point.theta[:features])
            return in_any_fit(8 * (low < high).reshape(features, -1).any(1).sum() > 7 * size)

        def on_face(state: _State) -> _State:
            return described(_newton_on_face(problem, kinks, state.point, frees))

        def step(state: _State) -> _State:
            if size == features:
                return on_working_set(state)
            if frees:
                state = lax.cond(is_crowded(state), lambda: state, lambda: on_working_set(state))
            else:
                state = on_working_set(state)
            return lax.cond(is_crowded(state), on_face, lambda state: state, state)

        outcome = iterate(
            described(problem.first_point()),
            step,
            problem.prover(tol),
            tol=tol,
            max_steps=options.step_limit(1000),
            halt=options.halt,
            patience=4 if size == features else 4 + 4 * features // size,
        )
        solution = problem.solution(outcome, fragile=jnp.array(False))
        return solution._replace(
            objective=solution.objective + problem.rough(outcome.state.point.theta)
        )

    def sharpened(self, problem: LinearProblem, options: Options, solution: Solution) -> Solution:
        if solution.error.dtype == jnp.float64:
            return solution
        warm = problem.starting_at(solution.params)
        return better(solution, self.solve(warm, options.tightened(solution, 2e-6, 1e-7), None))
