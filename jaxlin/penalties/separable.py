"""Convex penalties with one term for each weight."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import as_number, number
from jaxlin._jax.tracing import is_traced
from jaxlin.data.rows import per_row
from jaxlin.penalties.base import NonSmooth, Penalty, terms


def _require_features(values: Any, count: int) -> Any:
    if np.shape(values) not in ((), (count,)):
        raise ValueError(
            f"a penalty takes one number, or one for each of the {count} features; "
            f"got shape {np.shape(values)}"
        )
    return values


def per_feature(values: Any, w: Array) -> Array:
    # Coordinate descent passes one weight, which has no length.
    values = _require_features(values, len(w)) if np.ndim(values) else values
    return per_row(jnp.asarray(values, jnp.result_type(w, float)), w)


def strengths(penalty: Any, kind: type[l1 | l2], features: int) -> np.ndarray:
    """For each feature, the sum of the concrete strengths of the terms of one kind."""
    own = (vars(term)["strength"] for term in terms(penalty) if type(term) is kind)
    return sum((_require_features(each, features) for each in own), np.zeros(features))


def ridge_strengths(ridges: Any, ones: Array) -> Array:
    """For each feature, the sum of the strengths of L2 terms."""
    return sum((per_feature(each.strength, ones) * ones for each in ridges), 0 * ones)


class l2(Penalty):
    """`strength / 2 * |w|**2`.

    Args:
        strength: one number, or one a feature.

    Example:
        >>> print(jl.penalties.l2(2.0)(jnp.array([3.0, -4.0])))
        25.0
    """

    strength: Any = number("finite and non-negative")
    is_ridge = True

    def __call__(self, w: Array) -> Array:
        return (per_feature(self.strength, w) * w * w).sum() / 2

    def __mul__(self, factor: Any) -> Penalty:
        return l2(factor * self.strength) if self.is_ridge else super().__mul__(factor)


class l1(NonSmooth):
    """`strength * sum(abs(w))`.

    Args:
        strength: one number, or one a feature.

    Example:
        >>> print(jl.penalties.l1(2.0)(jnp.array([3.0, -4.0])))
        14.0
    """

    strength: Any = number("finite and non-negative")

    def __call__(self, w: Array) -> Array:
        return (per_feature(self.strength, w) * w * jnp.sign(w)).sum()

    def prox(self, w: Array, step: Array) -> Array:
        threshold = step * per_feature(self.strength, w)
        return w - jnp.clip(w, -threshold, threshold)

    def face(self, w: Array) -> tuple[Array, Array]:
        kinked, zero = per_feature(self.strength, w) > 0, jnp.zeros_like(w)
        low = jnp.where(kinked & (w >= 0), zero, -jnp.inf)
        return low, jnp.where(kinked & (w <= 0), zero, jnp.inf)


def elastic_net(strength: Any, l1_ratio: Any = 0.5) -> Penalty:
    """`l1(strength * l1_ratio) + l2(strength * (1 - l1_ratio))` (Zou and Hastie 2005).

    Args:
        strength: one number, or one a feature.
        l1_ratio: the share of the strength that goes to the L1 term.

    Returns:
        The sum of the two penalties.

    Example:
        >>> print(jl.penalties.elastic_net(2.0, 0.5)(jnp.array([3.0, -4.0])))
        19.5
    """
    l1_ratio = as_number("l1_ratio", l1_ratio, "between 0 and 1")
    return l1(l1(strength).strength * l1_ratio) + l2(strength) * (1 - l1_ratio)


class bounds(NonSmooth):
    """0 if `lower <= w <= upper`, and infinite if not.

    Args:
        lower: one number, or one a feature.
        upper: one number, or one a feature.

    Example:
        >>> model = jl.linear_model(jl.losses.squared(), jl.penalties.bounds(upper=1.5))
        >>> jl.fit(model, [[0], [1], [2], [3]], [1, 3, 5, 7]).params.w
        array([1.5])
    """

    lower: Any = number("a number or an infinity", default=-np.inf)
    upper: Any = number("a number or an infinity", default=np.inf)
    order = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_traced(self) and np.any(self.lower > self.upper):
            raise ValueError(f"lower must not exceed upper, got {self.lower} and {self.upper}")

    def in_range(self) -> Array:
        return jnp.all(self.lower <= self.upper)

    def __call__(self, w: Array) -> Array:
        return jnp.where((w == self.prox(w, w)).all(), 0, jnp.inf).astype(jnp.result_type(w))

    def prox(self, w: Array, step: Array) -> Array:
        return jnp.clip(w, per_feature(self.lower, w), per_feature(self.upper, w))

    def face(self, w: Array) -> tuple[Array, Array]:
        lower, upper = per_feature(self.lower, w), per_feature(self.upper, w)
        return jnp.where(w >= upper, upper, lower), jnp.where(w <= lower, lower, upper)

    def __mul__(self, factor: Any) -> Self:
        return self


class non_negative(NonSmooth):
    """0 if no weight is negative, and infinite if one is.

    Example:
        >>> print(jl.penalties.non_negative()(jnp.array([3.0, -4.0])))
        inf
    """

    order = 1

    def __call__(self, w: Array) -> Array:
        return bounds(0)(w)

    def prox(self, w: Array, step: Array) -> Array:
        return bounds(0).prox(w, step)

    def face(self, w: Array) -> tuple[Array, Array]:
        return bounds(0).face(w)

    def __mul__(self, factor: Any) -> Self:
        return self
