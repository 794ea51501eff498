"""The sizes of the classes, counted wherever the labels lie."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.mesh import spans_hosts
from jaxlin._jax.programs import program
from jaxlin._jax.resident import measured
from jaxlin._jax.tracing import is_traced
from jaxlin.data.classes import are_whole, class_sizes, class_totals
from jaxlin.data.dataset import Data


class Census(NamedTuple):
    """The sizes of the classes. If the weights are traced, every row counts once."""

    rows: np.ndarray
    used: np.ndarray
    """The rows that have weight."""
    totals: np.ndarray
    """The sums of the weights."""
    whole: bool
    """Whether every weight is a whole number."""
    plain: bool
    """Whether every weight is known to be 0 or 1."""
    is_weighed: bool = True
    groups: np.ndarray | None = None
    """How many groups have a row in use."""

    @classmethod
    def at_most(cls, rows: np.ndarray, plain: bool = False) -> Census:
        """For rows whose weights are yet to be drawn."""
        return cls(rows, rows, rows * (1.0 if plain else 2.0), True, plain)


@program
def _counted(y: Any, weights: Any, *, count: int) -> tuple[Any, ...]:
    rows = class_sizes.body(y, None, count=count)
    if weights is None:
        return rows, rows, rows, True, True
    used, totals = class_sizes.body(y, weights, count=count), class_totals(y, weights, count, float)
    return rows, used, totals, are_whole(weights), ((weights == 0) | (weights == 1)).all()


def census(data: Data, count: int) -> Census | None:
    """From class indices; `None` if this process cannot read them all."""
    if is_traced(data.y) or spans_hosts(data.y):
        return None
    known = not is_traced(data.weights) and not spans_hosts(data.weights)
    weights = data.weights if known else None
    rows, used, totals, whole, plain = measured(_counted, data.y, weights, count=count)
    groups = None
    if isinstance(data.groups, np.ndarray):
        pairs = np.stack([data.y, data.groups])
        pairs = pairs if weights is None else pairs[:, np.asarray(weights) > 0]
        groups = np.bincount(np.unique(pairs, axis=1)[0], minlength=count)
    return Census(rows, used, 1.0 * totals, bool(whole), known and bool(plain), known, groups)
