"""The precision of matrix products. JAX's default is TF32 on a GPU and bfloat16 on a TPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin._jax.devices import on_accelerator

_ASKED: ContextVar[str | None] = ContextVar("asked")
"""The user's own setting, while `full_precision` hides it."""
_ROUGH: ContextVar[str | None] = ContextVar("rough", default=None)


def asked_precision() -> str | None:
    """The user's `jax.default_matmul_precision`, which gains nothing on a CPU."""
    return _ASKED.get(jax.config.jax_default_matmul_precision) if on_accelerator() else None


@contextmanager
def _setting(variable: ContextVar[str | None], precision: str | None) -> Iterator[None]:
    token = variable.set(asked_precision())
    try:
        with jax.default_matmul_precision(precision):
            yield
    finally:
        variable.reset(token)


def full_precision() -> AbstractContextManager[None]:
    """For products that state no precision, as in a user's functions. A CPU is exact anyway."""
    return _setting(_ASKED, "highest" if on_accelerator() else None)


def inner_precision(dtype: Any) -> AbstractContextManager[None]:
    """The user's precision, for work whose errors slow a solver but never reach its proof."""
    asked = asked_precision()
    return _setting(_ROUGH, asked) if asked and dtype == jnp.float32 else nullcontext()


def product_precision(dtype: Any) -> lax.PrecisionLike:
    if on_accelerator():
        return _ROUGH.get() or lax.Precision.HIGHEST
    # Asking a CPU for HIGHEST selects a matrix-vector routine that is ten times slower.
    return lax.DotAlgorithmPreset.F32_F32_F32 if dtype == jnp.float32 else lax.Precision.DEFAULT
