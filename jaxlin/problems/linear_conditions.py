"""The optimality conditions of linear problems, for implicit differentiation."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import in_any_fit, masked
from jaxlin.data.rows import per_row
from jaxlin.linalg.cholesky import Inverse, factorise
from jaxlin.linalg.conjugate_gradient import Preconditioner
from jaxlin.linalg.design import Linear
from jaxlin.linalg.normal_equations import inverse_gram
from jaxlin.problems import piecewise_conditions, preconditioners
from jaxlin.problems.base import Optimum
from jaxlin.problems.linear_objective import LinearObjective
from jaxlin.problems.solution import Solution


class _Face(NamedTuple):
    theta: Array
    free: Array


class _LeastNorm(NamedTuple):
    """The weights of least norm lie in the span of the rows, and turn with it."""

    inverse: Any

    def turn(self, problem: LinearObjective, theta: Array) -> Array:
        """Zero, with the derivative that the optimality condition cannot see."""
        ridge = problem.penalty_diagonal(lax.stop_gradient(theta))
        turns = self.inverse.is_singular & ~ridge.any()
        return lax.cond(
            in_any_fit(turns),
            lambda: jnp.where(turns, self._turn(problem, theta), 0),
            lambda: jnp.zeros_like(theta),
        )

    def _turn(self, problem: LinearObjective, theta: Array) -> Array:
        design, mass, theta = lax.stop_gradient((problem.design, problem.mass, theta))

        def weighted_scores(theta: Array) -> Array:
            scores = design.matvec(theta)
            return per_row(mass, scores) * scores

        weights = theta.at[len(design.centre) :].set(0)
        combination = problem.design.rmatvec(weighted_scores(self.inverse.solve(weights)))
        moved = (combination - lax.stop_gradient(combination)).at[len(design.centre) :].set(0)
        return moved - self.inverse.solve(design.rmatvec(weighted_scores(moved)))


class _Masked(NamedTuple):
    inner: Preconditioner
    free: Array

    def solve(self, rhs: Array) -> Array:
        return masked(self.free, self.inner.solve(masked(self.free, rhs)))


class Lifted(NamedTuple):
    """An inverse within the span of the rows. Outside it, only the penalty has curvature."""

    inner: Any
    basis: Any
    outside: Array
    is_singular: bool = True

    @classmethod
    def of(cls, inner: Any, basis: Any, ridge: Array) -> Lifted:
        return cls(inner, basis, jnp.where(ridge[0] > 0, 1 / ridge[0], 0))

    def solve(self, rhs: Array) -> Array:
        rank, features = self.basis.spanning.shape
        along = self.basis.coordinates(rhs[:features])
        solved = self.inner.solve(jnp.concatenate([along, rhs[features:]]))
        w = self.basis.vector(solved[:rank] - self.outside * along) + self.outside * rhs[:features]
        return jnp.concatenate([w, solved[rank:]])


class _Recentred(NamedTuple):
    """The inverse for a design whose centre lies `shift` further on, for one whose does not."""

    inner: Any
    shift: Array

    @property
    def is_singular(self) -> Any:
        return self.inner.is_singular

    def solve(self, rhs: Array) -> Array:
        shift = per_row(jnp.pad(self.shift, (0, 1)), rhs)
        solved = self.inner.solve(rhs - shift * rhs[-1:])
        return solved.at[-1].add(-(shift * solved).sum(0))


class Factored(NamedTuple):
    """The inverse Hessian that a direct solve has made, which its derivative uses again."""

    inverse: Inverse
    basis: Any
    centre: Array

    def for_design(self, problem: LinearObjective) -> Any:
        inverse: Any = self.inverse
        if self.basis is not None:
            inverse = Lifted.of(inverse, self.basis, problem.penalty_diagonal(problem.start))
        design = problem.design
        return _Recentred(inverse, self.centre - design.centre) if design.intercept else inverse


def _inverse(problem: LinearObjective, curvature: Array) -> Any:
    """Of the Hessian of a problem in which each score has that curvature."""
    design, ridge = problem.design, problem.penalty_diagonal(problem.start)
    rows, width = design.shape
    if width > rows + 1 and problem.is_uniform and not design.is_sparse:
        square = design.in_row_space()
        inner = inverse_gram(
            square, curvature, jnp.concatenate([ridge[:rows], ridge[len(design.centre) :]])
        )
        return Lifted.of(inner, square.basis, ridge)
    if not problem.gram_fits:
        return preconditioners.diagonal(design, curvature, ridge)
    if problem.is_least_squares:
        return inverse_gram(design, curvature, ridge)
    return factorise(design.gram(curvature) + problem.penalty_hessian(problem.start))


def optimum(problem: LinearObjective, solution: Solution) -> Optimum:
    theta = problem.start
    if problem.piecewise:
        return piecewise_conditions.optimum(problem, solution.state, partial(_inverse, problem))
    if problem.is_least_squares:
        kept = solution.state
        is_kept = isinstance(kept, Factored)
        inverse = kept.for_design(problem) if is_kept else _inverse(problem, problem.mass)
        least_norm = is_kept or isinstance(inverse, Inverse | Lifted)
        return Optimum(theta, _LeastNorm(inverse) if least_norm else None, inverse)
    free = jnp.ones(theta.shape, bool)
    if problem.non_smooth:
        low, high = problem.non_smooth.face(problem.design.weights(theta))
        free = free.at[: len(low)].set(low < high)
    inverse = problem.inverse_hessian(problem.evaluate(theta, problem.matvec(theta)), free)
    return Optimum(
        theta, _Face(theta, free) if problem.non_smooth else None, _Masked(inverse, free)
    )


def condition(
    problem: LinearObjective, theta: Array, held: Any
) -> tuple[Array, tuple[Linear, Array, Any]]:
    if problem.piecewise:
        return piecewise_conditions.condition(problem, theta, held)
    if isinstance(held, _LeastNorm):
        residual, (_, value, _) = condition(problem, theta, None)
        return residual, (problem.params(theta + held.turn(problem, theta)), value, None)
    if held is not None:
        assert problem.non_smooth is not None
        # A weight at a kink stays there, though the kink itself, if it is a bound, may move.
        non_smooth = held.theta.at[: len(problem.design.centre)].set(
            problem.non_smooth.face(problem.design.weights(held.theta))[0]
        )
        theta = jnp.where(held.free, theta, non_smooth)
    point = problem.evaluate(theta, problem.matvec(theta))
    non_smooth_part, slope = jax.value_and_grad(problem.non_smooth_value)(theta)
    residual = point.gradient if held is None else jnp.where(held.free, point.gradient + slope, 0)
    return residual, (problem.params(theta), point.value + non_smooth_part, None)
