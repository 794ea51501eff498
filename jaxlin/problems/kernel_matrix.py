"""The kernel matrix of the training rows, held whole or computed as needed, within a budget."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import in_any_fit, masked
from jaxlin.data.blocks import MOST_KERNEL_ENTRIES, map_blocks
from jaxlin.data.products import matmul
from jaxlin.kernels import Kernel

_TILE_ROWS, _TARGET_ROWS, _PARTS = 128, 4096, 16
_TILE_ENTRIES, _ACCELERATOR_TILE_ROWS = 2**21, 4096
_FEATURES_WORTH_CACHING, _FEATURES_WORTH_GATHERING = 64, 128


def _take(embedded: Any, rows: Array) -> Any:
    return jax.tree.map(lambda array: array.at[rows].get(mode="clip"), embedded)


def _long_sum(entries: Array, values: Array) -> Array:
    """`entries @ values`. XLA reduces in a tree, where a product's running sum loses a digit."""
    return (entries * values[None]).sum(1)


class Whole(Module):
    """A matrix that is all in memory."""

    entries: Array
    source: Computed | None = None
    """If a large block is computed faster than it is gathered."""
    noise: Array | float = 1.0
    """Of each row, from `Kernel.noise`."""

    def diagonal(self) -> Array:
        return jnp.abs(jnp.diagonal(self.entries))

    def matvec(self, vector: Array) -> Array:
        return matmul(self.entries, vector)

    def block(self, rows: Array) -> Array:
        if len(rows) <= _TILE_ROWS:
            return self.entries[rows][:, rows]
        return self.source.block(rows) if self.source else self.entries[rows[:, None], rows[None]]

    def among(self, rows: Array) -> Whole:
        return Whole(self.block(rows), None, jnp.asarray(self.noise)[rows])

    def whole_if_it_fits(self) -> Whole:
        return self

    def new_cache(self) -> None:
        return None

    def combine(
        self, rows: Array, values: Array, cache: Cache | None, wanted: Any = None
    ) -> tuple[Array, None]:
        """`values @ K[rows]`."""
        if len(rows) <= _TILE_ROWS:
            return matmul(values, self.entries[rows]), None
        if on_accelerator():
            # In parts, because gathering the rows may copy them.
            parts = (jnp.pad(a, (0, -len(a) % _PARTS)).reshape(_PARTS, -1) for a in (rows, values))
            sums = lax.map(lambda part: _long_sum(self.entries[part[0]].T, part[1]), (*parts,))
            return sums.sum(0), None
        total = jnp.zeros(len(self.entries), values.dtype)
        return _add_rows(total, self.entries, rows, values, values != 0), None


