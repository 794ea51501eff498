"""Means and covariances of the rows, from one pass of BLAS's symmetric product."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.light.outcome import require
from jaxlin.light.rows import Rows, product

_BLOCK_BYTES, _LEAST_BLOCK_ROWS = 2**21, 2048
MOST_THREADED_COLUMNS = 512
"""Past this, BLAS's own threads do as well, and need no matrix each."""
_MOST_CANCELLATION = 16


class Targets(NamedTuple):
    """In float64, of the rows in use."""

    mass: np.ndarray
    """Each row's share of the weight."""
    mean: np.ndarray
    centred: np.ndarray
    """(targets, rows)"""

    @classmethod
    def of(cls, rows: Rows, y: Any) -> Targets:
        own = rows.of(y)
        own = (own[None] if own.ndim == 1 else own.T).astype(np.float64, order="C")
        weights = 1 if rows.weights is None else rows.weights.astype(np.float64)
        mass = np.broadcast_to(weights / rows.total, rows.count)
        # BLAS would leave its threads spinning during the pass that follows.
        mean = np.einsum("ti,i->t", own, mass) * rows.intercept
        own -= mean[:, None]
        return cls(mass, mean, own)


class Scatter(NamedTuple):
    """In float64. Without an intercept, the means are 0 and the products are about that."""

    shares: np.ndarray
    """Of the total weight, for each group."""
    centre: np.ndarray
    offsets: np.ndarray
    """(groups, features): each group's mean, less `centre`."""
    covariance: np.ndarray
    """Within the groups."""
    cross: np.ndarray
    """(targets, features): the covariances with the targets, whose means must be about 0."""

    @property
    def mean(self) -> np.ndarray:
        return self.centre + self.shares @ self.offsets

    @classmethod
    def of(
        cls, rows: Rows, dtype: Any, groups: Any = None, count: int = 1, y: Any = None
    ) -> Scatter:
        """With products in `dtype`, or in float64 if they leave its range.

        Args:
            groups: an index under `count` for each row in use.
            y: (targets, rows in use).
        """
        dtype, origins = np.dtype(dtype), rows.centre[None].repeat(count, 0)
        for _ in range(2):
            shares, sums, cross, gram = _products(rows, dtype, origins, groups, y)
            means = sums / np.where(shares > 0, shares, 1)[:, None] * rows.intercept
            squares, covariance = gram.diagonal(), gram - sums.T @ means
            offsets = np.subtract(origins, rows.centre, dtype=np.float64) + means
            if not (squares > _MOST_CANCELLATION * covariance.diagonal()).any():
                break
            # The means lay too far from the origins, so another pass starts from them.
            origins = (origins + means).astype(rows.dtype)
        if not np.isfinite(squares).all() or _underflows(rows, dtype, squares, origins, groups):
            require(dtype != np.float64)
            return cls.of(rows, np.float64, groups, count, y)
        return cls(shares, rows.centre, offsets, covariance, cross)


def _underflows(rows: Rows, dtype: Any, squares: np.ndarray, origins: Any, groups: Any) -> bool:
    """Whether a column is too small to square, and not just constant."""
    small = np.flatnonzero(squares < np.finfo(dtype).tiny / np.finfo(dtype).eps ** 2)
    if not len(small):
        return False
    constants = origins[:, small][0 if groups is None else groups]
    return bool((rows.of(rows.X.take(small, 1)) != constants).any())


def _products(rows: Rows, dtype: np.dtype, origins: np.ndarray, groups: Any, y: Any) -> list[Any]:
    """Weighted means of each group's indicator, and of the rows times those, `y` and themselves."""
    count, targets = len(origins), 0 if y is None else len(y)
    is_shared = count == 1 or (origins == origins[:1]).all()
    roots, total = None, rows.total
    if rows.weights is not None:
        roots, total = np.sqrt(rows.weights / (total / rows.count), dtype=dtype), rows.count

    def on_block(part: slice) -> tuple[Any, ...]:
        Z = rows.block(part, origins[0] if is_shared else origins[groups[part]], dtype)
        sides = np.empty((count + targets, len(Z)), dtype)
        sides[:count] = 1 if groups is None else groups[part] == np.arange(count)[:, None]
        if targets:
            sides[count:] = y[:, part]
        if roots is not None:
            Z, sides = Z * roots[part, None], sides * roots[part]
        return np.square(sides[:count]).sum(1), product(sides, Z), product(Z.T, Z)

    row_bytes = (rows.width + count + targets) * dtype.itemsize
    parts = rows.parts(max(_BLOCK_BYTES // row_bytes, _LEAST_BLOCK_ROWS, 8 * rows.width))
    with rows.threaded(row_bytes // 2 * (rows.width <= MOST_THREADED_COLUMNS)):
        shares, sides, gram = rows.summed(on_block, parts)
    sides /= total
    return [shares / total, sides[:count], sides[count:], gram / total]


def means_and_variances(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, summed in float64."""

    def on_block(part: slice) -> tuple[Any, ...]:
        Z = rows.block(part, rows.centre, np.dtype(np.float64))
        weights = np.ones(len(Z)) if rows.weights is None else rows.weights[part].astype(Z.dtype)
        return product(weights, Z), product(weights, Z * Z)

    with rows.threaded(rows.width * rows.dtype.itemsize // 2):
        sums = rows.summed(on_block, rows.parts(max(_BLOCK_BYTES // 32 // rows.width, 16)))
    offset, square = (each / rows.total for each in sums)
    variance = square - offset**2
    require((square <= _MOST_CANCELLATION**2 * variance).all() and np.isfinite(square).all())
    return rows.centre + offset, variance
