"""Least squares by one factorisation and iterative refinement (Bjorck 1996, section 6.6.5)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._products import matmul
from jaxlin._pytree import PyTree
from jaxlin.solvers.base import Options, Solution, Solver
from jaxlin.solvers.cholesky import Inverse, factorise
from jaxlin.solvers.linear_problem import LinearProblem
from jaxlin.solvers.loop import iterate
from jaxlin.solvers.smooth import Point


class _State(NamedTuple):
    point: Point
    estimate: Array

    @property
    def objective(self) -> Array:
        return self.point.value


def _pseudo_inverse(problem: LinearProblem, ridge: Array) -> Inverse:
    """From the SVD of a QR factor, with its range kept to the weights of least norm."""
    design, eps = problem.design, problem.eps
    stacked = jnp.concatenate([design.triangle(problem.mass), jnp.diag(jnp.sqrt(ridge))])
    scale = jnp.linalg.norm(stacked, axis=0)
    scale = jnp.where(scale > 0, scale, 1)
    _, values, vectors = jnp.linalg.svd(stacked / scale[None, :], full_matrices=False)
    null = values <= 32 * eps * values[0]
    root = vectors / scale[None, :] * jnp.where(null, 0, 1 / values)[:, None]
    # Rounding in a null vector, on a column of tiny scale, would pass for a way to shrink the norm.
    idle = jnp.where(null[:, None] & (jnp.abs(vectors) > eps**0.5), vectors, 0) / scale[None, :]
    excess = jnp.linalg.lstsq(design.weights(idle.T), design.weights(root.T), rcond=float(eps))[0]
    return Inverse(root - matmul(excess.T, idle), null.any())


def inverse_hessian(problem: LinearProblem) -> Inverse:
    """From the Gram matrix when its conditioning lets refinement converge, and by QR when not."""
    ridge = problem.penalty_diagonal(problem.start)
    factor = factorise(problem.design.gram(problem.mass) + jnp.diag(ridge))
    inverse = factor.inverse()
    condition = ((inverse.root * factor.scale[None, :]) ** 2).sum()
    # Unlike cond, a loop of at most one turn stays lazy under vmap.
    return lax.while_loop(
        lambda carry: carry[1],
        lambda _: (_pseudo_inverse(problem, ridge), jnp.array(False)),
        (inverse, condition * problem.eps > 0.01),
    )[0]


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
        inverse = inverse_hessian(problem)

        def refine(state: _State) -> _State:
            theta = state.point.theta - inverse.solve(state.point.gradient)
            point = problem.evaluate(theta, problem.image(theta))
            return _State(point, problem.estimate(point, inverse.solve(point.gradient)))

        outcome = iterate(
            _State(problem.first_point(), jnp.full_like(tol, jnp.inf)),
            refine,
            problem.prover(tol),
            tol=tol,
            max_steps=options.step_limit(30),
            patience=2,
        )
        return problem.solution(outcome, fragile=inverse.is_singular)
