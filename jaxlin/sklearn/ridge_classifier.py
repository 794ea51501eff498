"""Ridge regression on labels of -1 and +1."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import column_or_1d

from jaxlin.sklearn._base import SOLVER, Rows, merged, validating_parameters
from jaxlin.sklearn.least_squares import RidgeFitting
from jaxlin.sklearn.ridge_cv import RidgeSearching


class _Signs(RidgeFitting):
    def decision_function(self, X: Any) -> Any:
        """Each row's scores, `X @ coef_.T + intercept_`."""
        return super().decision_function(merged(X))

    def _read_signs(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rows, Any]:
        """The rows with a column of signs for each class, and their labels."""
        rows = self._read(X, y, sample_weight, multi_output=True)
        binarizer, labels = LabelBinarizer(neg_label=-1), rows.y
        signs = binarizer.fit_transform(labels)
        self._label_binarizer, self.classes_ = binarizer, binarizer.classes_
        if not binarizer.y_type_.startswith("multilabel"):
            labels = column_or_1d(labels, warn=True)
        if self.class_weight:
            rows = rows.times(compute_sample_weight(self.class_weight, labels))
        return rows._replace(y=signs.astype(rows.X.dtype)), labels


class RidgeClassifier(_Signs, linear_model.RidgeClassifier):
    """scikit-learn's `RidgeClassifier`, fitted by `jaxlin.ridge`."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits ridge regression to each class against the rest."""
        rows = self._read_signs(X, y, sample_weight)[0]
        self.n_iter_, self.solver_ = self._fit_ridge(rows, self.alpha), SOLVER
        return self


class _Decided(ClassifierMixin, BaseEstimator):
    """Lets a scorer judge scores that are already made."""

    def __init__(self, binarizer: Any) -> None:
        self.binarizer, self.classes_ = binarizer, binarizer.classes_

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 0] if X.shape[1] == 1 else X

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.binarizer.inverse_transform(X)


class RidgeClassifierCV(_Signs, RidgeSearching, linear_model.RidgeClassifierCV):
    """scikit-learn's `RidgeClassifierCV`, by `jaxlin.ridge_loo` or, given `cv`, `jaxlin.path`."""

    alpha_per_target = False

    def _judge(self) -> Any:
        return _Decided(self._label_binarizer)

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Scores each of `alphas` on held-out rows, and fits all rows with the best."""
        rows, labels = self._read_signs(X, y, sample_weight)
        # As in scikit-learn, the class weights count in the held-out score too.
        weights = rows.weights if self.class_weight else sample_weight
        self._search(rows, labels, self._metadata(weights, params))
        return self
