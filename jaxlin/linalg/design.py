"""The design matrix: the only code through which a linear solver reads `X`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import in_any_fit
from jaxlin.data.blocks import map_blocks, reduce_blocks, rows_at_once
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.matrix import Centred
from jaxlin.data.products import in_row_order, matmul
from jaxlin.data.rows import count_shards, per_row
from jaxlin.data.sparse import is_sparse
from jaxlin.linalg.gram import BLOCK_ROWS, gram, pulled, shared_gram
from jaxlin.linalg.row_space import Basis, row_space

_SPARSE_PANEL_COLUMNS = 32

Entry = Callable[[Array], Array]
"""A function of each entry that keeps zeros, such as `abs` or `square`."""


class Linear(NamedTuple):
    """Scores are `X @ w + b`: `w` is (d,) and `b` a scalar, or (d, K) and (K,)."""

    w: Array
    b: Array


@jax.custom_batching.custom_vmap
def _shared_centre(X: Array, centre: Array, spread: Array) -> tuple[Array, Array]:
    """`centre` or, when `vmap` runs several fits on one `X`, their entries nearest to 0.

    Subtracting those rounds no fit's rows by more than they were rounded already. The flag tells
    whether some fit's rows lie too far from them to do without a centre of its own.
    """
    return centre, jnp.array(False)


@_shared_centre.def_vmap
def _share_centre(size: int, batched: list[bool], X: Array, centre: Array, spread: Array) -> Any:
    if batched[0] or not batched[1]:
        return (centre, jnp.array(False)), (batched[1], False)
    nearest = jnp.take_along_axis(centre, jnp.abs(centre).argmin(0)[None], 0)[0]
    shared, apart = _shared_centre(X, nearest, spread.min(0))
    apart |= ~((abs(centre - nearest[None]) <= 4 * spread).all() & (abs(X).max() < 1e15))
    return (shared, in_any_fit(apart)), (False, False)


class Design(Module):
    """`Z`: `X` less a typical row, with a column of ones after it, when there is an intercept.

    Solvers work on `theta`: the weights in the user's units, followed by the score of that typical
    row. Centring keeps a large offset out of every product. No scaling is stored, because the
    solvers' factorisations and measures are invariant to the scale of a column.

    Fits that differ only in their row weights share `rows`, and each pass over it. Each has its own
    `Z = rows - offset`, with zeros for the rows that it has not `used`.
    """

    rows: Any
    centre: Array
    intercept: bool = static()
    offset: Array | None = None
    used: Array | None = None
    basis: Basis | None = None
    """If given, `theta` holds the weights' coordinates in these orthonormal columns."""
    apart: Array | None = None
    """If false, the offset is 0 in every fit of a batch."""

    is_sparse = False

    @classmethod
    def of(cls, data: Data, intercept: bool) -> Design:
        used = data.present
        if isinstance(data.X, Centred):
            return cls(data.X.design, data.X.centre, True)
        if intercept and isinstance(data.X, Coded):
            data = data.replace(X=data.X.about(data.replace(X=data.X.numbers).centre()))
        if is_sparse(data.X):
            rows = data.X.replace(shift=None) if intercept else data.X
            centre = data.centre() if data.X.shift is None else data.X.shift
            return SparseDesign(rows, centre * int(intercept), intercept, None, used)
        if not intercept:
            return cls(data.X, jnp.zeros(data.X.shape[1], data.X.dtype), False, None, used)
        centre, spread = data.centre_and_spread()
        shared, offset, apart = centre, None, None
        if used is not None:
            shared, apart = _shared_centre(lax.stop_gradient(data.X), centre, spread)
            centre = jnp.where(apart, centre, shared)
            offset = jnp.pad(centre - shared, (0, 1))
        rows = jnp.pad(data.X - shared[None], ((0, 0), (0, 1)), constant_values=1)
        return cls(rows, centre, True, offset, used, None, apart)

    @classmethod
    def about(cls, data: Data, intercept: bool, centre: Array) -> Design:
        """With a given centre, so that `theta` means the same for other rows."""
        used = data.present
        if is_sparse(data.X):
            return SparseDesign(data.X - centre[None], centre, intercept, None, used)
        rows = jnp.pad(data.X - centre[None], ((0, 0), (0, int(intercept))), constant_values=1)
        return cls(rows, centre, intercept, None, used)

    def _own(self, rows: Array, used: Array | None) -> Array:
        rows = rows if self.offset is None else rows - self.offset[None]
        return rows if used is None else jnp.where(used[:, None], rows, 0)

    def _by_shared_rows(self, compute: Callable[[Design, bool], Array]) -> Array:
        """`compute(design, shared)`, where rows that are not in use have weight 0 anyway."""
        if self.apart is None or self.offset is None:
            return compute(self, False)
        plain = self.replace(offset=None, used=None)
        return lax.cond(self.apart, lambda: compute(self, False), lambda: compute(plain, True))

    def dense(self) -> Array:
        return self._own(self.rows, self.used)

    def _reduce(
        self,
        function: Callable[[Array, Array], Array],
        weights: Array,
        most: int = BLOCK_ROWS,
        combine: Callable[[Array, Array], Array] = jnp.add,
    ) -> Array:
        def on_block(block: tuple[Array, Array | None], weights: Array) -> Array:
            return function(self._own(*block), weights)

        return reduce_blocks(on_block, (self.rows, self.used), weights, most, combine)

    def in_row_space(self) -> Self:
        """A wide design as a square one. Weights under a uniform L2 penalty lie in this space."""
        Z = self.dense()
        features = Z[:, : len(self.centre)]
        basis, rows = row_space(features)
        return self.replace(
            rows=jnp.column_stack([rows, Z[:, len(self.centre) :]]), offset=None, basis=basis
        )

    def about_mean(self, weights: Array) -> Self:
        """A design in its row space, centred on the mean, which decouples the intercept."""
        if not self.intercept or self.basis is None:
            return self
        mean = (self.rmatvec(weights) / weights.sum()).at[-1].set(0)
        rows = jnp.where(weights[:, None] > 0, self.rows - mean[None], 0)
        return self.replace(rows=rows, centre=self.centre + self.basis.vector(mean[:-1]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def can_be_sampled(self) -> bool:
        return not self.is_sparse and count_shards(self.rows) == 1

    def matvec_rows(self, rows: Array, theta: Array) -> Array:
        """`Z[rows] @ theta`."""
        return self.take(rows).matvec(theta)

    def take(self, rows: Array) -> Design:
        return self.replace(
            rows=self.rows[rows], used=None if self.used is None else self.used[rows]
        )

    def columns(self, chosen: Array) -> Design:
        """Some columns, of which the last must be the intercept's if there is one."""
        offset = None if self.offset is None else self.offset[chosen]
        return self.replace(rows=self.rows[:, chosen], offset=offset)

    def weights(self, theta: Array) -> Array:
        return theta[:-1] if self.intercept else theta

    def to_theta(self, params: Linear) -> Array:
        w = params.w if self.basis is None else self.basis.coordinates(params.w)
        if not self.intercept:
            return w
        return jnp.concatenate([w, (params.b + matmul(self.centre, params.w))[None]])

    def to_params(self, theta: Array) -> Linear:
        w = self.weights(theta) if self.basis is None else self.basis.vector(self.weights(theta))
        if not self.intercept:
            return Linear(w, jnp.zeros(w.shape[1:], w.dtype))
        return Linear(w, theta[-1] - matmul(self.centre, w))

    def matvec(self, theta: Array, entry: Entry | None = None) -> Array:
        """`Z @ theta`, or `entry(Z) @ theta`."""
        if entry is not None:
            blocks, most = (self.rows, self.used), rows_at_once(BLOCK_ROWS, self.shape[1])
            return map_blocks(lambda b: matmul(entry(self._own(*b)), theta), blocks, most)
        if self.offset is not None:
            theta = theta.at[-1].add(-matmul(self.offset, theta))
        scores = matmul(self.rows, theta)
        return scores if self.used is None else jnp.where(per_row(self.used, scores), scores, 0)

    def rmatvec(self, values: Array, entry: Entry | None = None) -> Array:
        """`Z.T @ values`, or `entry(Z).T @ values`. Rows not in use must have the value 0."""
        if entry is not None:
            return self._by_shared_rows(
                lambda design, _: design._reduce(lambda Z, v: pulled(entry(Z), v), values)
            )
        sums = pulled(self.rows, values)
        return sums if self.offset is None else sums - per_row(self.offset, sums) * sums[-1:]

    def gram(self, weights: Array) -> Array:
        """`Z.T @ diag(weights) @ Z`."""
        # A CPU does a narrow block fastest on one core, which XLA uses if it is small.
        width = self.shape[1]
        rows = 512 if width < 32 else 256 if width < 128 else BLOCK_ROWS
        return self._by_shared_rows(
            lambda design, shared: design._reduce(shared_gram if shared else gram, weights, rows)
        )

    def triangle(self, weights: Array) -> Array:
        """`R` with `R.T @ R == gram(weights)`, by QR, which does not square the conditioning."""
        width = self.shape[1]

        def upper(matrix: Array) -> Array:
            R = jnp.linalg.qr(matrix, mode="r")
            return jnp.pad(R, ((0, width - len(R)), (0, 0)))

        return self._reduce(
            lambda Z, w: upper(in_row_order(Z * jnp.sqrt(w)[:, None])),
            weights,
            max(BLOCK_ROWS, 8 * width),
            lambda R, more: upper(jnp.concatenate([R, more])),
        )

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Weighted mean and variance of each feature. Without an intercept, 0 and mean square."""
        share = weights / weights.sum()
        mean = self.rmatvec(share) * int(self.intercept)
        variance = self._reduce(
            lambda Z, w: ((Z - mean[None]) * w[:, None] * (Z - mean[None])).sum(0), share
        )
        return self.weights(mean), self.weights(variance)

    def resolution(self) -> Array:
        """The smallest non-zero magnitude in each column, or 0 for a column of zeros."""

        def least(Z: Array, _: Array) -> Array:
            return jnp.where(Z == 0, jnp.inf, jnp.abs(Z)).min(0)

        found = self._reduce(least, self.rows[:, :0], combine=jnp.minimum)
        return jnp.where(found < jnp.inf, found, 0)


class SparseDesign(Design):
    """`rows` is sparse, and lacks the column of ones."""

    is_sparse = True

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), self.rows.shape[1] + self.intercept

    def _with_ones(self, block: Array) -> Array:
        return jnp.pad(block, ((0, 0), (0, int(self.intercept))), constant_values=1)

    def _own(self, rows: Array, used: Array | None) -> Array:
        return super()._own(self._with_ones(rows), used)

    def _part(self, rows: Array, used: Array | None) -> Design:
        return Design(self._with_ones(rows), self.centre, self.intercept, None, used)

    def take(self, rows: Array) -> Design:
        return self._part(self.rows.rows(rows), None if self.used is None else self.used[rows])

    def matvec_rows(self, rows: Array, theta: Array) -> Array:
        whole_is_cheaper = self.rows.size < len(rows) * self.shape[1]
        return self.matvec(theta)[rows] if whole_is_cheaper else super().matvec_rows(rows, theta)

    def columns(self, chosen: Array) -> Design:
        return self._part(self.rows.columns(self.weights(chosen)), self.used)

    def matvec(self, theta: Array, entry: Entry | None = None) -> Array:
        scores = (self.rows if entry is None else self.rows.mapped(entry)) @ self.weights(theta)
        scores = scores + theta[-1:] if self.intercept else scores
        return scores if self.used is None else jnp.where(per_row(self.used, scores), scores, 0)

    def rmatvec(self, values: Array, entry: Entry | None = None) -> Array:
        sums = matmul(values.T, self.rows if entry is None else self.rows.mapped(entry)).T
        return jnp.concatenate([sums, values.sum(0)[None]]) if self.intercept else sums

    def gram(self, weights: Array) -> Array:
        def panel(chosen: Array) -> Array:
            return self.rmatvec(weights[:, None] * self.rows.columns(chosen)).T

        most = rows_at_once(_SPARSE_PANEL_COLUMNS, self.rows.size + len(self.rows))
        if isinstance(self.rows, Coded):
            top = self.rows.gram(weights)
            top = jnp.column_stack([top, matmul(weights, self.rows)]) if self.intercept else top
        else:
            top = map_blocks(panel, jnp.arange(self.rows.shape[1]), most)
        return jnp.concatenate([top, self.rmatvec(weights)[None]]) if self.intercept else top

    def moments(self, weights: Array) -> tuple[Array, Array]:
        share = weights / weights.sum()
        mean = matmul(share, self.rows) * int(self.intercept)
        square = matmul(share, self.rows.mapped(jnp.square))
        # Offsets are in the centre, so only a column that is constant in the rows in use cancels.
        varies = square - mean**2 > 16 * jnp.finfo(mean.dtype).eps * square
        return mean, jnp.where(varies, square - mean**2, 0)

    def resolution(self) -> Array:
        found = self.rows.least_magnitudes()
        return self._with_ones(jnp.where(found < jnp.inf, found, 0)[None])[0]
