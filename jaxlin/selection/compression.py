"""A least-squares search on a few rows a fold, which have that fold's means and covariances."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxlin._base.data import Data
from jaxlin._base.float64 import computed_in
from jaxlin._base.padding import aligned, padded
from jaxlin._base.pytree import is_transforming
from jaxlin.inputs import Inputs
from jaxlin.metrics.calling import Measure
from jaxlin.models.held_out import Folds
from jaxlin.moments import Moments


def moments_suffice(models: list[Any], named: dict[str, Measure]) -> bool:
    squares = all(each.is_ours and each.name in ("mse", "r2") for each in named.values())
    linear = squares and not is_transforming() and models[0].target.kind == "real"
    return linear and all(m.needs_only_moments and not m.last.inverse_link for m in models)


def compressed(given: Inputs, folds: Folds) -> tuple[Inputs, Folds]:
    """Or as they are, unless the folds are a partition of many more rows than that takes."""
    data, count, features = given.data, len(folds.test), given.data.X.shape[1]
    if not isinstance(data.X, np.ndarray) or folds.test.dtype != bool or data.extras:
        return given, folds
    y = np.reshape(data.y, (len(data), -1))
    width, used = features + y.shape[1], True if given.used is None else given.used
    if len(data) < 4 * count * (width + 1):
        return given, folds
    chosen = [np.flatnonzero(test & used) for test in folds.test]
    size = padded(max(map(len, chosen)))

    def summarised(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        block, weights = aligned((size, width), given.dtype), np.zeros(size, given.dtype)
        weights[: len(rows)] = 1 if data.weights is None else data.weights[rows]
        rows = np.pad(rows, (0, size - len(rows)), mode="edge")
        block[:, :features], block[:, features:] = data.X[rows], y[rows]
        with np.errstate(invalid="ignore"):
            return computed_in(given.dtype, lambda: Moments.of(Data(block, None, weights))).rows()

    with ThreadPoolExecutor(2) as pool:
        rows, weights = map(np.concatenate, zip(*pool.map(summarised, chosen), strict=True))
    if not np.isfinite(rows).all():
        return given, folds  # The fit to the real rows names the bad cell.
    # Among so few rows, rounding a column that lies far from 0 would not average out.
    far = (abs(rows.mean(0)) > 1000 * rows.std(0)).any()
    few = Data(rows[:, :features], rows[:, features:].reshape(-1, *data.y.shape[1:]), weights)
    given = given._replace(data=few, used=None, dtype=rows.dtype if far else given.dtype)
    return given, Folds.of(np.arange(count).repeat(len(rows) // count), count)
