"""Losses: `loss(scores, y)` gives one value a row, unreduced.

Any function of that form is a loss. The ones here also declare structure that picks a solver,
and the `target` and `link` that `linear_model` uses when it is given none.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._pytree import Module

__all__ = ["Loss", "PiecewiseLinear", "cross_entropy", "hinge", "squared"]


class Loss(Module):
    """Base class of losses that declare structure. Fields of a subclass are pytree leaves."""

    target: ClassVar[str] = "real"

    def __call__(self, scores: Array, y: Array) -> Array:
        raise NotImplementedError


class PiecewiseLinear(Loss):
    """A loss of the form `sum(max(0, offset - slope * score))` over a few pieces."""

    def pieces(self, y: Array) -> tuple[Array, Array]:
        """The offsets and the slopes, each of shape (pieces, rows)."""
        raise NotImplementedError

    def __call__(self, scores: Array, y: Array) -> Array:
        offset, slope = self.pieces(jnp.asarray(y, jnp.result_type(scores)))
        return jax.nn.relu(offset - slope * scores).sum(0)


def _signed(scores: Array, y: Array) -> Array:
    return jnp.where(y > 0, scores, -scores)


class squared(Loss):
    """`(y - score)**2 / 2`, for one target or many."""

    def __call__(self, scores: Array, y: Array) -> Array:
        return (scores - y) ** 2 / 2


class hinge(PiecewiseLinear):
    """`max(0, 1 - y * score)`, with `y` in -1/+1 (or 0/1)."""

    target = "sign"

    def pieces(self, y: Array) -> tuple[Array, Array]:
        one = jnp.ones_like(y)[None]
        return one, _signed(one, y)


class cross_entropy(Loss):
    """`-log P(y)`: logistic for scores (n,) and `y` in 0/1 or -1/+1, softmax for scores (n, K).

    Value and slope keep their relative precision when `P(y)` is near 1, which the usual
    `logsumexp(scores) - scores[y]` does not.
    """

    target = "logit"

    def __call__(self, scores: Array, y: Array) -> Array:
        if jnp.ndim(scores) == jnp.ndim(y):
            return jax.nn.softplus(-_signed(scores, y))
        own = jnp.arange(scores.shape[-1]) == jnp.asarray(y)[..., None]
        scores = jnp.maximum(scores, jnp.finfo(scores.dtype).min / 2)
        lead = scores - jnp.where(own, scores, 0).sum(-1, keepdims=True)
        top = lax.stop_gradient(lead.max(-1))
        others = jnp.where(own, 0, jnp.exp(lead - top[..., None])).sum(-1)
        return top + jnp.log1p(jnp.expm1(-top) + others)

    def link(self, scores: Array) -> Array:
        """Class probabilities, of shape (n, K)."""
        if scores.ndim == 1:
            return jax.nn.sigmoid(jnp.stack([-scores, scores], axis=1))
        return jax.nn.softmax(scores)
