"""A least-squares search on a few rows a fold, which have that fold's means and covariances."""

from typing import Any

import numpy as np

from jaxlin.batch.folds import Folds
from jaxlin.data.dataset import Data
from jaxlin.host.inputs import Inputs
from jaxlin.host.moments import Moments
from jaxlin.metrics.calling import Measure
from jaxlin.models.linear import LinearModel
from jaxlin.reading.dtypes import as_floats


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
    X = as_floats(data.X, given.dtype)
    folded = (
        Data(X, y, np.where(test & used, data.weights if data.weights is not None else 1, 0))
        for test in folds.test
    )
    with np.errstate(invalid="ignore"):
        each = [Moments.of(fold, given.dtype).rows() for fold in folded]
    rows, weights = map(np.concatenate, zip(*each, strict=True))
    if not np.isfinite(rows).all():
        return given, folds  # The fit to the real rows names the bad cell.
    # Among so few rows, rounding a column that lies far from 0 would not average out.
    far = (abs(rows.mean(0)) > 1000 * rows.std(0)).any()
    few = Data(rows[:, :features], rows[:, features:].reshape(-1, *data.y.shape[1:]), weights)
    given = given._replace(data=few, used=None, dtype=rows.dtype if far else given.dtype)
    return given, Folds.of(np.arange(count).repeat(len(rows) // count), count)
