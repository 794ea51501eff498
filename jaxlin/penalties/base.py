"""What a penalty is, and how penalties add and scale."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.functions import is_users
from jaxlin._jax.module import Module, as_part, definer, number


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
    """A penalty with kinks or constraints, given by its value and its `prox`.

    That is all that a subclass needs, and its `prox` then gets one step for all weights. One that
    is convex, and a sum of one term for each weight, may also define `face`. It then gets a faster
    solver and a step for each weight, and each of its array fields has one entry a feature.

    Example:
        >>> class norm(jl.penalties.NonSmooth):
        ...     def __call__(self, w):
        ...         return jnp.linalg.norm(w)
        ...     def prox(self, w, step):
        ...         return w * (1 - step / jnp.maximum(jnp.linalg.norm(w), step))
        >>> model = jl.linear_model(jl.losses.squared(), norm())
        >>> jl.fit(model, [[0], [1], [2], [3]], [1, 3, 5, 7]).params.w.round(2)
        array([1.2])
    """

    order: ClassVar[int] = 0
    """The proximal map of a sum applies its terms' maps in this order."""

    def prox(self, w: Array, step: Array) -> Array:
        """The `v` that minimises `penalty(v) + sum((v - w)**2 / step) / 2`."""
        raise NotImplementedError

    def face(self, w: Array) -> tuple[Array, Array]:
        """The limits between which each weight can move smoothly; they meet at a kink."""
        raise NotImplementedError

    @property
    def is_coupled(self) -> bool:
        """Whether solvers know it by its value and its `prox` alone."""
        return definer(type(self), "face") is NonSmooth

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

    @property
    def is_coupled(self) -> bool:
        return self.penalty.is_coupled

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
