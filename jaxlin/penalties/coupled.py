"""Convex penalties whose terms each hold several weights."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import number
from jaxlin._jax.tracing import is_traced
from jaxlin.data.rows import per_row
from jaxlin.linalg.projections import onto_simplex, shrunk_spectrum, taut_string
from jaxlin.penalties.base import NonSmooth


def _each(name: str, strength: Any, count: int, what: str, w: Array) -> Array:
    if jnp.shape(strength) not in ((), (count,)):
        raise ValueError(
            f"{name} takes one number, or one for each of the {count} {what}; "
            f"got shape {jnp.shape(strength)}"
        )
    return jnp.broadcast_to(jnp.asarray(strength, jnp.result_type(w, float)), count)


def _by_column(function: Callable[[Array], Array], w: Array) -> Array:
    return jax.vmap(function, 1, 1)(w.reshape(len(w), -1)).reshape(w.shape)


class total_variation(NonSmooth):
    """`sum(strength * abs(diff(w)))` along the features: the fused lasso.

    Neighbours that it fuses are exactly equal. It adds to an `l1` or `bounds` of single numbers.

    Args:
        strength: one number, or one for each pair of neighbours.

    Example:
        >>> print(jl.penalties.total_variation(1.0).prox(jnp.array([0.0, 1.0, 6.0]), 1.0))
        [1. 1. 5.]
    """

    strength: Any = number("finite and non-negative")
    order = -1

    def _strengths(self, w: Array) -> Array:
        return _each("total_variation", self.strength, len(w) - 1, "pairs of neighbours", w)

    def __call__(self, w: Array) -> Array:
        jumps = jnp.diff(w, axis=0)
        return (per_row(self._strengths(w), jumps) * jumps * jnp.sign(jumps)).sum()

    def prox(self, w: Array, step: Array) -> Array:
        reach = step * self._strengths(w)
        return _by_column(lambda column: taut_string(column, reach, reach), w)


class slope(NonSmooth):
    """`sum(strength * sorted abs(w))`, from the largest weight down (Bogdan and others 2015).

    It selects like the lasso, and gives weights of nearly equal size exactly the same.

    Args:
        strength: one for each feature, which must not rise. Each column of a matrix is sorted
            apart.

    Example:
        >>> print(jl.penalties.slope([2.0, 1.0])(jnp.array([3.0, -4.0])))
        11.0
    """

    strength: Any = number("finite and non-negative")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_traced(self):
            for place in np.flatnonzero(np.diff(np.ravel(self.strength)) > 0)[:1]:
                raise ValueError(
                    f"the strengths of slope must not rise, as they do from entry {place} "
                    "to the next"
                )

    def in_range(self) -> Array:
        return super().in_range() & (jnp.diff(jnp.ravel(self.strength)) <= 0).all()

    def __call__(self, w: Array) -> Array:
        strengths = _each("slope", self.strength, len(w), "features", w)
        return (per_row(strengths[::-1], w) * jnp.sort(w * jnp.sign(w), 0)).sum()

    def prox(self, w: Array, step: Array) -> Array:
        pulls = step * _each("slope", self.strength, len(w), "features", w)

        def one(column: Array) -> Array:
            order = jnp.argsort(-abs(column))
            sizes = taut_string(abs(column)[order] - pulls, 0 * pulls[1:], None)
            return jnp.sign(column) * jnp.zeros_like(column).at[order].set(jax.nn.relu(sizes))

        return _by_column(one, w)


class nuclear(NonSmooth):
    """`strength` times the sum of the singular values of `w`, which lowers its rank.

    With the squared loss and many targets, that is reduced-rank regression.

    Args:
        strength: one number.

    Example:
        >>> print(jl.penalties.nuclear(2.0)(jnp.array([[3.0, 0.0], [0.0, -4.0]])))
        14.0
    """

    strength: Any = number("finite and non-negative")

    def _strength(self, w: Array) -> Array:
        return _each("nuclear", self.strength, 1, "matrix", w)[0]

    def __call__(self, w: Array) -> Array:
        return self._strength(w) * jnp.linalg.svd(w.reshape(len(w), -1), compute_uv=False).sum()

    def prox(self, w: Array, step: Array) -> Array:
        W, by = w.reshape(len(w), -1), step * self._strength(w)
        shrunk = shrunk_spectrum(W, by) if len(W) >= W.shape[1] else shrunk_spectrum(W.T, by).T
        return shrunk.reshape(w.shape)


class simplex(NonSmooth):
    """0 if the weights are non-negative and add up to `total`, to within rounding; else infinite.

    Args:
        total: what the weights of each score add up to.

    Example:
        >>> print(jl.penalties.simplex().prox(jnp.array([1.0, 0.5, -1.0]), 1.0))
        [0.75 0.25 0.  ]
    """

    total: Any = number("finite and positive", default=1.0)

    def __call__(self, w: Array) -> Array:
        is_near = abs(w.sum(0) - self.total) <= jnp.finfo(w.dtype).eps ** 0.5 * self.total
        return jnp.where(is_near.all() & (w >= 0).all(), 0, jnp.inf).astype(w.dtype)

    def prox(self, w: Array, step: Array) -> Array:
        return onto_simplex(w, jnp.asarray(self.total, w.dtype))

    def __mul__(self, factor: Any) -> Self:
        return self
