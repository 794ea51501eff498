"""Logistic regression with a given penalty."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

import jaxlin as jl
from jaxlin.sklearn._base import SOLVER, Rows, validating_parameters
from jaxlin.sklearn._linear import LinearClassifier, penalty

_L1_RATIOS = {"l1": 1.0, "l2": 0.0}


class LogisticFitting(LinearClassifier):
    """Reads the parameters of scikit-learn 1.9 (`C`, `penalty`) and of 1.10 (`alpha`)."""

    @available_if(lambda self: False)
    def set_callbacks(self, *callbacks: Any) -> None:
        """Not available: a compiled solver cannot call back."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags

    def _require_free_intercept(self) -> None:
        if self.solver == "liblinear" and self.fit_intercept:
            self._refuse("solver", "it penalises the intercept; the default takes every penalty")

    def _uses_alpha(self, alpha: str, C: str) -> bool:
        """Which of two parameters, each the other's reciprocal, sets the penalty."""
        if self._chosen(alpha) is not None and self._chosen(C) is not None:
            raise ValueError(f"You must set either {alpha!r} or {C!r}, but not both.")
        return hasattr(self, alpha) and self._chosen(C) is None

    def _l1_ratio(self, given: Any) -> Any:
        """A named `penalty` overrides the ratio."""
        named = getattr(self, "penalty", "deprecated")
        if named == "elasticnet" and given is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        return _L1_RATIOS.get(named, 0.0 if given is None else given)

    def _logistic(self, strength: float, l1_ratio: float) -> Any:
        # Given their number, a class that has no weight in a fit keeps its column.
        loss, size = jl.losses.cross_entropy(), len(self.classes_)
        return self._linear_model(loss, penalty(strength, l1_ratio), n_classes=size)

    def _fit_logistic(self, rows: Rows, alpha: float, l1_ratio: float, init: Any = None) -> jl.Fit:
        fit = self._solve(self._logistic(alpha / rows.total, l1_ratio), rows, init=init)
        self._keep(fit.params.w.T, fit.params.b, rows.X.dtype)
        return fit


class LogisticRegression(LogisticFitting, linear_model.LogisticRegression):
    """scikit-learn's `LogisticRegression`, fitted by `jaxlin.logistic`."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises `C * sum(sample_weight * cross_entropy)` plus the penalty."""
        alpha = self.alpha if self._uses_alpha("alpha", "C") else 1 / self.C
        alpha = 0 if getattr(self, "penalty", "deprecated") is None else alpha
        rows = self._class_weighted(self._read_classes(X, y, sample_weight))
        l1_ratio, size = self._l1_ratio(self.l1_ratio), len(self.classes_)

        def fitted(estimator: Any, rows: Rows, init: Any = None) -> Any:
            fit = estimator._fit_logistic(rows, alpha, l1_ratio, init)
            estimator.n_iter_ = np.array([fit.steps], np.int32)
            return estimator.coef_

        if self.solver == "liblinear" and self.fit_intercept:
            self._keep(*self._penalised_intercept(rows, fitted), rows.X.dtype)
        else:
            fitted(self, rows, self._warm_start((size,) if size > 2 else ()))
        self.solver_ = SOLVER
        return self
