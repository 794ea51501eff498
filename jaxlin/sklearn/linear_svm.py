"""The linear SVM."""

from typing import Any, Self

import numpy as np
from sklearn import svm

import jaxlin as jl
from jaxlin.sklearn._base import Rows, validating_parameters
from jaxlin.sklearn._linear import LinearClassifier, penalty


class LinearSVC(LinearClassifier, svm.LinearSVC):
    """scikit-learn's `LinearSVC`, fitted by jaxlin, which does not penalise the intercept."""

    def _machine(self, rows: Rows) -> Any:
        if self.loss == "hinge":
            return jl.linear_svm(self.C, intercept=bool(self.fit_intercept))
        shrinking = penalty(1 / (self.C * rows.total), self.penalty == "l1")
        return self._linear_model(jl.losses.squared_hinge(), shrinking)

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

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises `C * sum(sample_weight * loss)` plus the penalty, one class against all."""
        if self.multi_class != "ovr":
            self._refuse("multi_class", "only 'ovr' is implemented")
        if self.fit_intercept and self.intercept_scaling != 1:
            self._refuse("intercept_scaling", "the intercept is not penalised, so leave it at 1")
        if (self.penalty, self.loss) == ("l1", "hinge"):
            self._refuse("penalty", "it needs loss='squared_hinge'")
        fits = self._fits(self._read_classes(X, y, sample_weight))
        w, b = zip(*(fit.params for fit in fits), strict=True)
        self._keep(np.vstack(w), np.hstack(b), np.float64)
        self.n_iter_ = max(int(fit.steps) for fit in fits)
        return self
