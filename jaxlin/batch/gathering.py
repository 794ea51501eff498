"""The rows of one of many fits."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import padded
from jaxlin.data.sparse import is_sparse
from jaxlin.problems.solution import Options

_Map = Callable[[Array], Array]


def map_rows(by_row: PyTree, on_rows: _Map, params: PyTree, on_rest: _Map = lambda a: a) -> PyTree:
    """Maps one function over the leaves that have an entry a training row, one over the rest."""
    return jax.tree.map(
        lambda flag, tree: jax.tree.map(on_rows if flag else on_rest, tree), by_row, params
    )


def gathered_size(data: Data, most_rows: int | None, options: Options) -> int:
    """The rows to give a job that uses at most `most_rows`: all, unless gathering them pays."""
    movable = not is_sparse(data.X) and not options.rows_are_split
    worthwhile = most_rows is not None and 4 * padded(most_rows) <= 3 * len(data)
    return padded(most_rows or 0) if movable and worthwhile else len(data)


def gathered(data: Data, rows: Array) -> Data:
    """The given rows, where an index past the end is a row of weight 0."""
    some = data.take(rows)
    return some.replace(weights=jnp.where(rows < len(data), some.counts, 0))
