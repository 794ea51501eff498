"""Preconditioners for a kernel matrix on some free rows, within `sum(beta) = 0`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlin._jax.tracing import masked, ratio
from jaxlin.data.products import matmul
from jaxlin.linalg.cholesky import Factor, factorise
from jaxlin.linalg.conjugate_gradient import Preconditioner
from jaxlin.problems.kernel_matrix import Computed

_MOST_FREE_ROWS, _MOST_LANDMARKS = 1024, 512


class Balanced(NamedTuple):
    inner: Preconditioner
    free: Array

    def solve(self, rhs: Array) -> Array:
        both = masked(self.free[:, None], jnp.stack([rhs, jnp.ones_like(rhs)], axis=1))
        solved, level = masked(self.free[:, None], self.inner.solve(both)).T
        return solved - level * ratio(solved.sum(), level.sum())


class _Block(NamedTuple):
    rows: Array
    factor: Factor
    scale: Array

    def solve(self, rhs: Array) -> Array:
        inside = self.factor.solve(rhs.at[self.rows].get(mode="fill", fill_value=0))
        return (rhs / self.scale).at[self.rows].set(inside, mode="drop")


def free_block(matrix: Computed, free: Array) -> Balanced:
    """Exact on the first free rows."""
    n = len(free)
    rows = jnp.nonzero(free, size=min(n, _MOST_FREE_ROWS), fill_value=n)[0]
    block = matrix.block(rows)
    scale = jnp.abs(jnp.diagonal(block)).max(initial=jnp.finfo(block.dtype).tiny)
    # A constant does not act within sum(beta) = 0, and makes a linear kernel's block regular.
    block = jnp.where((rows < n)[:, None] & (rows < n)[None, :], block + scale, 0)
    block += jnp.diag(jnp.diagonal(block)) * jnp.finfo(block.dtype).eps ** 0.7
    return Balanced(_Block(rows, factorise(block), scale), free)


class _LowRank(NamedTuple):
    """The inverse of `features @ features.T + diag(diagonal)`, by the Woodbury identity."""

    features: Array
    diagonal: Array
    core: Factor

    def solve(self, rhs: Array) -> Array:
        inner = self.core.solve(matmul(self.features.T, rhs / self.diagonal[:, None]))
        return (rhs - matmul(self.features, inner)) / self.diagonal[:, None]


def low_rank(matrix: Computed, nugget: Array, used: Array) -> Balanced:
    """From Nystroem features on evenly spaced rows, for a matrix with `nugget` on its diagonal."""
    n, dtype = len(used), nugget.dtype
    count = max(min(n, _MOST_LANDMARKS, matrix.memory // (8 * n * dtype.itemsize)), 1)
    places = (jnp.arange(count, dtype=dtype) + 0.5) / count
    spaced = (places * used.sum(dtype=dtype)).astype(jnp.int32)
    rows = jnp.nonzero(used, size=n)[0][spaced]
    across = masked(
        used[:, None], matrix.columns(rows).at[rows, jnp.arange(count)].add(-nugget[rows])
    )
    floor = jnp.finfo(dtype).eps ** 0.5 * abs(across).max()
    factor = factorise(across[rows] + floor * jnp.eye(count, dtype=dtype))
    features = solve_triangular(factor.lower, (across / factor.scale[None]).T, lower=True).T
    diagonal = nugget + floor
    core = matmul(features.T, features / diagonal[:, None]) + jnp.eye(count, dtype=dtype)
    return Balanced(_LowRank(features, diagonal, factorise(core)), used)
