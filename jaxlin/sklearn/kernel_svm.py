"""The kernel SVMs, with their attributes in LIBSVM's layout and signs."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import _ovr_decision_function
from sklearn.utils.validation import check_is_fitted

import jaxlin as jl
from jaxlin.sklearn._base import Adapter, Rows, key_from, validating_parameters


def _variance(rows: Rows) -> float:
    """Of all entries of `X` together."""
    if rows.weights is None and not sparse.issparse(rows.X):
        return float(rows.X.var())
    columns = StandardScaler(with_mean=False).fit(rows.X, sample_weight=rows.weights)
    return float(columns.var_.mean() + columns.mean_.var())


def _are_equal(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if sparse.issparse(one) and sparse.issparse(other):
        return one.shape == other.shape and not (one != other).nnz
    return np.array_equal(one, other)


class _KernelMachine(Adapter):
    _fit: jl.Fit

    def _kernel(self, rows: Rows) -> Any:
        if callable(self.kernel) or self.kernel == "precomputed":
            return jl.kernels.precomputed()
        if self.kernel == "linear":
            return jl.kernels.linear()
        self._gamma = self.gamma
        if isinstance(self.gamma, str):
            variance = _variance(rows) if self.gamma == "scale" else 1
            self._gamma = 1 / (rows.X.shape[1] * variance) if variance else 1.0
        if self.kernel == "poly":
            return jl.kernels.polynomial(self.degree, self._gamma, self.coef0)
        if self.kernel == "sigmoid":
            return jl.kernels.sigmoid(self._gamma, self.coef0)
        return jl.kernels.rbf(self._gamma)

    def _checks(self) -> dict[str, Any]:
        # A NaN would spoil gamma before jaxlin could find it.
        dense = {"accept_sparse": False} if self.kernel == "precomputed" else {}
        return {"ensure_all_finite": True, **dense}

    def _train(self, model: Any, rows: Rows, **settings: Any) -> jl.Fit:
        if callable(self.kernel):
            self._training_rows = rows.X
            rows = rows._replace(X=self.kernel(rows.X, rows.X))
        megabytes = self._chosen("cache_size")
        memory = megabytes and int(max(megabytes, 1) * 2**20)
        return self._solve(model, rows, memory=memory, **settings)

    def _keep(self, rows: Rows, support: np.ndarray, dual_coef: Any, intercept: Any) -> None:
        has_vectors = isinstance(self.kernel, str) and self.kernel != "precomputed"
        self.support_ = support.astype(np.int32)
        self.support_vectors_ = rows.X[support].astype(float) if has_vectors else np.empty((0, 0))
        self.dual_coef_ = np.array(dual_coef, float, ndmin=2)
        self.intercept_ = np.array(intercept, float, ndmin=1)
        self.fit_status_, self.shape_fit_ = int(not self._fit.converged), rows.X.shape
        if isinstance(self.support_vectors_, np.ndarray):
            self.support_vectors_.flags.writeable = False
        self._kept = self.dual_coef_.copy(), self.intercept_.copy(), self.support_vectors_

    def _read_new(self, X: Any) -> Any:
        X = super()._read_new(X)
        same = map(np.array_equal, (self.dual_coef_, self.intercept_), self._kept[:2], strict=True)
        if not all(same) or not _are_equal(self.support_vectors_, self._kept[2]):
            raise ValueError(
                "dual_coef_, intercept_ or support_vectors_ was changed, and predictions come from "
                "the fit as it was made: fit again, or shift the scores of decision_function"
            )
        return self.kernel(X, self._training_rows) if callable(self.kernel) else X

    def _orientation(self) -> int:
        """Past two classes, LIBSVM's machines are positive for a pair's first class."""
        return -1 if len(getattr(self, "classes_", ())) > 2 else 1

    @property
    def coef_(self) -> np.ndarray:
        """With a linear kernel, each machine's weights."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        return self._orientation() * np.array(self._fit.details.w, float, ndmin=2)


