"""A per-row loss of linear scores, plus a penalty: the derivatives that solvers need."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin import penalties
from jaxlin._data import Data, per_row
from jaxlin._products import matmul
from jaxlin.design import Design, Linear
from jaxlin.losses import PiecewiseLinear, squared
from jaxlin.solvers import preconditioners
from jaxlin.solvers.base import ratio
from jaxlin.solvers.cholesky import NEGLIGIBLE
from jaxlin.solvers.descent import Landscape
from jaxlin.solvers.smooth import Point, SmoothProblem

_MOST_BLOCKS = 100


def total_loss(loss: Callable[..., Array], scores: Array, data: Data, mass: Array) -> Array:
    """`sum(mass * loss)`, to which a row of mass 0 adds nothing, in value or in slope."""
    used = mass != 0
    values = loss(jnp.where(per_row(used, scores), scores, 0), data.y, **data.extras)
    if jnp.shape(values) not in (scores.shape[:1], scores.shape):
        raise ValueError(
            f"a loss must return one value a row, of shape {scores.shape[:1]}, "
            f"but it returned shape {jnp.shape(values)}"
        )
    values = values.astype(mass.dtype).reshape(len(mass), -1).sum(1)
    return jnp.where(used, mass * values, 0).sum()


class LinearProblem(SmoothProblem):
    """Minimise `sum(mass * loss(design.times(theta), y)) + penalty(w)`."""

    def __init__(
        self,
        design: Design,
        data: Data,
        mass: Array,
        loss: Any,
        penalty: Any,
        start: Linear,
        classifier: bool,
        memory: int,
    ) -> None:
        self.design, self.data, self.mass = design, data, mass
        self.loss, self.terms = loss, penalties.terms(penalty)
        self.classifier, self.memory = classifier, memory
        self.start = design.to_theta(start)
        self.eps = jnp.finfo(mass.dtype).eps
        self.smooth = not isinstance(loss, PiecewiseLinear)
        self.is_ridge = all(isinstance(term, penalties.l2) for term in self.terms)
        self.is_least_squares = self.is_ridge and isinstance(loss, squared)

    @property
    def gram_fits(self) -> bool:
        """Whether a few matrices with a row and a column for each feature fit in memory."""
        return 4 * self.design.shape[1] ** 2 * self.mass.dtype.itemsize <= self.memory

    def params(self, theta: Array) -> Linear:
        return self.design.to_params(theta)

    def image(self, theta: Array) -> Array:
        return self.design.times(theta)

    def pull(self, slopes: Array) -> Array:
        return self.design.pull(slopes)

    def misfit(self, scores: Array) -> Array:
        return total_loss(self.loss, scores, self.data, self.mass)

    def penalty(self, theta: Array) -> Array:
        value = penalties.Sum(self.terms)(self.design.weights(theta))
        return value.astype(theta.dtype)

    def value(self, theta: Array, scores: Array) -> Array:
        return self.misfit(scores) + self.penalty(theta)

    def bend(self, scores: Array, along: Array) -> Array:
        """Each row's second derivative times its entry of `along`."""
        return jax.jvp(jax.grad(self.misfit), (scores,), (along,))[1]

    def penalty_diagonal(self, theta: Array) -> Array:
        """The penalty's curvature for each row of `theta`: exact if it is a sum over weights."""
        diagonal = jax.jvp(jax.grad(self.penalty), (theta,), (jnp.ones_like(theta),))[1]
        return jnp.abs(diagonal).reshape(len(theta), -1).mean(1)

    def penalty_hessian(self, theta: Array) -> Array:
        if self.is_ridge:
            return jnp.diag(jnp.repeat(self.penalty_diagonal(theta), theta[0].size))
        return jax.hessian(self.penalty)(theta).reshape(theta.size, theta.size)

    def _floored(self, curvature: Array, slopes: Array, point: Point) -> Array:
        """Gives a little curvature to rows on a straight stretch of the loss, such as Huber's."""
        pull = jnp.abs(point.slopes).sum()
        floor = 1e-4 * jnp.abs(slopes) * ratio(pull, jnp.abs(point.value) + self.eps * pull)
        return jnp.where(jnp.abs(curvature) < floor, floor, curvature)

    def hessian(self, point: Point) -> Array:
        theta, scores = point.theta, point.scores
        if scores.ndim == 1:
            curvature = self._floored(self.bend(scores, jnp.ones_like(scores)), point.slopes, point)
            return self.design.gram(curvature) + self.penalty_hessian(theta)

        def against(k: Array) -> Array:
            own = jnp.broadcast_to(jnp.arange(scores.shape[1]) == k, scores.shape)
            curvature = self.bend(scores, own.astype(scores.dtype))
            curvature = jnp.where(own, self._floored(curvature, point.slopes, point), curvature)
            return jax.vmap(self.design.gram, 1)(curvature)

        blocks = lax.map(against, jnp.arange(scores.shape[1]))
        blocks += self._shift_curvature(point, blocks)[None, None]
        hessian = blocks.transpose(2, 0, 3, 1).reshape(theta.size, theta.size)
        return hessian + self.penalty_hessian(theta)

    def _shift_free(self, point: Point) -> Array:
        """Whether the loss ignores a shift of all of a row's scores, as softmax does."""
        if point.scores.ndim == 1 or not self.classifier:
            return jnp.array(False)
        drift = jnp.abs(point.slopes.sum(1)).sum()
        return drift <= self.eps**0.5 * jnp.abs(point.slopes).sum()

    def _shift_curvature(self, point: Point, blocks: Array) -> Array:
        """Curvature along a free shift that no penalty holds, which keeps it at rest."""
        own = jnp.einsum("kkjj->kj", blocks).mean(0)
        unheld = self.penalty_diagonal(point.theta) <= 2 * NEGLIGIBLE * self.eps * own
        return jnp.diag(jnp.where(unheld & self._shift_free(point), own / len(blocks), 0))

    def _own_curvatures(self, point: Point, each: bool) -> Array:
        """Each row's curvature in each score alone, (n, K), or their mean, (n, 1)."""
        n, count = len(self.mass), point.scores[0].size
        index = jnp.arange(count, dtype=self.mass.dtype)[None, :]

        def along(probe: Array) -> Array:
            probe = jnp.broadcast_to(probe, (n, count))
            bent = self.bend(point.scores, probe.reshape(point.scores.shape))
            return jnp.abs((probe * bent.reshape(n, count)).sum(1))

        slopes = jnp.abs(point.slopes).reshape(n, count)
        if each or count == 1:
            curvatures = lax.map(lambda k: along((index == k).astype(index.dtype)), index[0]).T
            return self._floored(curvatures, slopes, point)
        # Over the rows these cosines are orthogonal, so one product gives the mean diagonal.
        angle = 2.399963 * jnp.arange(n, dtype=index.dtype)[:, None]
        mean = 2 * along(jnp.cos(angle * (index + 1))) / count
        return self._floored(mean, slopes.mean(1), point)[:, None]

    def preconditioner(self, point: Point) -> Any:
        (n, width), count = self.design.shape, point.scores[0].size
        ridge = self.penalty_diagonal(point.theta)
        if not self.gram_fits or width > n:
            curvature = self._own_curvatures(point, each=False)[:, 0]
            return preconditioners.diagonal(self.design, curvature, ridge)
        each = count <= _MOST_BLOCKS and 2 * count * width**2 * ridge.dtype.itemsize <= self.memory
        curvatures = self._own_curvatures(point, each)
        inverses = preconditioners.block_inverses(self.design, curvatures, ridge)
        held = ridge > 2 * NEGLIGIBLE * self.eps * self.design.pull(curvatures.mean(1), jnp.square)
        shift_free = self._shift_free(point) & self.is_ridge
        return preconditioners.Blocks(inverses, shift_free, jnp.where(held, 1 / ridge, 0))

    def imbalance(self, theta: Array, gradient: Array, sizes: Array) -> Array:
        """The largest entry of `gradient`, each relative to the terms that it sums.

        This componentwise measure (Oettli and Prager 1964) is blind to a column's scale, and an
        outlying cell cannot hide the other rows. The floor serves a column whose rows all drop
        out, as does a rare category that holds one class.
        """
        floor = per_row(self.design.resolution(self.mass), sizes) * sizes.sum(0, keepdims=True)
        terms = per_row(self.design.pull(sizes, jnp.abs) + floor, gradient)
        # Against a penalty's curvature, a slope this small can gain only tol**2 of the penalty.
        held = per_row(jnp.sqrt(self.penalty_diagonal(theta) * abs(self.penalty(theta))), gradient)
        return ratio(abs(gradient), terms + held + abs(jax.grad(self.penalty)(theta))).max()

    def optimality(self, point: Point, tol: Array) -> Array:
        sizes = jnp.abs(point.slopes)
        if self.classifier:
            sizes = sizes.reshape(len(sizes), -1).mean(1)
        else:
            # The residuals of an exact fit are rounding errors, which need not balance.
            rounding = 2 * self.eps * self.design.times(jnp.abs(point.theta), jnp.abs) + self.nudge
            sizes += jnp.abs(self.bend(point.scores, rounding)) / tol
        return self.imbalance(point.theta, point.gradient, sizes)

    def separates(self, point: Point) -> Array:
        if not self.classifier:
            return jnp.array(False)
        outward = (point.slopes * point.scores).reshape(len(self.mass), -1).sum(1)
        spent = jnp.abs(point.slopes).sum() < 1e-4 * self.mass.sum()
        return spent & (self.penalty(point.theta) == 0) & (outward.max() <= 0) & (outward.min() < 0)

    def landscape(self) -> Landscape:
        """The mean loss as a function of the weights of standardised features."""
        design, unit = self.design, lax.stop_gradient(self.mass.sum())
        mean, variance = lax.stop_gradient(design.moments(self.mass))
        ridge = lax.stop_gradient(design.weights(self.penalty_diagonal(self.start)) / unit)
        scale = per_row(jnp.sqrt(jnp.where(variance + ridge > 0, variance + ridge, 1)), self.start)

        def theta(x: Linear) -> Array:
            w = x.w / scale
            return jnp.concatenate([w, (x.b - matmul(mean, w))[None]]) if design.intercept else w

        def value(x: Linear, rows: Array | None, gain: Array) -> Array:
            if rows is None:
                return self.value(theta(x), self.image(theta(x))) / unit
            scores = design.take(rows).times(theta(x))
            misfit = total_loss(self.loss, scores, self.data.take(rows), gain * self.mass[rows])
            return (misfit + self.penalty(theta(x))) / unit

        w = design.weights(self.start)
        start = Linear(w * scale, (self.start[-1] + matmul(mean, w)) * design.intercept)
        return Landscape(start, value, theta, unit, self.mass > 0, row_cost=self.start.size)
