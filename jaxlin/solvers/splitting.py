"""A dense quadratic with kinks or bounds, by one factorisation and a fixed number of products.

The method is ADMM (Boyd and others 2011) with a penalty for each variable: small for one that is
expected to stay free, and large for one that is expected to stay on its kink or bound. Once those
guesses hold, a round is nearly a Newton step, however ill-conditioned the quadratic is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import masked, ratio
from jaxlin.data.products import matmul
from jaxlin.linalg.cholesky import Factor

_STEPS, _RELAXATION = 48, 1.7
_SPLIT = 32
"""The penalty of a free variable is this many times under the level, and of a held one over it."""


class Rho(NamedTuple):
    """ADMM's penalty, relative to the quadratic's curvature."""

    level: Array
    floor: Array
    """The least that a variable gets, which rises whenever the factorisation fails."""

    @classmethod
    def first(cls, size: int, dtype: jnp.dtype) -> Rho:
        return cls(jnp.asarray(0.2, dtype), jnp.asarray(size * jnp.finfo(dtype).eps, dtype))

    def each(self, free: Array, held: Array) -> Array:
        """For each variable. One that is neither free nor held is about to leave its kink."""
        share = jnp.where(held, _SPLIT, jnp.where(free, 1 / _SPLIT, 1)).astype(self.level.dtype)
        return jnp.maximum(self.level * share, self.floor)

    def updated(self, found: Round, overshot: Array) -> Rho:
        """A move that overshot calls for a larger penalty, which makes ADMM more cautious."""
        factor = jnp.where(found.failed, 2, jnp.clip(found.balance, 0.2, 5))
        factor = jnp.where(overshot, jnp.maximum(factor, 3), factor)
        floor = jnp.where(
            found.failed, 10 * jnp.maximum(self.floor, self.level / _SPLIT), self.floor
        )
        return Rho(jnp.maximum(factor * self.level, floor), floor)


class Round(NamedTuple):
    move: Array
    multipliers: Array
    """How hard each variable presses on its kink or bound."""
    balance: Array
    """The factor on the penalty that makes variables and multipliers move as far (as in PDLP)."""
    failed: Array
    """If the quadratic is not convex, in which case the move and the multipliers are 0."""


def admm_round(
    H: Array,
    downhill: Array,
    prox: Callable[[Array], Array],
    multipliers: Array,
    rho: Array,
    summed: Array | None = None,
) -> Round:
    """Roughly minimises `d @ H @ d / 2 - downhill @ d + g(d)`, from `d = 0`.

    Args:
        prox: the proximal map of `g`, with steps of `1 / rho`.
        multipliers: a subgradient of `g` at 0.
        summed: marks entries of `d` whose sum should be 0, which holds as the steps converge.
    """
    lower = lax.linalg.cholesky(H + jnp.diag(rho), symmetrize_input=False)
    root = Factor(lower, jnp.ones_like(rho)).inverse().root
    level = None if summed is None else matmul(root, summed.astype(H.dtype))
    if level is not None:
        level *= lax.rsqrt(jnp.maximum(jnp.vdot(level, level), jnp.finfo(H.dtype).tiny))

    def step(_: Array, v: Array) -> Array:
        z = prox(v)
        half = matmul(root, downhill + rho * (2 * z - v))
        half = half if level is None else half - level * jnp.vdot(level, half)
        return v + _RELAXATION * (matmul(half, root) - z)

    v = lax.fori_loop(0, _STEPS, step, multipliers / rho)
    z, failed = prox(v), ~jnp.isfinite(v).all()
    new = rho * (v - z)
    balance = ratio(((new - multipliers) ** 2 / rho).sum(), (z**2 * rho).sum()) ** 0.25
    return Round(masked(~failed, z), masked(~failed, new), balance, failed)
