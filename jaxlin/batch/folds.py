"""Folds that keep each group of rows together, and spread each class as evenly as that allows."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import Numbers, is_traced, namespace
from jaxlin.data.shuffling import deal, shuffled_rows


@program
def deal_groups(groups: Array, used: Array, y: Any, key: Any, *, count: int, classes: int) -> Array:
    """Each row's fold. Large groups go first, each to the fold that most lacks its classes.

    Args:
        y: class indices, or `None` to balance only the folds' sizes.
    """
    n = len(groups)
    index = jnp.unique(groups, return_inverse=True, size=n)[1].reshape(n)
    cells = jnp.zeros((n, classes), "float32").at[index, 0 if y is None else y]
    rows = cells.add(used.astype("float32"), mode="drop")
    shares, present = rows / rows.sum(0, keepdims=True).clip(1), rows.any(1)
    order = shuffled_rows(present, key)
    order = order[jnp.argsort(-shares.max(1)[order], stable=True)]

    def place(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (loads, folds), own = carry, shares[order[turn]]
        # Among folds that hold none of its classes, the emptiest takes it.
        crowding = (loads * (own + 1e-4 * own.max())[None]).sum(1)
        fold = crowding.argmin().astype("int32")
        return loads.at[fold].add(own), folds.at[order[turn]].set(fold)

    start = jnp.zeros((count, classes), "float32"), jnp.zeros(n, "int32")
    return lax.fori_loop(0, present.sum(), place, start)[1][index]


class Folds(NamedTuple):
    """How often each fold trains on each row, and tests on it: both (folds, rows).

    They are boolean if the folds are a partition of the rows.
    """

    train: Numbers
    test: Numbers

    @classmethod
    def of(cls, numbers: Any, count: int) -> Folds:
        """From each row's fold."""
        test = numbers[None] == namespace(numbers).arange(count, dtype=numbers.dtype)[:, None]
        return cls(~test, test)

    @classmethod
    def dealt(cls, used: Any, count: int, key: Any, y: Any, groups: Any, classes: int) -> Folds:
        """At random, with each group in one fold, and each class of `y` spread over the folds."""
        if groups is None:
            return cls.of(deal(used, count, key, y), count)
        y = None if y is None else namespace(y).maximum(y, 0).astype("int32")
        inputs = groups, used, y, key
        with contextlib.nullcontext() if is_traced(inputs) else jax.core.eval_context():
            numbers = deal_groups(*inputs, count=count, classes=1 if y is None else classes)
        return cls.of(numbers if is_traced(numbers) else np.asarray(numbers), count)
