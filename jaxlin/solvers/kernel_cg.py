"""Kernel ridge regression, whose dual has no bounds, by conjugate gradients."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree, masked
from jaxlin.linalg.conjugate_gradient import conjugate_gradient
from jaxlin.problems.base import Problem
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Variables
from jaxlin.problems.kernel_inverses import low_rank
from jaxlin.problems.kernel_matrix import Computed
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import Solver
from jaxlin.solvers.loop import iterate

_STEPS_A_RUN = 200


class _State(NamedTuple):
    at: Variables
    estimate: Array
    objective: Array


class kernel_cg(Solver[DualProblem]):
    """Conjugate gradients with a Nystroem preconditioner, for kernel ridge regression.

    The default tolerance is 1e-3 in float32 and 1e-8 in float64, within 50 runs of 200 steps.
    """

    def refusal(self, problem: Problem) -> str | None:
        return None if getattr(problem, "nugget", None) is not None else "kernel ridge regression"

    def solve(self, problem: DualProblem, options: Options, state: PyTree) -> Solution:
        assert isinstance(problem.matrix, Computed) and problem.nugget is not None
        stop = options.stop(problem.start.dtype, float32=1e-3, float64=1e-8, max_steps=50)
        tol, used = stop.tol, problem.low < problem.high
        inverse = low_rank(problem.matrix, problem.nugget, used)
        matrix = problem.matrix.whole_if_it_fits()
        diagonal = matrix.diagonal()

        def described(beta: Array) -> _State:
            at = problem.variables(beta, matrix.matvec(beta))
            return _State(at, at.violation() / problem.unit, problem.objective(at))

        def centred(vector: Array) -> Array:
            return masked(used, vector - vector.mean(where=used))

        def run(state: _State) -> _State:
            reduction = jnp.clip(tol / state.estimate / 100, jnp.finfo(tol.dtype).eps ** 0.75, 0.1)
            apply, rhs = lambda v: centred(matrix.matvec(v)), centred(state.at.residual)
            move = conjugate_gradient(apply, inverse.solve, rhs, reduction, _STEPS_A_RUN)[0]
            return described(problem.projected(state.at.beta + move))

        def prove(state: _State) -> tuple[_State, Array]:
            return state, problem.optimality(state.at, diagonal)

        outcome = iterate(described(problem.projected(problem.start)), run, prove, stop, patience=2)
        return problem.solution(outcome, outcome.state.at)
