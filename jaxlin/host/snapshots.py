"""What the user's functions computed when a fit was made, so that its predictions cannot drift."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.functions import Function, is_function
from jaxlin._jax.jaxprs import Jaxpr
from jaxlin._jax.module import Module, static
from jaxlin._jax.staging import Call, Stage, Staged, stage
from jaxlin._jax.tracing import PyTree, map_nodes, namespace
from jaxlin.data.rows import take_rows

_BLOCK_ROWS, _BLOCK_ENTRIES = 128, 2**24


def block_rows(row_shape: tuple[int, ...]) -> int:
    """A jaxpr has fixed shapes, so the user's functions always predict this many rows at once."""
    return int(np.clip(_BLOCK_ENTRIES // np.prod(row_shape), 2, _BLOCK_ROWS))


def in_fixed_blocks(function: Callable[[Array], Array], rows: Any, size: int) -> Array:
    count = len(rows)
    rows = rows if count else jnp.zeros((1, *rows.shape[1:]), rows.dtype)
    blocks = jnp.arange(-(-len(rows) // size) * size).reshape(-1, size)
    results = lax.map(lambda block: function(take_rows(rows, block)), blocks)
    return lax.collapse(results, 0, 2)[:count]


class Snapshot(Module):
    """Each call of the user's functions that predicting makes, as a jaxpr and its constants."""

    functions: tuple[Function, ...]
    calls: tuple[tuple[Call, Jaxpr], ...] = static()
    constants: list[list[Array]]
    rows: int = static()
    in_scores: bool = static()
    """Whether the scores need any of them. Otherwise only the link does."""
    has_float64: bool = static()

    @classmethod
    def of(
        cls,
        functions: list[Function],
        stages: dict[Call, Stage],
        rows: int,
        in_scores: bool,
        batch: tuple[int, ...],
    ) -> Self:
        def kept(constant: Any) -> Any:
            xp = jnp if isinstance(constant, jax.Array) else namespace(constant)
            return xp.broadcast_to(xp.array(constant), (*batch, *np.shape(constant)))

        calls = tuple((call, each.jaxpr) for call, each in stages.items())
        constants = [[*map(kept, each.constants)] for each in stages.values()]
        return cls(tuple(functions), calls, constants, rows, in_scores, jax.config.jax_enable_x64)

    @property
    def outline(self) -> list[str]:
        """The operations of each call, by which a loaded fit can tell that its constants apply."""
        return [jaxpr.outline for _, jaxpr in self.calls]

    def applied_to(self, tree: PyTree) -> PyTree:
        """`tree`, with its functions as they were."""
        pairs = zip(self.calls, self.constants, strict=True)
        stages = {call.by_shapes: Stage(jaxpr, constants) for (call, jaxpr), constants in pairs}

        def lookup(call: Call) -> Stage:
            if call.by_shapes not in stages:
                # The call failed when the fit was made, and raises its own error again here.
                stage(call, [Function(each.function) for each in self.functions])
                raise ValueError(f"{self.functions[call.slot]!r} failed when the fit was made")
            return stages[call.by_shapes]

        frozen = {each: Staged(each, slot, lookup) for slot, each in enumerate(self.functions)}
        return map_nodes(is_function, frozen.__getitem__, tree)
