"""How far each row lies from what a fit expects of it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import losses
from jaxlin._jax.float64 import x64
from jaxlin.explanation.inference import row_terms
from jaxlin.host import inputs
from jaxlin.host.result import Fit
from jaxlin.interfaces.component import prepared, size_extra
from jaxlin.reading.dtypes import cast, typed_data


def residuals(fit: Fit, X: Any, y: Any, extras: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """The expected values, the residuals, and whether those are Pearson's."""
    model: Any = fit.fitted_model.parts[-1]
    loss, target = losses.declared(model.traits.loss), fit.fitted_model.target
    classes = np.asarray(fit.classes) if target.has_classes else None
    given = inputs.read(fit.fitted_model, X, y, None, extras, fit._columns, classes, whole=False)
    if target.kind in ("none", "multilabel") or target.size > 2 or given.data.y.ndim > 1:
        raise ValueError("residuals are for one real target, or for two classes")
    wanted = size_extra(model), "offset" if model.traits.takes_offset else None
    own = {name: values for name, values in (extras or {}).items() if name in wanted}
    if getattr(model, "has_size", False) and loss.size_extra not in own:
        raise ValueError(
            f"the model was fitted with {loss.size_extra}, so its residuals need that too: "
            f"pass extras={{{loss.size_extra!r}: ...}}"
        )
    if target.has_classes:
        chance = np.asarray(fit.predict_proba(X, extras=own), float)[:, 1]
        spread = np.sqrt(np.maximum(chance * (1 - chance), np.finfo(float).tiny))
        return chance, (np.asarray(given.data.y) - chance) / spread, True
    expected = np.asarray(fit.predict(X, extras=own), float)
    if not loss.likelihood or loss.is_squared:
        return expected, np.asarray(given.data.y) - expected, False
    zeros = {"offset": np.zeros(len(expected))} if model.traits.has_offset else {}
    scores, wide = np.asarray(fit.decision_function(X, extras=zeros), float), np.dtype(np.float64)
    with x64():
        rows = typed_data(given.data.replace(X=np.zeros((len(scores), 0))), wide, True)
        typed, rows = jax.tree.map(jnp.asarray, (cast(model, wide), rows))
        found = row_terms(typed, prepared(typed, rows), jnp.asarray(scores), False)
        assert found.expected is not None
        return expected, np.asarray(-found.slopes[:, 0] / jnp.sqrt(found.expected)), True
