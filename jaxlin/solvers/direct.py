"""Least squares by one factorisation and iterative refinement (Bjorck 1996, section 6.6.5)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.linalg.normal_equations import inverse_gram
from jaxlin.problems.base import Problem
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.linear_conditions import Factored
from jaxlin.problems.smooth import Point
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import Solver
from jaxlin.solvers.loop import iterate


class _State(NamedTuple):
    point: Point
    estimate: Array
    share: Array
    """Of the next correction, the part to take."""

    @property
    def objective(self) -> Array:
        return self.point.value


class direct(Solver[LinearProblem]):
    """A direct solve for least squares and ridge; of minimum norm if there are many solutions.

    The default tolerance is 1e-5 in float32 and 1e-12 in float64, within 30 refinements.

    Example:
        >>> X, y = [[0, 0], [1, 1], [2, 2]], [0, 2, 4]
        >>> jl.fit(jl.least_squares(), X, y, solver=jl.solvers.direct()).params.w.round(2)
        array([1., 1.])
    """

    TOLERANCES: ClassVar = {"float32": 1e-5, "float64": 1e-12}

    def refusal(self, problem: Problem) -> str | None:
        if (
            not isinstance(problem, LinearProblem)
            or not problem.is_least_squares
            or problem.is_quadratic
        ):
            return "the squared loss with at most an L2 penalty"
        return None if problem.gram_fits else "more memory, for a matrix of features by features"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        stop = options.stop(problem.start.dtype, **self.TOLERANCES, max_steps=30)
        ridge = problem.penalty_diagonal(problem.start)
        inverse = inverse_gram(problem.design, problem.mass, ridge)

        def refine(state: _State) -> _State:
            theta = state.point.theta - state.share * inverse.solve(state.point.gradient)
            point = problem.evaluate(theta, problem.matvec(theta))
            # Coefficients settle later than the objective does, and float64 has digits to spare.
            caution = 100 if stop.tol.dtype == jnp.float64 else 1
            estimate = caution * problem.estimate(point, inverse.solve(point.gradient))
            # Corrections that stop shrinking are rounding errors, which a running mean evens out.
            is_noise = (state.share < 1) | (estimate > state.estimate / 4)
            return _State(point, estimate, jnp.where(is_noise, state.share / (1 + state.share), 1))

        def prove(state: _State) -> tuple[_State, Array]:
            return state, problem.optimality(state.point, stop.tol)

        one = jnp.ones_like(stop.tol)
        start = _State(problem.first_point(), jnp.inf * one, one)
        outcome = iterate(start, refine, prove, stop, patience=2)
        kept = Factored(inverse, problem.design.basis, problem.design.centre)
        return problem.solution(outcome, ill_conditioned=inverse.is_singular, state=kept)
