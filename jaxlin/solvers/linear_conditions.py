"""The optimality conditions of linear problems, for implicit differentiation."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._products import matmul
from jaxlin.design import Linear
from jaxlin.solvers import preconditioners
from jaxlin.solvers.base import Solution
from jaxlin.solvers.cholesky import factorise
from jaxlin.solvers.implicit import Optimum
from jaxlin.solvers.normal_equations import inverse_gram

if TYPE_CHECKING:
    from jaxlin.solvers.linear_problem import LinearProblem


class Barrier(NamedTuple):
    """Each piece's multiplier, and its rate of change with the piece's shortfall."""

    active: Array
    stiffness: Array
    on_kink: Array
    shortfall: Array | None = None


class Multipliers(NamedTuple):
    """The interior point's witness: for each piece, its multiplier in [0, 1] and its shortfall."""

    active: Array
    shortfall: Array


class _Face(NamedTuple):
    theta: Array
    free: Array


class _Masked(NamedTuple):
    inner: Any
    free: Array

    def solve(self, rhs: Array) -> Array:
        return self.free * self.inner.solve(self.free * rhs)


class _Lifted(NamedTuple):
    """An inverse within the span of the rows. Outside it, only the penalty has curvature."""

    inner: Any
    basis: Any
    outside: Array

    def solve(self, rhs: Array) -> Array:
        features, rank = self.basis.shape
        along = matmul(self.basis.T, rhs[:features])
        solved = self.inner.solve(jnp.concatenate([along, rhs[features:]]))
        w = matmul(self.basis, solved[:rank] - self.outside * along) + self.outside * rhs[:features]
        return jnp.concatenate([w, solved[rank:]])


def _inverse(problem: "LinearProblem", curvature: Array) -> Any:
    """Of the Hessian of a problem in which each score has that curvature."""
    design, ridge = problem.design, problem.penalty_diagonal(problem.start)
    rows, width = design.shape
    if width > rows + 1 and problem.is_uniform and not design.is_sparse:
        square = design.in_row_space()
        inner = inverse_gram(
            square, curvature, jnp.concatenate([ridge[:rows], ridge[len(design.centre) :]])
        )
        return _Lifted(inner, square.basis, jnp.where(ridge[0] > 0, 1 / ridge[0], 0))
    if not problem.gram_fits:
        return preconditioners.diagonal(design, curvature, ridge)
    if problem.is_least_squares:
        return inverse_gram(design, curvature, ridge)
    return factorise(design.gram(curvature) + problem.penalty_hessian(problem.start))


def _sharpened(problem: "LinearProblem", barrier: Barrier, shortfall: Array) -> Barrier:
    """Holds the pieces on a kink there with springs, `eps**-0.5` times as stiff as the penalty.

    The others keep a trace of their stiffness, which settles what nothing else does, such as the
    intercept of an SVM with no free support vector.
    """
    mass, variance = problem.mass, problem.design.moments(problem.mass)[1]
    ease = variance / problem.design.weights(problem.penalty_diagonal(problem.start))
    ease = jnp.where((ease > 0) & (ease < jnp.inf), ease, jnp.nan)
    least = jnp.fmax(jnp.nanmin(ease), jnp.fmin(jnp.nanmax(ease), 1 / mass.sum()) / 100)
    spring = problem.eps**-0.5 / least / jnp.where(mass > 0, mass, 1)[None]
    on_kink = barrier.on_kink
    return Barrier(
        barrier.active,
        jnp.where(on_kink, spring, problem.eps**0.5 * barrier.stiffness),
        on_kink,
        shortfall,
    )


def optimum(problem: "LinearProblem", solution: Solution) -> Optimum:
    theta = problem.start
    if problem.piecewise:
        offset, slope = problem.loss.pieces(problem.data.y)
        barrier = _sharpened(problem, solution.state, offset - slope * problem.image(theta)[None])
        return Optimum(
            theta, barrier, _inverse(problem, problem.mass * (slope**2 * barrier.stiffness).sum(0))
        )
    if problem.is_least_squares:
        return Optimum(theta, None, _inverse(problem, problem.mass))
    free = jnp.ones(theta.shape, bool)
    if problem.kinks:
        low, high = problem.kinks.face(problem.design.weights(theta))
        free = free.at[: len(low)].set(low < high)
    inverse = problem.inverse_hessian(problem.evaluate(theta, problem.image(theta)), free)
    return Optimum(theta, _Face(theta, free) if problem.kinks else None, _Masked(inverse, free))


def condition(
    problem: "LinearProblem", theta: Array, held: Any
) -> tuple[Array, tuple[Linear, Array, Any]]:
    if isinstance(held, Barrier):
        # Rows on a kink are so stiff that they stay there; the others keep their multipliers.
        scores, (offset, slope) = problem.image(theta), problem.loss.pieces(problem.data.y)
        shortfall = offset - slope * scores[None]
        active = held.active + held.stiffness * (shortfall - held.shortfall)
        residual = problem.penalty_slope(theta) - problem.pull(
            problem.mass * (slope * active).sum(0)
        )
        value = jnp.vdot(problem.mass, (held.active * shortfall).sum(0)) + problem.penalty(theta)
        return residual, (problem.params(theta), value, Multipliers(active, shortfall))
    if held is not None:
        assert problem.kinks is not None
        # A weight at a kink stays there, though the kink itself, if it is a bound, may move.
        kinks = held.theta.at[: len(problem.design.centre)].set(
            problem.kinks.face(problem.design.weights(held.theta))[0]
        )
        theta = jnp.where(held.free, theta, kinks)
    point = problem.evaluate(theta, problem.image(theta))
    rough, slope = jax.value_and_grad(problem.rough)(theta)
    residual = point.gradient if held is None else jnp.where(held.free, point.gradient + slope, 0)
    return residual, (problem.params(theta), point.value + rough, None)
