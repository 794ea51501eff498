"""Losses of the residual `y - score`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.module import number
from jaxlin.data.dataset import Data
from jaxlin.losses.base import Loss, PiecewiseLinear


class squared(Loss):
    """`(y - score)**2 / 2`, for one target or many.

    Example:
        >>> print(jl.losses.squared()(jnp.array([0.0, 1.0]), jnp.array([3.0, 1.0])))
        [4.5 0. ]
    """

    likelihood, is_squared, is_steep, is_robust = "scaled", True, True, False
    is_residual = True

    def __call__(self, scores: Array, y: Array) -> Array:
        return (scores - y) ** 2 / 2

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        return data.weights @ data.y

    def normaliser(self, y: Array, dispersion: Array, **extras: Any) -> Array:
        return jnp.log(2 * jnp.pi * dispersion) / 2


class huber(Loss):
    """`r**2 / 2` for a residual `r` within `delta`, and `delta * (abs(r) - delta / 2)` beyond.

    Args:
        delta: the residual at which the loss turns from quadratic to linear, in the units of `y`.

    Example:
        >>> print(jl.losses.huber(1.0)(jnp.zeros(2), jnp.array([0.5, 3.0])))
        [0.125 2.5  ]
    """

    delta: Any = number("finite and positive", default=1.0)

    is_residual = True

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        return "mae", {}

    def __call__(self, scores: Array, y: Array) -> Array:
        residual = scores - y
        # Written through abs and minimum, its second derivative would be wrong at 0.
        inside = jnp.abs(residual) <= self.delta
        return jnp.where(inside, residual**2 / 2, self.delta * (abs(residual) - self.delta / 2))


class quantile(PiecewiseLinear):
    """`max(q * r, (q - 1) * r)` for `r = y - score`: the scores estimate the quantile `q`.

    Args:
        q: strictly between 0 and 1.

    Example:
        >>> print(jl.losses.quantile(0.75)(jnp.zeros(2), jnp.array([-1.0, 1.0])))
        [0.25 0.75]
    """

    q: Any = number("strictly between 0 and 1", default=0.5)

    is_residual = True

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        return "pinball", {"q": self.q}

    def pieces(self, y: Array) -> tuple[Array, Array]:
        slope = jnp.stack([self.q + 0 * y, self.q - 1 + 0 * y])
        return slope * y[None], slope


class epsilon_insensitive(PiecewiseLinear):
    """`max(0, abs(y - score) - epsilon)`.

    Args:
        epsilon: the error that costs nothing, in the units of `y`.

    Example:
        >>> print(jl.losses.epsilon_insensitive(0.5)(jnp.zeros(2), jnp.array([0.25, 2.0])))
        [0.  1.5]
    """

    epsilon: Any = number("finite and non-negative", default=0.1)

    is_residual = True

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        return "mae", {}

    def pieces(self, y: Array) -> tuple[Array, Array]:
        slope = jnp.stack([jnp.ones_like(y), -jnp.ones_like(y)])
        return slope * y[None] - self.epsilon, slope
