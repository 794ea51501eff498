"""The multiclass hinge, whose multipliers lie on a simplex for each row."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin import penalties
from jaxlin._jax.tracing import masked, ratio
from jaxlin.data.offsets import with_offset
from jaxlin.linalg.design import Design, Linear
from jaxlin.linalg.projections import onto_simplex
from jaxlin.losses import Loss
from jaxlin.losses.classification import margins
from jaxlin.problems.base import Optimum
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.linear_conditions import Lifted
from jaxlin.problems.piecewise_conditions import Springs, spring
from jaxlin.problems.solution import Solution


def _moved(costs: Array, multipliers: Array, stiffness: Array) -> Array:
    return onto_simplex((multipliers + stiffness * costs).T).T


@jax.custom_jvp
def _envelope(costs: Array, multipliers: Array, stiffness: Array) -> Array:
    moved = _moved(costs, multipliers, stiffness)
    return (moved * costs - (moved - multipliers) ** 2 / (2 * stiffness)).sum(1)


_envelope.defjvps(lambda change, _, *given: (_moved(*given) * change).sum(1), None, None)


class _Smoothed(Loss):
    """The hinge's Moreau envelope about some multipliers."""

    stiffness: Array

    def __call__(self, scores: Array, y: Array, multipliers: Any = None) -> Array:
        return _envelope(margins(scores, y), multipliers, self.stiffness)


def _among(values: Array, tied: Array) -> Array:
    """Less their mean over each row's tied classes, and 0 for the others."""
    count = tied.sum(1, values.dtype, keepdims=True).clip(1)
    return masked(tied, values - masked(tied, values).sum(1, keepdims=True) / count)


class _Tying(Loss):
    """Springs between the tied classes."""

    def __call__(self, scores: Array, y: Array, springs: Any = None) -> Array:
        return (springs * _among(scores, springs > 0) ** 2).sum(1) / 2


class _Held(NamedTuple):
    theta: Array
    multipliers: Array
    tied: Array


class JointHinge(LinearProblem):
    """It has an L2 penalty of one strength."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.smooth, self.has_delicate_support = False, True

    def _with_loss(
        self, loss: Loss, design: Design, theta: Array, mass: Array, **extras: Array
    ) -> LinearProblem:
        """A smooth problem whose parameters are `theta` itself."""
        w = design.weights(theta)
        plain = design.replace(centre=jnp.zeros(len(w), w.dtype), basis=None)
        data = self.data.replace(extras=self.data.extras | extras, idle=None)
        start, penalty = Linear(w, theta[-1] * int(design.intercept)), penalties.Sum(self.terms)
        problem = LinearProblem(plain, data, mass, loss, penalty, start, True, self.memory)
        problem.shift_free = jnp.array(True)
        return problem

    def smoothed(self, theta: Array, multipliers: Array, stiffness: Array) -> LinearProblem:
        return self._with_loss(
            _Smoothed(stiffness), self.design, theta, self.mass, multipliers=multipliers
        )

    def costs(self, theta: Array) -> Array:
        """(rows, classes): the greatest is the row's loss."""
        return margins(with_offset(self.matvec(theta), self.data.offset), self.data.y)

    def moved(self, theta: Array, multipliers: Array, stiffness: Array) -> Array:
        return _moved(self.costs(theta), multipliers, stiffness)

    def own_class(self) -> Array:
        return jax.nn.one_hot(self.data.y, self.start.shape[1], dtype=self.mass.dtype)

    def proof(self, theta: Array, multipliers: Array) -> tuple[Array, Array]:
        """The objective, and the greater of the duality gap and the gradient, both relative."""
        costs, forces = self.costs(theta), self.mass[:, None] * (multipliers - self.own_class())
        objective = jnp.vdot(self.mass, costs.max(1)) + self.penalty(theta)
        # A large C would magnify the rounding of the scores.
        short = jnp.maximum(costs.max(1, keepdims=True) - costs - 16 * self.eps, 0)
        gap = ratio(jnp.vdot(self.mass, (multipliers * short).sum(1)), objective)
        gradient = self.penalty_slope(theta) + self.rmatvec(forces)
        terms = self.term_sizes(abs(forces).mean(1))
        return objective, jnp.maximum(gap, self.imbalance(theta, gradient, terms))

    def optimum(self, solution: Solution) -> Optimum:
        theta, design, used = self.start, self.design, self.mass[:, None] > 0
        worst = jax.nn.one_hot(self.costs(theta).argmax(1), theta.shape[1], dtype=theta.dtype)
        multipliers = jnp.where(used, solution.state, worst)
        tied = (multipliers > 0) & ((multipliers > 0).sum(1, keepdims=True) > 1)
        springs = masked(tied, spring(self))
        is_wide = design.shape[1] > design.shape[0] + 1 and not design.is_sparse
        square = design.in_row_space() if is_wide else design
        zeros = jnp.zeros((square.shape[1], theta.shape[1]), theta.dtype)
        tying = self._with_loss(
            _Tying(), square, zeros, used[:, 0].astype(theta.dtype), springs=springs
        )
        inverse = tying.inverse_hessian(tying.first_point(), jnp.ones(zeros.shape, bool))
        if is_wide:
            inverse = Lifted.of(inverse, square.basis, self.penalty_diagonal(theta))
        point = jnp.concatenate([theta.ravel(), jnp.zeros(tied.size, theta.dtype)])
        return Optimum(
            point, _Held(theta, multipliers, tied), Springs(_Raveled(inverse, theta), springs)
        )

    def condition(self, point: Array, held: _Held) -> tuple[Array, tuple[Linear, Array, Any]]:
        """Tied classes stay tied, and their forces move. The unknowns form a saddle point."""
        theta = point[: held.theta.size].reshape(held.theta.shape)
        change = _among(point[theta.size :].reshape(held.tied.shape), held.tied)
        forces = self.mass[:, None] * (held.multipliers - self.own_class()) + change
        balance, costs = self.penalty_slope(theta) + self.rmatvec(forces), self.costs(theta)
        if self.design.intercept:
            # A trace of curvature settles an intercept that no tie holds.
            balance = balance.at[-1].add(self.eps**0.5 * (theta - held.theta)[-1] * self.mass.sum())
        value = jnp.vdot(self.mass, (held.multipliers * costs).sum(1)) + self.penalty(theta)
        residual = jnp.concatenate([balance.ravel(), _among(costs, held.tied).ravel()])
        return residual, (self.params(theta), value, None)


class _Raveled(NamedTuple):
    inner: Any
    like: Array

    def solve(self, rhs: Array) -> Array:
        return self.inner.solve(rhs.reshape(self.like.shape)).ravel()
