"""Penalties: `penalty(w)` gives one number, for weights in the user's units.

Any smooth function of that form is a penalty. The ones here add with `+`, to each other and to
functions. The intercept is never penalised.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._data import per_row
from jaxlin._pytree import Module, as_part, number

__all__ = ["Penalty", "l2"]


class Penalty(Module):
    """Base class of penalties that add with `+`. Fields of a subclass are pytree leaves."""

    def __call__(self, w: Array) -> Array:
        raise NotImplementedError

    def __add__(self, other: Callable[[Array], Array]) -> "Penalty":
        return Sum((*terms(self), *terms(as_part("a penalty", other))))

    __radd__ = __add__


class Sum(Penalty):
    terms: tuple[Any, ...]

    def __call__(self, w: Array) -> Array:
        return sum((term(w) for term in self.terms), jnp.zeros((), w.dtype))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


def terms(penalty: Any) -> tuple[Any, ...]:
    if penalty is None:
        return ()
    return penalty.terms if isinstance(penalty, Sum) else (penalty,)


def _per_feature(strength: Any, w: Array) -> Array:
    if jnp.shape(strength) not in ((), w.shape[:1]):
        raise ValueError(
            f"a penalty's strength must be one number, or one for each of the {len(w)} features; "
            f"got shape {jnp.shape(strength)}"
        )
    return per_row(jnp.asarray(strength, w.dtype), w)


class l2(Penalty):
    """`strength / 2 * |w|**2`. The strength is one number, or one a feature."""

    strength: Any = number("finite and non-negative")

    def __call__(self, w: Array) -> Array:
        return (_per_feature(self.strength, w) * w * w).sum() / 2
