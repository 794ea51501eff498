"""Random orders and folds in which a row of weight 0 takes no place.

They run on the host for concrete input, and give the same result when traced.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._jax.tracing import Numbers, is_traced, namespace


def mixed(x: Any) -> Any:
    """A bijection of uint32 that looks random (the finaliser of MurmurHash3)."""
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        x = (x ^ (x >> 16)) * np.uint32(multiplier)
    return x ^ (x >> 16)


def folded(key: Any, turn: int) -> Any:
    """The key itself for turn 0, and for each later turn another."""
    return key if not turn else Words(draws(key, np.arange(2), 2**16 + turn))


class Words(NamedTuple):
    """A key as its two numbers, which the host can make without compiling."""

    data: Numbers


def draws(key: Any, index: Any, stream: int = 0) -> Any:
    """A distinct uint32 for each `index`. No key is `jax.random.key(0)`."""
    key = Words(np.zeros(2, np.uint32)) if key is None else key
    words: Any = key.data if isinstance(key, Words) else jax.random.key_data(key)
    words = words if is_traced(words) else np.asarray(words)
    seed = mixed(mixed(words[:1] + np.uint32(0x9E3779B9 + stream)) + words[-1:])
    return mixed(mixed(index.astype("uint32") + seed) ^ seed)


def shuffled_rows(used: Any, key: Any, within: Any = None) -> Any:
    """The rows in use in random order, or so within each value of `within`; then the others."""
    xp = namespace(used, key, within)
    index = xp.cumsum(used)
    own = 0 if within is None else within.astype("int16")
    group = xp.where(used, own, 2**15 - 1).astype("int16")
    if xp is not np:
        return xp.lexsort((draws(key, index), group))
    order = np.argsort(draws(key, index))
    return order[np.argsort(group[order], kind="stable")]


def places(order: Any) -> Any:
    """The inverse of a permutation."""
    counting = namespace(order).arange(len(order), dtype="int32")
    if is_traced(order):
        return counting.at[order].set(counting)
    inverse = np.empty_like(counting)
    inverse[order] = counting
    return inverse


def deal(used: Any, count: int, key: Any, classes: Any = None) -> Any:
    """Each row's fold. If class indices are given, each class is spread evenly."""
    return places(shuffled_rows(used, key, classes)) % count
