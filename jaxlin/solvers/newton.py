"""Newton's method."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._pytree import PyTree
from jaxlin.solvers.base import Options, Solution, Solver
from jaxlin.solvers.cholesky import factorise
from jaxlin.solvers.loop import iterate
from jaxlin.solvers.smooth import Point, SmoothProblem, line_search


class _State(NamedTuple):
    point: Point
    estimate: Array
    singular: Array

    @property
    def objective(self) -> Array:
        return self.point.value


class newton(Solver):
    """Newton's method with a line search, for any smooth objective with few parameters.

    The default tolerance is 1e-4 in float32 and 1e-8 in float64, within 200 steps.
    """

    def refusal(self, problem: Any) -> str | None:
        return None if isinstance(problem, SmoothProblem) and problem.smooth else "a smooth loss"

    def solve(self, problem: SmoothProblem, options: Options, state: PyTree) -> Solution:
        tol = options.tolerance(problem.start.dtype, 1e-4, 1e-8)

        def step(state: _State) -> _State:
            factor = factorise(problem.hessian(state.point))

            def newton_step(point: Point) -> Array:
                return -factor.solve(point.gradient.ravel()).reshape(point.theta.shape)

            point = line_search(problem, state.point, newton_step(state.point), flatness=0.1)
            # The last factor is good enough to judge the new point, which saves a Hessian.
            estimate = problem.estimate(point, newton_step(point))
            return _State(point, estimate, factor.is_singular)

        start = _State(problem.first_point(), jnp.full_like(tol, jnp.inf), jnp.array(False))
        outcome = iterate(
            start, step, problem.prover(tol), tol=tol, max_steps=options.step_limit(200), patience=3
        )
        return problem.solution(outcome, fragile=outcome.state.singular)
