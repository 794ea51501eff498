"""Ridge regression that chooses its penalty."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils.validation import _check_method_params

from jaxlin.selection.ridge_loo import left_out
from jaxlin.sklearn._base import Rows, validating_parameters
from jaxlin.sklearn._folds import Metadata, Searching
from jaxlin.sklearn.least_squares import RidgeFitting


class _Echo(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class RidgeSearching(RidgeFitting, Searching):
    def _judge(self) -> Any:
        """An estimator that takes a fit's scores for its `X`."""
        return _Echo()

    def _left_out(self, rows: Rows, alphas: np.ndarray) -> np.ndarray:
        """(alphas, rows, ...): each row's prediction by the fit to the others."""
        # jaxlin leaves out at most a weight of 1, so scale the weights to leave out whole rows.
        unit = 1.0 if rows.weights is None else float(rows.weights.max())
        weights = None if rows.weights is None else rows.weights.astype(float) / unit
        if rows.total <= unit:
            raise ValueError("leave-one-out needs two rows or more; got 1 sample")
        found = left_out(
            rows.X, rows.y, alphas / unit, weights, bool(self.fit_intercept), summed=True
        )
        predictions = np.array(found.predictions)
        if weights is not None:
            predictions[:, weights == 0] = rows.y[weights == 0]
        return predictions

    def _leave_one_out(
        self, rows: Rows, y: Any, alphas: np.ndarray, metadata: Metadata
    ) -> np.ndarray:
        """Scores: (alphas,), or (alphas, targets) if each target has its own."""
        results = predictions = self._left_out(rows, alphas)
        separate = self.alpha_per_target and rows.y.size > len(rows.y)
        if self.scoring is None:
            results = (predictions - rows.y) ** 2
            if rows.weights is not None:
                results *= rows.weights.reshape(-1, *[1] * (rows.y.ndim - 1))
            scores = -results.mean(1 if separate else tuple(range(1, results.ndim)))
        else:
            scorer, params = get_scorer(self.scoring), metadata.for_scorer
            columns = [np.s_[:, j] for j in range(rows.y.shape[1])] if separate else [np.s_[:]]
            table = [
                [scorer(self._judge(), each[at], y[at], **params) for at in columns]
                for each in predictions
            ]
            scores = np.array(table) if separate else np.ravel(table)
        if self.store_cv_results:
            self.cv_results_ = np.moveaxis(results, 0, -1).astype(rows.X.dtype)
        return scores

    def _cross_validate(
        self, rows: Rows, y: Any, alphas: np.ndarray, metadata: Metadata
    ) -> np.ndarray:
        for name in ("store_cv_results", "alpha_per_target"):
            if getattr(self, name):
                raise ValueError(f"cv!=None and {name}=True are incompatible")
        scorer, scores = (
            get_scorer(self.scoring or ("accuracy" if is_classifier(self) else "r2")),
            [],
        )
        for fold in self._folds(rows.X, y, metadata):
            training = fold.training(rows)
            path = self._path(self._squares(1.0), training, alphas / training.total)
            X, params = (
                rows.X[fold.test],
                _check_method_params(rows.X, metadata.for_scorer, fold.test),
            )
            each = (X @ w + b for w, b, _ in zip(*path, strict=True))
            scores.append([scorer(self._judge(), own, y[fold.test], **params) for own in each])
        return np.mean(scores, axis=0)

    def _search(self, rows: Rows, y: Any, metadata: Metadata) -> None:
        """`y` is what a scorer compares with."""
        alphas = np.array(self.alphas, float, ndmin=1)
        if not np.all(alphas > 0 if self.cv is None else alphas >= 0):
            raise ValueError(f"alphas must be positive, or with cv also 0; got {self.alphas}")
        search = self._leave_one_out if self.cv is None else self._cross_validate
        scores = search(rows, y, alphas, metadata)
        self.alpha_, self.best_score_ = alphas[scores.argmax(0)], scores.max(0)
        self._fit_ridge(rows, self.alpha_)


class RidgeCV(RidgeSearching, linear_model.RidgeCV):
    """scikit-learn's `RidgeCV`, by `jaxlin.ridge_loo` or, given `cv`, by `jaxlin.path`."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Scores each of `alphas` on held-out rows, and fits all rows with the best."""
        metadata = self._metadata(sample_weight, params)
        rows = self._read_values(X, y, sample_weight, multi_output=True)
        self._search(rows, rows.y, metadata)
        return self
