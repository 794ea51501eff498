"""Newton's method."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.precision import inner_precision
from jaxlin._jax.tracing import PyTree, ratio
from jaxlin.linalg.cholesky import Flat, factorise
from jaxlin.problems.smooth import Point, SmoothProblem
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import SmoothSolver
from jaxlin.solvers.line_search import line_search
from jaxlin.solvers.loop import iterate


class _State(NamedTuple):
    point: Point
    estimate: Array
    singular: Array
    steps: Array

    @property
    def objective(self) -> Array:
        return self.point.value


class _Search(NamedTuple):
    point: Point
    plain: Array
    """The step that the factor gives for the point's gradient."""
    direction: Array
    estimate: Array
    uses: Array


class newton(SmoothSolver):
    """Newton's method with a line search, for any smooth objective with few parameters.

    The default tolerance is 1e-4 in float32 and 1e-8 in float64, within 200 steps.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> jl.fit(jl.ridge(1.25), X, y, solver=jl.solvers.newton()).params.w.round(2)
        array([1.])
    """

    TOLERANCES: ClassVar = {"float32": 1e-4, "float64": 1e-8}

    def solve(self, problem: SmoothProblem, options: Options, state: PyTree) -> Solution:
        stop = options.stop(problem.start.dtype, **self.TOLERANCES, max_steps=200)

        # A Hessian costs more gradients the more parameters there are, so it serves for longer.
        most_uses = min(1 + problem.start.size // 8, max(6, problem.start.size // 16))

        def step(state: _State) -> _State:
            with inner_precision(stop.tol.dtype):
                hessian = problem.early_hessian(state.point, state.steps)
            factor = factorise(hessian)

            def newton_step(point: Point) -> Array:
                return -Flat(factor).solve(point.gradient)

            def advance(last: _Search) -> _Search:
                """A conjugate gradient step (Polak-Ribiere), preconditioned by the factor."""
                point = line_search(problem, last.point, last.direction, flatness=0.1)
                plain = newton_step(point)
                before = jnp.vdot(last.point.gradient, last.plain)
                carry = ratio(jnp.vdot(point.gradient - last.point.gradient, plain), before)
                direction = plain + jnp.maximum(carry, 0) * last.direction
                return _Search(
                    point, plain, direction, problem.estimate(point, plain), last.uses + 1
                )

            def worthwhile(search: _Search) -> Array:
                downhill = jnp.vdot(search.point.gradient, search.direction) < 0
                unfinished = (search.uses < most_uses) & (search.estimate > stop.tol / 2)
                return (search.uses == 0) | (unfinished & downhill)

            plain = newton_step(state.point)
            first = _Search(state.point, plain, plain, state.estimate, jnp.int32(0))
            last = lax.while_loop(worthwhile, advance, first) if most_uses > 1 else advance(first)
            return _State(last.point, last.estimate, factor.is_singular, state.steps + 1)

        unknown = jnp.full_like(stop.tol, jnp.inf)
        start = _State(problem.first_point(), unknown, jnp.array(False), jnp.int32(0))
        outcome = iterate(start, step, problem.prover(stop.tol), stop, patience=3)
        return problem.solution(outcome, ill_conditioned=outcome.state.singular)
