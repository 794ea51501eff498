"""Proximal Newton on working sets, as in glmnet (Friedman, Hastie and Tibshirani 2010)."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.precision import inner_precision
from jaxlin._jax.tracing import PyTree, in_any_fit, masked, ratio, select
from jaxlin.data.rows import per_row
from jaxlin.data.sizes import padded
from jaxlin.linalg.conjugate_gradient import conjugate_gradient
from jaxlin.problems import curvature
from jaxlin.problems.base import Problem
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.non_smooth import NonSmoothSum, best_trial
from jaxlin.problems.smooth import Point
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers import quadratic
from jaxlin.solvers.base import Solver, better
from jaxlin.solvers.loop import iterate

_WORKING_WEIGHTS, _LEAST_FEATURES, _MOST_HALVINGS = 256, 64, 60
_ACCELERATOR_WEIGHTS, _CG_STEPS = 1024, 100


class _State(NamedTuple):
    point: Point
    estimate: Array
    objective: Array
    violation: Array
    """For each row of `theta`."""


def _working_size(problem: LinearProblem, non_smooth: NonSmoothSum) -> int:
    features = len(problem.design.weights(problem.start))
    weights = _ACCELERATOR_WEIGHTS if on_accelerator() else _WORKING_WEIGHTS
    # The Hessian of a working set is there a few times over.
    weights = min(weights, max(int((problem.memory / 64) ** 0.5), _WORKING_WEIGHTS))
    size = max(weights // problem.start[0].size, _LEAST_FEATURES)
    # No more weights than rows are free. Room beyond them saves steps, where those are dear.
    size = min(size, padded((len(problem.mass) + 32) * (4 if on_accelerator() else 1)))
    size = max(size, 4 * non_smooth.groups.largest if non_smooth.groups else 0)
    return features if problem.is_quadratic or features <= 1.5 * size else size


def _working_set(
    non_smooth: NonSmoothSum, w: Array, violation: Array, size: int
) -> tuple[Array, Array]:
    """The worst violators, then the free weights, then the rest; and which may move."""
    low, high = non_smooth.face(w)
    free = non_smooth.pooled((low < high).reshape(len(w), -1).any(1).astype(jnp.float32))
    urgency = non_smooth.pooled(violation / violation.max(initial=1e-30)).astype(jnp.float32)
    worst = (urgency >= lax.top_k(urgency, size // 4)[0][-1]) & (urgency > 0)
    priority = urgency + 2 * jnp.where(worst, 2, free)
    if non_smooth.groups is None:
        return lax.top_k(priority, size)[1], jnp.ones(size, bool)
    group = non_smooth.groups.group
    order = jnp.lexsort((group, -priority))
    return order[:size], group[order[:size]] != group[order[size]]


def _line_search(problem: LinearProblem, state: _State, target: Array) -> Point:
    """Backtracks from the whole step, which alone lands exactly on the kinks."""
    point, direction = state.point, target - state.point.theta
    # The scores are made afresh, or their rounding would add up over the steps.
    ahead = target, problem.matvec(target)
    promised = jnp.vdot(point.gradient, direction) + problem.non_smooth_value(target)
    promised -= problem.non_smooth_value(point.theta)
    size = problem.worth(point) + abs(problem.non_smooth_value(point.theta))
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


def _newton_on_face(
    problem: LinearProblem, non_smooth: NonSmoothSum, point: Point, frees: bool
) -> Point:
    """Moves all free weights at once, for when there are more than a working set holds.

    If it `frees` the violators too, the face changes so much that a rough step is enough.
    """
    features, gradient = len(problem.design.centre), problem.residual(point)
    inverse = curvature.diagonal_preconditioner(problem, point)
    low, high = non_smooth.face(point.theta[:features])
    free, start = jnp.ones(point.theta.shape, bool).at[:features].set(low < high), point.theta
    if frees:
        # A hair off its kink, a weight that presses to leave it is free on that side.
        hair = (problem.nudge + 4 * problem.eps * abs(start)) * jnp.sign(gradient)
        point, free = point._replace(theta=start - masked(~free, hair)), free | (gradient != 0)
    on_scores = jax.linearize(jax.grad(problem.misfit), point.scores)[1]
    slope = jax.grad(lambda t: problem.penalty(t) + problem.non_smooth_value(t))
    on_theta = jax.linearize(slope, point.theta)[1]

    def hvp(v: Array) -> Array:
        return masked(free, problem.rmatvec(on_scores(problem.matvec(v))) + on_theta(v))

    rhs, reduction = -masked(free, gradient), 0.1 if frees else 1e-3
    move = conjugate_gradient(
        hvp, lambda v: masked(free, inverse.solve(v)), rhs, reduction, _CG_STEPS
    )[0]
    lengths, weights = non_smooth.trials(point.theta[:features], move[:features])
    tried = point.theta[None] + per_row(lengths, move[None]) * move[None]
    tried = tried.at[:, :features].set(weights)
    rises = jax.vmap(lambda theta: problem.rise(point, theta, problem.matvec(theta)))(tried)
    theta = tried[best_trial(rises + problem.worth(point) + problem.non_smooth_value(point.theta))]
    theta = jnp.where(theta == point.theta, start, theta)
    return problem.evaluate(theta, problem.matvec(theta))


class coordinate_descent(Solver[LinearProblem]):
    """Coordinate descent inside Newton's method, for a smooth loss with a non-smooth penalty.

    The default tolerance is 1e-4 in float32 and 1e-7 in float64, within 1,000 steps.

    Example:
        >>> X, y, solver = [[0], [1], [2], [3]], [1, 3, 5, 7], jl.solvers.coordinate_descent()
        >>> jl.fit(jl.lasso(1.25), X, y, solver=solver).params.w.round(2)
        array([1.])
    """

    TOLERANCES: ClassVar = {"float32": 1e-4, "float64": 1e-7}

    def refusal(self, problem: Problem) -> str | None:
        suits = isinstance(problem, LinearProblem) and problem.non_smooth and not problem.piecewise
        return None if suits else "a smooth loss with a non-smooth penalty"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        non_smooth, design = problem.non_smooth, problem.design
        assert non_smooth is not None
        stop = options.stop(problem.start.dtype, **self.TOLERANCES, max_steps=1000)
        size, features = _working_size(problem, non_smooth), len(design.weights(problem.start))

        # Where products are cheap, a crowded fit needs no working set.
        frees = design.is_sparse and not non_smooth.groups

        def described(point: Point) -> _State:
            relative = ratio(jnp.abs(problem.residual(point)), problem.yardstick(point))
            violation = relative.reshape(len(relative), -1).max(1)
            objective = point.value + problem.non_smooth_value(point.theta)
            return _State(point, violation.max(), objective, violation)

        def on_working_set(state: _State) -> _State:
            theta, gradient = state.point.theta, state.point.gradient
            chosen = jnp.arange(features)
            movable = jnp.ones(features, bool)
            rows = None
            own = non_smooth
            if size < features:
                chosen, movable = _working_set(
                    non_smooth, theta[:features], state.violation[:features], size
                )
                rows = jnp.append(chosen, jnp.arange(features, len(theta), dtype=chosen.dtype))
                own = non_smooth.take(chosen)
            rows_or_all = slice(None) if rows is None else rows
            with inner_precision(theta.dtype):
                H = problem.hessian(state.point, rows, convex=True)
            forcing = jnp.maximum(stop.tol / 4, 0 if problem.is_quadratic else state.estimate**2)
            allowed = (
                jnp.minimum(forcing, state.estimate / 10) * problem.yardstick(state.point)[chosen]
            )
            some = theta[rows_or_all], gradient[rows_or_all]
            held = ~movable if size < features and non_smooth.groups else None
            new = quadratic.with_intercept(H, some[1], some[0], size, own, allowed, held)
            target = theta.at[rows_or_all].set(new)
            return described(_line_search(problem, state, target))

        def is_crowded(state: _State) -> Array:
            low, high = non_smooth.face(state.point.theta[:features])
            return in_any_fit(8 * (low < high).reshape(features, -1).any(1).sum() > 7 * size)

        def on_face(state: _State) -> _State:
            return described(_newton_on_face(problem, non_smooth, state.point, frees))

        def step(state: _State) -> _State:
            if size == features:
                return on_working_set(state)
            if frees:
                state = lax.cond(is_crowded(state), lambda: state, lambda: on_working_set(state))
            else:
                state = on_working_set(state)
            return lax.cond(is_crowded(state), on_face, lambda state: state, state)

        start = described(problem.first_point())
        patience = 4 if size == features else 4 + 4 * features // size
        outcome = iterate(start, step, problem.prover(stop.tol), stop, patience=patience)
        solution = problem.solution(outcome)
        return solution._replace(
            objective=solution.objective + problem.non_smooth_value(outcome.state.point.theta)
        )

    def sharpened(self, problem: LinearProblem, options: Options, solution: Solution) -> Solution:
        if solution.error.dtype == jnp.float64:
            return solution
        warm = problem.starting_at(solution.params)
        return better(solution, self.solve(warm, options.tightened(solution, 2e-6, 1e-7), None))
