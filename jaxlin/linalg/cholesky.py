"""A Cholesky factor that survives bad scaling, singular matrices and negative curvature."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.tracing import masked
from jaxlin.data.products import matmul
from jaxlin.data.rows import per_row

NEGLIGIBLE = 64
"""Curvature under this many `eps` of the diagonal is lost in rounding."""
_LEAST_ABREAST, _MOST_COLUMNS_ABREAST = 16, 32


def is_lost(pivot: Array) -> Array:
    """Whether a column with this pivot is, to within rounding, a combination of the others."""
    return ~(pivot > NEGLIGIBLE * jnp.finfo(pivot.dtype).eps)


class Inverse(NamedTuple):
    """An inverse as `root.T @ root`, for when it is applied many times."""

    root: Array
    is_singular: Array

    def solve(self, rhs: Array) -> Array:
        return matmul(matmul(self.root, rhs).T, self.root).T


class Factor(NamedTuple):
    """`matrix + jitter * diag(matrix)`, as `lower @ lower.T` between two diagonal scalings."""

    lower: Array
    scale: Array

    def solve(self, rhs: Array) -> Array:
        scale = per_row(self.scale, rhs)
        return cho_solve((self.lower, True), rhs / scale) / scale

    @property
    def least_pivot(self) -> Array:
        """The least share of a column that the ones before it do not explain."""
        return jnp.diagonal(self.lower).min() ** 2

    @property
    def is_singular(self) -> Array:
        return is_lost(self.least_pivot)

    def inverse(self) -> Inverse:
        identity = jnp.eye(len(self.lower), dtype=self.lower.dtype)
        root = solve_triangular(self.lower, identity, lower=True) / self.scale[None, :]
        return Inverse(root, self.is_singular)


class Flat(NamedTuple):
    """Solves for an array of any shape with the factor of a matrix over its flattened entries."""

    factor: Factor

    def solve(self, rhs: Array) -> Array:
        return self.factor.solve(rhs.ravel()).reshape(rhs.shape)


_plain_cholesky = partial(lax.linalg.cholesky, symmetrize_input=False)
_batchable_cholesky = jax.custom_batching.custom_vmap(lambda matrix: _plain_cholesky(matrix))


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """From the lower triangle; with NaN on its diagonal if there is no factor."""
    return _batchable_cholesky(matrix)


# Reverse mode cannot pass through a custom batching rule.
cholesky.defjvp(lambda primals, tangents: jax.jvp(_plain_cholesky, primals, tangents))


@_batchable_cholesky.def_vmap
def _many_choleskys(size: int, batched: list[bool], matrices: Array) -> tuple[Array, bool]:
    width = matrices.shape[-1]
    if size < _LEAST_ABREAST or width > _MOST_COLUMNS_ABREAST or on_accelerator():
        return _plain_cholesky(matrices), True
    # LAPACK would take longer to call for each small matrix than these steps do for all at once.
    index = jnp.arange(width, dtype="int32")[:, None]

    def eliminate(j: Array, rest: Array) -> Array:
        column = masked(index >= j, rest[j] * lax.rsqrt(rest[j, j])[None])
        return jnp.where(index[..., None] == j, column[None], rest - column[:, None] * column[None])

    return lax.fori_loop(jnp.int32(0), jnp.int32(width), eliminate, matrices.T).T, True


def factorise(matrix: Array) -> Factor:
    """Scale to a unit diagonal, then add to it, tenfold each time, until the factor exists."""
    diagonal = jnp.abs(jnp.diagonal(matrix))
    scale = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    # A column of zeros has a zero gradient too, so a unit pivot leaves its weight alone.
    unit = matrix / scale[:, None] / scale[None, :] + masked((diagonal == 0)[None], identity)

    def failed(attempt: tuple[Array, Array]) -> Array:
        lower, jitter = attempt
        return ~(jnp.diagonal(lower).min() ** 2 > jitter / 40) & (jitter < 1e8)

    def retry(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
        jitter = attempt[1]
        return cholesky(unit + jitter * identity), 10 * jitter

    jitter = jnp.asarray(4 * jnp.finfo(matrix.dtype).eps, matrix.dtype)
    return Factor(lax.while_loop(failed, retry, (jnp.zeros_like(unit), jitter))[0], scale)
