"""Calls any metric, ours or a user's, with the arguments that it takes."""

import inspect
from collections.abc import Callable
from typing import Any

from jaxlin._base.pytree import Function


def unwrapped(metric: Any) -> Any:
    return metric.function if isinstance(metric, Function) else metric


def trait(metric: Any, name: str, default: Any) -> Any:
    """An attribute such as `needs`, also through `functools.partial`."""
    metric = unwrapped(metric)
    return getattr(metric, name, getattr(getattr(metric, "func", None), name, default))


def measured(metric: Any, y: Any, output: Any, weights: Any, n_classes: int | None) -> Any:
    function: Callable[..., Any] = unwrapped(metric)
    takes = inspect.signature(function).parameters
    keywords = {"n_classes": n_classes} if n_classes and "n_classes" in takes else {}
    if weights is not None:
        keywords["sample_weight" if "sample_weight" in takes else "weights"] = weights
    return function(y, output, **keywords)
