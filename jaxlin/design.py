"""The design matrix: the only code through which a linear solver reads `X`."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._blocks import map_blocks, reduce_blocks
from jaxlin._data import Data
from jaxlin._products import in_row_order, matmul
from jaxlin._pytree import Module, static

_BLOCK_ROWS = 2048

Entry = Callable[[Array], Array]
"""A function of each entry that keeps zeros, such as `abs` or `square`."""


class Linear(NamedTuple):
    """Scores are `X @ w + b`: `w` is (d,) and `b` a scalar, or (d, K) and (K,)."""

    w: Array
    b: Array


def _pull(Z: Array, values: Array) -> Array:
    if values.ndim == 1:
        return matmul(values, Z)
    return in_row_order(matmul(in_row_order(values.T), Z)).T


class Design(Module):
    """`X` less a typical row, with a column of ones after it, when there is an intercept.

    Solvers work on `theta`: the weights in the user's units, followed by the score of that typical
    row. Centring keeps a large offset out of every product. No scaling is stored, because the
    solvers' factorisations and measures are invariant to the scale of a column.
    """

    rows: Array
    centre: Array
    intercept: bool = static()
    basis: Array | None = None
    """If given, `theta` holds the weights' coordinates in these orthonormal columns."""

    @classmethod
    def of(cls, data: Data, intercept: bool) -> Self:
        if not intercept:
            return cls(data.X, jnp.zeros(data.X.shape[1], data.X.dtype), False)
        centre = data.centre()
        return cls(jnp.pad(data.X - centre, ((0, 0), (0, 1)), constant_values=1), centre, True)

    def in_row_space(self) -> Self:
        """A wide design as a square one. Weights under a uniform L2 penalty lie in this space."""
        features = self.weights(self.rows.T)
        # Householder QR is accurate for rows of mixed scale when the large ones come first.
        order = jnp.argsort(-jnp.abs(features).max(1))
        basis = jnp.linalg.qr(lax.stop_gradient(features)[order])[0][jnp.argsort(order)]
        rows = jnp.concatenate([matmul(features.T, basis), self.rows[:, len(features) :]], axis=1)
        return self.replace(rows=rows, basis=basis)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def take(self, rows: Array) -> Self:
        return self.replace(rows=self.rows[rows])

    def columns(self, chosen: Array) -> Self:
        """Some columns, of which the last must be the intercept's if there is one."""
        return self.replace(rows=self.rows[:, chosen])

    def weights(self, theta: Array) -> Array:
        return theta[:-1] if self.intercept else theta

    def to_theta(self, params: Linear) -> Array:
        w = params.w if self.basis is None else matmul(self.basis.T, params.w)
        if not self.intercept:
            return w
        return jnp.concatenate([w, (params.b + matmul(self.centre, params.w))[None]])

    def to_params(self, theta: Array) -> Linear:
        w = self.weights(theta) if self.basis is None else matmul(self.basis, self.weights(theta))
        if not self.intercept:
            return Linear(w, jnp.zeros(w.shape[1:], w.dtype))
        return Linear(w, theta[-1] - matmul(self.centre, w))

    def pull(self, values: Array, entry: Entry | None = None) -> Array:
        """`Z.T @ values`, or `entry(Z).T @ values`."""
        if entry is not None:
            return reduce_blocks(lambda Z, v: _pull(entry(Z), v), self.rows, values, _BLOCK_ROWS)
        return _pull(self.rows, values)

    def times(self, theta: Array, entry: Entry | None = None) -> Array:
        """`Z @ theta`, or `entry(Z) @ theta`."""
        if entry is not None:
            return map_blocks(lambda Z: matmul(entry(Z), theta), self.rows, _BLOCK_ROWS)
        return matmul(self.rows, theta)

    def gram(self, weights: Array) -> Array:
        """`Z.T @ diag(weights) @ Z`."""
        return reduce_blocks(
            lambda Z, w: matmul((Z * w[:, None]).T, Z), self.rows, weights, _BLOCK_ROWS
        )

    def triangle(self, weights: Array) -> Array:
        """`R` with `R.T @ R == gram(weights)`, by QR, which does not square the conditioning."""
        width = self.shape[1]

        def upper(matrix: Array) -> Array:
            R = jnp.linalg.qr(matrix, mode="r")
            return jnp.pad(R, ((0, width - len(R)), (0, 0)))

        return reduce_blocks(
            lambda Z, w: upper(in_row_order(Z * jnp.sqrt(w)[:, None])),
            self.rows,
            weights,
            max(_BLOCK_ROWS, 8 * width),
            lambda R, more: upper(jnp.concatenate([R, more])),
        )

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Weighted mean and variance of each feature. Without an intercept, 0 and mean square."""
        share = weights / weights.sum()
        mean = self.pull(share) * self.intercept
        variance = reduce_blocks(
            lambda Z, w: ((Z - mean) * w[:, None] * (Z - mean)).sum(0),
            self.rows,
            share,
            _BLOCK_ROWS,
        )
        return self.weights(mean), self.weights(variance)

    def resolution(self, weights: Array) -> Array:
        """The smallest non-zero magnitude in each column, or 0 for a column of zeros."""

        def smallest(Z: Array, w: Array) -> Array:
            return jnp.where((Z == 0) | (w[:, None] == 0), jnp.inf, jnp.abs(Z)).min(0)

        found = reduce_blocks(smallest, self.rows, weights, _BLOCK_ROWS, jnp.minimum)
        return jnp.where(found < jnp.inf, found, 0)
