"""Kernels: `kernel(A, B)` gives the matrix of `k(a, b)` over the rows of `A` and of `B`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._data import Data
from jaxlin._products import matmul
from jaxlin._pytree import Module, as_part, in_any_fit, number, part, static

__all__ = ["Kernel", "linear", "polynomial", "rbf"]


class Kernel(Module):
    """Base class of kernels. A subclass defines `pairwise`; its fields are pytree leaves."""

    def pairwise(self, A: Any, B: Any) -> Array:
        """The (len(A), len(B)) matrix between two results of `embed`."""
        raise NotImplementedError

    def embed(self, X: Array, origin: Array) -> Any:
        """Whatever is worth computing once for each row, as a pytree of row-wise arrays.

        `origin` is a typical row, which a kernel may subtract to keep its precision.
        """
        return X

    def shift(self, embedded: Any, origin: Array) -> Array:
        """What each row's coefficient adds to the intercept because `embed` moved the origin."""
        return jnp.zeros(len(jax.tree.leaves(embedded)[0]), origin.dtype)

    def __call__(self, A: Array, B: Array) -> Array:
        A, B = jnp.asarray(A) * 1.0, jnp.asarray(B) * 1.0
        origin = Data(B, None).centre()
        return self.pairwise(self.embed(A, origin), self.embed(B, origin))


class Plain(Kernel):
    """A function `k(a, b)` of two rows."""

    function: Callable[[Array, Array], Array] = part()

    def pairwise(self, A: Array, B: Array) -> Array:
        matrix = jax.vmap(jax.vmap(self.function, (None, 0)), (0, None))(A, B)
        if matrix.ndim != 2:
            raise ValueError(
                f"a kernel k(a, b) must return one number, got shape {matrix.shape[2:]}"
            )
        return matrix.astype(A.dtype)

    def __repr__(self) -> str:
        return repr(self.function)


def as_kernel(kernel: Any) -> Kernel:
    return kernel if isinstance(kernel, Kernel) else Plain(as_part("kernel", kernel))


class linear(Kernel):
    """`a @ b`."""

    def embed(self, X: Array, origin: Array) -> Array:
        return X - origin

    def pairwise(self, A: Array, B: Array) -> Array:
        return matmul(A, B.T)

    def shift(self, embedded: Array, origin: Array) -> Array:
        return matmul(embedded, origin)

    def __call__(self, A: Array, B: Array) -> Array:
        return self.pairwise(jnp.asarray(A) * 1.0, jnp.asarray(B) * 1.0)


class polynomial(Kernel):
    """`(gamma * a @ b + coef0) ** degree`."""

    degree: int = static(default=3)
    gamma: Any = number("finite and positive", default=1.0)
    coef0: Any = number("finite", default=1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.degree != int(self.degree) or self.degree < 1:
            raise ValueError(f"degree must be a positive integer, got {self.degree}")

    def pairwise(self, A: Array, B: Array) -> Array:
        return (self.gamma * matmul(A, B.T) + self.coef0) ** int(self.degree)


class _Scaled(NamedTuple):
    rows: Array
    norms: Array


class rbf(Kernel):
    """`exp(-gamma * |a - b|**2)`. `gamma` is one number, or one a feature."""

    gamma: Any = number("finite and positive")

    def embed(self, X: Array, origin: Array) -> _Scaled:
        if jnp.shape(self.gamma) not in ((), X.shape[1:]):
            raise ValueError(
                f"gamma must be one number, or one for each of the {X.shape[1]} features; "
                f"got shape {jnp.shape(self.gamma)}"
            )
        rows = (X - origin) * jnp.sqrt(2 * jnp.asarray(self.gamma, X.dtype))
        return _Scaled(rows, (rows * rows).sum(1) / 2)

    def pairwise(self, A: _Scaled, B: _Scaled) -> Array:
        def expanded() -> Array:
            exponent = matmul(A.rows, B.rows.T) - A.norms[:, None] - B.norms[None, :]
            return jnp.exp(jnp.minimum(exponent, 0))

        def direct() -> Array:
            return lax.map(lambda a: jnp.exp(-((a - B.rows) ** 2).sum(1) / 2), A.rows)

        # The expanded square loses eps * |a|**2 to cancellation. That counts only between rows
        # near each other, and so only if both sides have a row far from the origin.
        eps = jnp.finfo(A.rows.dtype).eps
        lost = eps * jnp.minimum(A.norms.max(initial=0), B.norms.max(initial=0))
        return lax.cond(in_any_fit(lost > eps**0.5 / 8), direct, expanded)
