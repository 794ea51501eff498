"""The solver of problems that have a closed form."""

from typing import ClassVar

import jax.numpy as jnp

from jaxlin._jax.tracing import PyTree
from jaxlin.problems.base import Problem
from jaxlin.problems.eigen import EigenProblem
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.solvers.base import Solver


class eigen(Solver[EigenProblem]):
    """An eigendecomposition, for LDA, PCA and Nystroem features.

    The default tolerance, on the residual of the eigenproblem, is 1e-3 in float32 and 1e-6 in
    float64.
    """

    TOLERANCES: ClassVar = {"float32": 1e-3, "float64": 1e-6}

    def refusal(self, problem: Problem) -> str | None:
        return None if isinstance(problem, EigenProblem) else "a projection"

    def solve(self, problem: EigenProblem, options: Options, state: PyTree) -> Solution:
        params, objective, error, ill_conditioned = problem.closed_form()
        proven = error <= options.tolerance(error.dtype, **self.TOLERANCES)
        status = jnp.where(proven, Status.CONVERGED, Status.STALLED).astype(jnp.int32)
        return Solution(params, objective, error, jnp.int32(1), status, ill_conditioned)
