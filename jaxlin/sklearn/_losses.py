"""The losses that scikit-learn has and `jaxlin.losses` lacks. Labels are -1 or +1."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxlin as jl


class identity_tweedie(jl.losses.Loss):
    power: Any = jl.number("finite")

    def __call__(self, scores: Array, y: Array) -> Array:
        # A row of weight 0 has a score of 0.
        return jl.losses.tweedie(self.power)(jnp.log(jnp.where(scores == 0, 1e-10, scores)), y)


class squared_epsilon_insensitive(jl.losses.Loss):
    epsilon: Any = jl.number("finite and non-negative")

    is_residual, is_robust = True, False

    def __call__(self, scores: Array, y: Array) -> Array:
        return jax.nn.relu(abs(scores - y) - self.epsilon) ** 2


class modified_huber(jl.losses.Loss):
    target = "sign"

    def __call__(self, scores: Array, y: Array) -> Array:
        return jnp.where(y * scores < -1, -4 * y * scores, jax.nn.relu(1 - y * scores) ** 2)
