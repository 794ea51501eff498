"""A few sizes, so that near sizes share a compiled program, and arrays that XLA need not copy."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_ALIGNMENT, _BYTES_WORTH_ALIGNING = 64, 2**13
_BYTES_A_THREAD = 2**23


def padded(size: int) -> int:
    """The next of sixteen sizes an octave, which are at least 16 apart."""
    step = max(1 << max((size - 1).bit_length() - 5, 0), 16)
    return -(-size // step) * step


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that XLA on a CPU reads in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def first_aligned_row(array: np.ndarray) -> int:
    """Or 0 if there is none."""
    return int(((array.ctypes.data + array.strides[0] * np.arange(16)) % _ALIGNMENT == 0).argmax())


def in_parts(work: Callable[[slice], Any], array: np.ndarray) -> None:
    """Calls `work` on ranges that cover the rows; for a large array, one on each core."""
    if array.nbytes < 2 * _BYTES_A_THREAD:
        work(slice(0, len(array)))
        return
    threads = min(array.nbytes // _BYTES_A_THREAD, os.cpu_count() or 1, 8)
    edges = np.linspace(0, len(array), threads + 1).astype(int)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, map(slice, edges[:-1], edges[1:])))


def lengthened(array: Any, rows: int, dtype: Any = None) -> np.ndarray:
    """A copy in `dtype`, filled up to `rows` with the first row."""
    array = np.asarray(array)
    # XLA copies a small array in less time than aligning it takes.
    empty = aligned if array.nbytes > _BYTES_WORTH_ALIGNING else np.empty
    result = empty((rows, *array.shape[1:]), dtype or array.dtype)
    in_parts(lambda part: np.copyto(result[part], array[part], "unsafe"), array)
    result[len(array) :] = result[0]
    return result
