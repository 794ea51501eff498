"""Scores of kernel machines: one evaluation of the kernel serves every machine."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.module import static
from jaxlin._jax.programs import program
from jaxlin._jax.resident import first_rows, measured, power_of_two
from jaxlin._jax.tracing import map_nodes, masked
from jaxlin.data.blocks import MOST_KERNEL_ENTRIES, map_blocks
from jaxlin.data.classes import class_totals
from jaxlin.data.products import matmul
from jaxlin.interfaces.predictor import Predictor
from jaxlin.kernels import Kernel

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

        For NumPy coefficients the shapes can follow the values, so only the support vectors are
        kept, in a power of two of tiles.
        """
        xp = beta.__array_namespace__()
        X, beta, kept, group = map(xp.asarray, (X, beta, kept, group))
        groups = len(machines)
        order = xp.argsort(xp.where(kept, group, groups), stable=True)
        sizes = class_totals(group, kept, groups, order.dtype)
        tiles = -(-sizes // _TILE)
        count = len(X) // _TILE + groups if xp is jnp else power_of_two(tiles.sum())
        tile = xp.arange(count)
        owner = (tile[:, None] >= xp.cumsum(tiles)[None, :]).sum(1)
        known = xp.minimum(owner, groups - 1)
        first = (tile - (xp.cumsum(tiles) - tiles)[known]) * _TILE
        within = first[:, None] + xp.arange(_TILE)[None]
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

        @jax.checkpoint
        def at_once(rows: Array) -> Array:
            new = self.kernel.embed_new(rows, origin)
            vectors = jax.tree.map(lambda array: lax.collapse(array, 0, 2), embedded)
            entries = self.kernel.pairwise(vectors, new).reshape(len(self.group), _TILE, len(rows))
            scores = masked((self.group >= 0)[:, None, None], matmul(self.coefficients, entries))
            start = jnp.zeros((*machines.shape, len(rows)), X.dtype)
            return by_machine(start.at[self.group].add(scores)).T

        def tile_by_tile(rows: Array) -> Array:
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
        room = self.memory // (4 * X.dtype.itemsize)
        if on_accelerator():
            width = len(self.group) * (_TILE + machines.shape[1]) + machines.size
            scores = map_blocks(at_once, X, min(room, MOST_KERNEL_ENTRIES) // width)
        else:
            scores = map_blocks(tile_by_tile, X, min(_BLOCK_ROWS, room // (_TILE + machines.size)))
        return (scores + b[None, :]).reshape(len(X), *self.b.shape)


@program
def _used_tiles(group: Array) -> Array:
    return (group >= 0).sum()


def trimmed(predictor: Predictor) -> Predictor:
    """Without the padding that a program, which cannot count the support vectors, has left."""

    def trim(node: Expansion) -> Expansion:
        tiles = node.vectors, node.coefficients, node.group
        count = power_of_two(measured(_used_tiles, node.group))
        vectors, coefficients, group = first_rows(tiles, count=count)
        return node.replace(vectors=vectors, coefficients=coefficients, group=group)

    return map_nodes(lambda a: isinstance(a, Expansion) and a.group.ndim == 1, trim, predictor)
