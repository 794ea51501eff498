"""An orthonormal basis for the span of a wide matrix's rows. It is a constant to autodiff."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlin._jax.tracing import in_any_fit, masked
from jaxlin.data.products import matmul
from jaxlin.linalg.cholesky import cholesky


class Basis(NamedTuple):
    """The rows of `mixing @ spanning`, some of which may be zero."""

    mixing: Array
    spanning: Array

    def coordinates(self, vector: Array) -> Array:
        return matmul(self.mixing, matmul(self.spanning, vector))

    def vector(self, coordinates: Array) -> Array:
        return matmul(matmul(coordinates.T, self.mixing), self.spanning).T


def row_space(Z: Array) -> tuple[Basis, Array]:
    """The basis and the rows' coordinates: by Cholesky if that is accurate, and by QR if not."""
    Z, identity, eps = lax.stop_gradient(Z), jnp.eye(len(Z), dtype=Z.dtype), jnp.finfo(Z.dtype).eps
    inner = matmul(Z, Z.T)
    present = jnp.diagonal(inner) > 0
    scale = jnp.sqrt(jnp.where(present, jnp.diagonal(inner), 1))
    lower = cholesky(inner / scale[:, None] / scale[None] + masked(~present[None], identity))
    inverse = solve_triangular(lower, identity, lower=True)

    def by_qr() -> tuple[Basis, Array]:
        # Householder QR is accurate for rows of mixed scale when the large ones come first.
        sizes = abs(Z).max(0)
        order = jnp.argsort(-sizes)
        Q = jnp.linalg.qr(Z.T[order])[0][jnp.argsort(order)]
        rows = matmul(Z, Q)
        # QR completes a basis that the rows do not fill, with directions that only rounding sees.
        real = abs(rows).max(0) > 32 * eps * matmul(sizes, abs(Q))
        return Basis(masked(real[None], identity), Q.T), masked(real[None], rows)

    def by_cholesky() -> tuple[Basis, Array]:
        basis = Basis(inverse * masked(present, 1 / scale)[None], Z)
        return basis, lower * masked(present, scale)[:, None]

    return lax.cond(in_any_fit(~((inverse**2).sum(0).max() < eps**-0.35)), by_qr, by_cholesky)
