"""Samplers that only reweigh rows. They count the rows in use, whatever their weights."""

from typing import Any, NamedTuple

from jax import Array

from jaxlin._data import Data
from jaxlin._pytree import PyTree, namespace, number
from jaxlin._target import Target
from jaxlin.folds import places, shuffled_rows
from jaxlin.models.base import Model
from jaxlin.models.predictor import Fitted
from jaxlin.solvers.base import Options

CLASSES = Target("logit")


class ByClass(NamedTuple):
    """The rows in use, class after class, and in random order within each."""

    order: Array
    sizes: Array
    starts: Array

    @classmethod
    def of(cls, data: Data, count: int, key: Any) -> "ByClass":
        xp = namespace(data.y, data.weights, key)
        y, used = xp.asarray(data.y), xp.ones(len(data), bool)
        used = used if data.weights is None else xp.asarray(data.weights) > 0
        sizes = ((y[None] == xp.arange(count)[:, None]) & used[None]).sum(1, dtype="int32")
        return cls(shuffled_rows(used, key, y), sizes, xp.cumsum(sizes, dtype="int32") - sizes)

    @property
    def fewest(self) -> Array:
        return namespace(self).where(self.sizes > 0, self.sizes, self.sizes.max()).min()

    def lacking(self, ratio: Any) -> Array:
        """How many rows each class needs to have `ratio` times those of the largest."""
        xp = namespace(self, ratio)
        goal = xp.round(ratio * self.sizes.max()).astype("int32")
        return xp.maximum(goal - self.sizes, 0) * (self.sizes > 0)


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
        return rank < namespace(groups, self.ratio).round(groups.fewest / self.ratio)


class Oversample(Sampler):
    def copies(self, groups: ByClass, y: Array, rank: Array) -> Array:
        each, rest = divmod(groups.lacking(self.ratio), groups.sizes.clip(1))
        return 1 + each[y] + (rank < rest[y])


def undersample(ratio: Any = 1.0) -> Undersample:
    """Drops random rows until the rarest class has `ratio` times the rows of any other."""
    return Undersample(CLASSES, ratio)


def oversample(ratio: Any = 1.0) -> Oversample:
    """Repeats rows until each class has `ratio` times the rows of the largest.

    A repeat is a weight and not a copy, and a class's rows are repeated about equally often.
    """
    return Oversample(CLASSES, ratio)
