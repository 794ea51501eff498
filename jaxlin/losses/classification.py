"""Losses of labels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.tracing import array_module
from jaxlin.data.dataset import Data
from jaxlin.losses.base import Loss, PiecewiseLinear


def _is_positive(y: Array) -> Array:
    return y if jnp.result_type(y) == jnp.bool_ else y > 0


def _signed(scores: Array, y: Array) -> Array:
    return jnp.where(_is_positive(y), scores, -scores)


def _softplus(x: Array) -> Array:
    """Unlike `jax.nn.softplus`, it shares one exponential with all its derivatives."""
    return jnp.where(x > 0, x, 0) + jnp.log1p(jnp.exp(jnp.where(x > 0, -x, x)))


def _softmax(scores: Any) -> Any:
    """(n, K), from scores with the classes on the first axis, along which NumPy reduces quickly."""
    scores = np.ascontiguousarray(scores)
    powers = np.exp(scores - scores.max(0))
    return np.ascontiguousarray((powers / powers.sum(0)).T)


class squared_hinge(Loss):
    """`max(0, 1 - y * score)**2`, with `y` in -1/+1 (or 0/1).

    Example:
        >>> print(jl.losses.squared_hinge()(jnp.array([2.0, 2.0]), jnp.array([1, -1])))
        [0. 9.]
    """

    target = "sign"

    def __call__(self, scores: Array, y: Array) -> Array:
        return jax.nn.relu(1 - _signed(scores, y)) ** 2


class hinge(PiecewiseLinear):
    """`max(0, 1 - y * score)`, with `y` in -1/+1 (or 0/1).

    Example:
        >>> print(jl.losses.hinge()(jnp.array([2.0, 2.0]), jnp.array([1, -1])))
        [0. 3.]
    """

    target = "sign"

    def pieces(self, y: Array) -> tuple[Array, Array]:
        one = jnp.ones_like(y)[None]
        return one, _signed(one, y)


class cross_entropy(Loss):
    """`-log P(y)`: logistic for scores (n,) and `y` in [0, 1] or -1/+1; else softmax.

    Value and slope keep their relative precision when `P(y)` is near 1, which the usual
    `logsumexp(scores) - scores[y]` does not.

    Example:
        >>> print(jnp.exp(-jl.losses.cross_entropy()(jnp.zeros((1, 4)), jnp.array([2]))))
        [0.25]
    """

    target, likelihood, is_log_odds, is_robust = "logit", "exact", True, False

    def __call__(self, scores: Array, y: Array) -> Array:
        if jnp.ndim(scores) == jnp.ndim(y):
            if not jnp.issubdtype(jnp.result_type(y), jnp.floating):
                return _softplus(-_signed(scores, y))
            share = jnp.where(_is_positive(y), 1 - jnp.asarray(y, jnp.result_type(scores)), 0)
            return _softplus(-_signed(scores, y)) + jnp.where(share > 0, share * scores, 0)
        # XLA vectorises along the last axis, which few classes would not fill.
        scores = jnp.moveaxis(
            jnp.maximum(scores, jnp.finfo(jnp.result_type(scores)).min / 2), -1, 0
        )
        own = jax.nn.one_hot(jnp.asarray(y, "int32"), len(scores), dtype=bool, axis=0)
        lead = scores - jnp.where(own, scores, 0).sum(0, keepdims=True)
        top = lax.stop_gradient(lead.max(0))
        others = jnp.where(own, 0, jnp.exp(lead - top[None])).sum(0)
        return top + jnp.log1p(jnp.expm1(-top) + others)

    def soft(self, scores: Array, probabilities: Array) -> Array:
        """`-sum(probabilities * log P)`, for labels of shape (n, K)."""
        both = jnp.stack([jnp.zeros_like(scores), scores], 1) if scores.ndim == 1 else scores
        return -(probabilities.astype(scores.dtype) * jax.nn.log_softmax(both)).sum(1)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        if shape:
            return np.log(np.bincount(data.y, data.weights, *shape))
        share = data.weights @ np.maximum(data.y, 0)
        return np.log(share / (1 - share))

    def link(self, scores: Array) -> Array:
        """Class probabilities, of shape (n, K)."""
        if array_module(scores) is np:
            return _softmax(
                np.stack([-scores, scores]).clip(max=0) if scores.ndim == 1 else scores.T
            )
        if scores.ndim == 1:
            return jax.nn.sigmoid(jnp.stack([-scores, scores], axis=1))
        return jax.nn.softmax(scores)


def margins(scores: Array, y: Array) -> Array:
    """For each class, by how much its score passes that of the row's own, less a margin of 1."""
    own = jax.nn.one_hot(jnp.asarray(y, "int32"), scores.shape[1], dtype=bool)
    return jnp.where(own, 0, 1 + scores - jnp.where(own, scores, 0).sum(1, keepdims=True))


class joint_hinge(Loss):
    """`max(0, 1 + the best other class's score - the score of y)`: the loss of `crammer_singer`."""

    target = "class"

    def __call__(self, scores: Array, y: Array) -> Array:
        return margins(scores, y).max(1)
