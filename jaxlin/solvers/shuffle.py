"""Mini-batches that visit every row once an epoch, in an order that is computed and not stored."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin.data.shuffling import mixed


def permuted(position: Array, size: Array, seed: Array) -> Array:
    """Where a seeded permutation of `range(size)` takes `position`.

    Each round is a bijection on the enclosing power of two, and applying them until the result
    is in range gives a bijection on the range (cycle walking; Black and Rogaway 2002).
    """
    bits = jnp.maximum(32 - lax.clz(size - 1), 4)
    mask = jnp.uint32(0xFFFFFFFF) >> (32 - bits)

    def scramble(x: Array) -> Array:
        for turn in range(4):
            x = (x * jnp.uint32(0x9E3779B5) + mixed(seed + turn)) & mask
            x ^= x >> (bits // 2)
        return x

    return lax.while_loop(
        lambda x: (x >= size).any(),
        lambda x: jnp.where(x >= size, scramble(x), x),
        scramble(position),
    )


class Cursor(NamedTuple):
    epoch: Array
    position: Array


class Shuffler:
    """Draws batches from the rows in use. A batch runs on into the next epoch if need be."""

    def __init__(self, used: Array, batch_size: int, key: Array) -> None:
        self.rows = jnp.nonzero(used, size=len(used))[0]
        self.count = jnp.maximum(used.sum(), 1).astype(jnp.uint32)
        self.batch_size = batch_size
        self.seed = jax.random.bits(key, dtype=jnp.uint32)

    def draw(self, cursor: Cursor) -> tuple[Array, Cursor]:
        ahead = cursor.position + jnp.arange(self.batch_size + 1, dtype=jnp.uint32)
        epoch, position = cursor.epoch + ahead // self.count, ahead % self.count
        order = permuted(position[:-1], self.count, mixed(self.seed + mixed(epoch[:-1])))
        return self.rows[order], Cursor(epoch[-1], position[-1])
