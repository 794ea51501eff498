"""The columns in which a linear fit is explained, which may lie before some of its pipeline."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._jax.float64 import x64
from jaxlin.data.rows import without_missing
from jaxlin.host.result import Fit
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.outline import Naming
from jaxlin.interfaces.transform import FeatureMap, naming_after
from jaxlin.linalg.design import Linear
from jaxlin.reading.arrays import require_finite
from jaxlin.reading.columns import read_features
from jaxlin.reading.dtypes import as_floats, cast
from jaxlin.steps.scalers import Scaler
from jaxlin.wrappers.chain import mapped
from jaxlin.wrappers.pipeline import Pipeline


def _maps(fit: Fit) -> tuple[Any, ...]:
    predictor: Any = fit.uncut()._predictor
    maps = predictor.maps if isinstance(fit.fitted_model, Pipeline) else ()
    return cast(maps, np.dtype(np.float64))


def _can_be_undone(step: Component) -> bool:
    return not isinstance(step, FeatureMap) or step.is_affine


class Units(NamedTuple):
    fit: Fit
    kept: int
    """How many steps come before these columns."""
    naming: Naming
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
        naming = naming_after(steps[:kept], Naming.of(fit._columns, fit._row_shape[0]))
        names = naming.names
        if kept < len(steps):
            if not vars(last)["intercept"]:
                raise ValueError("original units need a model with an intercept")
            chain: Any = fit._predictor
            with x64():
                rest = cast(chain.replace(maps=chain.maps[kept:]), np.dtype(np.float64))
                origin, along = jax.linearize(rest.features, np.zeros((1, len(names))))
                slopes = jax.vmap(along)(np.eye(len(names))[:, None])[:, 0]
            undoing = np.column_stack([np.eye(len(names) + 1, 1), np.vstack([origin, slopes])])
        return cls(fit, kept, naming, Linear(*(np.asarray(a, float) for a in params)), undoing)  # type: ignore[arg-type]

    @property
    def params(self) -> Any:
        if self.undoing is None:
            return self.own_params
        both = self.undoing @ np.concatenate([self.own_params.b[None], self.own_params.w])
        return Linear(both[1:], both[0])

    def read(self, X: Any) -> Any:
        """New rows as numbers, with categories as their codes."""
        X, columns = read_features(X, self.fit._columns)
        if X.shape[1:] != self.fit._row_shape:
            raise ValueError(
                f"X must have the {self.fit._row_shape[0]} columns that the model was fitted on"
            )
        known = without_missing(X, self.fit.fitted_model.traits.missing)
        require_finite("X", known, columns=columns.names)
        return X

    def columns(self, numbers: Any) -> Any:
        """These columns, in float64, of rows that have been read."""
        return self._after(self.kept, numbers)

    def features(self, numbers: Any) -> Any:
        """What the linear model itself sees."""
        return self._after(None, numbers)

    def _after(self, count: int | None, X: Any) -> Any:
        with x64():
            X = as_floats(X, np.dtype(np.float64))
            for step in filter(None, _maps(self.fit)[:count]):
                X = mapped(step, X)
            return jax.device_get(X)
