"""Penalties: `penalty(w)` gives one number, for weights in the user's units.

Any smooth function of that form is a penalty. The ones here add with `+`, to each other and to
functions, and scale with `*`. The intercept is never penalised.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.functions import is_users
from jaxlin._jax.module import Module, as_number, as_part, number, static
from jaxlin._jax.tracing import Numbers, is_traced
from jaxlin.data.rows import per_row

__all__ = [
    "NonSmooth",
    "Penalty",
    "bounds",
    "elastic_net",
    "group_lasso",
    "l1",
    "l2",
    "non_negative",
]


class Penalty(Module):
    """Base class of penalties that add with `+`. Fields of a subclass are pytree leaves."""

    __array_ufunc__ = None
    formula, staged = ("__call__",), ("__call__", "prox", "face")
    shortcuts = ("is_ridge",)

    is_ridge: ClassVar[bool] = False
    """Whether it is `sum(self.strength * w**2) / 2`."""

    def __call__(self, w: Array) -> Array:
        raise NotImplementedError

    def __add__(self, other: Callable[[Array], Array]) -> Penalty:
        return Sum((*terms(self), *terms(as_part("a penalty", other))))

    def __mul__(self, factor: Any) -> Penalty:
        return Scaled(factor, self)

    def __radd__(self, other: Callable[[Array], Array]) -> Penalty:
        return self + other

    def __rmul__(self, factor: Any) -> Penalty:
        return self * factor


class NonSmooth(Penalty):
    """A convex penalty with kinks, which is a sum of one term for each weight.

    Each array field of a subclass has one entry a feature.
    """

    order: ClassVar[int] = 0
    """The proximal map of a sum applies its terms' maps in this order."""

    def prox(self, w: Array, step: Array) -> Array:
        """The `v` that minimises `penalty(v) + sum((v - w)**2 / step) / 2`."""
        raise NotImplementedError

    def face(self, w: Array) -> tuple[Array, Array]:
        """The limits between which each weight can move smoothly; they meet at a kink."""
        raise NotImplementedError

    def __mul__(self, factor: Any) -> NonSmooth:
        if is_users(self):
            return ScaledNonSmooth(factor, self)
        return self.replace(strength=factor * vars(self)["strength"])


class ScaledNonSmooth(NonSmooth):
    strength: Any = number("finite and non-negative")
    penalty: NonSmooth

    @property
    def order(self) -> int:  # type: ignore[override]
        return self.penalty.order

    def __call__(self, w: Array) -> Array:
        return self.strength * self.penalty(w)

    def prox(self, w: Array, step: Array) -> Array:
        return self.penalty.prox(w, self.strength * step)

    def face(self, w: Array) -> tuple[Array, Array]:
        return self.penalty.face(w)


class Sum(Penalty):
    terms: tuple[Any, ...]

    def __call__(self, w: Array) -> Array:
        return sum((term(w) for term in self.terms), jnp.zeros((), jnp.result_type(w)))

    def __mul__(self, factor: Any) -> Sum:
        scaled = (t * factor if isinstance(t, Penalty) else Scaled(factor, t) for t in self.terms)
        return Sum(tuple(scaled))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


class Scaled(Penalty):
    strength: Any = number("finite and non-negative")
    penalty: Any

    def __call__(self, w: Array) -> Array:
        return self.strength * self.penalty(w)


def terms(penalty: Any) -> tuple[Any, ...]:
    if penalty is None:
        return ()
    return penalty.terms if isinstance(penalty, Sum) else (penalty,)


def _require_features(values: Any, count: int) -> Any:
    if np.shape(values) not in ((), (count,)):
        raise ValueError(
            f"a penalty takes one number, or one for each of the {count} features; "
            f"got shape {np.shape(values)}"
        )
    return values


def _per_feature(values: Any, w: Array) -> Array:
    # Coordinate descent passes one weight, which has no length.
    values = _require_features(values, len(w)) if np.ndim(values) else values
    return per_row(jnp.asarray(values, jnp.result_type(w, float)), w)


