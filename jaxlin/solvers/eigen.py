"""Projections that maximise a ratio of two quadratic forms, in closed form."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._products import matmul
from jaxlin._pytree import PyTree
from jaxlin.solvers.base import Options, Solution, Solver, Status
from jaxlin.solvers.cholesky import Flat, factorise
from jaxlin.solvers.function_problem import FunctionProblem
from jaxlin.solvers.implicit import Optimum


@jax.custom_jvp
def descending_eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors, which do not turn within a repeated value."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


@descending_eigh.defjvp
def _eigh_jvp(primals: Any, tangents: Any) -> Any:
    values, vectors = descending_eigh(*primals)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    gaps = values[None, :] - values[:, None]
    apart = abs(gaps) > 16 * jnp.finfo(gaps.dtype).eps * abs(values[0])
    turns = jnp.where(apart, 1 / jnp.where(apart, gaps, 1), 0)
    return (values, vectors), (jnp.diagonal(change), matmul(vectors, turns * change))


def inverse_root(values: Array, floor: Array) -> Array:
    """`values ** -0.5`, or 0 for those lost in rounding."""
    return jnp.where(values > floor, jax.lax.rsqrt(jnp.where(values > floor, values, 1)), 0)


def oriented(directions: Array) -> Array:
    """Each column with the sign that makes its largest entry positive."""
    largest = jnp.take_along_axis(directions, abs(directions).argmax(0)[None], 0)
    return jnp.where(largest < 0, -directions, directions)


class EigenProblem(FunctionProblem):
    """Its optimality condition is solved for the parameters, so that is what is differentiated."""

    sums_over_rows = False

    def closed_form(self) -> tuple[PyTree, Array, Array, Array]:
        """The parameters, the objective, the relative residual, and whether rounding may rule."""
        raise NotImplementedError

    def optimum(self, solution: Solution) -> Optimum:
        nothing = jnp.zeros(1, self.start.dtype)
        return Optimum(nothing, None, Flat(factorise(jnp.ones((1, 1), nothing.dtype))))

    def condition(self, point: Array, held: PyTree) -> tuple[Array, tuple[PyTree, Array, Any]]:
        return point, (*self.closed_form()[:2], None)


class eigen(Solver):
    """An eigendecomposition, for LDA, PCA and Nystroem features.

    The default tolerance, on the residual of the eigenproblem, is 1e-3 in float32 and 1e-6 in
    float64.
    """

    def refusal(self, problem: Any) -> str | None:
        return None if isinstance(problem, EigenProblem) else "a projection"

    def solve(self, problem: EigenProblem, options: Options, state: PyTree) -> Solution:
        params, objective, error, fragile = problem.closed_form()
        proven = error <= options.tolerance(error.dtype, 1e-3, 1e-6)
        status = jnp.where(proven, Status.CONVERGED, Status.STALLED).astype(jnp.int32)
        return Solution(params, objective, error, jnp.int32(1), status, fragile)
