"""Equinox and Flax NNX modules as parameters, with neither library imported.

A solver sees a module with `None` for each leaf that is not trained, as `equinox.partition` has it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxlin._jax.functions import Packed
from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import PyTree

_TRAINED, _KEPT, _KEY, _STATIC = range(4)


def _derives(node: Any, name: str) -> bool:
    bases = (base for base in type(node).__mro__ if base.__name__ == name)
    return any(base.__module__.startswith(("equinox.", "flax.")) for base in bases)


def is_network(node: Any) -> bool:
    return _derives(node, "Module")


def _role(leaf: Any, is_parameter: bool) -> int:
    if not isinstance(leaf, jax.Array | np.ndarray):
        return _STATIC
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return _KEY
    return _TRAINED if is_parameter and jnp.issubdtype(leaf.dtype, jnp.floating) else _KEPT


class Rest(Module):
    """What a module holds beside the arrays that are trained."""

    arrays: list[Array]
    statics: tuple[Any, ...] = static()
    roles: tuple[int, ...] = static()
    structure: PyTreeDef = static()

    @classmethod
    def split(cls, network: Any) -> tuple[PyTree, Rest]:
        """Of NNX's variables, only a `Param` is trained."""
        nodes = jax.tree.leaves(network, lambda node: _derives(node, "Variable"))
        roles = tuple(
            _role(leaf, _derives(node, "Param") or not _derives(node, "Variable"))
            for node in nodes
            for leaf in jax.tree.leaves(node)
        )
        leaves, structure = jax.tree.flatten(network)
        pairs = [*zip(leaves, roles, strict=True)]
        arrays = [
            jax.random.key_data(a) if role == _KEY else a
            for a, role in pairs
            if role in (_KEPT, _KEY)
        ]
        rest = cls(arrays, tuple(a for a, role in pairs if role == _STATIC), roles, structure)
        return rest._with([a for a, role in pairs if role == _TRAINED], lambda _: None), rest

    def _with(self, trained: list[Any], other: Any) -> PyTree:
        each = iter(trained)
        return self.structure.unflatten(
            [next(each) if r == _TRAINED else other(r) for r in self.roles]
        )

    @property
    def outline(self) -> PyTreeDef:
        """The structure that a solver sees."""
        return jax.tree.structure(self._with([0] * len(self.roles), lambda _: None))

    def joined(self, part: PyTree, seed: Array | None) -> Any:
        """The module again. A seed renews its own keys, whose counts no step carries on."""
        arrays, statics = iter(self.arrays), iter(self.statics)

        def other(role: int) -> Any:
            if role != _KEY:
                return next(statics if role == _STATIC else arrays)
            data = next(arrays)
            return jax.random.wrap_key_data(data if seed is None else data ^ seed)

        return self._with(jax.tree.leaves(part), other)


def split_networks(tree: PyTree) -> tuple[PyTree, tuple[Rest, ...]]:
    nodes, structure = jax.tree.flatten(tree, is_network)
    each = [Rest.split(node) if is_network(node) else (node, None) for node in nodes]
    trained = jax.tree.unflatten(structure, [part for part, _ in each])
    return trained, tuple(rest for _, rest in each if rest)


class Joined(Module, Packed):
    """Parameters, and the rest of each module among them."""

    params: PyTree
    rests: tuple[Rest, ...]
    seed: Array | None = None

    def unpacked(self) -> PyTree:
        rests = iter(self.rests)

        def whole(node: Any) -> Any:
            return next(rests).joined(node, self.seed) if is_network(node) else node

        return jax.tree.map(whole, self.params, is_leaf=is_network)
