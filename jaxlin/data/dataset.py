"""The rows of one fit, and what "weight 0 is no row" takes to hold."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import array_module
from jaxlin.data.matrix import Centred, is_matrix, sample_places
from jaxlin.data.offsets import OFFSET, with_offset
from jaxlin.data.rows import by_shard, count_shards, filled, finite_rows, take_rows
from jaxlin.data.sparse import is_sparse

_JUNK = 1e6
"""A row of weight 0 that is this many times as large as any other is taken for a placeholder."""
_MOST_EXCHANGED = 31
SOFT_LABELS = "label probabilities"
"""Their name among the extras. `y` then holds each row's likeliest class."""


def is_plausible(array: Array, used: Array) -> Array:
    """Whether each row is finite, and not far larger than those in use."""
    sizes = abs(lax.stop_gradient(array)).reshape(len(array), -1).sum(1)
    return sizes <= _JUNK * (1 + jnp.where(used, sizes, 0).max())


def _sorted_columns(rows: Array) -> Array:
    """For a few rows by exchanges of neighbours, which a CPU makes in all columns at once."""
    if len(rows) > _MOST_EXCHANGED or on_accelerator():
        return lax.sort(rows, dimension=0)
    index = jnp.arange(len(rows), dtype="int32")[:, None]

    def exchange(turn: Array, rows: Array) -> Array:
        around = jnp.concatenate([rows[:1], rows, rows[-1:]])
        lesser, greater = jnp.fmin(rows, around[2:]), jnp.maximum(rows, around[:-2])
        return jnp.where((index + turn) & 1 == 0, lesser, greater)

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(rows)), exchange, rows)


@jax.custom_batching.custom_vmap
def _pooled(X: Array, used: Array) -> Array:
    """`used`, or the rows that any fit uses when `vmap` runs several fits on one `X`.

    What is computed from `X` and the result stays unbatched, so that folds, bootstrap samples and
    multiclass machines share one centred copy of `X` and each pass over it.
    """
    return used


@_pooled.def_vmap
def _pool(size: int, batched: list[bool], X: Array, used: Array) -> tuple[Array, bool]:
    if any(jax.tree.leaves(batched[0])):
        return used, batched[1]
    return _pooled(X, used.any(0)), False


