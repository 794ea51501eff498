"""Arrays that stay on an accelerator, of which the host learns only a few numbers."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._jax.devices import default_device, devices_of, on_accelerator
from jaxlin._jax.module import Module, Static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, is_transforming, map_nodes


def is_resident(array: Any) -> bool:
    """Whether a direct call has it on its accelerator, from which a copy to the host is dear."""
    if type(array) is np.ndarray or not on_accelerator() or is_transforming():
        return False
    return devices_of(array) == {default_device()} and jax.sharding.get_abstract_mesh().size < 2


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
    length: Any
    """An array inside a program, and `Static` once it is settled."""


def _is_prefix(node: Any) -> bool:
    return type(node) is Prefix


def power_of_two(least: Any) -> int:
    return 1 << int(max(least - 1, 0)).bit_length()


@program
def first_rows(arrays: PyTree, *, count: int) -> PyTree:
    return jax.tree.map(lambda array: array[:count], arrays)


def settled(tree: PyTree) -> PyTree:
    """With the length of each `Prefix` known, and most of its spare entries freed."""

    def settle(node: Any) -> Any:
        length = int(scalars(node.length))
        return Prefix(first_rows(node.entries, count=power_of_two(length)), Static(length))

    return map_nodes(_is_prefix, settle, tree)


def cut(tree: PyTree) -> PyTree:
    """With an array in place of each settled `Prefix`."""
    return map_nodes(_is_prefix, lambda node: node.entries[: node.length.value], tree)
