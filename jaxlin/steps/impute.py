"""Missing values."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.module import number, static
from jaxlin._jax.tracing import masked
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.transform import Transform
from jaxlin.linalg.robust import weighted_median


class Impute(Transform):
    statistic: str | None = static()
    value: Any = number("finite")

    traits = Traits(missing=True)
    pads = weighs_rows = by_column = takes_coded = True

    def learn(self, data: Data) -> Array:
        if isinstance(X := data.X, Coded):
            return X.with_dense(0 * X.scale, self.learn(data.replace(X=X.numbers)))
        if self.statistic is None:
            return jnp.broadcast_to(jnp.asarray(self.value, data.X.dtype), data.X.shape[1:])
        known = ~jnp.isnan(data.X)
        values, weights = jnp.where(known, data.X, 0), masked(known, data.counts[:, None])
        total = weights.sum(0)
        if self.statistic == "median":
            return jnp.where(total > 0, jax.vmap(weighted_median, 1)(values, weights), 0)
        # About a value of its own, the mean of a constant column is exact.
        origin = lax.stop_gradient(jnp.take_along_axis(values, weights.argmax(0)[None], 0))
        return origin[0] + (weights * (values - origin)).sum(0) / jnp.where(total > 0, total, 1)

    def transform(self, params: Array, X: Any) -> Any:
        if isinstance(X, Coded):
            return X.replace(numbers=self.transform(params[X.index], X.numbers))
        X = dense(X)
        return jnp.where(jnp.isnan(X), params[None], X)

    def __repr__(self) -> str:
        return f"impute({self.statistic or self.value!r})"


def impute(fill: Any = "mean") -> Impute:
    """Replaces NaN by the column's mean or median in training, or by a number.

    A column with no value in training is filled with 0.

    Args:
        fill: `"mean"`, `"median"`, or the number.

    Returns:
        A step, whose parameters are the fills, (features,).

    Example:
        >>> jl.fit(jl.impute(), [[0], [np.nan], [2]]).transform([[np.nan]])
        array([[1.]])
    """
    if not isinstance(fill, str):
        return Impute(None, fill)
    if fill not in ("mean", "median"):
        raise ValueError(f"fill must be 'mean', 'median' or a number; got {fill!r}")
    return Impute(fill, None)
