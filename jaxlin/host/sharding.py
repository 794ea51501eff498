"""Rows spread over devices and hosts."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxlin._jax.float64 import require_float64
from jaxlin._jax.tracing import Numbers
from jaxlin.host.padding import lengthened
from jaxlin.reading.arrays import as_array, as_numbers, require_rows
from jaxlin.reading.dtypes import float_dtype
from jaxlin.reading.labels import fit_32_bits


class Sharded(NamedTuple):
    X: jax.Array
    y: Numbers | None
    weights: jax.Array


def shard(X: Any, y: Any = None, weights: Any = None, *, mesh: Any = None) -> Sharded:
    """The rows, split evenly over a mesh, with as many rows of weight 0 added as that takes.

    Pass all three results to `fit`. With several processes, each gives its own rows, however many,
    and labels must be class indices.

    Args:
        X: the features, as a dense array.
        y: labels or values, one a row.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        mesh: rows are split over all of its axes. By default it has every device of every process.

    Returns:
        A named tuple of `X`, `y` and `weights`, on the devices.

    Example:
        >>> rows = jl.shard(np.float32([[0], [1], [2], [3]]), np.float32([1, 3, 5, 7]))
        >>> fit = jl.fit(jl.least_squares(), rows.X, rows.y, weights=rows.weights)
        >>> print(fit.params.w.round(2))
        [2.]
    """
    from jax.experimental.multihost_utils import process_allgather

    if hasattr(X, "columns"):
        raise TypeError("a sharded array has no column names to match later: pass X.to_numpy()")
    mesh = mesh or jax.make_mesh((jax.device_count(),), ("rows",), (AxisType.Auto,))
    X, devices = as_numbers("X", X), len(mesh.local_devices)
    y = None if y is None else np.asarray(as_array("y", y))
    weights = np.ones(len(X)) if weights is None else as_numbers("weights", weights)
    for name, array in (("y", y), ("weights", weights)):
        if array is not None:
            require_rows(name, array, len(X))
    numeric = y is None or y.dtype.kind in "biuf"
    if not numeric and mesh.is_multi_process:
        raise TypeError("across processes, labels must be class indices: 0 to K - 1")
    each = np.int32(-(-len(X) // devices))
    rows = devices * int(process_allgather(each).max() if mesh.is_multi_process else each)
    sharding, dtype = NamedSharding(mesh, PartitionSpec(mesh.axis_names)), float_dtype(X)

    if dtype == np.float64:
        require_float64()

    def placed(array: np.ndarray) -> jax.Array:
        with jax.enable_x64(dtype == np.float64):
            return jax.make_array_from_process_local_data(sharding, array)

    if y is not None:
        y = lengthened(y, rows) if numeric else np.concatenate([y, y[:1].repeat(rows - len(y), 0)])
        # Labels that 32 bits would merge stay on the host, as text does.
        if numeric and (y.dtype.kind not in "iu" or fit_32_bits(y)):
            y = placed(y.astype(np.int32) if y.dtype.kind in "iu" else y)
    weights = np.pad(np.asarray(weights, dtype), (0, rows - len(X)))
    return Sharded(placed(lengthened(X, rows, dtype)), y, placed(weights))
