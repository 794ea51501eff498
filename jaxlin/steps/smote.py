"""Synthetic minority oversampling (Chawla, Bowyer, Hall and Kegelmeyer 2002)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.module import as_count, number, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.data.blocks import map_blocks
from jaxlin.data.classes import ByClass, are_whole, class_totals
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.rows import take_rows
from jaxlin.data.shuffling import draws
from jaxlin.data.sizes import padded
from jaxlin.data.sparse import dense
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.transform import Sampler
from jaxlin.reading.census import Census
from jaxlin.steps.samplers import lacking

_DISTANCES_AT_ONCE = 2**22
_GROUP = 16


def _largest(values: Array, k: int) -> Array:
    """Where each row's `k` largest are. They lie in the `k` groups of columns with the largest."""
    groups, uneven = divmod(values.shape[1], _GROUP)
    if uneven or groups < 4 * k:
        return lax.top_k(values, k)[1]
    best = lax.top_k(values.reshape(-1, _GROUP, groups).max(1), k)[1]
    within = groups * jnp.arange(_GROUP, dtype="int32")
    places = (best[:, :, None] + within[None, None]).reshape(len(values), -1)
    return jnp.take_along_axis(places, lax.top_k(jnp.take_along_axis(values, places, 1), k)[1], 1)


def _neighbours(X: Array, y: Array, k: int) -> Array:
    """For each row, the `k` nearest others with its label, nearest first."""
    X, index = lax.stop_gradient(X - X[:1]), jnp.arange(len(X))
    halves = (X * X).sum(1) / 2

    def nearest(block: tuple[Array, Array, Array]) -> Array:
        rows, labels, own = block
        closeness = matmul(rows, X.T) - halves[None] - halves[own][:, None]
        eligible = (labels[:, None] == y[None]) & (own[:, None] != index[None])
        # XLA has a fast top_k for float32 only.
        return _largest(jnp.where(eligible, closeness, -jnp.inf).astype(jnp.float32), k)

    return map_blocks(nearest, (X, y, index), max(_DISTANCES_AT_ONCE // len(X), 16))


def _lack(totals: Any, sizes: Any, ratio: Any, whole: Any, rows: int) -> tuple[Array, Array]:
    """The weight that each class lacks, and as how many rows of its mean weight."""
    xp, wanted = namespace(totals, ratio), lacking(totals, ratio, whole)
    needed = wanted * sizes.astype(totals.dtype) / xp.where(totals > 0, totals, 1)
    needed = xp.ceil(needed - 1e-3).clip(1, len(sizes) * rows)
    return wanted, xp.where(wanted > 0, needed, 0).astype("int32")


class Smote(Sampler):
    ratio: Any = number("over 0 and at most 1")
    k: int = static()
    few: int = static(default=0)
    """A bound on the rows outside the largest class."""
    room: int = static(default=0)
    """How many rows are added. Those that are not needed have weight 0."""

    def bind(self, outline: Outline) -> Self:
        few = room = outline.rows
        if census := outline.census():
            ratio = 1.0 if is_traced(self.ratio) else self.ratio
            room = int(
                _lack(census.totals, census.used, ratio, census.whole, outline.rows)[1].sum()
            )
            # Other weights may make a small class the heaviest in some fold.
            few -= int(census.rows.max()) if census.plain else 0
        room = padded(room + len(outline.classes))
        outline.require(
            f"the {room:,} rows that smote adds",
            room * (5 * outline.features + 8),
            "lower its ratio, or use oversample or class weights, which add none",
        )
        return super().bind(outline).replace(few=padded(few + 1), room=room)

    def outline(self, given: Outline) -> Outline:
        def evened() -> Census | None:
            before = given.census()
            return before and Census.at_most(np.full_like(before.rows, before.rows.max()))

        return given.shaped(given.rows + self.room, given.features)._replace(census=evened)

    def sample(self, data: Data, key: Any) -> Data:
        return _synthesised(self, data, ByClass.of(data, self.target.size, key), key)

    def __repr__(self) -> str:
        return f"smote({self.k})"


@program
def _synthesised(smote: Smote, data: Data, groups: ByClass, key: Any) -> Data:
    data = data.replace(X=dense(data.X), weights=data.counts)
    order, sizes, starts = groups
    totals = class_totals(data.y, data.weights, len(sizes), data.X.dtype)
    wanted, needed = _lack(totals, sizes, smote.ratio, are_whole(data.weights), len(data))
    largest = totals.argmax()
    # The order without the largest class, which never grows.
    place = jnp.arange(smote.few, dtype="int32")
    place += jnp.where(place >= starts[largest], sizes[largest], 0)
    few = data.take(take_rows(order, jnp.minimum(place, sizes.sum(dtype="int32") - 1)))
    starts -= jnp.where(starts > starts[largest], sizes[largest], 0)
    near = _neighbours(
        few.X, jnp.where(place < sizes.sum(dtype="int32"), few.y, -1), min(smote.k, smote.few)
    )

    # A subset of the rows can need more than there is room for: fewer rows then weigh more.
    crowding = needed.sum().astype(wanted.dtype) / (smote.room - len(sizes) + 0.5)
    thinned = jnp.ceil(needed.astype(wanted.dtype) / crowding).astype(jnp.int32)
    made = jnp.where(needed.sum() > smote.room, thinned, needed)
    index, ends = jnp.arange(smote.room, dtype="int32"), jnp.cumsum(made)
    label = jnp.minimum((index[:, None] >= ends[None]).sum(1), len(sizes) - 1)
    size = sizes[label].clip(1)
    base = starts[label] + (index - (ends - made)[label]) % size
    choice = draws(key, index, 1) % jnp.clip(size - 1, 1, smote.k).astype(jnp.uint32)
    other = take_rows(few.X, jnp.where(size > 1, near[base, choice].astype(base.dtype), base))
    new, share = few.take(base), (draws(key, index, 2) >> 8).astype(other.dtype)[:, None] / 2**24

    used = (data.counts > 0)[:, None]
    ends_only = data.X.min(0, where=used, initial=jnp.inf)[None] == data.X
    ends_only |= data.X.max(0, where=used, initial=-jnp.inf)[None] == data.X
    nearer, between = jnp.where(share < 0.5, new.X, other), new.X + share * (other - new.X)
    blended = jnp.where(ends_only.all(0, where=used)[None], nearer, between)
    weights = jnp.where(index < ends[-1], new.counts, 0)
    found = jnp.zeros_like(wanted).at[label].add(weights)
    new = new.replace(X=blended, weights=weights * (wanted / jnp.where(found > 0, found, 1))[label])
    return jax.tree.map(lambda old, more: jnp.concatenate([old, more]), data, new)


def smote(k: int = 5, ratio: Any = 1.0) -> Smote:
    """Adds rows until each class has `ratio` times the rows of the largest.

    Each lies at a random point between a row and one of its `k` nearest neighbours in its class, or
    of as many as there are. A column with only two values, such as one from `one_hot`, is not
    blended: all such come from the nearer of the two rows. Scale the columns first.

    Args:
        k: among how many neighbours to choose.
        ratio: over 0 and at most 1.

    Returns:
        A sampler, for a pipeline or for `resample`.

    Example:
        >>> X = np.arange(6.0)[:, None]
        >>> print(jl.resample(jl.smote(), X, [0, 0, 0, 0, 1, 1]).y)
        [0 0 0 0 1 1 1 1]
    """
    return Smote(ratio, as_count("k", k))
