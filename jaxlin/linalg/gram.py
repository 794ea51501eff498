"""Sums over the rows of a dense block, in the forms that XLA computes fastest."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.tracing import masked
from jaxlin.data.blocks import reduce_blocks
from jaxlin.data.dataset import Data
from jaxlin.data.products import in_row_order, matmul

BLOCK_ROWS, _PANEL_COLUMNS = 2048, 128


def pulled(Z: Array, values: Array) -> Array:
    if values.ndim == 1:
        return matmul(values, Z)
    return in_row_order(matmul(in_row_order(values.T), Z)).T


def gram(Z: Array, weights: Array) -> Array:
    """`Z.T @ diag(weights) @ Z`. XLA does not use the symmetry, so a wide one is done in panels."""
    width = Z.shape[1]
    panel = width if width < 2 * _PANEL_COLUMNS else max(_PANEL_COLUMNS, width // 256 * 64)
    weighted = in_row_order((Z * weights[:, None]).T) if width >= 128 else (Z * weights[:, None]).T
    if panel == width:
        return matmul(weighted, Z)
    panels = [
        jnp.pad(matmul(weighted[j:], Z[:, j : j + panel]), ((j, 0), (0, 0)))
        for j in range(0, width, panel)
    ]
    lower = jnp.tril(jnp.concatenate(panels, axis=1))
    return lower + jnp.tril(lower, -1).T


def triangle_places(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of a triangle, and the place among them of each entry of the square."""
    first, second = np.triu_indices(count)
    place = np.empty((count, count), np.int32)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place


@jax.custom_batching.custom_vmap
def shared_gram(Z: Array, weights: Array) -> Array:
    """`gram`, which for many weightings of few columns is one product with the rows' squares."""
    return gram(Z, weights)


@shared_gram.def_vmap
def _share_gram(size: int, batched: list[bool], Z: Array, weights: Array) -> tuple[Array, bool]:
    width = Z.shape[-1]
    # An accelerator's blocks are long, and their squares must be no larger than the batch's copies.
    if batched[0] or size < 16 or width > (min(size, 64) if on_accelerator() else 64):
        return jax.vmap(gram, [0 if flag else None for flag in batched])(Z, weights), True
    first, second, places = triangle_places(width)
    return matmul(weights, (Z.T[first] * Z.T[second]).T)[:, places], True


def scatter(data: Data, centre: Array, means: Array, groups: Array) -> Array:
    """The weighted sum of squares and products of each row about `centre + means[group]`."""

    def on_block(block: tuple[Array, Array], weights: Array) -> Array:
        return gram(block[0] - centre[None] - means[block[1]], weights)

    return reduce_blocks(on_block, (data.X, groups), data.counts, BLOCK_ROWS)


def group_means(data: Data, centre: Array, groups: Array, count: int) -> Array:
    """Each group's weighted mean less `centre`, or 0 for an empty group."""

    def on_block(block: tuple[Array, Array], weights: Array) -> Array:
        members = masked(block[1][None] == jnp.arange(count, dtype="int32")[:, None], weights[None])
        return jnp.column_stack([matmul(members, block[0] - centre[None]), members.sum(1)])

    sums = reduce_blocks(on_block, (data.X, groups), data.counts, BLOCK_ROWS)
    return sums[:, :-1] / jnp.where(sums[:, -1:] > 0, sums[:, -1:], 1)
