"""A per-row loss of linear scores, plus a penalty: its values and derivatives."""

import copy
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin import penalties
from jaxlin._jax.functions import holds_users, taken
from jaxlin._jax.tracing import masked
from jaxlin.data.dataset import Data
from jaxlin.data.offsets import with_offset
from jaxlin.data.products import matmul
from jaxlin.data.rows import filled, per_row
from jaxlin.linalg.design import Design, Linear
from jaxlin.linalg.robust import Bulk
from jaxlin.losses import cross_entropy, declared, has_pieces
from jaxlin.penalties.concave import Relief
from jaxlin.problems.non_smooth import NonSmoothSum
from jaxlin.problems.smooth import Point, SmoothProblem

MOST_SPARSE_GRAM_COLUMNS = 2048


def total_loss(loss: Callable[..., Array], scores: Array, data: Data, mass: Array) -> Array:
    """`sum(mass * loss)`, to which a row of mass 0 adds nothing, in value or in slope."""
    return row_losses(loss, scores, data, mass).sum()


def row_losses(loss: Callable[..., Array], scores: Array, data: Data, mass: Array) -> Array:
    used, y, extras = mass != 0, data.y, taken(loss, data.extras)
    scores = with_offset(scores, data.offset)
    if data.soft_labels is not None and isinstance(loss, cross_entropy):
        loss, y = loss.soft, data.soft_labels
    if data.idle is not None:
        sizes = abs(lax.stop_gradient(loss(scores, y, **extras))).reshape(len(mass), -1).sum(1)
        used |= data.idle & (sizes < jnp.finfo(mass.dtype).max ** 0.5)
        y, extras = filled((y, extras), used)
    values = loss(jnp.where(per_row(used, scores), scores, 0), y, **extras)
    if jnp.shape(values) not in (scores.shape[:1], scores.shape):
        raise ValueError(
            f"a loss must return one value a row, of shape {scores.shape[:1]}, "
            f"but it returned shape {jnp.shape(values)}"
        )
    values = values.astype(mass.dtype).reshape(len(mass), -1).sum(1)
    return jnp.where(used, mass * values, 0)


def hessian_is_cheap(rows: int, parameters: int) -> bool:
    return parameters <= 128 or (parameters <= 1024 and rows * parameters**2 <= 2e9)


