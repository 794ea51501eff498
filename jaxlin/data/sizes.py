"""A few sizes, so that near sizes share a compiled program, and arrays that XLA need not copy."""

import math
from typing import Any

import numpy as np

_ALIGNMENT = 64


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
    """The first row that XLA can read in place, or 0 if there is none."""
    return int(((array.ctypes.data + array.strides[0] * np.arange(16)) % _ALIGNMENT == 0).argmax())
