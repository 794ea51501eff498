"""Kernel ridge regression, whose dual has no bounds, by conjugate gradients."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree, masked
from jaxlin.linalg.conjugate_gradient import conjugate_gradient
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


class kernel_cg(Solver):
    """Conjugate gradients with a Nystroem preconditioner, for kernel ridge regression.

    The default tolerance is 1e-3 in float32 and 1e-8 in float64, within 50 runs of 200 steps.
    """

    def refusal(self, problem: Any) -> str | None:
        return None if getattr(problem, "nugget", None) is not None else "kernel ridge regression"

    def solve(self, problem: DualProblem, options: Options, state: PyTree) -> Solution:
        assert isinstance(problem.matrix, Computed) and problem.nugget is not None
        tol, used = options.tolerance(problem.start.dtype, 1e-3, 1e-8), problem.low < problem.high
        inverse, matrix = (
            low_rank(problem.matrix, problem.nugget, used),
            problem.matrix.whole_if_it_fits(),
        )
        diagonal = matrix.diagonal()

        def described(beta: Array) -> _State:
            at = problem.variables(beta, matrix.matvec(beta))
            return _State(at, at.violation() / problem.unit, problem.objective(at))

        def centred(vector: Array) -> Array:
            return masked(used, vector - vector.mean(where=used))

        def run(state: _State) -> _State:
            reduction = jnp.clip(tol / state.estimate / 100, jnp.finfo(tol.dtype).eps ** 0.75, 0.1)
            move = conjugate_gradient(
                lambda v: centred(matrix.matvec(v)),
                inverse.solve,
                centred(state.at.residual),
                reduction,
                _STEPS_A_RUN,
            )[0]
            return described(problem.projected(state.at.beta + move))

        end, error, steps, status = iterate(
            described(problem.projected(problem.start)),
            run,
            lambda state: (state, problem.optimality(state.at, diagonal)),
            tol=tol,
            max_steps=options.step_limit(50),
            halt=options.halt,
            patience=2,
        )
        params, objective, witness = problem.outputs(end.at)
        return Solution(
            params, objective, error, steps, status, jnp.array(False), None, end.at.beta, witness
        )