def strengths(penalty: Any, kind: type[l1 | l2], features: int) -> np.ndarray:
    """For each feature, the sum of the concrete strengths of the terms of one kind."""
    own = (vars(term)["strength"] for term in terms(penalty) if type(term) is kind)
    return sum((_require_features(each, features) for each in own), np.zeros(features))


def ridge_strengths(ridges: Any, ones: Array) -> Array:
    """For each feature, the sum of the strengths of L2 terms."""
    return sum((_per_feature(each.strength, ones) * ones for each in ridges), 0 * ones)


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
        return (_per_feature(self.strength, w) * w * w).sum() / 2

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
        return (_per_feature(self.strength, w) * w * jnp.sign(w)).sum()

    def prox(self, w: Array, step: Array) -> Array:
        threshold = step * _per_feature(self.strength, w)
        return w - jnp.clip(w, -threshold, threshold)

    def face(self, w: Array) -> tuple[Array, Array]:
        kinked, zero = _per_feature(self.strength, w) > 0, jnp.zeros_like(w)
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
        return jnp.clip(w, _per_feature(self.lower, w), _per_feature(self.upper, w))

    def face(self, w: Array) -> tuple[Array, Array]:
        lower, upper = _per_feature(self.lower, w), _per_feature(self.upper, w)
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


class GroupLasso(NonSmooth):
    strength: Any = number("finite and non-negative")
    size: Array
    group: Numbers
    count: int = static()
    largest: int = static()
    order = 2

    def sums(self, values: Array) -> Array:
        """The sum over each feature's group."""
        by_feature = values.reshape(len(values), -1).sum(1)
        return jax.ops.segment_sum(by_feature, self.group, self.count)[self.group]

    def _norms(self, w: Array) -> Array:
        """The norm of each feature's group."""
        if w.shape[:1] != self.group.shape:
            raise ValueError(f"groups has {len(self.group)} entries, for {len(w)} features")
        squares = self.sums(w * w)
        return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)

    def __call__(self, w: Array) -> Array:
        return (self._norms(w) * self.strength / jnp.sqrt(self.size)).sum()

    def prox(self, w: Array, step: Array) -> Array:
        norms = per_row(self._norms(w), w)
        kept = norms - step * per_row(self.strength * jnp.sqrt(self.size), w)
        return jnp.where(kept > 0, w * kept / jnp.where(kept > 0, norms, 1), 0)

    def face(self, w: Array) -> tuple[Array, Array]:
        moves = per_row((self._norms(w) > 0) | (self.strength == 0), w)
        reach = jnp.where(moves, jnp.inf, jnp.zeros_like(w))
        return -reach, reach

    def __repr__(self) -> str:
        return f"group_lasso({self.count} groups)"


def group_lasso(strength: Any, groups: Any) -> Penalty:
    """`strength * sum(sqrt(size of g) * norm(w[g]))` over the groups (Yuan and Lin 2006).

    Args:
        strength: one number, or one for each group in sorted order.
        groups: each feature's group. A group spans every column of a matrix `w`.

    Returns:
        The penalty, which zeroes whole groups.

    Example:
        >>> print(jl.penalties.group_lasso(1.0, [0, 0, 0, 0])(jnp.array([3.0, -4.0, 0.0, 0.0])))
        10.0
    """
    _, group, sizes = np.unique(np.ravel(groups), return_inverse=True, return_counts=True)
    strength = l1(strength).strength
    if np.shape(strength) not in ((), sizes.shape):
        raise ValueError(f"strength must be one number, or one for each of the {len(sizes)} groups")
    strength = strength[group] if np.ndim(strength) else strength
    size: Any = sizes[group].astype(float)
    return GroupLasso(strength, size, group.astype(np.int32), len(sizes), int(sizes.max()))
