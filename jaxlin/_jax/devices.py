"""The kind of device that programs are shaped for, which is the one that holds the data.

A tracer does not tell where its data will lie, so under a transformation it is the default device.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
import numpy as np

from jaxlin._jax.tracing import is_transforming


def platform() -> str:
    """`"cpu"`, `"gpu"` or `"tpu"`."""
    chosen = jax.config.jax_default_device
    return jax.default_backend() if chosen is None else getattr(chosen, "platform", chosen)


def on_accelerator() -> bool:
    """Whether large products are cheap, and each turn of a loop waits for the host."""
    return platform() != "cpu"


def default_device() -> Any:
    chosen = jax.config.jax_default_device
    return chosen if hasattr(chosen, "platform") else _first_device(chosen)


@cache
def _first_device(backend: str | None) -> Any:
    return jax.local_devices(backend=backend)[0]


@cache
def _capacity(device: Any) -> int | None:
    return (device.memory_stats() or {}).get("bytes_limit")


def accelerator_bytes() -> int | None:
    """What JAX may allocate on the accelerator; `None` on a CPU."""
    return _capacity(default_device()) if on_accelerator() else None


def devices_of(array: Any) -> set[Any]:
    """Those that hold a concrete JAX array, or the arrays of a sparse matrix."""
    if type(array) is np.ndarray:
        return set()
    first = jax.tree.leaves(array)[0] if hasattr(array, "ndim") else None
    concrete = isinstance(first, jax.Array) and not isinstance(first, jax.core.Tracer)
    return first.sharding.device_set if concrete else set()  # type: ignore[union-attr]


def _home(array: Any) -> Any:
    """The device to make the default for this array, if that is another than now."""
    if not (devices := devices_of(array)) or (default := default_device()) in devices:
        return None
    own = min((d for d in devices if d.process_index == jax.process_index()), key=lambda d: d.id)
    return own if own.platform != default.platform or on_accelerator() else None


def brought(arrays: list[Any]) -> list[Any]:
    """For a direct call: where its program runs, if they were left on one other device."""
    if (not on_accelerator() and jax.config.jax_default_device is None) or is_transforming():
        return arrays
    homes, default = [*map(devices_of, arrays)], {default_device()}
    on_mesh = any(len(home) > 1 for home in homes) or jax.sharding.get_abstract_mesh().size > 1

    def bring(array: Any, home: set[Any]) -> Any:
        if len(home) != 1 or not array.committed or (home == default and not on_mesh):
            return array
        return jax.device_get(array) if on_mesh else jax.device_put(array, default_device())

    return [*map(bring, arrays, homes, strict=True)]


def follows_data[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Makes the device that holds the argument `X` the default one, during each call."""
    position = function.__code__.co_varnames.index("X")

    @wraps(function)
    def following(*args: P.args, **kwargs: P.kwargs) -> R:
        device = _home(args[position] if len(args) > position else kwargs.get("X"))
        if device is None:
            return function(*args, **kwargs)
        with jax.default_device(device):
            return function(*args, **kwargs)

    return following
