"""Runs many related fits under `vmap`: as many at once as memory allows, over all devices."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.mesh import count_devices, replicated
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree
from jaxlin.problems.solution import Options

_CHUNKS_PER_THREAD = 8

Finish = Callable[[PyTree, np.ndarray], PyTree]
Work = Callable[[PyTree, Options], PyTree]
"""A callable pytree, which holds what the jobs share."""


class Footprint(NamedTuple):
    bytes: int
    ragged: bool = False
    """Whether fits differ so much in their loops that a CPU runs them faster one by one."""
    independent: bool = False
    """Whether fits gain nothing by sharing each pass over the rows, which threads would undo."""


def in_batches(function: Callable[[PyTree], PyTree], jobs: PyTree, width: int) -> PyTree:
    """`vmap(function)`, on at most `width` jobs at a time."""
    count = len(jax.tree.leaves(jobs)[0])
    if width == 1:
        return lax.map(function, jobs)
    # The batch_size of lax.map would compile the function again for the remainder.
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
        each = PartitionSpec(jax.sharding.get_abstract_mesh().axis_names)
        everywhere = PartitionSpec()
        specs = everywhere, each, everywhere
        run = jax.shard_map(run, in_specs=specs, out_specs=each, check_vma=False)
    return replicated(run(work, jobs, options)) if devices > 1 else run(work, jobs, options)


def spare_memory(work: Work, options: Options) -> int:
    """The bytes that are left for the jobs, beside what they share."""
    held = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(work))
    return max(options.memory - held, options.memory // 2)


class Plan(NamedTuple):
    """The jobs in chunks of `size`, of which each device runs `width` at a time."""

    work: Work
    jobs: PyTree
    options: Options
    total: int
    size: int
    width: int
    devices: int

    @classmethod
    def of(
        cls,
        work: Work,
        jobs: PyTree,
        options: Options,
        footprint: Footprint,
        threads: int = 1,
        by_turn: bool = False,
    ) -> Plan:
        """All jobs are one chunk, unless there are several threads or each turn is to be one."""
        count, memory = len(jax.tree.leaves(jobs)[0]), spare_memory(work, options) // threads
        devices = 1 if options.rows_are_split else count_devices()
        chunks = min(count, _CHUNKS_PER_THREAD * threads) if threads > 1 else 1
        per_device = -(-count // chunks // devices)
        width = min(per_device, max(memory // footprint.bytes, 1))
        turns = -(-per_device // (1 if footprint.ragged and not on_accelerator() else width))
        width = -(-per_device // turns)
        options = options.replace(in_place=False)
        if footprint.ragged:
            # A power of two, because each budget is a program of its own.
            options = options.replace(memory=1 << (memory // width).bit_length() - 1)
        size = (1 if by_turn else turns) * width * devices
        return cls(work, jobs, options, count, size, width, devices)

    def run(self, first: int) -> PyTree:
        """The results of one chunk, which repeats the last job to fill up."""
        chosen = np.minimum(np.arange(first, first + self.size), self.total - 1)
        jobs = jax.tree.map(lambda leaf: leaf[chosen], self.jobs)
        return _run(self.work, jobs, self.options, width=self.width, devices=self.devices)