class Data(Module):
    """Arrays with one entry a row. `weights=None` counts every row once."""

    X: Any
    y: Any
    weights: Any = None
    extras: dict[str, Array] = dataclasses.field(default_factory=dict)
    groups: Any = None
    """A number for each row. Rows that share one stay together in any inner fold."""
    idle: Any = None
    """The rows of weight 0 that are kept, so that there is a derivative in their weights."""

    is_clean: bool = static(default=False)
    """Whether rows of weight 0 already repeat one that has weight. New weights undo that."""

    def replace(self, **changes: Any) -> Self:
        return super().replace(**({"is_clean": False} if "weights" in changes else {}) | changes)

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def counts(self) -> Array:
        if self.weights is not None:
            return self.weights
        is_on_host = is_sparse(self.X) and array_module(*jax.tree.leaves(self.X)) is np
        return (np if is_on_host else array_module(self.X)).ones(len(self), self.X.dtype)

    @property
    def offset(self) -> Any:
        """What a linear model adds to each row's scores, or `None`."""
        return self.extras.get(OFFSET)

    @property
    def soft_labels(self) -> Any:
        """(rows, classes), or `None`."""
        return self.extras.get(SOFT_LABELS)

    def less_offset(self) -> Self:
        """With the offset taken off `y`, which is the same to a loss of the residual."""
        if self.offset is None:
            return self
        extras = {name: values for name, values in self.extras.items() if name != OFFSET}
        return self.replace(y=-with_offset(-self.y, self.offset), extras=extras)

    @property
    def used(self) -> Any:
        """Whether each row has weight."""
        return np.ones(len(self), bool) if self.weights is None else self.weights > 0

    @property
    def present(self) -> Any:
        """The rows that have weight or are idle; `None` for all."""
        if self.weights is None:
            return None
        return self.weights > 0 if self.idle is None else (self.weights > 0) | self.idle

    def with_idle_rows(self, X: Any) -> Self:
        """Keeps the rows of weight 0 that could be real. `X` is without its missing values."""
        used, idle = self.weights > 0, self.weights == 0
        for array in jax.tree.leaves(lax.stop_gradient((X, self.y, self.extras)), is_matrix):
            if is_sparse(array):
                sizes = array.mapped(jnp.abs) @ jnp.ones(array.shape[1], array.dtype)
            else:
                sizes = jnp.asarray(array, X.dtype)
            idle &= is_plausible(sizes, used)
        return self.replace(idle=idle)

    def take(self, rows: Array) -> Self:
        return jax.tree.map(lambda array: take_rows(array, rows), self, is_leaf=is_matrix)

    def is_valid(self) -> Array:
        """Whether the weights are usable and every row that has weight is finite."""
        arrays = jax.tree.leaves((self.X, self.y, self.extras), is_matrix)
        finite = jnp.stack([finite_rows(array) for array in arrays]).all(0)
        counts = self.counts
        usable = finite & (counts > 0) & (counts < jnp.inf)
        return (usable | (counts == 0)).all() & counts.any()

    def cleaned(self, shared: bool = False) -> Self:
        """The same rows, with a real row's values in place of whatever rows of weight 0 hold.

        If `shared`, `X` keeps the finite rows that any fit of a batch uses.
        """
        if self.weights is None or self.is_clean:
            return self

        used = keep = self.present
        if shared and not isinstance(self.X, Centred):
            keep = _pooled(lax.stop_gradient(self.X), used) & finite_rows(self.X)
        y, extras = filled((self.y, self.extras), used)
        X = self.X.keeping(keep) if is_matrix(self.X) else filled(self.X, keep)
        return self.replace(X=X, y=y, weights=jnp.where(used, self.weights, 0), extras=extras)

    def centre(self) -> Array:
        """A typical row: column medians over a sample of the rows in use.

        Unlike the mean, it ignores outliers and leaves zeros in columns that are mostly zero.
        """
        if is_sparse(self.X):
            shift = self.X.shift
            zeros = jnp.zeros(self.X.shape[1], self.X.dtype)
            return zeros if shift is None else lax.stop_gradient(shift)
        return self.centre_and_spread()[0]

    def centre_and_spread(self) -> Array:
        """Of dense rows: `centre`, and the range of the middle half of that sample."""
        rows = Data(self.X, None, None if self.weights is None else self.weights > 0)
        ordered = rows.ordered_sample(sample_places(len(self)))
        middle, quarter = len(ordered) // 2, len(ordered) // 4
        return jnp.stack([ordered[middle], ordered[-1 - quarter] - ordered[quarter]])

    def ordered_sample(self, places: np.ndarray) -> Array:
        """Each column sorted, of the rows at these places, from 0 to 1, in the total weight."""
        rows, where = lax.stop_gradient(Data(self.X, None, self.weights)), places.astype(np.float32)
        if count_shards(rows) == 1:
            return rows._ordered(where)
        each, sizes = by_shard(lambda some: (some._ordered(where), (some.counts > 0).sum()), rows)
        return take_rows(each, sizes.argmax())

    def _ordered(self, where: np.ndarray) -> Array:
        rows: Any
        if self.weights is None:
            rows = (where * len(self)).astype(jnp.int32)
        else:
            rank = jnp.cumsum(self.weights)
            places = (where * rank[-1].astype(where.dtype)).astype(rank.dtype)
            few = on_accelerator() or len(self) * len(where) < 2**13
            method = "compare_all" if few else "scan"
            rows = jnp.searchsorted(rank, places, side="right", method=method)
        return _sorted_columns(take_rows(self.X, rows))
