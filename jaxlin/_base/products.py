"""Matrix products at full precision. The default is TF32 on a GPU and bfloat16 on a TPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._base.mesh import count_devices
from jaxlin._base.sparse import is_sparse


def matmul(a: Any, b: Any) -> Array:
    if is_sparse(a) or is_sparse(b):
        return a @ b if is_sparse(a) else b.__rmatmul__(a)
    precision: lax.PrecisionLike = lax.Precision.HIGHEST
    if jax.default_backend() == "cpu":
        # Asking a CPU for HIGHEST selects a matrix-vector routine that is ten times slower.
        single = jnp.result_type(a, b) == jnp.float32
        precision = lax.DotAlgorithmPreset.F32_F32_F32 if single else lax.Precision.DEFAULT
    return jnp.matmul(a, b, precision=precision)


def in_row_order(matrix: Array) -> Array:
    """Pins a small matrix's layout, which XLA would pass on to the large one beside it."""
    if count_devices() > 1:
        return matrix  # Flattening it would gather it.
    return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)
