"""Between jaxlin's `Linear(w, b)` and scikit-learn's `coef_` and `intercept_`."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import jaxlin as jl
from jaxlin.sklearn._base import Adapter, Rows, merged


def penalty(strength: Any, l1_ratio: float = 0, positive: bool = False) -> Any:
    """Leaves out a term that is zero, so that the solver is the one that suits the rest."""
    if strength == 0:
        return jl.penalties.non_negative() if positive else None
    if l1_ratio in (0, 1):
        shrinking: Any = jl.penalties.l1(strength) if l1_ratio else jl.penalties.l2(strength)
    else:
        shrinking = jl.penalties.elastic_net(strength, l1_ratio)
    return shrinking + jl.penalties.non_negative() if positive else shrinking


class LinearAdapter(Adapter):
    """Predictions are left to scikit-learn's own product with `coef_`, which compiles nothing."""

    coef_: Any
    intercept_: Any

    def _linear_model(self, loss: Any, penalty: Any, **settings: Any) -> Any:
        return jl.linear_model(loss, penalty, intercept=bool(self.fit_intercept), **settings)

    def _penalised_intercept(self, rows: Rows, fit: Callable[[Any, Rows], Any]) -> tuple[Any, Any]:
        """As in LIBLINEAR, it is the weight of a constant column.

        Args:
            fit: for an estimator with no intercept and rows, gives one row of weights a score.
        """
        scaling = 1 if self.intercept_scaling == "deprecated" else self.intercept_scaling
        ones = np.full((len(rows.y), 1), scaling, rows.X.dtype)
        X = (
            sparse.hstack([rows.X, ones], "csr")
            if sparse.issparse(rows.X)
            else np.hstack([rows.X, ones])
        )
        plain = copy.copy(self)
        plain.fit_intercept = False
        coef = fit(plain, rows._replace(X=X))
        self.n_iter_: Any = plain.n_iter_
        return coef[..., :-1], coef[..., -1] * scaling

    def _decision_function(self, X: Any) -> Any:
        return super()._decision_function(merged(X))

    def _warm_start(self, score_shape: tuple[int, ...]) -> jl.Linear | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        b: Any = np.resize(self.intercept_, score_shape)
        return jl.Linear(coef.T.reshape(-1, *score_shape), b)


class LinearRegressor(LinearAdapter):
    def _squares(self, strength: Any, l1_ratio: float = 0) -> Any:
        positive = getattr(self, "positive", False)
        return self._linear_model(jl.losses.squared(), penalty(strength, l1_ratio, positive))

    def _keep(self, w: Any, b: Any, rows: Rows, squeeze: bool = True) -> None:
        """From `w` of shape (features,) or (features, targets)."""
        coef = np.array(w.T, rows.X.dtype, order="C")
        self.coef_ = coef[0] if squeeze and coef.shape[:-1] == (1,) else coef
        self.intercept_ = np.array(b, rows.X.dtype)[()] if self.fit_intercept else 0.0


class LinearClassifier(LinearAdapter):
    def decision_function(self, X: Any) -> Any:
        """Each row's scores, `X @ coef_.T + intercept_`."""
        return super().decision_function(merged(X))

    def _keep(self, coef: Any, intercept: Any, dtype: Any) -> None:
        """From one row for each score, or a vector if there is just one."""
        self.coef_ = np.array(coef, dtype, order="C", ndmin=2)
        self.intercept_ = np.array(intercept, dtype, ndmin=1)
