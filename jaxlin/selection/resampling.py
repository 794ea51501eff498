"""A sampler on its own."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import computed_in
from jaxlin._jax.tracing import Numbers
from jaxlin.data.sparse import dense
from jaxlin.host import inputs
from jaxlin.interfaces.transform import Sampler
from jaxlin.reading.dtypes import cast, typed_data
from jaxlin.reading.labels import indexed, to_labels


class Resampled(NamedTuple):
    X: Numbers
    y: Numbers
    weights: Numbers


@follows_data
def resample(
    sampler: Sampler, X: Any, y: Any, *, weights: Any = None, key: Any = None
) -> Resampled:
    """The rows, labels and weights that a model would train on after `sampler` in a pipeline.

    The weights count the repeats. A direct call drops the rows of weight 0.

    Args:
        sampler: such as `smote()` or `undersample()`.
        X: the features, (rows, features), in any form that `fit` takes.
        y: labels, one a row.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        key: a JAX key for the random draws; by default `jax.random.key(0)`.

    Returns:
        A named tuple of `X`, `y` and `weights`.

    Example:
        >>> rows = jl.resample(jl.oversample(), [[0], [1], [2]], ["a", "a", "b"])
        >>> print(rows.y, rows.weights)
        ['a' 'a' 'b'] [1. 1. 2.]
    """
    if not isinstance(sampler, Sampler):
        raise TypeError(f"resample needs a sampler, such as smote(); got {sampler!r}")
    given = inputs.read(sampler, X, y, weights, None)
    given.require_finite_features()
    bound: Any = given.bound(sampler)

    def run() -> Any:
        data = typed_data(given.data.replace(X=dense(given.data.X)), given.dtype, False)
        return cast(bound, given.dtype).sample(indexed(data, bound.target), key)

    data = computed_in(given.dtype, run)
    result = Resampled(
        data.X, data.y if given.classes is None else to_labels(data.y, given.classes), data.weights
    )
    if not given.is_direct:
        return given.delivered(result)
    kept = np.flatnonzero(result.weights)
    rows = slice(len(kept)) if kept[-1] < len(kept) else kept
    return Resampled(*(np.require(np.asarray(array)[rows], requirements="W") for array in result))
