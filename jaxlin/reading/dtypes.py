"""The floating-point type that data is fitted in."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.data.dataset import Data


def float_dtype(array: Any) -> np.dtype:
    """float32, unless it cannot hold the array's values."""
    if isinstance(array, jax.Array) and not jnp.issubdtype(array.dtype, jnp.floating):
        return np.dtype(jnp.result_type(float))
    narrow = 4 if jnp.issubdtype(array.dtype, jnp.floating) else 2
    return np.dtype(np.float32 if array.dtype.itemsize <= narrow else np.float64)


def as_floats(array: Any, dtype: np.dtype) -> Any:
    # A value too large for float32 becomes infinite, which the checks on the data then report.
    with np.errstate(over="ignore"):
        return array if array is None or array.dtype == dtype else array.astype(dtype)


def cast(tree: Any, dtype: np.dtype) -> Any:
    """`tree` with its floating-point leaves in `dtype`."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, float):
            return np.asarray(leaf, dtype)
        if type(leaf) is np.ndarray and (leaf.dtype == dtype or leaf.dtype.kind in "biu"):
            return leaf
        floating = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
        weak = getattr(leaf, "weak_type", False)
        return (leaf.astype(dtype) if weak else as_floats(leaf, dtype)) if floating else leaf

    return jax.tree.map(convert, tree)


def typed_data(data: Data, dtype: np.dtype, real_y: bool) -> Data:
    """The data in `dtype`. Integers stay so in extras, and in `y` unless it is real."""
    X, weights = as_floats(data.X, dtype), as_floats(data.weights, dtype)
    y = as_floats(data.y, dtype) if real_y else data.y
    return cast(data.replace(X=X, y=y, weights=weights, is_clean=data.is_clean), dtype)
