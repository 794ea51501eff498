"""Arrays that stay on an accelerator, of which the host learns only a few numbers."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._base.devices import devices_of, on_accelerator
from jaxlin._base.programs import program
from jaxlin._base.pytree import Module, PyTree, is_traced, is_transforming


def is_resident(array: Any) -> bool:
    """Whether a direct call has it on one accelerator, from which a copy to the host is dear."""
    if type(array) is np.ndarray or not on_accelerator() or is_transforming():
        return False
    return len(devices_of(array)) == 1 and jax.sharding.get_abstract_mesh().size < 2


def scalars(few: PyTree) -> PyTree:
    """The one way by which numbers from resident arrays reach the host."""
    arrays = [leaf for leaf in jax.tree.leaves(few) if isinstance(leaf, jax.Array)]
    for array in arrays:
        array.copy_to_host_async()
    # Unlike the copy, this wait can be interrupted.
    jax.block_until_ready(arrays)
    return jax.device_get(few)


def measured(measure: program[Any, Any], *args: Any, **static: Any) -> Any:
    """A few numbers, computed by NumPy unless some argument is resident."""
    if any(map(is_resident, jax.tree.leaves(args))):
        return scalars(measure(*args, **static))
    return measure.body(*args, **static)


class Prefix(Module):
    """The first `length` entries. They are cut when read, as each length compiles a program."""

    entries: Array
    length: Array


def cut(tree: PyTree) -> PyTree:
    """With an array in place of each `Prefix`, or `None` if it is traced or batched."""

    def one(node: Any) -> Any:
        if type(node) is not Prefix:
            return node
        if is_traced(node) or np.ndim(node.length):
            return None
        return node.entries[: int(scalars(node.length))]

    return jax.tree.map(one, tree, is_leaf=lambda node: type(node) is Prefix)
