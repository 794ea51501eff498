"""Samplers that only reweigh rows. A class's size is its weight, as if each weight were copies."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jaxlin._base.data import Data
from jaxlin._base.labels import class_sizes
from jaxlin._base.pytree import PyTree, is_traced, namespace, number
from jaxlin._base.resident import measured
from jaxlin._base.shuffling import places, shuffled_rows
from jaxlin._base.target import Target
from jaxlin.models.base import Model
from jaxlin.models.predictor import Fitted
from jaxlin.solvers.base import Options

CLASSES = Target("logit")


def _used(data: Data) -> Any:
    return np.ones(len(data), bool) if data.weights is None else data.weights > 0


def known_sizes(data: Data, count: int) -> Array:
    """`class_sizes` for concrete labels, of all rows if the weights are traced."""
    weights = None if is_traced(data.weights) else data.weights
    return measured(class_sizes, data.y, weights, count=count)


def any_weights(rows: int) -> np.ndarray:
    """Stands for weights that are not known yet, and need not be 0 or 1."""
    return np.full(rows, 2.0)


def fewest(sizes: Array) -> Array:
    return namespace(sizes).where(sizes > 0, sizes, sizes.max()).min()


def class_weights(data: Data, count: int) -> Array:
    xp = namespace(data.y, data.weights)
    member = xp.asarray(data.y, "int32")[None] == xp.arange(count, dtype="int32")[:, None]
    weights = 1 if data.weights is None else xp.asarray(data.weights)[None]
    return xp.where(member, weights, 0).sum(1, dtype=data.X.dtype if xp is not np else float)


def in_whole_rows(size: Array, weights: Any) -> Array:
    """Rounded, unless some weights are fractions."""
    xp = namespace(size, weights)
    whole = True if weights is None else (weights == xp.round(weights)).all()
    rounding = xp.where(whole, xp.round(size) - size, 0)
    return size + (rounding if xp is np else lax.stop_gradient(rounding))


def lacking(totals: Array, ratio: Any, weights: Any) -> Array:
    """The weight that each class needs to have `ratio` times that of the largest."""
    xp, wanted = namespace(totals, ratio), in_whole_rows(ratio * totals.max(), weights)
    return xp.where((totals > 0) & (wanted > totals), wanted - totals, 0)


class ByClass(NamedTuple):
    """The rows in use, class after class, and in random order within each."""

    order: Array
    sizes: Array
    starts: Array

    @classmethod
    def of(cls, data: Data, count: int, key: Any) -> "ByClass":
        xp, sizes = (
            namespace(data.y, data.weights, key),
            class_sizes.body(data.y, data.weights, count=count),
        )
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
        return data.replace(weights=any_weights(len(data)))

    def shares(self, totals: Array, weights: Any) -> tuple[Array, Array]:
        """For each class, how often all its rows count, and the weight that counts once more."""
        raise NotImplementedError

    def sampled(self, data: Data, key: Any) -> Data:
        """The weight that counts once more is taken from the class's rows in random order."""
        groups, totals = (
            ByClass.of(data, self.target.size, key),
            class_weights(data, self.target.size),
        )
        xp = namespace(groups, totals, self.ratio)
        order, y, totals = map(xp.asarray, (groups.order, data.y, totals))
        weights = (
            xp.ones(len(y), totals.dtype)
            if data.weights is None
            else xp.asarray(data.weights, totals.dtype)
        )
        times, rest = self.shares(totals, data.weights)
        through = xp.cumsum(weights[order])[places(order)] - (xp.cumsum(totals) - totals)[y]
        part = rest[y] - (through - weights)
        # Rounding in the running sum must not leave a sliver of a row, nor take one off.
        sliver = xp.minimum(8 * np.finfo(totals.dtype).eps * totals.sum(), weights / 4)
        more = xp.where(part <= sliver, 0, xp.where(part >= weights - sliver, weights, part))
        new = xp.where(weights > 0, times[y] * weights + more, times[y] * weights)
        return data.replace(weights=new.astype(data.X.dtype))

    def fitted(
        self, data: Data, options: Options, start: PyTree = None, progress: bool | None = False
    ) -> Fitted:
        raise TypeError(f"{self!r} has nothing to fit: put it in a pipeline, or call resample")

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}({self.ratio})"


class Undersample(Sampler):
    def shares(self, totals: Array, weights: Any) -> tuple[Array, Array]:
        xp, most = (
            namespace(totals, self.ratio),
            in_whole_rows(fewest(totals) / self.ratio, weights),
        )
        return (totals <= most).astype(totals.dtype), xp.where(totals <= most, 0, most)


class Oversample(Sampler):
    def shares(self, totals: Array, weights: Any) -> tuple[Array, Array]:
        xp, needed = namespace(totals, self.ratio), lacking(totals, self.ratio, weights)
        times = xp.floor(needed / xp.where(totals > 0, totals, 1))
        return 1 + times, needed - times * totals


def undersample(ratio: Any = 1.0) -> Undersample:
    """Drops random rows until the rarest class has `ratio` times the rows of any other."""
    return Undersample(CLASSES, ratio)


def oversample(ratio: Any = 1.0) -> Oversample:
    """Repeats rows until each class has `ratio` times the rows of the largest.

    A repeat is a weight and not a copy, and a class's rows are repeated about equally often.
    """
    return Oversample(CLASSES, ratio)
