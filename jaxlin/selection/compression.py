"""A least-squares search on a few rows a fold, which have that fold's means and covariances."""

from typing import Any

import numpy as np

from jaxlin._jax.float64 import computed_in
from jaxlin._jax.threads import in_threads
from jaxlin.batch.folds import Folds
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import aligned, padded
from jaxlin.host.inputs import Inputs
from jaxlin.host.moments import Moments
from jaxlin.metrics.calling import Measure
from jaxlin.models.linear import LinearModel


def _is_linear(model: Any) -> bool:
    """Whether its predictions are, so that the moments of new rows tell their squared error."""
    return isinstance(model, LinearModel) and not model.inverse_link


def moments_suffice(models: list[Any], named: dict[str, Measure]) -> bool:
    squares = all(each.is_ours and each.name in ("mse", "r2") for each in named.values())
    linear = squares and models[0].target.kind == "real"
    return linear and all(m.traits.moments_suffice and _is_linear(m.parts[-1]) for m in models)


def compressed(given: Inputs, folds: Folds) -> tuple[Inputs, Folds]:
    """The few rows and their folds, if the folds are a partition of many more; else the same."""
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

    rows, weights = map(np.concatenate, zip(*in_threads(summarised, chosen, 2), strict=True))
    if not np.isfinite(rows).all():
        return given, folds  # The fit to the real rows names the bad cell.
    # Among so few rows, rounding a column that lies far from 0 would not average out.
    far = (abs(rows.mean(0)) > 1000 * rows.std(0)).any()
    few = Data(rows[:, :features], rows[:, features:].reshape(-1, *data.y.shape[1:]), weights)
    given = given._replace(data=few, used=None, dtype=rows.dtype if far else given.dtype)
    return given, Folds.of(np.arange(count).repeat(len(rows) // count), count)
