"""Many light fits to the same rows, one after another on each core."""

from collections.abc import Callable

from jaxlin._jax.threads import count_threads, in_threads

FEW_FITS = 32
"""So many fits are made sooner one by one than a program for their batch is compiled."""


def light_fits[R](fit: Callable[[int], R], count: int) -> list[R]:
    """`fit` of each index under `count`."""
    return in_threads(fit, range(count), count_threads(count))
