"""Least squares on a tall design, reduced to its Gram matrix: no step reads the rows again."""

import jax.numpy as jnp
from jax import Array

from jaxlin import penalties
from jaxlin._jax.tracing import ratio
from jaxlin.data.products import matmul
from jaxlin.data.rows import per_row
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.smooth import Point


class GramProblem(LinearProblem):
    """The misfit as its expansion about the constant fit. There are no scores."""

    is_quadratic = True

    def __init__(self, full: LinearProblem) -> None:
        parts = full.loss, penalties.Sum(full.penalty_terms), full.given, full.classifier
        super().__init__(full.design, full.data, full.mass, *parts, full.memory)
        self.gram = full.design.gram(full.mass)
        mean = matmul(full.mass, full.data.y) / full.mass.sum() * int(full.design.intercept)
        residuals = mean[None] - full.data.y
        self.origin = jnp.zeros_like(full.start).at[-1].set(mean)
        self.level = matmul(full.mass, residuals**2).sum() / 2
        self.slope = full.design.rmatvec(per_row(full.mass, residuals) * residuals)
        self.total = full.mass.sum()
        self.spread = jnp.sqrt(jnp.diagonal(self.gram) / self.total)

    def matvec(self, theta: Array) -> Array:
        return theta[:0]

    def rmatvec(self, slopes: Array) -> Array:
        return jnp.zeros_like(self.start)

    def _misfit_and_slope(self, theta: Array) -> tuple[Array, Array]:
        offset = theta - self.origin
        bent = matmul(self.gram, offset)
        return self.level + jnp.vdot(offset, self.slope + bent / 2), self.slope + bent

    def value(self, theta: Array, scores: Array) -> Array:
        return self._misfit_and_slope(theta)[0] + self.penalty(theta)

    def evaluate(self, theta: Array, scores: Array) -> Point:
        misfit, slope = self._misfit_and_slope(theta)
        return Point(
            theta, scores, misfit + self.penalty(theta), scores, slope + self.penalty_slope(theta)
        )

    def rise(self, point: Point, theta: Array, scores: Array) -> Array:
        """From the slope, because the misfit of a close fit is lost in the rounding of `level`."""
        move = theta - point.theta
        slope = point.gradient - self.penalty_slope(point.theta) + matmul(self.gram, move) / 2
        before, after = (
            self.penalty(at) + self.non_smooth_value(at) for at in (point.theta, theta)
        )
        return jnp.vdot(move, slope) + after - before

    def shifted_value(self, theta: Array, shifts: Array) -> Array:
        return (
            self.value(theta, theta[:0])
            + self.total * (shifts**2).reshape(len(shifts), -1).sum(1) / 2
        )

    def hessian(self, point: Point, rows: Array | None = None, convex: bool = False) -> Array:
        own = (
            self.gram
            if self.start.ndim == 1
            else jnp.kron(self.gram, jnp.eye(self.start.shape[1], dtype=self.gram.dtype))
        )
        return own + (self.convex_part() if convex else self).penalty_hessian(point.theta)

    def yardstick(self, point: Point) -> Array:
        misfit = jnp.maximum(point.value - self.penalty(point.theta), self.eps * self.level)
        return per_row(self.spread, self.start) * jnp.sqrt(
            2 * misfit * self.total / self.start[0].size
        )

    def optimality(self, point: Point, tol: Array) -> Array:
        rounding = (
            2
            * self.eps
            * self.total
            * per_row(self.spread, self.start)
            * matmul(self.spread, abs(point.theta))[None]
        )
        sizes = self.yardstick(point) + self.held(point.theta) + rounding / tol
        return ratio(jnp.abs(self.residual(point)), sizes).max()
