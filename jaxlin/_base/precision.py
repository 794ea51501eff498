"""The precision of the matrix products in a user's own functions."""

from contextlib import AbstractContextManager

import jax


def full_precision() -> AbstractContextManager[object]:
    """The default is TF32 on a GPU and bfloat16 on a TPU. A CPU is exact, and slower if asked."""
    return jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest")
