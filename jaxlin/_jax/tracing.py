"""Whether values are traced, and choices that hold under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state

PyTree = Any
type Numbers = np.ndarray | Array
"""NumPy's in a direct call, and JAX's under a transformation or on an accelerator."""

_NUMPY = np.ndarray, np.generic

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def is_traced(tree: PyTree) -> bool:
    if tree is None or type(tree) is np.ndarray:
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_transforming() -> bool:
    """Whether the caller is inside `jit`, `vmap` or `grad`, even if only a closure is traced."""
    return get_opaque_trace_state() != _TOP_LEVEL


def namespace(*trees: PyTree) -> Any:
    """NumPy, which compiles nothing, unless a value is traced."""
    return jnp if is_traced(trees) else np


def array_module(*arrays: Any) -> Any:
    """NumPy for its own arrays, as a light fit has, and otherwise JAX's."""
    for each in arrays:
        if not isinstance(each, _NUMPY):
            return jnp
    return np


def select(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def masked(condition: Any, values: Any) -> Array:
    """`values` where the condition holds, and 0 elsewhere."""
    return array_module(condition, values).where(condition, values, 0)


@jax.custom_batching.custom_vmap
def in_any_fit(condition: Array) -> Array:
    """`condition` or, under `vmap`, whether it holds anywhere in the batch.

    A `cond` on the result stays lazy. It suits a first branch that is always right, but slow.
    """
    return condition


in_any_fit.def_vmap(lambda size, batched, condition: (in_any_fit(condition.any(0)), False))


def while_on_host[S](goes_on: Callable[[S], Any], step: Callable[[S], S], state: S) -> S:
    """`lax.while_loop`, for steps that need concrete values."""
    while goes_on(state):
        state = step(state)
    return state


def ratio(numerator: Any, denominator: Any) -> Any:
    """A quotient in which 0 / 0 is 0."""
    return numerator / array_module(numerator, denominator).where(numerator == 0, 1, denominator)


def map_nodes(
    is_wanted: Callable[[Any], bool], change: Callable[[Any], Any], tree: PyTree
) -> PyTree:
    """The tree with each wanted node changed."""
    return jax.tree.map(lambda a: change(a) if is_wanted(a) else a, tree, is_leaf=is_wanted)
