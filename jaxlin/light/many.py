"""Many light fits to the same rows, one after another on each core."""

import contextvars
from collections.abc import Callable

import jax

from jaxlin._jax.threads import count_threads, in_threads
from jaxlin.data.dataset import Data

_FEW_FITS, _MANY_ENTRIES = 32, 2**16
_THREADED_BYTES = range(2**17, 2**22)
"""A smaller fit is mostly Python, and a larger one has threads of its own."""


def are_worth_lightening(count: int, entries: int) -> bool:
    """Whether the host's work on each fit is small beside compiling, or beside the fit itself."""
    return count <= _FEW_FITS or entries >= _MANY_ENTRIES


def light_fits[R](fit: Callable[[int], R], count: int, data: Data) -> list[R]:
    """`fit` of each index under `count`."""
    is_middling = data.X.size * data.X.dtype.itemsize in _THREADED_BYTES
    # Another thread does not inherit these settings.
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device
    context = contextvars.copy_context()

    def run(index: int) -> R:
        with jax.enable_x64(x64), jax.default_device(device):
            return context.copy().run(fit, index)

    return in_threads(run, range(count), count_threads(count) if is_middling else 1)
