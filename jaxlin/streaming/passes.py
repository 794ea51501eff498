"""A smooth loss on a stream that can be read again: each pass is one step of Newton's method.

Past `_MOST_NEWTON_PARAMETERS` it is a step of L-BFGS, of which many more are needed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.precision import full_precision
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import ratio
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

_MOST_NEWTON_PARAMETERS, _PAIRS = 2048, 10


class _Sums(NamedTuple):
    value: Array
    gradient: Array
    curvature: Array
    """The Hessian, or its diagonal."""
    terms: Array
    """The size of what each entry of the gradient sums."""


def _posed(
    model: LinearModel, data: Data, centre: Array, theta: Array, penalty: Any
) -> LinearProblem:
    data = model.target.encoded(model.target.weighted(data)).cleaned()
    design, classifier = Design.about(data, model.intercept, centre), model.target.has_classes
    return LinearProblem(
        design, data, data.counts, model.loss, penalty, design.to_params(theta), classifier, 0
    )


@program
def _sums(model: LinearModel, data: Data, centre: Array, theta: Array, options: Options) -> _Sums:
    with full_precision():
        problem = _posed(model, data, centre, theta, None)
        point = problem.evaluate(theta, problem.matvec(theta) + problem.nudge)
        if theta.size <= _MOST_NEWTON_PARAMETERS:
            bent = problem.hessian(point, convex=True)
        else:
            bent = problem.design.rmatvec(
                curvature.own_curvatures(problem, point, False)[:, 0], jnp.square
            )
        terms = problem.term_sizes(problem.row_sizes(point, options.tol))
        return _Sums(point.value, point.gradient, bent, terms)


@program
def _judged(
    model: LinearModel,
    data: Data,
    centre: Array,
    theta: Array,
    sums: _Sums,
    last: Any,
    options: Options,
) -> tuple[Array, Array, Array, Any]:
    """The objective, the optimality measure and the next step; and what the step after needs."""
    problem, features = _posed(model, data, centre, theta, model.penalty), len(centre)
    value, non_smooth = (
        sums.value + problem.penalty(theta) + problem.non_smooth_value(theta),
        problem.non_smooth,
    )
    residual = gradient = sums.gradient + problem.penalty_slope(theta)
    if theta.size > _MOST_NEWTON_PARAMETERS:
        if non_smooth:
            raise ValueError(
                f"past {_MOST_NEWTON_PARAMETERS} parameters, a stream needs a smooth penalty"
            )
        diagonal = sums.curvature + problem.penalty_diagonal(theta)
        inverse = Diagonal(0 * diagonal, jnp.where(diagonal > 0, diagonal, 1), jnp.array(False))
        before, slope, history = last or (theta, gradient, History.empty(_PAIRS, theta))
        history = history.added(theta - before, gradient - slope)
        step, last = history.direction(gradient, inverse), (theta, gradient, history)
    elif not non_smooth:
        step = -Flat(factorise(sums.curvature + problem.penalty_hessian(theta))).solve(gradient)
    else:
        H, w = sums.curvature + problem.penalty_hessian(theta), theta[:features]
        allowed = options.tol / 100 * per_row(sums.terms, theta)[:features] + 0 * w
        step = quadratic.with_intercept(H, gradient, theta, features, non_smooth, allowed) - theta
        own = jnp.diagonal(H).reshape(theta.shape)[:features]
        residual = gradient.at[:features].set(non_smooth.residual(w, gradient[:features], own))
    error = ratio(abs(residual), per_row(sums.terms, theta) + problem.held(theta)).max()
    return value, error, step, last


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
    exact = theta.size <= _MOST_NEWTON_PARAMETERS
    options = options.replace(tol=options.tol or (1e-7 if exact else 1e-5))
    limit = (100 if exact else 2000) if options.max_steps is None else options.max_steps

    def judged(theta: Array, last: Any) -> Any:
        found: list[Any] = [_Sums(0, 0, 0, 0)]  # type: ignore[arg-type]

        def add(piece: Data) -> None:
            more = _sums(model, piece, centre, theta, options)
            found[0] = _Sums(
                *(a + np.asarray(b) / total for a, b in zip(found[0], more, strict=True))
            )

        one_pass(add)
        return jax.device_get(_judged(model, example, centre, theta, found[0], last, options))

    value, error, step, last = judged(theta, None)
    first, length, passes = value, 1.0, 0
    while not error <= options.tol and passes < limit and length > 1e-9:
        moved, passes = theta + length * step, passes + 1
        tried = judged(moved, last)
        if tried[0] <= value + 1e-13 * abs(value):
            theta, length, (value, error, step, last) = moved, 1.0, tried
        else:
            length /= 4
        if model.target.has_classes and model.penalty is None and value < min(1e-6, 1e-3 * first):
            status = Status.SEPARATED
            break
    else:
        failure = Status.MAX_STEPS if passes == limit else Status.STALLED
        status = Status.CONVERGED if error <= options.tol else failure
    counts: Any = np.int32(passes), np.int32(status), np.False_
    return Solution(_params(model, example, theta), value, error, *counts)
