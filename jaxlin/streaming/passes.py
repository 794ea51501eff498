"""A smooth loss on a stream that can be read again: each pass is one step of Newton's method.

Past `_MOST_NEWTON_PARAMETERS` it is a step of L-BFGS, of which many more are needed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import while_on_host
from jaxlin.data.dataset import Data
from jaxlin.data.rows import per_row
from jaxlin.linalg.cholesky import Flat, factorise
from jaxlin.linalg.design import Design, Linear
from jaxlin.models.linear import LinearModel
from jaxlin.problems import curvature
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.preconditioners import Diagonal
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.solvers import quadratic
from jaxlin.solvers.lbfgs import History
from jaxlin.solvers.loop import iterate

_MOST_NEWTON_PARAMETERS, _PAIRS = 2048, 10


class _Sums(NamedTuple):
    value: Array
    gradient: Array
    curvature: Array
    """The Hessian, or its diagonal."""
    terms: Array
    """The size of what each entry of the gradient sums."""
    separation: Array


def _posed(
    model: LinearModel, data: Data, centre: Array, theta: Array, penalty: Any
) -> LinearProblem:
    data = model.target.encoded(model.target.weighted(data)).cleaned()
    design, classifier = Design.about(data, model.intercept, centre), model.target.has_classes
    return LinearProblem(
        design, data, data.counts, model.loss, penalty, design.to_params(theta), classifier, 0
    )


@program
def _sums(model: LinearModel, data: Data, centre: Array, theta: Array, tol: Array) -> _Sums:
    problem = _posed(model, data, centre, theta, None)
    point = problem.evaluate(theta, problem.matvec(theta) + problem.nudge)
    if theta.size <= _MOST_NEWTON_PARAMETERS:
        bent = problem.hessian(point, convex=True)
    else:
        each = curvature.own_curvatures(problem, point, False)[:, 0]
        bent = problem.design.rmatvec(each, jnp.square)
    terms = problem.term_sizes(problem.row_sizes(point, tol))
    return _Sums(point.value, point.gradient, bent, terms, problem.separation_sums(point))


class _State(NamedTuple):
    theta: Array
    objective: Array
    error: Array
    gradient: Array
    direction: Array
    history: History | None
    separates: Array

    @property
    def estimate(self) -> Array:
        """Each pass gives the optimality measure itself."""
        return jnp.where(self.separates, 0, self.error)


@program
def _judged(
    model: LinearModel,
    data: Data,
    centre: Array,
    theta: Array,
    at: _Sums,
    before: _State | None,
    tol: Array,
) -> _State:
    """The state after a pass, by the measure and the directions of `fit`'s own solvers."""
    features, history = len(centre), None
    problem = _posed(model, data, centre, theta, model.penalty)
    penalty, non_smooth = problem.penalty(theta), problem.non_smooth
    if non_smooth and non_smooth.is_coupled:
        raise ValueError("a stream takes a penalty that couples weights only with the squared loss")
    residual = gradient = at.gradient + problem.penalty_slope(theta)
    if theta.size > _MOST_NEWTON_PARAMETERS:
        if non_smooth:
            most = _MOST_NEWTON_PARAMETERS
            raise ValueError(f"past {most} parameters, a stream needs a smooth penalty")
        diagonal = at.curvature + problem.penalty_diagonal(theta)
        inverse = Diagonal(0 * diagonal, jnp.where(diagonal > 0, diagonal, 1), jnp.array(False))
        history = History.empty(_PAIRS, theta)
        if before and before.history:
            history = before.history.added(theta - before.theta, gradient - before.gradient)
        direction = history.direction(gradient, inverse)
    elif not non_smooth:
        direction = -Flat(factorise(at.curvature + problem.penalty_hessian(theta))).solve(gradient)
    else:
        H, w = at.curvature + problem.convex_part().penalty_hessian(theta), theta[:features]
        allowed = tol / 100 * per_row(at.terms, theta)[:features] + 0 * w
        landed = quadratic.with_intercept(H, gradient, theta, features, non_smooth, allowed)
        direction = landed - theta
        own = jnp.diagonal(H).reshape(theta.shape)[:features]
        residual = gradient.at[:features].set(non_smooth.residual(w, gradient[:features], own))
    separates = problem.are_separated(theta, at.separation)
    error = problem.imbalance(theta, residual, at.terms)
    objective = at.value + penalty + problem.non_smooth_value(theta)
    return _State(theta, objective, error, gradient, direction, history, separates)


@program
def _coordinates(model: LinearModel, example: Data, start: Linear) -> tuple[Array, Array]:
    design = Design.of(example, model.intercept)
    return design.centre, design.to_theta(start)


@program
def _params(model: LinearModel, example: Data, theta: Array) -> Linear:
    return Design.of(example, model.intercept).to_params(theta)


def minimised(
    model: LinearModel,
    one_pass: Callable[[Callable[[Data], None]], None],
    example: Data,
    total: float,
    start: Linear,
    options: Options,
) -> Solution:
    """Minimises in float64.

    Args:
        one_pass: calls its argument on every piece.
        example: some rows, for their centre and their shapes.
        total: what to divide the sums over the rows by.
    """
    centre, theta = jax.device_get(_coordinates(model, example, start))
    tol, limit = (1e-7, 100) if theta.size <= _MOST_NEWTON_PARAMETERS else (1e-5, 2000)
    stop = options.stop(theta.dtype, float32=tol, float64=tol, max_steps=limit)

    def judged(theta: Array, before: _State | None) -> _State:
        sums: list[Any] = [0] * len(_Sums._fields)

        def add(piece: Data) -> None:
            more = _sums(model, piece, centre, theta, stop.tol)
            sums[:] = (a + np.asarray(b) / total for a, b in zip(sums, more, strict=True))

        one_pass(add)
        before = before if before and before.history else None
        return jax.device_get(
            _judged(model, example, centre, theta, _Sums(*sums), before, stop.tol)
        )

    def step(state: _State) -> _State:
        """Each trial of a line search would cost a pass, so it takes any that does not climb."""
        if state.estimate <= stop.tol / 2:
            return state
        tried = judged(state.theta + state.direction, state)
        climbs = not tried.objective <= state.objective + 1e-13 * abs(state.objective)
        return state._replace(direction=state.direction / 4) if climbs else tried

    first = judged(theta, None)
    outcome = iterate(
        first, step, lambda s: (s, s.error), stop, patience=16, while_loop=while_on_host
    )
    end = outcome.state
    status = jnp.where(end.separates, jnp.int32(Status.SEPARATED), outcome.status)
    params = _params(model, example, end.theta)
    return outcome._replace(status=status).solution(params, end.objective)
