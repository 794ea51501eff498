"""Samplers that only reweigh rows. A class's size is its weight, as if each weight were copies."""

from typing import Any

import numpy as np
from jax import Array, lax

from jaxlin._jax.module import number
from jaxlin._jax.tracing import namespace
from jaxlin.data.classes import ByClass, are_whole, class_totals, fewest
from jaxlin.data.dataset import Data
from jaxlin.data.shuffling import places
from jaxlin.interfaces.component import Layout
from jaxlin.interfaces.transform import Sampler
from jaxlin.problems.solution import Options


def in_whole_rows(size: Array, whole: Any) -> Array:
    """Rounded, if the weights are whole numbers."""
    xp = namespace(size, whole)
    rounding = xp.where(whole, xp.round(size) - size, 0)
    return size + (rounding if xp is np else lax.stop_gradient(rounding))


def lacking(totals: Array, ratio: Any, whole: Any) -> Array:
    """The weight that each class needs to have `ratio` times that of the largest."""
    xp, wanted = namespace(totals, ratio), in_whole_rows(ratio * totals.max(), whole)
    return xp.where((totals > 0) & (wanted > totals), wanted - totals, 0)


class _Reweigher(Sampler):
    ratio: Any = number("over 0 and at most 1")

    only_reweighs = True

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.PADDED

    def shares(self, totals: Array, whole: Any) -> tuple[Array, Array]:
        """For each class, how often all its rows count, and the weight that counts once more."""
        raise NotImplementedError

    def sample(self, data: Data, key: Any) -> Data:
        """The weight that counts once more is taken from the class's rows in random order."""
        wide = float if namespace(data.y, data.weights) is np else data.X.dtype
        groups = ByClass.of(data, self.target.size, key)
        totals = class_totals(data.y, data.weights, self.target.size, wide)
        xp = namespace(groups, totals, self.ratio)
        order, y, totals = map(xp.asarray, (groups.order, data.y, totals))
        weights = xp.asarray(data.used if data.weights is None else data.weights, totals.dtype)
        times, rest = self.shares(totals, are_whole(data.weights))
        through = xp.cumsum(weights[order])[places(order)] - (xp.cumsum(totals) - totals)[y]
        part = rest[y] - (through - weights)
        # Rounding in the running sum must not leave a sliver of a row, nor take one off.
        sliver = xp.minimum(8 * np.finfo(totals.dtype).eps * totals.sum(), weights / 4)
        more = xp.where(part <= sliver, 0, xp.where(part >= weights - sliver, weights, part))
        new = xp.where(weights > 0, times[y] * weights + more, times[y] * weights)
        return data.replace(weights=new.astype(data.X.dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}({self.ratio})"


class Undersample(_Reweigher):
    def shares(self, totals: Array, whole: Any) -> tuple[Array, Array]:
        xp = namespace(totals, self.ratio)
        most = in_whole_rows(fewest(totals) / self.ratio, whole)
        return (totals <= most).astype(totals.dtype), xp.where(totals <= most, 0, most)


class Oversample(_Reweigher):
    def shares(self, totals: Array, whole: Any) -> tuple[Array, Array]:
        xp, needed = namespace(totals, self.ratio), lacking(totals, self.ratio, whole)
        times = xp.floor(needed / xp.where(totals > 0, totals, 1))
        return 1 + times, needed - times * totals


def undersample(ratio: Any = 1.0) -> Undersample:
    """Drops random rows until the rarest class has `ratio` times the rows of any other.

    Args:
        ratio: over 0 and at most 1.

    Returns:
        A sampler, for a pipeline or for `resample`.

    Example:
        >>> print(jl.resample(jl.undersample(), [[0], [1], [2], [3]], [0, 0, 0, 1]).y)
        [0 1]
    """
    return Undersample(ratio)


def oversample(ratio: Any = 1.0) -> Oversample:
    """Repeats rows until each class has `ratio` times the rows of the largest.

    A repeat is a weight and not a copy, and a class's rows are repeated about equally often.

    Args:
        ratio: over 0 and at most 1.

    Returns:
        A sampler, for a pipeline or for `resample`.

    Example:
        >>> print(jl.resample(jl.oversample(), [[0], [1], [2], [3]], [0, 0, 0, 1]).weights)
        [1. 1. 1. 3.]
    """
    return Oversample(ratio)
