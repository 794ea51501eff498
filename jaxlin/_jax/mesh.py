"""What a fit needs to know of the mesh of devices that it runs on.

Inside a fit every axis is automatic, so XLA partitions the one program that a single device runs.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxlin._jax.tracing import PyTree, is_traced, is_transforming


def count_devices() -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.size if mesh.are_all_axes_auto and not mesh.empty else 1


def spans_hosts(array: Any) -> bool:
    is_concrete = not isinstance(array, jax.core.Tracer)
    return is_concrete and not getattr(array, "is_fully_addressable", True)


def on_host(tree: PyTree) -> PyTree:
    """As NumPy arrays, except for what this process holds only a part of."""

    def fetch(leaf: Any) -> Any:
        if (
            type(leaf) is np.ndarray
            or not isinstance(leaf, jax.Array)
            or (not leaf.is_fully_replicated and spans_hosts(leaf))
        ):
            return leaf
        if not isinstance(leaf.dtype, np.dtype):
            return leaf  # A key has no NumPy form.
        # Unlike the copy, this wait can be interrupted.
        return np.asarray(leaf.block_until_ready())

    return jax.tree.map(fetch, tree)


def replicated(tree: PyTree) -> PyTree:
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if count_devices() > 1 else tree


def _sharding(array: Any) -> Any:
    if not isinstance(array, jax.Array):
        return None
    return jax.typeof(array).sharding if is_traced(array) else array.sharding


def is_split(X: Any) -> bool:
    """Whether the rows are, or under automatic axes may be, on several devices."""
    sharding = _sharding(X)
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size < 2:
        return False
    return any(sharding.spec) or (is_traced(X) and sharding.mesh.are_all_axes_auto)


def on_mesh(function: Callable[[Any], Any], arrays: PyTree) -> Any:
    """`function(arrays)` under automatic axes, if the arrays or the caller have a mesh."""
    shardings = map(_sharding, jax.tree.leaves(arrays))
    meshes = [s.mesh for s in shardings if isinstance(s, NamedSharding) and s.mesh.size > 1]
    ambient = jax.sharding.get_abstract_mesh()
    if ambient.manual_axes or (not meshes and ambient.size < 2):
        return function(arrays)
    if is_transforming():
        mesh: Any = meshes[0].abstract_mesh if meshes else ambient
        with jax.sharding.use_abstract_mesh(mesh):
            if mesh.are_all_axes_auto:
                return function(arrays)
            return jax.sharding.auto_axes(function, out_sharding=PartitionSpec())(arrays)
    given: Any = meshes[0] if meshes else jax.sharding.get_mesh()
    mesh = Mesh(given.devices, given.axis_names, (AxisType.Auto,) * len(given.axis_names))

    def move(leaf: Any) -> Any:
        if not isinstance(sharding := _sharding(leaf), NamedSharding):
            return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf
        return jax.device_put(leaf, NamedSharding(mesh, sharding.spec))

    with jax.set_mesh(mesh):
        return function(jax.tree.map(move, arrays))
