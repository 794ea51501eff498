"""The problem of a linear model: how far a point is from its optimum."""

import copy
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.functions import is_users
from jaxlin._jax.tracing import PyTree, in_any_fit, masked, ratio
from jaxlin.data.rows import per_row
from jaxlin.linalg.design import Linear
from jaxlin.losses import declared
from jaxlin.problems import curvature, linear_conditions, standardised
from jaxlin.problems.audit import audited
from jaxlin.problems.base import Landscape, Optimum
from jaxlin.problems.linear_objective import LinearObjective
from jaxlin.problems.smooth import Point
from jaxlin.problems.solution import Solution


class LinearProblem(LinearObjective):
    """The objective, with its curvature and its optimality conditions."""

    def hessian(self, point: Point, rows: Array | None = None, convex: bool = False) -> Array:
        """Over the given rows of `theta`; if `convex`, with each row's curvature made positive."""
        return curvature.hessian(self, point, rows, convex)

    def early_hessian(self, point: Point, steps: Array) -> Array:
        return curvature.early_hessian(self, point, steps)

    def sharing_gram(self) -> Self:
        """For many fits. XLA drops the product if their solver has no use for it."""
        other = copy.copy(self)
        if self.hessian_is_cheap and not self.is_quadratic:
            other.shared_gram = self.design.gram(self.mass / self.mass.sum())
        return other

    def preconditioner(self, point: Point) -> Any:
        return curvature.preconditioner(self, point)

    def concluded(self, solution: Solution) -> Solution:
        return super().concluded(audited(self, solution))

    def optimum(self, solution: Solution) -> Optimum:
        return linear_conditions.optimum(self, solution)

    def condition(self, point: Array, held: Any) -> tuple[Array, tuple[Linear, Array, Any]]:
        return linear_conditions.condition(self, point, held)

    def landscape(self, moving: Callable[[PyTree], PyTree]) -> Landscape:
        return standardised.landscape(self, *self.design.moments(self.mass), moving(self.given))

    def yardstick(self, point: Point) -> Array:
        """A cheap bound on the size of the terms in each entry of the gradient."""
        pulls = jnp.abs(point.slopes).sum(0, keepdims=True)
        pulls = pulls.mean(keepdims=True) if self.classifier else pulls
        return jnp.broadcast_to(per_row(self.spread, point.theta) * pulls, point.theta.shape)

    def residual(self, point: Point) -> Array:
        """The gradient or, where there are kinks, the least subgradient."""
        if not self.non_smooth:
            return point.gradient
        w, gradient, sizes = map(
            self.design.weights, (point.theta, point.gradient, self.yardstick(point))
        )
        residual = self.non_smooth.residual(
            w, gradient, sizes**2 / (self.worth(point) + self.nudge)
        )
        return point.gradient.at[: len(w)].set(residual)

    def held(self, theta: Array) -> Array:
        """A slope of `tol` times this, against the penalty's curvature, gains `tol**2` of it."""
        held = jnp.sqrt(self.penalty_diagonal(theta) * abs(self.penalty(theta)))
        return per_row(held, theta) + abs(self.penalty_slope(theta))

    def imbalance(self, theta: Array, gradient: Array, terms: Array) -> Array:
        """The largest entry of `gradient`, each relative to the terms that it sums.

        This componentwise measure (Oettli and Prager 1964) is blind to a column's scale, and an
        outlying cell cannot hide the other rows. The floor serves a column whose rows all drop
        out, as does a rare category that holds one class.
        """
        return ratio(abs(gradient), per_row(terms, gradient) + self.held(theta)).max()

    def term_sizes(self, sizes: Array) -> Array:
        floor = per_row(self.design.resolution(), sizes) * sizes.sum(0, keepdims=True)
        return self.design.rmatvec(sizes, jnp.abs) + floor

    def row_sizes(self, point: Point, tol: Array | None) -> Array:
        sizes = jnp.abs(point.slopes)
        if (soft := self.data.soft_labels) is not None:
            # A slope is the difference of two probabilities, which a perfect fit makes 0.
            doubt = (soft * (1 - soft)).mean(1).astype(sizes.dtype)
            return sizes.reshape(len(sizes), -1).mean(1) + self.mass * doubt
        if self.classifier:
            return sizes.reshape(len(sizes), -1).mean(1)
        if tol is None:
            return sizes
        # The residuals of an exact fit are rounding errors, which need not balance.
        rounding = 2 * self.eps * self.design.matvec(jnp.abs(point.theta), jnp.abs) + self.nudge
        return sizes + jnp.abs(self.hvp(point.scores, rounding)) / tol

    def optimality(self, point: Point, tol: Array) -> Array:
        residual, sizes = abs(self.residual(point)), self.row_sizes(point, None)
        bound = self.imbalance(point.theta, residual, self.design.rmatvec(sizes, jnp.abs))

        def with_allowances() -> Array:
            terms = self.term_sizes(self.row_sizes(point, tol))
            return self.imbalance(point.theta, residual, terms)

        # The allowances cost passes over the rows, and are seldom needed.
        return lax.cond(in_any_fit(~(bound <= tol)), with_allowances, lambda: bound)

    def separation_sums(self, point: Point) -> Array:
        """Three sums over the rows: the slopes' size beyond a trace of it, and how many rows would
        lose and gain if the scores grew.
        """
        outward = (point.slopes * point.scores).reshape(len(self.mass), -1).sum(1)
        counts = ((side * outward > 0).sum(dtype=outward.dtype) for side in (1, -1))
        return jnp.stack([abs(point.slopes).sum() - 1e-4 * self.mass.sum(), *counts])

    def are_separated(self, theta: Array, sums: Array) -> Array:
        if not self.classifier or self.non_smooth:
            return jnp.array(False)
        # Cross-entropy never stops falling, even where its slope has underflowed.
        falling = (sums[2] > 0) | declared(self.loss).is_log_odds
        if (soft := self.data.soft_labels) is not None:
            falling &= ((soft.max(1) == 1) | (self.mass == 0)).all()
        return (sums[0] < 0) & (sums[1] == 0) & falling & (self.penalty(theta) == 0)

    def separates(self, point: Point) -> Array:
        if not self.classifier:
            return jnp.array(False)
        return lax.cond(
            in_any_fit(lax.stop_gradient(self.penalty(point.theta)) == 0),
            lambda: self.are_separated(point.theta, self.separation_sums(point)),
            lambda: jnp.array(False),
        )

    def has_kink_near(self, point: Point) -> Array:
        if not is_users(self.loss):
            return jnp.array(False)
        reach = 1e-2 * ratio(self.worth(point), abs(point.slopes).sum())
        first = (jnp.arange(point.scores[0].size) == 0).reshape(point.scores.shape[1:])
        along = masked(jnp.broadcast_to(first, point.scores.shape), reach)
        slopes, bends = jax.vmap(
            lambda side: jax.jvp(jax.grad(self.misfit), (point.scores + side * along,), (along,))
        )(jnp.arange(-1, 2, dtype=reach.dtype))
        # A slope that changes by far more than the curvature accounts for has jumped.
        return (abs(slopes[2] - slopes[0]) > 8 * abs(bends).max(0) + abs(slopes).max() / 100).any()

    def certify(self, theta: Array, tol: Array) -> tuple[Linear, Array, Any, Array]:
        params, value, _, error = super().certify(theta, tol)
        return params, value + self.non_smooth_value(theta), None, error
