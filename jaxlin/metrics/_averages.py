"""From one value a class to the one that was asked for."""

from typing import Any

import numpy as np

from jaxlin._jax.tracing import namespace
from jaxlin.metrics._classes import Classified
from jaxlin.metrics._rows import ratio

AVERAGES = ("auto", "macro", "micro", "weighted", None)


def positive_index(classes: list[Any], positive: Any) -> int:
    positive = positive.item() if hasattr(positive, "item") else positive
    if positive not in classes:
        raise ValueError(f"positive is {positive!r}, but the classes are {classes}")
    return classes.index(positive)


def chosen_class(data: Classified, average: str | None, positive: Any) -> int | None:
    """The index of the one class to measure, or `None` for all."""
    if average not in AVERAGES:
        raise ValueError(f"average must be one of {AVERAGES}, got {average!r}")
    if positive is not None:
        if average != "auto":
            raise ValueError(f"positive picks one class, so average={average!r} has no meaning")
        return positive_index(data.classes, positive)
    if average != "auto" or data.is_multilabel or len(data.classes) > 2:
        return None
    if len(data.classes) == 1:
        raise ValueError(
            f"the only label is {data.classes[0]!r}, which may or may not be the positive one: "
            "pass classes= or positive="
        )
    return 1


def averaged(each: Any, average: str | None, support: Any, counted: Any) -> Any:
    """The mean over the `counted` classes, by `support` if it is weighted."""
    if average is None:
        return each
    xp = namespace(each, support, counted)
    share = xp.where(counted, support if average == "weighted" else xp.ones_like(support), 0)
    total = (xp.where(counted, each, 0) * share).sum()
    return xp.where(xp.any(counted), ratio(total, share.sum()), np.nan)
