"""How far LDA shrinks a correlation matrix toward the identity."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin.data.products import matmul
from jaxlin.linalg.cholesky import factorise

_AMPLE_ROWS = 10
"""With this many rows a feature, noise in the matrix costs at most a tenth of the separation."""
_LEAST_SPARE_ROWS = 10


def are_ample(freedom: Any, features: Any) -> Any:
    """Whether so many more rows than classes need no shrinkage."""
    return (freedom >= features) & (freedom >= _AMPLE_ROWS * (features - 1))


def ledoit_wolf(correlation: Array, fourth_moment: Array, rows: Array) -> Array:
    """The shrinkage of least expected error in the matrix (Ledoit and Wolf 2004)."""
    norm = (correlation**2).sum()
    distance, noise = norm - jnp.trace(correlation), (fourth_moment - norm) / rows
    is_clear = distance > noise
    return jnp.where(is_clear, noise / jnp.where(is_clear, distance, 1), 1).clip(0, 1)


def if_it_helps(correlation: Array, between: Array, rows: Array, classes: Array) -> Array:
    """Ledoit and Wolf's shrinkage for normal rows, or 0 if that would separate new rows better.

    It needs only the moments, so a stream makes the same choice.
    """
    fourth_moment = jnp.trace(correlation) ** 2 + 2 * (correlation**2).sum()
    estimate, freedom = ledoit_wolf(correlation, fourth_moment, rows), rows - classes
    S, B = lax.stop_gradient((correlation, between))

    def separation(shrinkage: Array) -> tuple[Array, Array]:
        """The classes' distance on new rows, over their spread; and the rows left to spare."""
        ridge = shrinkage + jnp.finfo(S.dtype).eps ** 0.75
        root = (
            factorise((1 - shrinkage) * S + ridge * jnp.eye(len(S), dtype=S.dtype)).inverse().root
        )
        directions, used = matmul(root.T, matmul(root, B.T)), (matmul(root, S) * root).sum()
        # The directions have adapted to the training rows, whose spread so understates the truth.
        spare = freedom - (1 - shrinkage) * used
        optimism = freedom / spare.clip(1)
        distance = jnp.vdot(B.T, directions) - (classes - 1) * used * optimism / freedom
        return distance / (optimism * jnp.sqrt(jnp.vdot(directions, matmul(S, directions)))), spare

    choices = lax.stop_gradient(jnp.stack([0 * estimate, estimate]))
    (plain, shrunk), (spare, _) = jax.vmap(separation)(choices)
    return jnp.where((plain >= shrunk) & (spare >= _LEAST_SPARE_ROWS), 0, estimate)
