"""A sparse penalty that is not convex, which solvers take as L1 plus a smooth concave term."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.module import number
from jaxlin.penalties.base import NonSmooth, Penalty, ScaledNonSmooth, terms
from jaxlin.penalties.separable import l1, per_feature


class mcp(NonSmooth):
    """The minimax concave penalty (Zhang 2010): L1 near 0, and flat beyond `gamma * strength`.

    Each weight adds `strength * t - t**2 / (2 * gamma)`, for `t = min(abs(w), gamma * strength)`.
    So it selects like the lasso, and does not shrink large weights. It is not convex: a converged
    fit is a stationary point, which may depend on `init`.

    Args:
        strength: one number, or one a feature.
        gamma: the larger, the nearer to L1. For standardised features 3 is usual.

    Example:
        >>> print(jl.penalties.mcp(1.0, 2.0)(jnp.array([1.0, -5.0])))
        1.75
    """

    strength: Any = number("finite and non-negative")
    gamma: Any = number("finite and positive", default=3.0)

    def __call__(self, w: Array) -> Array:
        return l1(0.0).replace(strength=self.strength)(w) + Relief(1.0, self)(w)

    def prox(self, w: Array, step: Array) -> Array:
        strength, gamma = per_feature(self.strength, w), per_feature(self.gamma, w)
        soft, is_firm = w - jnp.clip(w, -step * strength, step * strength), step < gamma
        firm = jnp.clip(soft / jnp.where(is_firm, 1 - step / gamma, 1), -abs(w), abs(w))
        return jnp.where(is_firm, firm, jnp.where(w * w > step * gamma * strength**2, w, 0))

    def __mul__(self, factor: Any) -> NonSmooth:
        return ScaledNonSmooth(factor, self)


class Relief(Penalty):
    """What `mcp` takes off its L1 term."""

    factor: Any
    of: mcp

    def __call__(self, w: Array) -> Array:
        strength, gamma = per_feature(self.of.strength, w), per_feature(self.of.gamma, w)
        beyond = strength * (abs(w) - gamma * strength / 2)
        return -self.factor * jnp.where(abs(w) <= gamma * strength, w * w / 2 / gamma, beyond).sum()


def split_terms(penalty: Any) -> tuple[Any, ...]:
    """`terms`, with each `mcp` as its two parts."""

    def split(term: Any, factor: Any = 1.0) -> tuple[Any, ...] | None:
        if type(term) is ScaledNonSmooth:
            return split(term.penalty, factor * term.strength)
        if type(term) is not mcp:
            return None
        return l1(0.0).replace(strength=factor * term.strength), Relief(factor, term)

    return tuple(part for term in terms(penalty) for part in split(term) or (term,))
