"""Samplers that only reweigh rows. They count the rows in use, whatever their weights."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlin._base.data import Data
from jaxlin._base.pytree import PyTree, is_traced, namespace, number
from jaxlin._base.shuffling import places, shuffled_rows
from jaxlin._base.target import Target
from jaxlin.models.base import Model
from jaxlin.models.predictor import Fitted
from jaxlin.solvers.base import Options

CLASSES = Target("logit")


def _used(data: Data) -> Any:
    return np.ones(len(data), bool) if data.weights is None else data.weights > 0


def class_sizes(data: Data, count: int) -> Array:
    """The rows in use of each class."""
    xp = namespace(data.y, data.weights)
    member = xp.asarray(data.y)[None] == xp.arange(count)[:, None]
    return xp.count_nonzero(member & xp.asarray(_used(data))[None], axis=1).astype("int32")


def known_sizes(data: Data, count: int) -> Array:
    """`class_sizes` for concrete labels, of all rows if the weights are traced."""
    return class_sizes(data.replace(weights=None) if is_traced(data.weights) else data, count)


def fewest(sizes: Array) -> Array:
    return namespace(sizes).where(sizes > 0, sizes, sizes.max()).min()


def lacking(sizes: Array, ratio: Any) -> Array:
    """How many rows each class needs to have `ratio` times those of the largest."""
    xp = namespace(sizes, ratio)
    return xp.maximum(xp.round(ratio * sizes.max()).astype("int32") - sizes, 0) * (sizes > 0)


class ByClass(NamedTuple):
    """The rows in use, class after class, and in random order within each."""

    order: Array
    sizes: Array
    starts: Array

    @classmethod
    def of(cls, data: Data, count: int, key: Any) -> "ByClass":
        xp, sizes = namespace(data.y, data.weights, key), class_sizes(data, count)
        order = shuffled_rows(xp.asarray(_used(data)), key, xp.asarray(data.y))
        return cls(order, sizes, xp.cumsum(sizes, dtype="int32") - sizes)


class Sampler(Model):
    ratio: Any = number("over 0 and at most 1")

    @property
    def is_rebalanced(self) -> bool:
        return True

    def width(self, features: int) -> int:
        return features

    def names(self, given: list[str]) -> list[str]:
        return given

    def pads(self, data: Data) -> bool:
        return True

    def outline(self, data: Data) -> Data:
        """Data of the shapes that `sampled` gives, with classes at least as large."""
        return data

    def copies(self, groups: ByClass, y: Array, rank: Array) -> Array:
        """For each row, from its class and its place among the class's shuffled rows."""
        raise NotImplementedError

    def sampled(self, data: Data, key: Any) -> Data:
        groups = ByClass.of(data, self.target.size, key)
        xp = namespace(groups, self.ratio)
        groups, y = ByClass(*map(xp.asarray, groups)), xp.asarray(data.y)
        copies = self.copies(groups, y, places(groups.order) - groups.starts[y])
        copies = copies.astype(data.X.dtype)
        return data.replace(weights=copies if data.weights is None else copies * data.weights)

    def fitted(
        self, data: Data, options: Options, start: PyTree = None, progress: bool | None = False
    ) -> Fitted:
        raise TypeError(f"{self!r} has nothing to fit: put it in a pipeline, or call resample")

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}({self.ratio})"


class Undersample(Sampler):
    def copies(self, groups: ByClass, y: Array, rank: Array) -> Array:
        return rank < namespace(groups, self.ratio).round(fewest(groups.sizes) / self.ratio)


class Oversample(Sampler):
    def copies(self, groups: ByClass, y: Array, rank: Array) -> Array:
        each, rest = divmod(lacking(groups.sizes, self.ratio), groups.sizes.clip(1))
        return 1 + each[y] + (rank < rest[y])


def undersample(ratio: Any = 1.0) -> Undersample:
    """Drops random rows until the rarest class has `ratio` times the rows of any other."""
    return Undersample(CLASSES, ratio)


def oversample(ratio: Any = 1.0) -> Oversample:
    """Repeats rows until each class has `ratio` times the rows of the largest.

    A repeat is a weight and not a copy, and a class's rows are repeated about equally often.
    """
    return Oversample(CLASSES, ratio)
