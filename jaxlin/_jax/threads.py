"""Threads, on which NumPy and XLA use more than one core."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

_BYTES_A_THREAD, _CORES = 2**23, os.process_cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_LIMITS: list[Any] = []
_LIMITS_LOCK = threading.Lock()


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The setting is the whole process's, so the last of several threads to leave restores it."""
    with _LIMITS_LOCK:
        _LIMITS.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _LIMITS_LOCK:
            _LIMITS.pop().restore_original_limits()


@cache
def _kept_pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_CORES)


def in_background[R](work: Callable[..., R], *arguments: Any) -> Future[R]:
    """For NumPy work that waits on no other, and is too short to start a thread for."""
    # A forked process has none of its parent's threads.
    return _kept_pool(os.getpid()).submit(contextvars.copy_context().run, work, *arguments)


def count_threads(*limits: int) -> int:
    """One for each core, within these limits."""
    return max(min(_CORES, *limits), 1)


def in_threads(work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> list[Any]:
    """`work` on each item, in order, under the caller's settings."""
    if threads == 1:
        return [*map(work, items)]
    # Another thread does not inherit these.
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device
    context = contextvars.copy_context()

    def run(item: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return context.copy().run(work, item)

    pool = ThreadPoolExecutor(threads)
    try:
        return [*pool.map(run, items)]
    finally:
        # After Ctrl-C, the fits that are running stop only once the caller has heard of it.
        pool.shutdown(wait=False, cancel_futures=True)


def in_parts(work: Callable[[slice], None], array: np.ndarray) -> None:
    """Calls `work` on ranges that cover the rows; for a large array, one on each core."""
    if array.nbytes < 2 * _BYTES_A_THREAD:
        return work(slice(len(array)))
    threads = count_threads(array.nbytes // _BYTES_A_THREAD, 8)
    edges = [len(array) * part // threads for part in range(threads + 1)]
    in_threads(work, map(slice, edges[:-1], edges[1:], strict=True), threads)
