"""Many light fits to the same rows, one after another on each core."""

from collections.abc import Callable
from contextlib import nullcontext

from jaxlin._jax.threads import count_threads, in_threads, single_threaded_blas

FEW_FITS = 32
"""So many fits are made sooner one by one than a program for their batch is compiled."""


def light_fits[R](fit: Callable[[int], R], count: int, *limits: int) -> list[R]:
    """`fit` of each index under `count`, with no more at once than any of the limits."""
    threads = count_threads(count, *limits)
    with single_threaded_blas() if threads > 1 else nullcontext():
        return in_threads(fit, range(count), threads)
