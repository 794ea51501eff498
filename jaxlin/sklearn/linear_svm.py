"""The linear SVMs."""

from typing import Any, Self

import numpy as np
from sklearn import svm

import jaxlin as jl
from jaxlin.sklearn._base import Rows, validating_parameters
from jaxlin.sklearn._linear import LinearAdapter, LinearClassifier, penalty
from jaxlin.sklearn._losses import squared_epsilon_insensitive


class _Liblinear(LinearAdapter):
    def _weights(self, rows: Rows) -> tuple[Any, Any]:
        """One row of them, and an intercept, for each score. It also sets `n_iter_`."""
        raise NotImplementedError

    def _fit_rows(self, rows: Rows) -> None:
        if self.fit_intercept and self.intercept_scaling != 1:
            w, b = self._penalised_intercept(rows, lambda plain, own: plain._weights(own)[0])
        else:
            w, b = self._weights(rows)
        self.coef_, self.intercept_ = np.array(w, float, order="C"), np.array(b, float, ndmin=1)
        if not self.fit_intercept:
            self.intercept_ = np.zeros(())[()]


class LinearSVR(_Liblinear, svm.LinearSVR):
    """scikit-learn's `LinearSVR`, fitted by jaxlin, by default with a free intercept."""

    def _weights(self, rows: Rows) -> tuple[Any, Any]:
        is_plain = self.loss == "epsilon_insensitive"
        loss = jl.losses.epsilon_insensitive if is_plain else squared_epsilon_insensitive
        model = self._linear_model(loss(self.epsilon), penalty(1 / (self.C * rows.total)))
        fit = self._solve(model, rows)
        self.n_iter_ = int(fit.steps)
        return fit.params

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises `C * sum(sample_weight * loss) + |w|**2 / 2`."""
        self._fit_rows(self._read_values(X, y, sample_weight))
        return self


class LinearSVC(_Liblinear, LinearClassifier, svm.LinearSVC):
    """scikit-learn's `LinearSVC`, fitted by jaxlin, by default with a free intercept."""

    def _machine(self, rows: Rows) -> Any:
        if (self.loss, self.penalty) == ("hinge", "l2"):
            return jl.linear_svm(self.C, intercept=bool(self.fit_intercept))
        shrinking = penalty(1 / (self.C * rows.total), self.penalty == "l1")
        return self._linear_model(getattr(jl.losses, self.loss)(), shrinking)

    def _fits(self, rows: Rows) -> list[jl.Fit]:
        if len(self.classes_) == 2:
            rows = self._class_weighted(rows)
            return [self._solve(self._machine(rows), rows)]
        if self.class_weight is None:
            return [self._solve(jl.one_vs_rest(self._machine(rows)), rows)]
        # As in LIBLINEAR, a class has its weight in its own machine, but not among the rest.
        sides = [
            rows._replace(y=rows.y == label).times(np.where(rows.y == label, weight, 1))
            for label, weight in enumerate(self._class_weights(rows))
        ]
        return [self._solve(self._machine(side), side) for side in sides]

    def _weights(self, rows: Rows) -> tuple[Any, Any]:
        if self.multi_class == "ovr":
            fits = self._fits(rows)
            w, b = (np.vstack([f.params.w for f in fits]), np.hstack([f.params.b for f in fits]))
        else:
            size, intercept = len(self.classes_), bool(self.fit_intercept)
            model = jl.crammer_singer(self.C, intercept=intercept, n_classes=size)
            fits = [self._solve(model, self._class_weighted(rows))]
            w, b = fits[0].params.w.T, fits[0].params.b
            w, b = (np.diff(w, axis=0), np.diff(b)) if size == 2 else (w, b)
        self.n_iter_ = max(int(fit.steps) for fit in fits)
        return w, b

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises `C * sum(sample_weight * loss)` plus the penalty."""
        self._fit_rows(self._read_classes(X, y, sample_weight))
        return self
