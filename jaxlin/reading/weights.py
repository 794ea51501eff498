"""Row weights."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.mesh import spans_hosts
from jaxlin._jax.programs import program
from jaxlin._jax.resident import measured
from jaxlin._jax.tracing import is_traced
from jaxlin.reading.arrays import as_numbers, require_finite, require_rows
from jaxlin.reading.dtypes import as_floats, float_dtype


class Weights(NamedTuple):
    values: Any
    used: Any = None
    """The rows that have weight, if that is known and some have none."""
    suit_float32: bool = True


@program
def _extremes(weights: Any) -> tuple[Any, Any, Any]:
    """The least weight, the least that is over 0 or else 1, and the greatest."""
    weights = as_floats(weights, float_dtype(weights))
    return weights.min(), weights.min(where=weights > 0, initial=1), weights.max()


def read_weights(weights: Any, n: int, of: str = "X", in_place: bool = False) -> Weights:
    """For the `n` rows of the argument named `of`. If `in_place`, they stay on their device."""
    if weights is None:
        return Weights(None)
    weights = require_rows("weights", as_numbers("weights", weights), n, of)
    if weights.size != n:
        raise ValueError(f"weights must hold one number a row, got shape {weights.shape}")
    weights = weights.reshape(n)
    if is_traced(weights) or spans_hosts(weights):
        return Weights(weights)
    weights = as_floats(weights, float_dtype(weights)) if in_place else np.asarray(weights)
    least, smallest, greatest = map(float, measured(_extremes, weights))
    if not np.isfinite([least, greatest]).all():
        require_finite("weights", weights)
    if least < 0:
        raise ValueError(f"weights has a negative value in row {(weights < 0).argmax()}")
    if greatest == 0:
        raise ValueError("weights are all zero, which leaves no rows")
    # Float32 must hold their sums and products too.
    suit_float32 = smallest > 1e-15 and greatest < 1e15
    return Weights(weights, None if least > 0 else weights > 0, suit_float32)
