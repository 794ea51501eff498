"""The columns in which a linear fit is explained, which may lie before some of its pipeline."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._jax.float64 import x64
from jaxlin.data.sparse import dense
from jaxlin.host.result import Fit
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.transform import FeatureMap, names_after
from jaxlin.linalg.design import Linear
from jaxlin.reading.arrays import as_matrix
from jaxlin.reading.columns import feature_names
from jaxlin.reading.dtypes import cast
from jaxlin.steps.scalers import Scaler
from jaxlin.wrappers.pipeline import Pipeline


def _after(fit: Fit, count: int, X: Any) -> Any:
    """The rows after the first `count` steps."""
    if not isinstance(fit.fitted_model, Pipeline):
        X = as_matrix("X", X, fit.feature_names)[0]
        if X.shape[1:] != fit._row_shape:
            raise ValueError(
                f"X must have the {fit._row_shape[0]} columns that the model was fitted on"
            )
        return dense(X)
    chain: Any = fit._predictor
    shorter = fit.replace(_predictor=chain.replace(maps=chain.maps[:count]), _remainders=None)
    return dense(shorter.transform(X))


def _can_be_undone(step: Component) -> bool:
    return not isinstance(step, FeatureMap) or step.is_affine


class Units(NamedTuple):
    fit: Fit
    kept: int
    """How many steps come before these columns."""
    names: list[str]
    own_params: Linear
    undoing: np.ndarray | None
    """From the model's intercept and weights to those of these columns."""

    @classmethod
    def of(cls, fit: Fit, original: bool) -> Units:
        *steps, last = fit.fitted_model.parts
        params = fit.params[-1] if isinstance(fit.fitted_model, Pipeline) else fit.params
        kept, undoing = len(steps), None
        while original and kept and _can_be_undone(steps[kept - 1]):
            kept -= 1
        if original and any(isinstance(step, Scaler) for step in steps[:kept]):
            raise ValueError(
                f"{steps[kept - 1]!r} follows a scaler, so there are no original units"
            )
        names = names_after(steps[:kept], feature_names(fit.feature_names, fit._row_shape[0]))
        if kept < len(steps):
            if not vars(last)["intercept"]:
                raise ValueError("original units need a model with an intercept")
            chain: Any = fit._predictor
            with x64():
                rest = cast(chain.replace(maps=chain.maps[kept:]), np.dtype(np.float64))
                origin, along = jax.linearize(rest.features, np.zeros((1, len(names))))
                slopes = jax.vmap(along)(np.eye(len(names))[:, None])[:, 0]
            undoing = np.column_stack([np.eye(len(names) + 1, 1), np.vstack([origin, slopes])])
        return cls(fit, kept, names, Linear(*(np.asarray(a, float) for a in params)), undoing)  # type: ignore[arg-type]

    @property
    def params(self) -> Any:
        if self.undoing is None:
            return self.own_params
        both = self.undoing @ np.concatenate([self.own_params.b[None], self.own_params.w])
        return Linear(both[1:], both[0])

    def columns(self, X: Any) -> Any:
        return _after(self.fit, self.kept, X)

    def features(self, X: Any) -> Any:
        """What the linear model itself sees."""
        return _after(self.fit, len(self.fit.fitted_model.parts) - 1, X)
