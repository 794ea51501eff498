"""Synthetic minority oversampling (Chawla, Bowyer, Hall and Kegelmeyer 2002)."""

import numbers
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._base.blocks import map_blocks
from jaxlin._base.data import Data, take_rows
from jaxlin._base.labels import class_sizes
from jaxlin._base.padding import padded
from jaxlin._base.products import matmul
from jaxlin._base.programs import program
from jaxlin._base.pytree import is_traced, namespace, static
from jaxlin._base.resident import measured
from jaxlin._base.room import Need
from jaxlin._base.shuffling import draws
from jaxlin._base.sparse import dense
from jaxlin.steps.samplers import (
    CLASSES,
    ByClass,
    Sampler,
    any_weights,
    class_weights,
    lacking,
)

_DISTANCES_AT_ONCE = 2**22
_GROUP = 16


def _largest(values: Array, k: int) -> Array:
    """Where each row's `k` largest are. They lie in the `k` groups of columns with the largest."""
    groups, uneven = divmod(values.shape[1], _GROUP)
    if uneven or groups < 4 * k:
        return lax.top_k(values, k)[1]
    best = lax.top_k(values.reshape(-1, _GROUP, groups).max(1), k)[1]
    places = (best[:, :, None] + groups * jnp.arange(_GROUP, dtype="int32")[None, None]).reshape(
        len(values), -1
    )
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


def _lack(data: Data, classes: int, ratio: Any) -> tuple[Array, Array]:
    """The weight that each class lacks, and as how many rows of its mean weight."""
    totals = class_weights(data, classes)
    sizes = class_sizes.body(data.y, data.weights, count=classes)
    xp, wanted = namespace(totals, ratio), lacking(totals, ratio, data.weights)
    rows = wanted * sizes.astype(totals.dtype) / xp.where(totals > 0, totals, 1)
    return wanted, xp.where(
        wanted > 0, xp.ceil(rows - 1e-3).clip(1, classes * len(data)), 0
    ).astype("int32")


@program
def _extent(data: Data, ratio: Any, *, classes: int) -> tuple[Any, Any]:
    """How many rows are to be added, and whether every weight is 0 or 1."""
    plain = True if data.weights is None else ((data.weights == 0) | (data.weights == 1)).all()
    return _lack(data, classes, ratio)[1].sum(), plain


class Smote(Sampler):
    k: int = static()
    few: int = static(default=0)
    """A bound on the rows outside the largest class."""
    room: int = static(default=0)
    """How many rows are added. Those that are not needed have weight 0."""

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        few = room = len(data)
        if not is_traced(data.y):
            ratio = 1.0 if is_traced(self.ratio) else self.ratio
            weights = None if is_traced(data.weights) else data.weights
            known = Data(np.empty((len(data), 0), np.float32), data.y, weights)
            room, plain = map(int, measured(_extent, known, ratio, classes=len(classes)))
            # Other weights may make a small class the heaviest in some fold.
            if plain and weights is data.weights:
                few -= int(measured(class_sizes, data.y, None, count=len(classes)).max())
        bound = super().bind(classes, data)
        return bound.replace(few=padded(few + 1), room=padded(room + len(classes)))

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        yield Need(
            f"the {self.room:,} rows that smote adds",
            self.room * (5 * data.X.shape[1] + 8) * data.X.dtype.itemsize,
            "lower its ratio, or use oversample or class weights, which add none",
        )

    def pads(self, data: Data) -> bool:
        return False

    def outline(self, data: Data) -> Data:
        rows, y = len(data) + self.room, data.y
        if not is_traced(y):
            sizes = measured(class_sizes, y, None, count=self.target.size)
            y = np.arange(self.target.size).repeat(sizes.max())
        X = jax.ShapeDtypeStruct((rows, data.X.shape[1]), data.X.dtype)
        return data.replace(
            X=X, y=y, weights=None if is_traced(y) else any_weights(len(y)), groups=None
        )

    def sampled(self, data: Data, key: Any) -> Data:
        return _synthesised(self, data, ByClass.of(data, self.target.size, key), key)

    def __repr__(self) -> str:
        return f"smote({self.k})"


@program
def _synthesised(smote: Smote, data: Data, groups: ByClass, key: Any) -> Data:
    data = data.replace(X=dense(data.X), weights=data.counts)
    order, sizes, starts = groups
    wanted, needed = _lack(data, len(sizes), smote.ratio)
    largest = class_weights(data, len(sizes)).argmax()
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
    ends_only = (data.X.min(0, where=used, initial=jnp.inf)[None] == data.X) | (
        data.X.max(0, where=used, initial=-jnp.inf)[None] == data.X
    )
    blended = jnp.where(
        ends_only.all(0, where=used)[None],
        jnp.where(share < 0.5, new.X, other),
        new.X + share * (other - new.X),
    )
    weights = jnp.where(index < ends[-1], new.counts, 0)
    found = jnp.zeros_like(wanted).at[label].add(weights)
    new = new.replace(X=blended, weights=weights * (wanted / jnp.where(found > 0, found, 1))[label])
    return jax.tree.map(lambda old, more: jnp.concatenate([old, more]), data, new)


def smote(k: int = 5, ratio: Any = 1.0) -> Smote:
    """Adds rows until each class has `ratio` times the rows of the largest.

    Each lies at a random point between a row and one of its `k` nearest neighbours in its class, or
    of as many as there are. A column with only two values, such as one from `one_hot`, is not
    blended: all such come from the nearer of the two rows. Scale the columns first.
    """
    if not isinstance(k, numbers.Integral) or k < 1:
        raise ValueError(f"k must be a positive integer, got {k!r}")
    return Smote(CLASSES, ratio, int(k))
