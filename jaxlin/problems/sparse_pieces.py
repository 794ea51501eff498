"""A piecewise-linear loss under an L1 penalty, whose terms are pieces of further rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin import penalties
from jaxlin._jax.tracing import masked
from jaxlin.data.sparse import require_dense_room
from jaxlin.linalg.design import Design
from jaxlin.penalties.separable import per_feature
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.solution import Solution


class SparsePieces(LinearProblem):
    """After the data's rows come two for each weight, whose scores are that weight and minus it."""

    @staticmethod
    def suits(problem: LinearProblem) -> bool:
        terms = problem.non_smooth.terms if problem.non_smooth else ()
        return problem.piecewise and {*map(type, terms)} == {penalties.l1} and problem.gram_fits

    def __init__(self, whole: LinearProblem) -> None:
        assert whole.non_smooth is not None
        design, (count, width) = whole.design, whole.design.shape
        if design.is_sparse:
            require_dense_room(
                "a piecewise-linear loss with L1 needs a dense X, which", design.shape
            )
        spread, total = design.weights(lax.stop_gradient(whole.spread)), whole.mass.sum()
        spread = jnp.where(spread > 0, spread, 1)
        strength = sum(
            per_feature(vars(term)["strength"], spread) for term in whole.non_smooth.terms
        )
        # No row can pull harder than this, so a greater strength changes nothing.
        steepest = abs(whole.pieces(whole.data.y)[1]).sum(0).max()
        force = jnp.minimum(strength / spread, lax.stop_gradient(2 * steepest * total))
        units = jnp.eye(len(spread), width, dtype=spread.dtype) * spread[:, None]
        rows = design.take(jnp.arange(count)).dense() if design.is_sparse else design.dense()
        self.whole, self.slopes = whole, jnp.tile(force, 2)
        weight = lax.stop_gradient(jnp.minimum(self.slopes / steepest, total))
        self.slopes /= jnp.where(weight > 0, weight, 1)
        longer = Design(jnp.concatenate([rows, units, -units]), design.centre, design.intercept)
        smooth = whole.loss, penalties.Sum(whole.terms), whole.given, whole.classifier, whole.memory
        super().__init__(longer, whole.data, jnp.concatenate([whole.mass, weight]), *smooth)
        self.is_uniform = False

    @property
    def may_be_robust(self) -> bool:
        return False

    @property
    def may_turn_flat(self) -> bool:
        """Under L1 alone, that between copies of a column does."""
        return not self.terms

    def pieces(self, y: Array) -> tuple[Array, Array]:
        offset, slope = self.whole.pieces(y)
        own = jnp.tile(self.slopes / len(slope), (len(slope), 1))
        return jnp.hstack([offset, jnp.zeros_like(own)]), jnp.hstack([slope, own])

    def misfit(self, scores: Array) -> Array:
        count = len(self.whole.mass)
        terms = self.mass[count:] * self.slopes * jnp.maximum(scores[count:], 0)
        return self.whole.misfit(scores[:count]) + terms.sum()

    def snapped(self, theta: Array, active: Array, unit: Array) -> Array:
        """A weight is 0 if it is nearer to that than its multipliers are to their limits."""
        count, features = len(self.whole.mass), len(self.slopes) // 2
        rising, falling = active[0, count:].reshape(2, features)
        size = abs(self.matvec(theta)[count:] * self.slopes)[:features] / unit
        is_zero = (size < 1 - abs(rising - falling)) & (self.mass[count:][:features] > 0)
        return theta.at[:features].set(masked(~is_zero, theta[:features]))

    def concluded(self, solution: Solution) -> Solution:
        return self.whole.concluded(solution)

    def details(self, params: Any, witness: Any) -> None:
        return None