class LinearObjective(SmoothProblem):
    """Minimise `sum(mass * loss(design.matvec(theta), y)) + penalty(w)`.

    `value` and `penalty` leave out the penalty's non-smooth terms, which are `non_smooth`.
    """

    is_quadratic = False
    is_held = False
    """Whether a penalty that it does not know of holds the weights."""
    shared_gram: Array | None = None
    """The design's, if many fits take a multiple of it for their first Hessian."""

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
        data = data.less_offset() if declared(loss).is_residual else data
        self.design, self.data, self.mass, self.loss = design, data, mass, loss
        self.classifier, self.memory, self.eps = classifier, memory, jnp.finfo(mass.dtype).eps
        self.cost = design.rows.size * jnp.size(start.b)
        self.piecewise = self.has_delicate_support = has_pieces(loss)
        self.shift_free = self._ignores_shifts(jnp.shape(start.b))
        self._penalise(penalty, start)
        self.outliers = None
        if self.may_be_robust:
            self.bulk = Bulk.of(data.y, mass)
            self.outliers = self.bulk.outliers(data.y)
        if self.non_smooth:
            self.spread = jnp.sqrt(design.rmatvec(mass / mass.sum(), jnp.square))

    def _ignores_shifts(self, shape: tuple[int, ...]) -> Array | bool:
        """Whether adding one number to all of a row's scores leaves its loss, as with softmax."""
        if not (shape and self.classifier):
            return False
        row = self.data.take(jnp.arange(1))
        scores = jnp.cos(jnp.arange(shape[0], dtype=self.mass.dtype))[None]
        slopes = jax.grad(lambda s: total_loss(self.loss, s, row, jnp.ones(1, s.dtype)))(scores)
        return abs(slopes.sum()) < self.eps**0.5 * abs(slopes).sum()

    def _penalise(self, penalty: Any, start: Linear) -> None:
        terms = self.penalty_terms = penalties.split_terms(penalty)
        self.non_smooth = NonSmoothSum.of(terms)
        self.terms = tuple(term for term in terms if not isinstance(term, penalties.NonSmooth))
        self.smooth = not self.piecewise and not self.non_smooth
        self.is_ridge = all(getattr(term, "is_ridge", False) for term in self.terms)
        are_scalar = self.is_ridge and not any(jnp.ndim(term.strength) for term in self.terms)
        self.is_uniform = are_scalar and not self.non_smooth
        self.is_least_squares = self.smooth and self.is_ridge and declared(self.loss).is_squared
        self._start_at(start)

    def _start_at(self, start: Linear) -> None:
        if self.non_smooth:
            start = start._replace(w=self.non_smooth.prox(start.w, self._least_step(start.w)))
        self.given, self.start = start, self.design.to_theta(start)

    def _least_step(self, w: Array) -> Array:
        """At which the prox only makes `w` feasible. A user's may divide by it."""
        is_general = self.non_smooth is not None and self.non_smooth.is_coupled
        return jnp.full_like(w, is_general * float(jnp.finfo(w.dtype).tiny) ** 0.4)

    def starting_at(self, start: Linear) -> Self:
        other = copy.copy(self)
        other._start_at(start)
        return other

    def penalised(self, penalty: Any, start: Linear) -> Self:
        """The same data under another penalty."""
        other = copy.copy(self)
        other._penalise(penalty, start)
        return other

    @property
    def may_be_robust(self) -> bool:
        """Whether an outlier in `y` may add far more to the value than to the gradient."""
        return not self.classifier and declared(self.loss).is_robust

    def worth(self, point: Point) -> Array:
        """The size of the value, without what outliers add to it."""
        if self.outliers is None:
            return abs(point.value)
        rest = jnp.where(self.outliers, 0, self.mass)
        misfit = total_loss(self.loss, point.scores, self.data, rest)
        pulls = abs(point.slopes).reshape(len(rest), -1).sum(1)
        reach = jnp.where(self.outliers, pulls, 0).sum() * self.bulk.deviation
        return jnp.minimum(abs(point.value), abs(misfit + self.penalty(point.theta)) + reach)

    @property
    def hessian_is_cheap(self) -> bool:
        return hessian_is_cheap(len(self.mass), self.start.size)

    @property
    def gram_fits(self) -> bool:
        """Whether a few matrices with a row and a column for each feature fit in memory."""
        if self.design.is_sparse and self.design.shape[1] > MOST_SPARSE_GRAM_COLUMNS:
            return False
        return 4 * self.design.shape[1] ** 2 * self.mass.dtype.itemsize <= self.memory

    def params(self, theta: Array) -> Linear:
        """With no common shift in the mean score, nor in weights that are free to have one."""
        if self.shift_free is not False:
            free = self.shift_free & (not self.terms and not self.non_smooth and not self.is_held)
            theta -= masked(free, theta.mean(1, keepdims=True))
            if self.design.intercept:
                level = matmul(self.rmatvec(self.mass), theta).mean() / self.mass.sum()
                theta = theta.at[-1].add(-masked(self.shift_free, level))
        return self.design.to_params(theta)

    def matvec(self, theta: Array) -> Array:
        return self.design.matvec(theta)

    def rmatvec(self, slopes: Array) -> Array:
        return self.design.rmatvec(slopes)

    def pieces(self, y: Array) -> tuple[Array, Array]:
        """Those of a piecewise-linear loss, for scores that lack the rows' offset."""
        offset, slope = self.loss.pieces(y)
        known = self.data.offset
        return offset if known is None else offset - slope * known.astype(y.dtype)[None], slope

    @property
    def may_turn_flat(self) -> bool:
        """Whether a direction that is curved at first can rightly be flat at the minimum."""
        return False

    def snapped(self, theta: Array, active: Array, unit: Array) -> Array:
        """With the exact zeros that these multipliers of the pieces call for."""
        return theta

    def misfit(self, scores: Array) -> Array:
        return total_loss(self.loss, scores, self.data, self.mass)

    def penalty(self, theta: Array) -> Array:
        return penalties.Sum(self.terms)(self.design.weights(theta)).astype(theta.dtype)

    def non_smooth_value(self, theta: Array) -> Array:
        w = self.design.weights(theta)
        return self.non_smooth(w) if self.non_smooth else jnp.zeros((), theta.dtype)

    def value(self, theta: Array, scores: Array) -> Array:
        return self.misfit(scores) + self.penalty(theta)

    def rise(self, point: Point, theta: Array, scores: Array) -> Array:
        """By how much the objective at `theta` is over that at `point`."""
        non_smooth_part = self.non_smooth_value(theta) - self.non_smooth_value(point.theta)
        if self.outliers is None:
            return self.value(theta, scores) - point.value + non_smooth_part
        old, new = (row_losses(self.loss, s, self.data, self.mass) for s in (point.scores, scores))
        # An outlier's loss may be too large to show its change, which its slope then tells.
        linear = (point.slopes * (scores - point.scores)).reshape(len(old), -1).sum(1)
        hidden = self.outliers & (abs(new - old) < self.eps**0.5 * abs(old))
        misfit = jnp.where(hidden, linear, new - old).sum()
        return misfit + self.penalty(theta) - self.penalty(point.theta) + non_smooth_part

    def hvp(self, scores: Array, along: Array) -> Array:
        """Each row's second derivative times its entry of `along`."""
        return jax.jvp(jax.grad(self.misfit), (scores,), (along,))[1]

    def penalty_slope(self, theta: Array) -> Array:
        if self.is_ridge:  # Autodiff would take several times as long to trace.
            return per_row(self.penalty_diagonal(theta), theta) * theta
        return jax.grad(self.penalty)(theta)

    def penalty_diagonal(self, theta: Array) -> Array:
        """The penalty's curvature for each row of `theta`: exact if it is a sum over weights."""
        if self.is_ridge:
            features = len(self.design.weights(theta))
            ridge = penalties.ridge_strengths(self.terms, jnp.ones(features, theta.dtype))
            return jnp.pad(ridge, (0, len(theta) - features))
        diagonal = jax.jvp(self.penalty_slope, (theta,), (jnp.ones_like(theta),))[1]
        return jnp.abs(diagonal).reshape(len(theta), -1).mean(1)

    def convex_part(self) -> Self:
        """Without concave terms, whose tangents lie above them and so stand in for them."""
        terms = tuple(term for term in self.terms if not isinstance(term, Relief))
        if len(terms) == len(self.terms):
            return self
        other = copy.copy(self)
        other.terms = terms
        return other

    def penalty_hessian(self, theta: Array, rows: Array | None = None) -> Array:
        rows = jnp.arange(len(theta)) if rows is None else rows
        if self.is_ridge:
            return jnp.diag(jnp.repeat(self.penalty_diagonal(theta)[rows], theta[0].size))
        hessian = jax.hessian(lambda some: self.penalty(theta.at[rows].set(some)))(theta[rows])
        return hessian.reshape(theta[rows].size, -1)

    def first_point(self) -> Point:
        """A robust loss has no curvature far from `y`, so a cold start also tries its median."""
        if self.outliers is None or not self.design.intercept:
            return super().first_point()
        median = self.bulk.centre
        scores = self.matvec(self.start) + self.nudge
        rest = jnp.where(self.outliers, 0, self.mass)
        before, after = (
            total_loss(self.loss, s, self.data, rest) for s in (scores, scores + median[None])
        )
        better = ~self.start.any() & (after < before)
        shift = jnp.where(better, median, 0)
        return self.evaluate(self.start.at[-1].add(shift), scores + shift[None])

    def misfit_in(self, rows: Array, theta: Array, gain: Array) -> Array:
        """`gain` times the misfit of some rows."""
        some = jax.tree.map(lambda array: array[rows], self.data.replace(X=None))
        return total_loss(
            self.loss, self.design.matvec_rows(rows, theta), some, gain * self.mass[rows]
        )

    def shifted_value(self, theta: Array, shifts: Array) -> Array:
        """The value with each of `shifts` added to the intercept."""
        scores = self.matvec(theta)
        return jax.vmap(lambda shift: self.value(theta, scores + shift[None]))(shifts)

    def is_well_posed(self) -> Array | bool:
        if self.non_smooth is None or not holds_users(self.non_smooth):
            return True
        return jnp.stack(lax.stop_gradient(self.non_smooth).probed(self.given.w)).all()
