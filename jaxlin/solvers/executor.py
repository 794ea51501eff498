"""The batch executor: runs many related fits under `vmap`.

A caller only describes its subproblems. The executor gathers their rows into a few sizes, limits
how many run at once to fit the memory budget, and spreads them over cores and devices.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxlin._base.data import Data
from jaxlin._base.devices import on_accelerator
from jaxlin._base.mesh import count_devices, on_host, replicated
from jaxlin._base.padding import padded
from jaxlin._base.programs import program
from jaxlin._base.pytree import PyTree, is_transforming
from jaxlin._base.sparse import is_sparse
from jaxlin.solvers.base import Options

_CHUNKS_PER_THREAD = 8
_BYTES_WORTH_THREADS = 2**23

Work = Callable[[PyTree, Options], PyTree]
"""A callable pytree, which holds what the jobs share."""


class Footprint(NamedTuple):
    bytes: int
    ragged: bool = False
    """Whether fits differ so much in their loops that a CPU runs them faster one by one."""
    independent: bool = False
    """Whether fits gain nothing by sharing each pass over the rows, which threads would undo."""


def map_rows(
    by_row: PyTree, on_rows: Callable[[Array], Array], on_rest: Any, params: PyTree
) -> PyTree:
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


def in_batches(function: Callable[[PyTree], PyTree], jobs: PyTree, width: int) -> PyTree:
    """`vmap(function)`, on at most `width` jobs at a time."""
    count = len(jax.tree.leaves(jobs)[0])
    if width == 1:
        return lax.map(function, jobs)
    # On jax 0.10, the batch_size of lax.map fails for a result with no entries.
    turns = -(-count // width)
    chosen = np.minimum(np.arange(turns * -(-count // turns)), count - 1)
    jobs = jobs if len(chosen) == count else jax.tree.map(lambda a: a[chosen], jobs)
    jobs = jax.tree.map(lambda a: a.reshape(turns, len(chosen) // turns, *a.shape[1:]), jobs)
    results = lax.map(jax.vmap(function), jobs)
    return jax.tree.map(lambda a: a.reshape(len(chosen), *a.shape[2:])[:count], results)


@program
def _run(work: Work, jobs: PyTree, options: Options, *, width: int, devices: int) -> PyTree:
    def run(work: Work, jobs: PyTree, options: Options) -> PyTree:
        return in_batches(lambda job: work(job, options), jobs, width)

    if devices > 1:
        each, everywhere = (
            PartitionSpec(jax.sharding.get_abstract_mesh().axis_names),
            PartitionSpec(),
        )
        specs = everywhere, each, everywhere
        run = jax.shard_map(run, in_specs=specs, out_specs=each, check_vma=False)
    return replicated(run(work, jobs, options)) if devices > 1 else run(work, jobs, options)


def execute(
    work: Work,
    jobs: PyTree,
    options: Options,
    footprint: Footprint,
    finish: Callable[[PyTree, np.ndarray], PyTree] | None = None,
) -> PyTree:
    """The stacked results of `work(job, options)`.

    Args:
        jobs: a pytree whose leaves have one entry a job.
        finish: in a direct call, gives what to keep of some results and their jobs' indices.
    """
    count, on_cpu = len(jax.tree.leaves(jobs)[0]), not on_accelerator()
    options = options.replace(in_place=False)
    held = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(work))
    memory = max(options.memory - held, options.memory // 2)
    devices = 1 if options.rows_are_split else count_devices()
    direct, threads = not is_transforming(), 1
    apart = (footprint.ragged or footprint.independent) and on_cpu and count_devices() == 1
    if apart and direct and count * footprint.bytes > _BYTES_WORTH_THREADS:
        threads = max(min(os.cpu_count() or 1, count, memory // footprint.bytes), 1)
    chunks = min(count, _CHUNKS_PER_THREAD * threads) if threads > 1 else 1
    per_device = -(-count // chunks // devices)
    width = min(per_device, max(memory // threads // footprint.bytes, 1))
    width = 1 if on_cpu and footprint.ragged else width
    turns = -(-per_device // width)
    width = -(-per_device // turns)
    size = (1 if direct and finish else turns) * width * devices
    if footprint.ragged:
        # A power of two, because each budget is a program of its own.
        options = options.replace(memory=1 << (memory // threads // width).bit_length() - 1)
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device

    def run_chunk(first: int) -> PyTree:
        chosen = np.minimum(np.arange(first, first + size), count - 1)
        with jax.enable_x64(x64), jax.default_device(device):
            result = _run(
                work, jax.tree.map(lambda a: a[chosen], jobs), options, width=width, devices=devices
            )
        result = jax.tree.map(
            lambda leaf: leaf[: count - first], on_host(result) if direct else result
        )
        return finish(result, chosen[: count - first]) if direct and finish else result

    if size >= count:
        return run_chunk(0)
    pool = ThreadPoolExecutor(threads)
    try:
        results = list((pool.map if threads > 1 else map)(run_chunk, range(0, count, size)))
    finally:
        # After Ctrl-C, the fits that are running stop only once the caller has heard of it.
        pool.shutdown(wait=False, cancel_futures=True)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
