"""Ctrl-C in a direct call. Python hears it only between calls into XLA, which can be long."""

import contextlib
import threading
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from jaxlin._jax.devices import on_accelerator
from jaxlin.data.sizes import aligned

_FLAGS = 64
_LOCAL = threading.local()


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
