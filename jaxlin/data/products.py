"""Matrix products that state their precision, with dense or sparse operands."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.mesh import count_devices
from jaxlin._jax.precision import product_precision
from jaxlin._jax.tracing import array_module
from jaxlin.data.sparse import is_sparse


def matmul(a: Any, b: Any) -> Array:
    if is_sparse(a) or is_sparse(b):
        return a @ b if is_sparse(a) else b.__rmatmul__(a)
    if array_module(a, b) is np:
        return a @ b
    return jnp.matmul(a, b, precision=product_precision(jnp.result_type(a, b)))


def in_row_order(matrix: Array) -> Array:
    """Pins a small matrix's layout, which XLA would pass on to the large one beside it."""
    if count_devices() > 1:
        return matrix  # Flattening it would gather it.
    return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)
