"""Least squares with a given penalty."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.utils import Tags

import jaxlin as jl
from jaxlin.sklearn._base import SOLVER, Rows, validating_parameters
from jaxlin.sklearn._linear import LinearRegressor


class _SparseRegressor(LinearRegressor):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegression(_SparseRegressor, linear_model.LinearRegression):
    """scikit-learn's `LinearRegression`, fitted by `jaxlin.least_squares`."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises `sum(sample_weight * (y - X @ w - b)**2)`."""
        rows = self._read_values(X, y, sample_weight, multi_output=True)
        if self._chosen("tol") is not None and not sparse.issparse(rows.X):
            self._refuse("tol", "small singular values are not cut off; use Ridge to damp them")
        w, b = self._solve(self._squares(0), rows).params
        self._keep(w, b, rows, squeeze=False)
        return self


class RidgeFitting(_SparseRegressor):
    def _fit_ridge(self, rows: Rows, alpha: Any) -> np.ndarray:
        """Takes one `alpha` or one a target, and returns each target's steps."""
        alphas, targets = np.ravel(alpha), rows.y.reshape(len(rows.y), -1).T
        if len(alphas) not in (1, len(targets)):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {len(targets)}"
            )
        fits = [
            self._solve(self._squares(each / rows.total), rows._replace(y=y))
            for each, y in zip(alphas, targets if len(alphas) > 1 else [rows.y], strict=True)
        ]
        w, b = fits[0].params
        if len(fits) > 1:
            w, b = np.column_stack([f.params.w for f in fits]), [f.params.b for f in fits]
        self._keep(w, b, rows)
        return np.resize([fit.steps for fit in fits], len(targets))


class Ridge(RidgeFitting, linear_model.Ridge):
    """scikit-learn's `Ridge`, fitted by `jaxlin.ridge`."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises `sum(sample_weight * (y - X @ w - b)**2) + alpha * |w|**2`."""
        rows = self._read_values(X, y, sample_weight, multi_output=True)
        self.n_iter_, self.solver_ = self._fit_ridge(rows, self.alpha), SOLVER
        return self


class NetFitting(_SparseRegressor):
    def _keep_net(self, fit: Any, rows: Rows) -> None:
        self._keep(fit.params.w, fit.params.b, rows)
        targets = self.coef_.shape[:-1]
        self.n_iter_ = np.full(targets, fit.steps).tolist()
        self.dual_gap_ = np.full(targets, fit.optimality)[()]


class _Net(NetFitting):
    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Minimises half the mean squared error plus the penalty. Input is always checked."""
        rows = self._read_values(X, y, sample_weight, multi_output=True)
        model = self._squares(self.alpha, self.l1_ratio)
        self._keep_net(self._solve(model, rows, init=self._warm_start(rows.y.shape[1:])), rows)
        return self


class ElasticNet(_Net, linear_model.ElasticNet):
    """scikit-learn's `ElasticNet`, fitted by `jaxlin.least_squares`."""


class Lasso(_Net, linear_model.Lasso):
    """scikit-learn's `Lasso`, fitted by `jaxlin.lasso`."""


class MultiTaskLasso(LinearRegressor, linear_model.MultiTaskLasso):
    """scikit-learn's `MultiTaskLasso`: a group lasso with a group for each feature."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises half the mean squared error plus `alpha` times the features' summed norms."""
        rows = self._read_values(X, y, sample_weight, multi_output=True)
        if rows.y.ndim == 1:
            raise ValueError("For mono-task outputs, use Lasso")
        groups = jl.penalties.group_lasso(self.alpha, np.arange(rows.X.shape[1]))
        model = self._linear_model(jl.losses.squared(), groups if self.alpha else None)
        fit = self._solve(model, rows, init=self._warm_start(rows.y.shape[1:]))
        self._keep(fit.params.w, fit.params.b, rows, squeeze=False)
        self.n_iter_, self.dual_gap_ = int(fit.steps), float(fit.optimality)
        self.eps_ = self.tol * float(np.sum(rows.y**2))
        return self
