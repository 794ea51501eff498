"""B-splines, by the recursion of Cox and de Boor."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import as_count, static
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.transform import Transform
from jaxlin.steps.on_columns import OnColumns, on_columns


def _knots(values: Array, used: Array, count: int) -> Array:
    """Even quantiles of the distinct values, which unlike those of all values never coincide."""
    ordered = jnp.sort(jnp.where(used, values, jnp.inf))
    is_new = jnp.pad(ordered[1:] > ordered[:-1], (1, 0)) & (ordered < jnp.inf)
    rank = jnp.cumsum(is_new, dtype="int32")
    where = rank[-1].astype(values.dtype) * jnp.linspace(0, 1, count, dtype=values.dtype)
    below = jnp.minimum(where.astype("int32"), rank[-1])
    low, high = (ordered[jnp.searchsorted(rank, jnp.minimum(below + k, rank[-1]))] for k in (0, 1))
    return low + (high - low) * (where - below.astype(values.dtype))


def _share(part: Array, whole: Array) -> Array:
    return part * jnp.where(whole > 0, 1 / jnp.where(whole > 0, whole, 1), 0)[None]


def _basis(values: Array, knots: Array, degree: int) -> Array:
    """(rows, all B-splines but the first). Past the knots, each goes on along its tangent."""
    inside = jnp.where(
        values < knots[0], knots[0], jnp.where(values > knots[-1], knots[-1], values)
    )
    span = degree + (inside[:, None] >= knots[None, 1:-1]).sum(1, dtype="int32")
    t = knots[np.arange(-degree, len(knots) + degree).clip(0, len(knots) - 1)]

    def at(x: Array) -> Array:
        B = (span[:, None] == jnp.arange(len(t) - 1, dtype="int32")[None]).astype(x.dtype)
        for k in range(1, degree + 1):
            rising = _share(x[:, None] - t[None, : -k - 1], t[k:-1] - t[: -k - 1])
            falling = _share(t[None, k + 1 :] - x[:, None], t[k + 1 :] - t[1:-k])
            B = rising * B[:, :-1] + falling * B[:, 1:]
        return B[:, 1:]

    level, rise = jax.jvp(at, (inside,), (values - inside,))
    return level + rise


class Splines(Transform):
    count: int = static()
    degree: int = static()

    pads = weighs_rows = True

    def bind(self, outline: Outline) -> Self:
        naming = outline.named()
        for name in sorted(naming.categorical.intersection(naming.origins))[:1]:
            raise ValueError(f"splines need numbers, and column {name!r} holds categories")
        return super().bind(outline)

    def width(self, features: int) -> int:
        return features * self.count

    def names(self, given: list[str]) -> list[str]:
        return [f"{name} spline {k + 1}" for name in given for k in range(self.count)]

    def origins(self, given: list[str]) -> list[str]:
        return [name for name in given for _ in range(self.count)]

    def learn(self, data: Data) -> Array:
        count = self.count - self.degree + 2
        return jax.vmap(lambda values: _knots(values, data.counts > 0, count), 1)(data.X)

    def transform(self, params: Array, X: Array) -> Array:
        each = jax.vmap(partial(_basis, degree=self.degree), (1, 0), 1)(dense(X), params)
        return each.reshape(len(each), self.width(len(params)))

    def __repr__(self) -> str:
        return f"splines({self.count}{f', degree={self.degree}' * (self.degree != 3)})"


def splines(n: int, columns: Any = None, *, degree: int = 3) -> OnColumns:
    """`n` B-splines in place of each of some columns, so that a linear model can bend in them.

    The knots are even quantiles of the distinct values in training, from the least to the greatest.
    Beyond those, a fitted curve goes on as a straight line. The first B-spline is left out, since
    with it they would add up to the intercept's column.

    Args:
        n: how many columns each gives, which is the curve's degrees of freedom.
        columns: names or positions; by default all that do not come from categories.
        degree: of the polynomial between two knots. It is lowered to `n`, if that is less.

    Returns:
        A step, whose parameters are the knots, (columns, n - degree + 2).

    Example:
        >>> fit = jl.fit(jl.splines(2, degree=1), [[0], [1], [2]])
        >>> print(fit.transformed_names, fit.transform([[1.5]]))
        ['x0 spline 1', 'x0 spline 2'] [[0.5 0.5]]
    """
    n = as_count("n", n)
    return on_columns(Splines(n, min(as_count("degree", degree), n)), columns)
