"""The lasso and the elastic net that choose their penalty."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.linear_model._coordinate_descent import _alpha_grid

from jaxlin.sklearn._base import Rows, validating_parameters
from jaxlin.sklearn._folds import Fold, Searching
from jaxlin.sklearn.least_squares import NetFitting


class _NetCV(NetFitting, Searching):
    def _alphas(self, rows: Rows, l1_ratio: float) -> np.ndarray:
        if not isinstance(self.alphas, Integral):
            return np.sort(np.asarray(self.alphas, float))[::-1]
        return _alpha_grid(
            rows.X,
            rows.y,
            l1_ratio=l1_ratio,
            fit_intercept=self.fit_intercept,
            eps=self.eps,
            n_alphas=self.alphas,
            sample_weight=rows.weights,
            positive=self.positive,
        )

    def _errors(self, rows: Rows, folds: list[Fold], l1_ratio: float, alphas: np.ndarray) -> Any:
        """(alphas, folds): the mean squared error on the held-out rows."""
        errors = []
        for fold in folds:
            path = self._path(self._squares(1.0, l1_ratio), fold.training(rows), alphas)
            residuals = rows.X[fold.test] @ path.w.T + path.b - rows.y[fold.test, None]
            weights = None if rows.weights is None else rows.weights[fold.test]
            errors.append(np.average(residuals**2, 0, weights))
        return np.transpose(errors)

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Finds the penalty of least held-out squared error, and fits all rows with it."""
        metadata = self._metadata(sample_weight, params)
        # A NaN would spoil the grid before jaxlin could find it.
        rows = self._read_values(X, y, sample_weight, ensure_all_finite=True)
        folds = self._folds(rows.X, rows.y, metadata)
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        grids = np.array([self._alphas(rows, ratio) for ratio in ratios])
        errors = np.array(
            [self._errors(rows, folds, *each) for each in zip(ratios, grids, strict=True)]
        )
        best = np.unravel_index(errors.mean(2).argmin(), grids.shape)
        self.mse_path_, self.alpha_ = errors.squeeze(), grids[best]
        self.alphas_ = grids if len(grids) > 1 and isinstance(self.alphas, Integral) else grids[0]
        l1_ratio = float(ratios[best[0]])
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = l1_ratio
        self._keep_net(self._solve(self._squares(self.alpha_, l1_ratio), rows), rows)
        return self


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):
    """scikit-learn's `ElasticNetCV`, fitted by jaxlin."""


class LassoCV(_NetCV, linear_model.LassoCV):
    """scikit-learn's `LassoCV`, fitted by jaxlin."""
