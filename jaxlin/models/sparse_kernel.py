"""Kernels on sparse rows: a machine trains on row numbers, and its kernel holds the matrix."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.programs import program
from jaxlin.data.blocks import map_blocks, rows_at_once
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import Sparse
from jaxlin.kernels import Kernel

_ROWS_AT_ONCE = 32


class _New(NamedTuple):
    values: Array
    """(new rows, training rows) of the kernel."""


def _numbers(A: Array) -> Array:
    return A[:, 0].astype(jnp.int32) * 2**16 + A[:, 1].astype(jnp.int32)


class Indexed(Kernel):
    kernel: Kernel
    matrix: Sparse

    def cost(self, features: int) -> int:
        return 32 * self.matrix.size // len(self.matrix)

    @property
    def _rows_at_once(self) -> int:
        return rows_at_once(_ROWS_AT_ONCE, self.matrix.size + sum(self.matrix.shape))

    def _against_all(self, rows: Array) -> Array:
        return self.kernel.across(self.matrix, rows).T

    def embed_new(self, X: Array, origin: Array) -> _New:
        return _New(map_blocks(self._against_all, X, self._rows_at_once))

    def diagonal(self, embedded: Array) -> Array:
        def own(some: Array) -> Array:
            rows = self.matrix.rows(_numbers(some))
            each = self.kernel.embed(rows, Data(self.matrix, None).centre())
            return jnp.diagonal(self.kernel.pairwise(each, each))

        return map_blocks(own, embedded, rows_at_once(4, max(self.matrix.shape[1], 4096)))

    def pairwise(self, A: Array, B: Any) -> Array:
        if isinstance(B, _New):
            return B.values[:, _numbers(A)].T
        if len(B) < len(A):
            return self.pairwise(B, A).T

        def some_rows(some: Array) -> Array:
            return self._against_all(self.matrix.rows(_numbers(some)))[:, _numbers(B)]

        return map_blocks(some_rows, A, self._rows_at_once)


@program
def _numbered(X: Sparse) -> Array:
    """In two parts, which float32 holds exactly; NaN for a row that is not finite."""
    numbers = jnp.stack(jnp.divmod(jnp.arange(len(X)), 2**16), axis=1).astype(X.dtype)
    return jnp.where(X.finite_rows()[:, None], numbers, np.nan)


def by_index(kernel: Kernel, data: Data) -> tuple[Kernel, Data]:
    return Indexed(kernel, data.X), data.replace(X=_numbered(data.X))
