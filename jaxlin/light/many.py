"""Many light fits to the same rows, one after another on each core."""

import contextvars
from collections.abc import Callable

import jax

from jaxlin._jax.threads import count_threads, in_threads

FEW_FITS = 32
"""So many fits are made sooner one by one than a program for their batch is compiled."""


def light_fits[R](fit: Callable[[int], R], count: int) -> list[R]:
    """`fit` of each index under `count`."""
    # Another thread does not inherit these settings.
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device
    context = contextvars.copy_context()

    def run(index: int) -> R:
        with jax.enable_x64(x64), jax.default_device(device):
            return context.copy().run(fit, index)

    return in_threads(run, range(count), count_threads(count))