class _OneMachine(_KernelMachine):
    def _fit_machine(self, model: Any, rows: Rows) -> None:
        self._fit = self._train(model, rows)
        (alpha, b), support = self._fit.params, self._fit.details.support
        self._keep(rows, support, alpha[support], b)
        self.n_iter_ = int(self._fit.steps)

    @property
    def n_support_(self) -> np.ndarray:
        """The number of support vectors, in an array of one."""
        check_is_fitted(self)
        return np.array([len(self.support_)], np.int32)


class OneClassSVM(_OneMachine, svm.OneClassSVM):
    """scikit-learn's `OneClassSVM`, fitted by `jaxlin.one_class_svm`."""

    @validating_parameters
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solves the dual, whose multipliers add up to `nu` times the rows' weight."""
        X = self._validated(X, **self._checks())
        rows = Rows(X, np.zeros(X.shape[0]), self._read_weights(sample_weight, X))
        self._fit_machine(jl.one_class_svm(self._kernel(rows), self.nu), rows)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores that are negative for outliers."""
        X = self._read_new(X)
        return np.asarray(self._fit.decision_function(X), float)

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and otherwise 1."""
        return np.where(self.decision_function(X) < 0, -1, 1)


class SVR(_OneMachine, svm.SVR):
    """scikit-learn's `SVR`, fitted by `jaxlin.kernel_svr`."""

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves the dual of epsilon-SVR, with `C * sample_weight` as each row's cost."""
        rows = self._read_values(X, y, sample_weight, **self._checks())
        self._fit_machine(jl.kernel_svr(self._kernel(rows), self.C, self.epsilon), rows)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The fitted function at each row."""
        X = self._read_new(X)
        return np.asarray(self._fit.predict(X), float)


class SVC(_KernelMachine, svm.SVC):
    """scikit-learn's `SVC`, fitted by `jaxlin.kernel_svm`; one-vs-one past two classes."""

    def _model(self, rows: Rows) -> Any:
        weights = None if self.class_weight is None else self.class_weight_
        if len(self.classes_) == 2:
            return jl.kernel_svm(self._kernel(rows), self.C, class_weight=weights)
        return jl.one_vs_one(jl.kernel_svm(self._kernel(rows), self.C), class_weight=weights)

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves the dual, with `C * class_weight * sample_weight` as each row's cost."""
        rows = self._read_classes(X, y, sample_weight, **self._checks())
        self.class_weight_, size = self._class_weights(rows), len(self.classes_)
        model = self._model(rows)
        self._fit = self._train(model, rows)

        (alpha, b), support = self._fit.params, self._fit.details.support
        support = support[np.argsort(rows.y[support], kind="stable")]
        # A row's slots are its machines against the earlier classes, and then the later ones.
        signs = np.where(np.arange(size - 1)[:, None] < rows.y[support], 1, -1)
        flip = self._orientation()
        self._keep(rows, support, flip * signs * alpha[..., support], flip * b)
        self._n_support = np.bincount(rows.y[support], minlength=size).astype(np.int32)
        self.n_iter_ = np.full(len(self.intercept_), self._fit.steps, np.int32)

        self._calibrated, self._probA, self._probB = None, np.empty(0), np.empty(0)
        if self._has_probabilities():
            key = key_from(self.random_state)
            self._calibrated = self._train(jl.calibrated(model), rows, key=key)
            platt = self._calibrated.params
            self._probA, self._probB = -platt.slope.astype(float), platt.offset.astype(float)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores, in the shape that `decision_function_shape` names past two classes."""
        X = self._read_new(X)
        if len(self.classes_) == 2:
            return np.asarray(self._fit.decision_function(X), float)
        scores = np.asarray(self._fit.column_scores(X), float)
        if self.decision_function_shape == "ovo":
            return -scores
        return _ovr_decision_function(scores > 0, scores, len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """The class with most votes. Margins break ties, whatever `break_ties` is."""
        X = self._read_new(X)
        return self.classes_[self._fit.predict(X)]

    def _has_probabilities(self) -> bool:
        return bool(self._chosen("probability"))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities by Platt scaling, with `probability=True`."""
        X = self._read_new(X)
        if self._calibrated is None:
            raise NotFittedError("predict_proba needs a fit with probability=True")
        return np.asarray(self._calibrated.predict_proba(X), float)
