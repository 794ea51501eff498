"""The lasso and the elastic net that choose their penalty."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.linear_model._coordinate_descent import _alpha_grid

import jaxlin as jl
from jaxlin.sklearn._base import Rows, quietly, validating_parameters, warn_of
from jaxlin.sklearn._folds import Searching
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

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Finds the penalty of least held-out squared error, and fits all rows with it."""
        metadata = self._metadata(sample_weight, params)
        # A NaN would spoil the grid before jaxlin could find it.
        rows = self._read_values(X, y, sample_weight, ensure_all_finite=True)
        folds = self._folds(rows.X, rows.y, metadata)
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        grids = np.array([self._alphas(rows, ratio) for ratio in ratios])
        settings = [(a, ratio) for ratio, grid in zip(ratios, grids, strict=True) for a in grid]
        search = quietly(
            jl.grid_search,
            lambda index: self._squares(*settings[index]),
            rows.X,
            rows.y,
            {"index": range(len(settings))},
            folds=[(fold.train, fold.test) for fold in folds],
            metric=jl.metrics.mse,
            weights=rows.weights,
            progress=bool(self.verbose),
            **self._stopping(),
        )
        warn_of(np.append(search.status, search.best.status))
        self._keep_net(search.best, rows)
        self.alpha_, l1_ratio = settings[search.index]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = l1_ratio
        self.alphas_ = grids if len(grids) > 1 and isinstance(self.alphas, Integral) else grids[0]
        self.mse_path_ = np.reshape(search.scores, (*grids.shape, -1)).squeeze()
        return self


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):
    """scikit-learn's `ElasticNetCV`, fitted by `jaxlin.grid_search`."""


class LassoCV(_NetCV, linear_model.LassoCV):
    """scikit-learn's `LassoCV`, fitted by `jaxlin.grid_search`."""
