"""Scores of kernel machines: one evaluation of the kernel serves every machine."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._base.blocks import map_blocks
from jaxlin._base.products import matmul
from jaxlin._base.pytree import is_transforming, static
from jaxlin.kernels import Kernel
from jaxlin.models.predictor import Predictor

_TILE, _BLOCK_ROWS = 128, 1024


class Expansion(Predictor):
    """`sum(coefficient * kernel(vector, x)) + b` for each machine.

    The vectors lie in tiles of one group each. A group's vectors serve the same few machines (in
    one-vs-one, those of one class), so a tile's coefficients are a small dense matrix.
    """

    kernel: Kernel
    vectors: Array
    """(tiles, rows, features)"""
    coefficients: Array
    """(tiles, slots, rows)"""
    group: Array
    """(tiles,), with -1 for a tile that only pads."""
    machines: Array
    """(groups, slots): the machine that each slot of a group adds to."""
    b: Array
    memory: int = static()

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        X: Any,
        beta: Any,
        kept: Any,
        group: Any,
        machines: Any,
        b: Any,
        memory: int,
    ) -> Self:
        """From coefficients `beta` (slots, rows), the rows to keep, and each row's group.

        Outside a transformation the shapes can follow the values, so only the support vectors are
        kept, in a power of two of tiles.
        """
        xp: Any = jnp if is_transforming() else np
        X, beta, kept, group = map(xp.asarray, (X, beta, kept, group))
        groups = len(machines)
        order = xp.argsort(xp.where(kept, group, groups), stable=True)
        sizes = (
            kept[None, :] & (group[None, :] == xp.arange(groups, dtype=group.dtype)[:, None])
        ).sum(1)
        tiles = -(-sizes // _TILE)
        count = (
            len(X) // _TILE + groups
            if xp is jnp
            else 1 << int(max(tiles.sum() - 1, 0)).bit_length()
        )
        tile = xp.arange(count)
        owner = (tile[:, None] >= xp.cumsum(tiles)[None, :]).sum(1)
        known = xp.minimum(owner, groups - 1)
        within = (tile - (xp.cumsum(tiles) - tiles)[known])[:, None] * _TILE + xp.arange(_TILE)[
            None
        ]
        real = within < sizes[known][:, None]
        rows = order[xp.where(real, (xp.cumsum(sizes) - sizes)[known][:, None] + within, 0)]
        coefficients = xp.where(real[:, None, :], beta[:, rows].transpose(1, 0, 2), 0)
        owner = xp.where(owner < groups, owner, -1).astype("int32")
        return cls(kernel, X[rows], coefficients, owner, machines, b, memory)

    def __call__(self, X: Array) -> Array:
        origin = lax.stop_gradient(lax.sort(self.vectors[0, :31], dimension=0)[15])
        embedded = jax.vmap(self.kernel.embed, (0, None))(self.vectors, origin)
        machines = jnp.asarray(self.machines)

        def by_machine(by_slot: Array) -> Array:
            totals = jnp.zeros((self.b.size, *by_slot.shape[2:]), X.dtype)
            return totals.at[machines].add(by_slot)

        def score(rows: Array) -> Array:
            new = self.kernel.embed_new(rows, origin)

            @jax.checkpoint
            def add(by_slot: Array, tile: tuple[Any, Array, Array]) -> tuple[Array, None]:
                vectors, coefficients, group = tile
                scores = lax.cond(
                    group >= 0,
                    lambda: matmul(coefficients, self.kernel.pairwise(vectors, new)),
                    lambda: jnp.zeros(by_slot.shape[1:], X.dtype),
                )
                return by_slot.at[group].add(scores), None

            start = jnp.zeros((*machines.shape, len(rows)), X.dtype)
            return by_machine(lax.scan(add, start, (embedded, self.coefficients, self.group))[0]).T

        shift = jax.vmap(self.kernel.shift, (0, None))(embedded, origin)
        moved = (self.coefficients * shift[:, None, :]).sum(2)
        b = self.b + by_machine(jnp.zeros(machines.shape, X.dtype).at[self.group].add(moved))
        block = min(_BLOCK_ROWS, self.memory // (4 * (_TILE + machines.size) * X.dtype.itemsize))
        return (map_blocks(score, X, block) + b[None, :]).reshape(len(X), *self.b.shape)
