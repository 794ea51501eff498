"""Scalers. A sparse matrix stays sparse, even when it is centred."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import number, static
from jaxlin._jax.tracing import array_module, is_traced
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.transform import Transform
from jaxlin.light.outcome import proven
from jaxlin.light.rows import Rows
from jaxlin.light.scatter import means_and_variances
from jaxlin.linalg.design import Design
from jaxlin.problems.solution import Options, Solution


class Scaling(NamedTuple):
    """A column becomes `(x - centre) / scale`, or 0 if its scale is 0."""

    centre: Array
    scale: Array


class Scaler(Transform):
    spared: tuple[int, ...] = static(default=(), repr=False)
    """Columns to leave as they are."""

    pads = by_column = is_affine = takes_sparse = takes_coded = True

    def scaling(self, data: Data) -> Scaling:
        raise NotImplementedError

    def learn(self, data: Data) -> Scaling:
        return self._sparing(*self.scaling(data))

    def _sparing(self, centre: Any, scale: Any) -> Scaling:
        spared, xp = np.isin(np.arange(len(centre)), self.spared), array_module(centre)
        return Scaling(xp.where(spared, 0, centre), xp.where(spared, 1, scale))

    def transform(self, params: Scaling, X: Array) -> Array:
        varies = params.scale != 0
        factor = jnp.where(varies, 1 / jnp.where(varies, params.scale, 1), 0)
        return (X - params.centre[None]) * factor[None]


class Standardize(Scaler):
    traits, weighs_rows = Traits(moments_suffice=True), True

    def scaling(self, data: Data) -> Scaling:
        design = Design.of(data, True)
        mean, variance = design.moments(data.counts)
        spread = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)
        return Scaling(design.centre + mean, spread)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        return not is_sparse(data.X)

    def light_fit(self, data: Data, options: Options, start: None) -> Solution:
        mean, variance = means_and_variances(Rows(data))
        return proven(self._sparing(mean, variance**0.5), 0.0, 0.0, 0, np.zeros((), data.X.dtype))

    def __repr__(self) -> str:
        return "standardize()"


class MinMax(Scaler):
    low: Any = number("finite", default=0.0)
    high: Any = number("finite", default=1.0)

    def scaling(self, data: Data) -> Scaling:
        X = data.X
        least, most = X.extremes(data.counts > 0) if is_sparse(X) else (X.min(0), X.max(0))
        scale = (most - least) / (self.high - self.low)
        return Scaling(least - self.low * scale, scale)

    def in_range(self) -> Array:
        return super().in_range() & (self.low < self.high)

    def __repr__(self) -> str:
        return f"min_max({self.low}, {self.high})"


def standardize() -> Standardize:
    """Z-scores: `(x - mean) / standard deviation` in each column. A constant column becomes 0.

    Returns:
        A step, whose parameters are a `centre` and a `scale`, each of shape (features,).

    Example:
        >>> jl.fit(jl.standardize(), [[1], [5]]).transform([[7]])
        array([[2.]])
    """
    return Standardize()


def min_max(low: Any = 0.0, high: Any = 1.0) -> MinMax:
    """Maps each column's training range onto `[low, high]`. A constant column becomes 0.

    Args:
        low: what the least value becomes.
        high: what the greatest value becomes.

    Returns:
        A step, whose parameters are a `centre` and a `scale`, each of shape (features,).

    Example:
        >>> jl.fit(jl.min_max(), [[1], [5]]).transform([[2]])
        array([[0.25]])
    """
    if not is_traced((low, high)) and not low < high:
        raise ValueError(f"low must be under high, got {low} and {high}")
    return MinMax((), low, high)
