"""The batch executor: runs many related fits under `vmap`.

A caller only describes its subproblems. The executor masks or gathers their rows, pads them to a
few sizes, limits how many run at once to fit the memory budget, and spreads them over cores.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._blocks import padded
from jaxlin._data import Data
from jaxlin._pytree import PyTree, is_transforming
from jaxlin.solvers.base import Options

_CHUNKS_PER_THREAD = 8
_BYTES_WORTH_THREADS = 2**23

Describe = Callable[[Data, PyTree, PyTree], tuple[Data, PyTree]]


class Footprint(NamedTuple):
    bytes: int
    ragged: bool = False
    """Whether fits differ so much in their loops that a CPU runs them faster one by one."""


def map_rows(
    by_row: PyTree, on_rows: Callable[[Array], Array], on_rest: Any, params: PyTree
) -> PyTree:
    """Maps one function over the leaves that have an entry a training row, one over the rest."""
    return jax.tree.map(
        lambda flag, tree: jax.tree.map(on_rows if flag else on_rest, tree),
        by_row,
        params,
    )


@partial(jax.jit, static_argnames=("describe", "finish", "size", "width"))
def _run(
    model: Any,
    data: Data,
    options: Options,
    common: PyTree,
    jobs: tuple[PyTree, PyTree],
    describe: Describe,
    finish: Any,
    size: int,
    width: int,
) -> tuple[Any, Array | None]:
    def lane(job: tuple[PyTree, PyTree]) -> tuple[Any, Array | None]:
        own, start = describe(data, common, job[0])
        if size == len(data):
            solution = model.train(own, options, start, job[1])
            return finish(solution, own, options, common, job[0]) if finish else solution, None
        rows = jnp.nonzero(own.counts, size=size, fill_value=len(data))[0].astype(jnp.int32)
        own = own.take(rows)
        own = own.replace(weights=jnp.where(rows < len(data), own.counts, 0))
        if start is not None:
            start = map_rows(
                model.row_leaves(),
                lambda a: a.at[rows].get(mode="fill", fill_value=0),
                lambda a: a,
                start,
            )
        return model.train(own, options, start, job[1]), rows

    return lax.map(lane, jobs, batch_size=width if width > 1 else None)


def execute(
    model: Any,
    data: Data,
    options: Options,
    describe: Describe,
    common: PyTree,
    jobs: PyTree,
    states: PyTree,
    most_rows: int | None = None,
    finish: Any = None,
) -> tuple[Any, Array | None]:
    """Trains `model` on `describe(data, common, job)`, which gives each job's data and start.

    Args:
        jobs: a pytree whose leaves have one entry a job, as do those of `states`, if given.
        most_rows: a bound on how many rows of non-zero weight a job has.
        finish: `(solution, data, options, common, job)` gives what to keep in place of a solution.
            It needs every row, and so excludes `most_rows`.

    Returns:
        The stacked solutions and, if rows were gathered, the rows that each one's per-row
        parameters belong to, with `len(data)` for padding.
    """
    count, n = len(jax.tree.leaves(jobs)[0]), len(data)
    size = n if most_rows is None or 4 * padded(most_rows) > 3 * n else padded(most_rows)
    model, data = model.shared(data, options, size, count)
    held = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(model))
    memory = max(options.memory - held, options.memory // 2)
    footprint = model.footprint(size, data)
    on_cpu = jax.default_backend() == "cpu"
    # Fits that share their rows share each pass over them, which threads would undo.
    independent = on_cpu and (footprint.ragged or size < n)
    threads = 1
    if independent and not is_transforming() and count * footprint.bytes > _BYTES_WORTH_THREADS:
        threads = max(min(os.cpu_count() or 1, count, memory // footprint.bytes), 1)
    chunks = min(count, _CHUNKS_PER_THREAD * threads) if threads > 1 else 1
    per_chunk = -(-count // chunks)
    width = min(per_chunk, max(memory // threads // footprint.bytes, 1))
    width = 1 if on_cpu and footprint.ragged else width
    turns = -(-per_chunk // width)
    width = -(-per_chunk // turns)
    options = options.replace(memory=memory // threads // width if footprint.ragged else memory)
    x64 = jax.config.jax_enable_x64

    def run_chunk(first: int) -> tuple[Any, Array | None]:
        chosen = np.minimum(np.arange(first, first + turns * width), count - 1)
        some = jax.tree.map(lambda leaf: leaf[chosen], (jobs, states))
        with jax.enable_x64(x64):
            result = _run(model, data, options, common, some, describe, finish, size, width)
        return result if is_transforming() else jax.device_get(result)

    if threads == 1:
        return jax.tree.map(lambda leaf: leaf[:count], run_chunk(0))
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(run_chunk, range(0, count, turns * width))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
