"""Ctrl-C in a direct call. Python hears it only between calls into XLA, which can be long."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._base.devices import on_accelerator
from jaxlin._base.padding import aligned

_FLAGS = 64
_LOCAL = threading.local()


def compile_interruptibly(lowered: Any) -> None:
    """Compiles on another thread. JAX keeps the result for the function that was lowered."""
    # Unlike a daemon thread, a pool's is awaited at exit, where XLA would otherwise abort.
    pool = ThreadPoolExecutor(1)
    try:
        # After an error, the call that needs the program compiles it again, and raises that.
        wait([pool.submit(lowered.compile)])
    finally:
        pool.shutdown(wait=False)


@contextlib.contextmanager
def halting(devices: int = 1) -> Iterator[Array | None]:
    """Flags that tell the solvers' loops to stop once the caller has given up on them.

    A CPU reads them in place, so it sees a change while it runs. A callback would do as well, but
    JAX's persistent cache does not keep a program that has one. Several devices would not all stop
    at the same step, and an accelerator has a copy: those run on in the background.
    """
    if on_accelerator() or devices > 1:
        yield None
        return
    # A thread's flags serve fit after fit, until they are raised.
    memory, flags = vars(_LOCAL).pop("flags", None) or _new_flags()
    try:
        yield flags
    except BaseException:
        memory[:] = 1
        raise
    _LOCAL.flags = memory, flags


def _new_flags() -> tuple[np.ndarray, Array]:
    memory = aligned((_FLAGS,), np.int32)
    memory[:] = 0
    return memory, jax.device_put(memory, may_alias=True)


def is_halted(flags: Array, step: Array) -> Array:
    """Each step reads another flag, or XLA would move the read out of the loop."""
    return flags[step % _FLAGS] != 0
