"""The columns in which a linear fit is explained, which may lie before some of its pipeline."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._base.arrays import as_matrix, cast
from jaxlin._base.float64 import x64
from jaxlin._base.sparse import dense
from jaxlin._base.table import feature_names
from jaxlin.design import Linear
from jaxlin.models.lda import LDA
from jaxlin.models.pca import PCA
from jaxlin.result import Fit
from jaxlin.steps.pipeline import Pipeline
from jaxlin.steps.samplers import Sampler
from jaxlin.steps.scalers import Scaler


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


class Units(NamedTuple):
    fit: Fit
    kept: int
    """How many steps come before these columns."""
    names: list[str]
    own_params: Linear
    undoing: np.ndarray | None
    """From the model's intercept and weights to those of these columns."""

    @classmethod
    def of(cls, fit: Fit, original: bool) -> "Units":
        steps, names = (
            getattr(fit.fitted_model, "steps", ()),
            feature_names(fit.feature_names, fit._row_shape[0]),
        )
        params = fit.params[-1] if isinstance(fit.fitted_model, Pipeline) else fit.params
        kept, undoing = len(steps), None
        while original and kept and isinstance(steps[kept - 1], Scaler | PCA | LDA | Sampler):
            kept -= 1
        if original and any(isinstance(step, Scaler) for step in steps[:kept]):
            raise ValueError(
                f"{steps[kept - 1]!r} follows a scaler, so there are no original units"
            )
        for step in steps[:kept]:
            names = step.names(names)
        if kept < len(steps):
            if not vars(fit.fitted_model.last)["intercept"]:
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
        return _after(self.fit, len(getattr(self.fit.fitted_model, "steps", ())), X)
