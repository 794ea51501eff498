"""Forms of `X` other than a plain array."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import Module


class Matrix(Module):
    """A pytree that has `shape`, `dtype`, a length and these methods."""

    ndim, __array_ufunc__ = 2, None

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def dtype(self) -> Any:
        return jax.tree.leaves(self)[0].dtype

    def __len__(self) -> int:
        return self.shape[0]

    def astype(self, dtype: Any) -> Self:
        return jax.tree.map(
            lambda a: a if jnp.issubdtype(a.dtype, jnp.integer) else a.astype(dtype), self
        )

    def rows(self, chosen: Array) -> Array:
        raise NotImplementedError

    def finite_rows(self) -> Array:
        raise NotImplementedError

    def keeping(self, rows: Array) -> Self:
        """With nothing harmful outside the marked rows."""
        raise NotImplementedError


def is_matrix(node: Any) -> bool:
    return isinstance(node, Matrix)


def sample_places(rows: int) -> np.ndarray:
    """Where, from 0 to 1 among the rows in use, to take those whose medians are the centre."""
    count = min(max(rows // 32, 7), 31) | 1
    return (np.arange(count) + 0.5) / count


class Centred(Matrix):
    """A linear model's design, made on the host in the one copy that brings `X` in.

    XLA would make a second, whose fresh pages cost more than a least-squares fit does.
    """

    design: Any
    """`X - centre` and a column of ones, with zeros in the rows of weight 0."""
    centre: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.shape[0], self.design.shape[1] - 1

    def rows(self, chosen: Array) -> Array:
        return jnp.asarray(self.design)[chosen, :-1] + self.centre[None]

    def finite_rows(self) -> Array:
        small = jnp.full(self.design.shape[1], 2.0**-32, self.dtype)
        return jnp.isfinite(jnp.dot(self.design, small))

    def keeping(self, rows: Array) -> Self:
        return self
