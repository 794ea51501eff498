"""Lists, frames, sparse matrices and arrays of any dtype, as numeric arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._data import Data
from jaxlin._pytree import is_traced

MOST_DENSE_BYTES = 2**32


def _native(value: Any) -> Any:
    """A narwhals frame or series if `value` is one of any library, else `value`."""
    if isinstance(value, np.ndarray | jax.Array | list | tuple):
        return value
    import narwhals

    return narwhals.from_native(value, allow_series=True, pass_through=True)


def as_array(name: str, value: Any) -> Any:
    """`value` as a NumPy or JAX array, with missing values as NaN or `None`."""
    value = _native(value)
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and is_traced(value[:1]):
        return jnp.asarray(value)
    if hasattr(value, "columns"):
        if len(value.columns) == 1:
            return as_array(name, value.get_column(value.columns[0]))[:, None]
        return as_matrix(name, value)[0]
    if hasattr(value, "is_null"):
        missing = value.is_null().to_numpy()
        if not missing.any():
            return value.to_numpy()
        return np.where(missing, np.nan, np.array(value.to_list(), object))
    if hasattr(value, "toarray"):
        if (size := 8 * int(np.prod(value.shape, dtype=np.int64))) > MOST_DENSE_BYTES:
            raise ValueError(
                f"{name} is sparse and would take {size / 2**30:.1f} GiB as a dense array, past "
                f"the limit of {MOST_DENSE_BYTES >> 30} GiB: keep fewer columns or rows"
            )
        return value.toarray()
    if np.ma.is_masked(value):
        return np.where(value.mask, np.nan, value.data.astype(object))
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length") from error
    # NumPy turns the numbers in a list into text if there is any text beside them.
    return np.array(value, object) if array.dtype.kind == "U" and array is not value else array


def as_numbers(name: str, value: Any) -> Any:
    array = as_array(name, value)
    if array.dtype.kind in "OSU":
        for place, entry in np.ndenumerate(array):
            if isinstance(entry, str | bytes):
                raise TypeError(
                    f"{name} holds text ({str(entry)!r} in row {place[0]}), not numbers"
                )
        try:
            return array.astype(np.float64)
        except TypeError as error:
            raise TypeError(f"{name} must hold numbers: {error}") from error
    if array.dtype.kind in "cmM":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_matrix(name: str, value: Any, columns: tuple[Any, ...] | None = None) -> tuple[Any, Any]:
    """The numbers, and the column names if there are any. `columns` picks from a frame by name."""
    frame = _native(value)
    if not hasattr(frame, "columns"):
        return as_numbers(name, frame), None
    present = set(frame.columns)
    columns = tuple(frame.columns) if columns is None else columns
    if missing := [column for column in columns if column not in present]:
        raise ValueError(f"{name} lacks the column {missing[0]!r}, which the model was fitted on")
    vectors = [as_numbers(f"column {c!r} of {name}", frame.get_column(c)) for c in columns]
    return (np.stack(vectors, axis=1) if vectors else np.empty((len(frame), 0))), columns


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
        floating = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
        weak = getattr(leaf, "weak_type", False)
        return (leaf.astype(dtype) if weak else as_floats(leaf, dtype)) if floating else leaf

    return jax.tree.map(convert, tree)


def typed_data(data: Data, dtype: np.dtype, real_y: bool) -> Data:
    """The data in `dtype`. Integers stay so in extras, and in `y` unless it is real."""
    X, weights = as_floats(data.X, dtype), as_floats(data.weights, dtype)
    y = as_floats(data.y, dtype) if real_y else data.y
    return cast(data.replace(X=X, y=y, weights=weights), dtype)


def require_finite(name: str, array: Any, used: Any = None, columns: Any = None) -> None:
    """Raises for the first NaN or infinity in a row that is in use."""
    if is_traced(array):
        return
    array = np.asarray(array)
    bad = ~np.isfinite(array)
    if used is not None:
        bad[~used] = False
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        what = "a missing value (NaN)" if np.isnan(array[place]) else "an infinite value"
        where = f"row {place[0]}"
        if array.ndim > 1:
            where += f", column {int(place[1]) if columns is None else columns[place[1]]!r}"
        raise ValueError(f"{name} has {what} in {where}")
