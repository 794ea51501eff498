"""Code matrices: a row for each class and a column for each binary machine.

An entry is +1 or -1 for the side that the class takes, or 0 if the machine does not see it.
"""

import itertools
import math
from typing import Any

import jax
import numpy as np

__all__ = ["dense_random", "exhaustive", "one_vs_one", "one_vs_rest", "sparse_random"]

MOST_EXHAUSTIVE_CLASSES = 12
_CANDIDATES = 100


def one_vs_rest(n_classes: int) -> np.ndarray:
    """K columns, each with one class against all the others.

    Args:
        n_classes: the number of classes, K.

    Returns:
        The code, (K, K).

    Example:
        >>> jl.codes.one_vs_rest(3).tolist()
        [[1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    """
    return 2 * np.eye(n_classes, dtype=np.int8) - 1


def one_vs_one(n_classes: int) -> np.ndarray:
    """A column for each pair `i < j`, in which `j` is the positive class.

    Args:
        n_classes: the number of classes, K.

    Returns:
        The code, (K, K * (K - 1) / 2).

    Example:
        >>> jl.codes.one_vs_one(3).tolist()
        [[-1, -1, 0], [1, 0, -1], [0, 1, 1]]
    """
    first, second = np.triu_indices(n_classes, 1)
    identity = np.eye(n_classes, dtype=np.int8)
    return identity[:, second] - identity[:, first]


def exhaustive(n_classes: int) -> np.ndarray:
    """All `2**(K - 1) - 1` ways to split the classes in two (Dietterich and Bakiri 1995).

    Args:
        n_classes: the number of classes, K, which is at most 12.

    Returns:
        The code, with a row for each class.

    Example:
        >>> jl.codes.exhaustive(4).shape
        (4, 7)
    """
    if n_classes > MOST_EXHAUSTIVE_CLASSES:
        raise ValueError(
            f"an exhaustive code for {n_classes} classes has 2**{n_classes - 1} - 1 columns, and "
            f"the limit is {MOST_EXHAUSTIVE_CLASSES} classes: use a dense or a sparse random code"
        )
    splits = list(itertools.product((-1, 1), repeat=n_classes - 1))[:-1]
    return np.array([(1, *split) for split in splits], np.int8).T


def dense_random(n_classes: int, length: int | None = None, key: Any = None) -> np.ndarray:
    """Random -1/+1 columns: `10 * log2(K)` by default (Allwein, Schapire and Singer 2000).

    Args:
        n_classes: the number of classes, K.
        length: the number of columns.
        key: a JAX key for the random draws; by default `jax.random.key(0)`.

    Returns:
        Of 100 random codes, the one whose closest rows are furthest apart.

    Raises:
        ValueError: if no code of that length tells the classes apart.

    Example:
        >>> jl.codes.dense_random(16).shape
        (16, 40)
    """
    return _random(n_classes, length, key, (-1, 1), 10, 2 ** (n_classes - 1) - 1)


def sparse_random(n_classes: int, length: int | None = None, key: Any = None) -> np.ndarray:
    """Random columns that leave out about half of the classes: `15 * log2(K)` by default.

    Args:
        n_classes: the number of classes, K.
        length: the number of columns.
        key: a JAX key for the random draws; by default `jax.random.key(0)`.

    Returns:
        Of 100 random codes, the one whose closest rows are furthest apart.

    Raises:
        ValueError: if no code of that length tells the classes apart.

    Example:
        >>> jl.codes.sparse_random(16).shape
        (16, 60)
    """
    available = (3**n_classes - 2 ** (n_classes + 1) + 1) // 2
    return _random(n_classes, length, key, (-1, 0, 0, 1), 15, available)


def _random(
    n_classes: int, length: int | None, key: Any, entries: tuple[int, ...], per_bit: int, most: int
) -> np.ndarray:
    """Of some candidates with distinct columns, the one whose closest rows are furthest apart."""
    bits = math.log2(n_classes)
    length = min(math.ceil(per_bit * bits), most) if length is None else length
    if not bits <= length <= most:
        raise ValueError(
            f"such a code for {n_classes} classes has {math.ceil(bits)} to {most} columns, "
            f"so a length of {length} cannot be had"
        )
    with jax.ensure_compile_time_eval():
        seed = 0 if key is None else int(jax.random.bits(key, dtype="uint32"))
    generator = np.random.default_rng(seed)

    def candidate() -> np.ndarray:
        columns: dict[bytes, np.ndarray] = {}
        while len(columns) < length:
            drawn = generator.choice(np.array(entries, np.int8), (length, n_classes))
            drawn *= drawn[np.arange(length), (drawn != 0).argmax(1)][:, None]
            columns |= {column.tobytes(): column for column in drawn[(drawn < 0).any(1)]}
        code = np.array(list(columns.values())[:length]).T
        # Words drawn without replacement stay distinct in a code too short to rely on chance.
        if 0 not in entries and length < 63 and len(np.unique(code, axis=0)) < n_classes:
            words = generator.choice(2**length, n_classes, replace=False)
            code = (2 * (words[:, None] >> np.arange(length) & 1) - 1).astype(np.int8)
        return code

    def quality(code: np.ndarray) -> tuple[Any, Any]:
        wide = code.astype(np.float32)
        repeated = (
            len(np.unique(code * code[(code != 0).argmax(0), np.arange(length)], axis=1).T) < length
        )
        if repeated or _fault(code):
            return -np.inf, 0
        agreement = (wide @ wide.T)[np.triu_indices(n_classes, 1)]
        return -agreement.max(), -(agreement == agreement.max()).sum()

    tries = 1 if length == most else _CANDIDATES
    best = max((candidate() for _ in range(tries)), key=quality)
    if quality(best)[0] == -np.inf:
        raise ValueError(f"no code of length {length} tells {n_classes} classes apart: lengthen it")
    return best


def _fault(code: np.ndarray) -> str | None:
    positive, negative = (code > 0).astype(np.float32), (code < 0).astype(np.float32)
    if (lopsided := ~(positive.any(0) & negative.any(0))).any():
        return f"column {lopsided.argmax()} needs both a +1 and a -1"
    opposed = positive @ negative.T
    if (alike := np.argwhere(np.triu(opposed + opposed.T == 0, 1))).size:
        return f"no column puts rows {alike[0, 0]} and {alike[0, 1]} on opposite sides"
    return None


def checked(code: Any) -> np.ndarray:
    """A user's code as int8, or an error that says what is wrong with it."""
    code = np.asarray(code)
    if code.ndim != 2 or not np.isin(code, (-1, 0, 1)).all():
        raise ValueError("a code must be a matrix of -1, 0 and +1, with a row for each class")
    if fault := _fault(code):
        raise ValueError(f"the code cannot be used: {fault}")
    return code.astype(np.int8)


@jax.tree_util.register_static
class Code:
    """A code matrix as part of a pytree's structure, with where each class meets each machine."""

    def __init__(self, matrix: np.ndarray) -> None:
        seen = matrix != 0
        self.matrix, self.is_dense = matrix, bool(seen.all())
        seen_first = np.argsort(~seen, axis=1, kind="stable").astype("int32")
        self.machines = seen_first[:, : seen.sum(1).max()]
        """(K, slots): the machines that see each class, padded with some that do not."""
        self.slots = np.maximum(seen.cumsum(1, dtype=np.int32) - 1, 0)
        """(K, M): the inverse of `machines`."""
        self._key = matrix.shape, matrix.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
