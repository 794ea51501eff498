"""The group lasso."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.module import number, static
from jaxlin._jax.tracing import Numbers
from jaxlin.data.rows import per_row
from jaxlin.penalties.base import NonSmooth, Penalty
from jaxlin.penalties.separable import l1


class GroupLasso(NonSmooth):
    strength: Any = number("finite and non-negative")
    size: Array
    group: Numbers
    count: int = static()
    largest: int = static()
    order = 2

    def sums(self, values: Array) -> Array:
        """The sum over each feature's group."""
        by_feature = values.reshape(len(values), -1).sum(1)
        return jax.ops.segment_sum(by_feature, self.group, self.count)[self.group]

    def _norms(self, w: Array) -> Array:
        """The norm of each feature's group."""
        if w.shape[:1] != self.group.shape:
            raise ValueError(f"groups has {len(self.group)} entries, for {len(w)} features")
        squares = self.sums(w * w)
        return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)

    def __call__(self, w: Array) -> Array:
        return (self._norms(w) * self.strength / jnp.sqrt(self.size)).sum()

    def prox(self, w: Array, step: Array) -> Array:
        norms = per_row(self._norms(w), w)
        kept = norms - step * per_row(self.strength * jnp.sqrt(self.size), w)
        return jnp.where(kept > 0, w * kept / jnp.where(kept > 0, norms, 1), 0)

    def prox_within(self, w: Array, step: Array, clipped: Callable[[Array], Array]) -> Array:
        """`prox` within bounds: `clipped(share * w)`, with each group's share by bisection."""
        pull = (step * per_row(self.strength * jnp.sqrt(self.size), w)).reshape(len(w), -1)[:, 0]

        def excess(share: Array) -> Array:
            return self._norms(clipped(per_row(share, w) * w)) * (1 - share) - pull * share

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            is_low = lax.stop_gradient(excess(middle)) > 0
            return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

        ones = jnp.ones(len(w), w.dtype)
        share = lax.fori_loop(0, jnp.finfo(w.dtype).nmant + 4, halve, (0 * ones, ones))[0]
        # A Newton step of no length gives the root its derivatives.
        left, fall = jax.jvp(excess, (share,), (ones,))
        moves = (share > 0) & (fall < 0)
        shift = (left - lax.stop_gradient(left)) / lax.stop_gradient(jnp.where(moves, fall, 1))
        share = jnp.where(pull > 0, share - jnp.where(moves, shift, 0), 1)
        return clipped(per_row(share, w) * w)

    def face(self, w: Array) -> tuple[Array, Array]:
        moves = per_row((self._norms(w) > 0) | (self.strength == 0), w)
        reach = jnp.where(moves, jnp.inf, jnp.zeros_like(w))
        return -reach, reach

    def __repr__(self) -> str:
        return f"group_lasso({self.count} groups)"


def group_lasso(strength: Any, groups: Any) -> Penalty:
    """`strength * sum(sqrt(size of g) * norm(w[g]))` over the groups (Yuan and Lin 2006).

    Args:
        strength: one number, or one for each group in sorted order.
        groups: each feature's group. A group spans every column of a matrix `w`.

    Returns:
        The penalty, which zeroes whole groups.

    Example:
        >>> print(jl.penalties.group_lasso(1.0, [0, 0, 0, 0])(jnp.array([3.0, -4.0, 0.0, 0.0])))
        10.0
    """
    _, group, sizes = np.unique(np.ravel(groups), return_inverse=True, return_counts=True)
    strength = l1(strength).strength
    if np.shape(strength) not in ((), sizes.shape):
        raise ValueError(f"strength must be one number, or one for each of the {len(sizes)} groups")
    strength = strength[group] if np.ndim(strength) else strength
    size: Any = sizes[group].astype(float)
    return GroupLasso(strength, size, group.astype(np.int32), len(sizes), int(sizes.max()))
