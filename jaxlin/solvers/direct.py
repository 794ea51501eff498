"""Least squares by one factorisation and iterative refinement (Bjorck 1996, section 6.6.5)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.linalg.normal_equations import inverse_gram
from jaxlin.problems.linear import LinearProblem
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


class direct(Solver):
    """A direct solve for least squares and ridge; of minimum norm if there are many solutions.

    The default tolerance is 1e-5 in float32 and 1e-12 in float64, within 30 refinements.
    """

    def refusal(self, problem: Any) -> str | None:
        if (
            not isinstance(problem, LinearProblem)
            or not problem.is_least_squares
            or problem.is_quadratic
        ):
            return "the squared loss with at most an L2 penalty"
        return None if problem.gram_fits else "more memory, for a matrix of features by features"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        tol = options.tolerance(problem.start.dtype, 1e-5, 1e-12)
        inverse = inverse_gram(
            problem.design, problem.mass, problem.penalty_diagonal(problem.start)
        )

        def refine(state: _State) -> _State:
            theta = state.point.theta - state.share * inverse.solve(state.point.gradient)
            point = problem.evaluate(theta, problem.matvec(theta))
            # Coefficients settle later than the objective does, and float64 has digits to spare.
            caution = 100 if tol.dtype == jnp.float64 else 1
            estimate = caution * problem.estimate(point, inverse.solve(point.gradient))
            # Corrections that stop shrinking are rounding errors, which a running mean evens out.
            is_noise = (state.share < 1) | (estimate > state.estimate / 4)
            return _State(point, estimate, jnp.where(is_noise, state.share / (1 + state.share), 1))

        outcome = iterate(
            _State(problem.first_point(), jnp.full_like(tol, jnp.inf), jnp.ones_like(tol)),
            refine,
            lambda state: (state, problem.optimality(state.point, tol)),
            tol=tol,
            max_steps=options.step_limit(30),
            halt=options.halt,
            patience=2,
        )
        return problem.solution(outcome, ill_conditioned=inverse.is_singular)
