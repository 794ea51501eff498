"""Stand-ins for the inverse Hessian of a linear model with too many parameters to form it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import array_module, masked, ratio
from jaxlin.data.rows import per_row
from jaxlin.linalg.cholesky import Inverse, factorise
from jaxlin.linalg.design import Design


def sample_size(design: Design) -> int:
    rows, columns = design.shape
    if not design.can_be_sampled:
        return rows
    return min(rows, max(10 * columns, 4096))


class Diagonal(NamedTuple):
    """Treats the features as uncorrelated about their means."""

    mean: Array
    curvature: Array
    is_singular: Any

    def solve(self, rhs: Array) -> Array:
        mean, curvature = per_row(self.mean, rhs), per_row(self.curvature, rhs)
        if len(mean) == len(rhs):
            return rhs / curvature
        w = (rhs[:-1] - mean * rhs[-1:]) / curvature[:-1]
        b = rhs[-1:] / curvature[-1:] - (mean * w).sum(0, keepdims=True)
        return array_module(w).concatenate([w, b])


def diagonal(design: Design, curvature: Array, ridge: Array) -> Diagonal:
    mean, variance = design.moments(curvature)
    variance = jnp.pad(variance, (0, len(ridge) - len(variance)), constant_values=1)
    entries = curvature.sum() * variance + ridge
    return Diagonal(mean, jnp.where(entries > 0, entries, 1), jnp.array(False))


class Blocks(NamedTuple):
    """One inverse for each score, ignoring how the scores interact."""

    inverses: Inverse
    shift_free: Array
    """Whether the loss ignores a shift of all scores, which only the penalty then resists."""
    shift_inverse: Array

    @property
    def is_singular(self) -> Array:
        return self.inverses.is_singular.any()

    def solve(self, rhs: Array) -> Array:
        columns = rhs.reshape(len(rhs), -1)
        shift = masked(self.shift_free, columns.mean(1, keepdims=True))
        if len(self.inverses.root) == 1:
            solved = jax.tree.map(lambda x: x[0], self.inverses).solve(columns - shift)
        else:
            solved = jax.vmap(Inverse.solve, (0, 1), 1)(self.inverses, columns - shift)
        solved -= masked(self.shift_free, solved.mean(1, keepdims=True))
        return (solved + shift * self.shift_inverse[:, None]).reshape(rhs.shape)


def block_inverses(design: Design, curvatures: Array, ridge: Array) -> Inverse:
    """For each column of `curvatures`, the inverse of `design.gram(column) + diag(ridge)`.

    A tall design is sampled, each row in proportion to its share of the scaled matrix's trace.
    Few rows have curvature for any one class, so the sample misses little.
    """
    size, n = sample_size(design), len(curvatures)
    if size == n:
        return lax.map(
            lambda c: factorise(design.gram(c) + jnp.diag(ridge)).inverse(), curvatures.T
        )
    exact = design.rmatvec(curvatures, jnp.square)
    shares = curvatures * design.matvec(
        jnp.where(exact > 0, 1 / (exact + ridge[:, None]), 0), jnp.square
    )

    def invert(column: tuple[Array, Array, Array]) -> Inverse:
        curvature, share, exact = column
        ladder = jnp.cumsum(share)
        spacing = ladder[-1] / size
        rows = jnp.searchsorted(ladder, (jnp.arange(size, dtype=share.dtype) + 0.5) * spacing)
        weights = jnp.where(share[rows] > 0, ratio(curvature[rows], share[rows]) * spacing, 0)
        gram = design.take(rows).gram(weights)
        missed = jnp.maximum(exact / 2 - jnp.diagonal(gram), 0)
        return factorise(gram + jnp.diag(ridge + missed)).inverse()

    return lax.map(invert, (curvatures.T, shares.T, exact.T))
