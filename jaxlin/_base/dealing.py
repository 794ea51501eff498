"""Folds that keep each group of rows together, and spread each class as evenly as that allows."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._base.programs import program
from jaxlin._base.shuffling import shuffled_rows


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
