"""Generalised linear models, and quantile regression."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model

import jaxlin as jl
from jaxlin.sklearn._base import SOLVER, merged, validating_parameters
from jaxlin.sklearn._linear import LinearRegressor, penalty
from jaxlin.sklearn._losses import identity_tweedie


class _GLM(LinearRegressor):
    def _loss(self) -> Any:
        raise NotImplementedError

    def _linear_predictor(self, X: Any) -> Any:
        return super()._linear_predictor(merged(X))

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises half the mean deviance plus the penalty."""
        rows, loss = self._read_values(X, y, sample_weight), self._loss()
        self._base_loss = self._get_loss()
        if not self._base_loss.in_y_true_range(rows.y):
            name = type(self._base_loss).__name__
            raise ValueError(f"Some value(s) of y are out of the valid range of the loss {name!r}.")
        init = self._warm_start(())
        if init is None and isinstance(loss, identity_tweedie):
            # Its scores are means, which must be positive from the start.
            level: Any = np.average(abs(rows.y), weights=rows.weights)
            init = jl.Linear(np.zeros_like(level, shape=rows.X.shape[1]), level)
        model = self._linear_model(loss, penalty(self.alpha, getattr(self, "l1_ratio", 0)))
        fit = self._solve(model, rows, init=init)
        self._keep(fit.params.w, fit.params.b, rows)
        self.n_iter_, self.solver_ = int(fit.steps), SOLVER
        return self


class PoissonRegressor(_GLM, linear_model.PoissonRegressor):
    """scikit-learn's `PoissonRegressor`, fitted by jaxlin."""

    def _loss(self) -> Any:
        return jl.losses.poisson()


class GammaRegressor(_GLM, linear_model.GammaRegressor):
    """scikit-learn's `GammaRegressor`, fitted by jaxlin."""

    def _loss(self) -> Any:
        return jl.losses.gamma()


class TweedieRegressor(_GLM, linear_model.TweedieRegressor):
    """scikit-learn's `TweedieRegressor`, fitted by jaxlin."""

    def _loss(self) -> Any:
        if self.link == "log" or (self.link == "auto" and self.power > 0):
            return jl.losses.tweedie(self.power)
        return identity_tweedie(self.power) if self.power else jl.losses.squared()


class QuantileRegressor(LinearRegressor, linear_model.QuantileRegressor):
    """scikit-learn's `QuantileRegressor`, fitted by jaxlin's interior point method."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises the mean pinball loss plus `alpha * sum(abs(w))`."""
        rows = self._read_values(X, y, sample_weight)
        model = self._linear_model(jl.losses.quantile(self.quantile), penalty(self.alpha, 1))
        fit = self._solve(model, rows)
        self._keep(fit.params.w, fit.params.b, rows)
        self.n_iter_ = int(fit.steps)
        return self