def _tiles(
    wanted: Array, step: Any, carry: Any, size: int = _TILE_ROWS, spare: Array | None = None
) -> Any:
    """Runs `step(positions, is_real, carry)` on tiles that cover the wanted positions.

    `spare` positions fill up the last tile.
    """
    size, count = min(size, len(wanted)), wanted.sum()
    length = -(-len(wanted) // size) * size
    marked = wanted if spare is None else jnp.concatenate([wanted, spare])
    order, real = jnp.nonzero(marked, size=length)[0] % len(wanted), marked.sum()

    def run(index: Array, carry: Any) -> Any:
        positions = lax.dynamic_slice_in_dim(order, index * size, size)
        return step(positions, index * size + jnp.arange(size) < real, carry)

    return lax.fori_loop(0, -(-count // size), run, carry)


def _sum_of_tiles(wanted: Array, term: Any, zeros: Array, size: int = _TILE_ROWS) -> Array:
    """Kahan's sum of `term(positions, is_real)`: float32 would lose it in the running total."""

    def add(positions: Array, real: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        more = term(positions, real) - carry[1]
        sums = carry[0] + more
        return sums, (sums - carry[0]) - more

    return _tiles(wanted, add, (zeros, zeros), size)[0]


def _add_rows(total: Array, table: Array, rows: Array, values: Array, wanted: Array) -> Array:
    def add(positions: Array, real: Array, total: Array) -> Array:
        # The table's other rows may never have been written.
        written = rows[jnp.where(real, positions, positions[0])]
        return total + matmul(masked(real, values[positions]), table[written])

    return _tiles(wanted, add, total)


def _where_live(function: Any, tiles: Any, live: Array, size: int) -> Array:
    """`function` of each live tile, and zeros for the others."""
    zeros = jnp.zeros(size, jax.tree.leaves(tiles)[0].dtype)
    # With the checkpoint outside the cond, a derivative stores nothing for any tile.
    one = jax.checkpoint(lambda pair: lax.cond(pair[1], function, lambda _: zeros, pair[0]))
    return lax.map(one, (tiles, live))


class Cache(NamedTuple):
    """Kernel rows in the order first needed. Once it is full, its last tile is scratch space."""

    table: Array
    slot: Array
    """Where each training row is in the table, or -1."""
    filled: Array


class Computed(Module):
    """A matrix whose entries are computed when needed."""

    kernel: Kernel
    embedded: Any
    memory: int = static()

    @property
    def _leaf(self) -> Array:
        return jax.tree.leaves(self.embedded)[0]

    @property
    def _tile_entries(self) -> int:
        most = MOST_KERNEL_ENTRIES if on_accelerator() else _TILE_ENTRIES
        return min(most, self.memory // (8 * self._leaf.dtype.itemsize))

    @property
    def noise(self) -> Array:
        return self.kernel.noise(self.embedded)

    def diagonal(self) -> Array:
        return jnp.abs(self.kernel.diagonal(self.embedded))

    def matvec(self, vector: Array) -> Array:
        rows = jax.checkpoint(
            lambda some: matmul(self.kernel.pairwise(some, self.embedded), vector)
        )
        return map_blocks(rows, self.embedded, self._tile_entries // len(vector))

    def block(self, rows: Array) -> Array:
        some = _take(self.embedded, rows)
        return self.kernel.pairwise(some, some)

    def new_cache(self) -> Cache | None:
        n, features = self._leaf.shape
        slots = min(self.memory * 3 // 4 // (n * self._leaf.dtype.itemsize), n // 2 + _TILE_ROWS)
        is_cheap = on_accelerator() or self.kernel.cost(features) < _FEATURES_WORTH_CACHING
        if is_cheap or slots < 8 * _TILE_ROWS:
            return None
        table = lax.empty((slots, n), self._leaf.dtype)
        return Cache(table, jnp.full(n, -1, "int32"), jnp.int32(0))

    def combine(
        self, rows: Array, values: Array, cache: Cache | None, wanted: Array | None = None
    ) -> tuple[Array, Any]:
        """`values @ K[rows]`, touching only the rows whose value is not zero.

        With no cache, only the `wanted` entries are computed.
        """
        total = jnp.zeros(len(self._leaf), values.dtype)

        def compute(targets: Array, real: Array, total: Array) -> Array:
            own = _take(self.embedded, targets)

            def add(positions: Array, counted: Array) -> Array:
                block = self.kernel.pairwise(_take(self.embedded, rows[positions]), own)
                return matmul(masked(counted, values[positions]), block)

            sums = _sum_of_tiles(values != 0, add, jnp.zeros(len(targets), values.dtype))
            return total.at[jnp.where(real, targets, len(total))].set(sums, mode="drop")

        def add_and_keep(positions: Array, real: Array, carry: tuple[Array, Cache]) -> Any:
            total, (table, slot, filled) = carry
            tile = self.kernel.pairwise(_take(self.embedded, rows[positions]), self.embedded)
            kept = real & (filled + 2 * len(tile) <= len(table))
            places = filled + jnp.arange(len(tile), dtype=slot.dtype)
            return total + matmul(masked(real, values[positions]), tile), Cache(
                lax.dynamic_update_slice_in_dim(table, tile, filled, 0),
                slot.at[jnp.where(kept, rows[positions], len(slot))].set(places, mode="drop"),
                filled + kept.sum(dtype=filled.dtype),
            )

        def for_all_rows(positions: Any, real: Any) -> Array:
            sources, some = _take(self.embedded, rows[positions]), masked(real, values[positions])
            return map_blocks(
                lambda own: _long_sum(self.kernel.pairwise(own, sources), some),
                self.embedded,
                self._tile_entries // len(some),
            )

        if on_accelerator() and len(rows) <= _ACCELERATOR_TILE_ROWS:
            return for_all_rows(slice(None), True), cache
        if on_accelerator():
            return _sum_of_tiles(values != 0, for_all_rows, total, _ACCELERATOR_TILE_ROWS), cache
        if cache is None:
            wanted = jnp.ones(len(total), bool) if wanted is None else wanted
            size = min(_TARGET_ROWS, self._tile_entries // _TILE_ROWS)
            return _tiles(wanted, compute, total, size), None
        slots = cache.slot[rows]
        total = _add_rows(total, cache.table, slots, values, (values != 0) & (slots >= 0))
        # A tile costs the same however full it is, and rows of a working set are soon needed.
        spare = (values == 0) & (slots < 0)
        return _tiles((values != 0) & (slots < 0), add_and_keep, (total, cache), spare=spare)

    def times_among(self, vector: Array, columns: Array, rows: Array) -> Array:
        """`K @ vector` in the given rows, for a vector that is 0 outside the given columns.

        Unlike `combine` it can be differentiated, so it visits every tile and skips the idle ones.
        """
        n = len(vector)
        size = min(n, max(int(self._tile_entries**0.5) // 3, 1))
        count = -(-n // size)
        if count == 1:
            return masked(rows, self.matvec(vector))

        def tiled(wanted: Array) -> tuple[Array, Array]:
            order = jnp.nonzero(wanted, size=count * size, fill_value=n)[0].reshape(count, size)
            return order, in_any_fit(order[:, 0] < n)

        (these, these_live), (those, those_live) = tiled(rows), tiled(columns)
        sources = _take(self.embedded, those), vector.at[those].get(mode="fill", fill_value=0)

        def row_tile(own: Any) -> Array:
            def product(source: tuple[Any, Array]) -> Array:
                return matmul(self.kernel.pairwise(own, source[0]), source[1])

            return _where_live(product, sources, those_live, size).sum(0)

        sums = _where_live(row_tile, _take(self.embedded, these), these_live, size)
        return jnp.zeros_like(vector).at[these].set(sums, mode="drop")

    def whole_if_it_fits(self) -> Whole | Computed:
        # The product and its exponential are in memory together.
        fits = 2 * len(self._leaf) ** 2 * self._leaf.dtype.itemsize <= self.memory
        return self.whole() if fits else self

    def columns(self, rows: Array) -> Array:
        return self.kernel.pairwise(self.embedded, _take(self.embedded, rows))

    def whole(self) -> Whole:
        cheap = self.kernel.cost(self._leaf.shape[1]) < _FEATURES_WORTH_GATHERING
        entries = self.kernel.pairwise(self.embedded, self.embedded)
        return Whole(entries, self if cheap else None, self.noise)
