"""The kind of device that programs are shaped for, which is the one that holds the data.

A tracer does not tell where its data will lie, so under a transformation it is the default device.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")


def platform() -> str:
    """`"cpu"`, `"gpu"` or `"tpu"`."""
    chosen = jax.config.jax_default_device
    return jax.default_backend() if chosen is None else getattr(chosen, "platform", chosen)


def on_accelerator() -> bool:
    """Whether large products are cheap, and each turn of a loop waits for the host."""
    return platform() != "cpu"


def _default_device() -> Any:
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
    return _capacity(_default_device()) if on_accelerator() else None


def devices_of(array: Any) -> set[Any]:
    """Those that hold a concrete JAX array, or the arrays of a sparse matrix."""
    first = jax.tree.leaves(array)[0] if hasattr(array, "ndim") else None
    concrete = isinstance(first, jax.Array) and not isinstance(first, jax.core.Tracer)
    return first.sharding.device_set if concrete else set()  # type: ignore[union-attr]


def _foreign_device(array: Any) -> Any:
    """The device that holds the array, if it is of another kind than the default one."""
    for device in devices_of(array):
        is_local = device.process_index == jax.process_index()
        if is_local and device.platform != _default_device().platform:
            return device
    return None


def brought(arrays: list[Any]) -> list[Any]:
    """On the kind of device that has been chosen, for which their program is shaped."""
    if jax.config.jax_default_device is None:
        return arrays
    return [jax.device_put(a, _default_device()) if _foreign_device(a) else a for a in arrays]


def follows_data(function: Callable[P, R]) -> Callable[P, R]:
    """Makes the device that holds the argument `X` the default one, during each call."""
    position = function.__code__.co_varnames.index("X")

    @wraps(function)
    def following(*args: P.args, **kwargs: P.kwargs) -> R:
        device = _foreign_device(args[position] if len(args) > position else kwargs.get("X"))
        if device is None:
            return function(*args, **kwargs)
        with jax.default_device(device):
            return function(*args, **kwargs)

    return following
