"""What the estimators share: reading data and settings, and calling `fit`."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, _fit_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

import jaxlin as jl
from jaxlin.reading.sparse import without_repeats

SOLVER = "jaxlin"
"""What `solver_` holds."""

validating_parameters: Callable[[Callable[..., Any]], Any] = _fit_context(
    prefer_skip_nested_validation=True
)

# jaxlin finds NaN and infinities as it computes, which saves a pass over X.
_FEATURES: dict[str, Any] = {
    "accept_sparse": ("csr", "csc"),
    "dtype": (np.float64, np.float32),
    "ensure_all_finite": False,
}
_LENIENT = {"reset", "y_numeric", "multi_output"}


def _are_plain(X: Any, *y: Any) -> bool:
    """Whether scikit-learn's checks, which take as long as a small fit, would change nothing."""
    if type(X) is not np.ndarray or X.ndim != 2 or not X.size or X.dtype not in _FEATURES["dtype"]:
        return False
    return all(
        type(each) is np.ndarray
        and each.shape == X.shape[:1]
        and each.dtype.kind in "biuf"
        and np.isfinite(each).all()
        for each in y
    )


class Rows(NamedTuple):
    """Validated training data."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None

    @property
    def total(self) -> float:
        """What turns scikit-learn's sum of losses into jaxlin's mean."""
        return len(self.y) if self.weights is None else float(self.weights.sum(dtype=np.float64))

    def times(self, factors: np.ndarray) -> Rows:
        weights = factors if self.weights is None else factors * self.weights
        return self._replace(weights=weights.astype(self.X.dtype))


@cache
def _defaults(init: Callable[..., None]) -> dict[str, Any]:
    return {name: each.default for name, each in inspect.signature(init).parameters.items()}


def quietly(function: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
    """Calls jaxlin, and leaves it to `warn_of` to give the warning in scikit-learn's category."""
    with warnings.catch_warnings(action="ignore", category=jl.ConvergenceWarning):
        return function(*arguments, **settings)


def warn_of(status: Any) -> None:
    """Warns unless a fit, or each fit of a batch, converged."""
    for code in set(np.ravel(status).tolist()) - {jl.Status.CONVERGED}:
        warnings.warn(jl.Status(code).message, ConvergenceWarning, stacklevel=2)


def merged(X: Any) -> Any:
    """With a sparse matrix's repeated entries as `toarray` has them."""
    return without_repeats(X) if issparse(X) else X


def key_from(random_state: Any) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


class Adapter(BaseEstimator):
    """Goes before a scikit-learn class, which supplies the parameters and their constraints."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def _chosen(self, name: str) -> Any:
        """A parameter's value; `None` if it is at its default, or this version lacks it."""
        value: Any = getattr(self, name, None)
        default = _defaults(type(self).__init__).get(name)
        return None if np.ndim(value) == 0 and value == default else value

    def _refuse(self, name: str, reason: str) -> None:
        raise ValueError(
            f"jaxlin's {type(self).__name__} does not support "
            f"{name}={getattr(self, name)!r}: {reason}"
        )

    def _validated(self, *arrays: Any, **checks: Any) -> Any:
        if checks.keys() <= _LENIENT and _are_plain(*arrays):
            return validate_data(
                self, *arrays, reset=checks.get("reset", True), skip_check_array=True
            )
        return validate_data(self, merged(arrays[0]), *arrays[1:], **_FEATURES | checks)

    def _read(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Rows:
        X, y = self._validated(X, y, **checks)
        return Rows(X, y, self._read_weights(sample_weight, X))

    def _read_weights(self, sample_weight: Any, X: Any) -> Any:
        if sample_weight is None:
            return None
        dtype = getattr(X, "dtype", None)
        return _check_sample_weight(sample_weight, X, dtype=dtype, ensure_non_negative=True)

    def _read_values(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Rows:
        rows = self._read(X, y, sample_weight, y_numeric=True, **checks)
        # A float64 target would take a fit to float32 features into float64.
        return rows._replace(y=rows.y.astype(getattr(rows.X, "dtype", float), copy=False))

    def _read_labels(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Rows:
        """Also sets `classes_`, to which a row of weight 0 adds nothing."""
        rows = self._read(X, y, sample_weight, **checks)
        # Integers, booleans and text are always labels, and the check would sort them.
        if rows.y.dtype.kind not in "biuU":
            check_classification_targets(rows.y)
        self.classes_ = np.unique(rows.y if rows.weights is None else rows.y[rows.weights > 0])
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]}; it needs two")
        return rows

    def _read_classes(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Rows:
        """The same, with `y` as positions in `classes_`."""
        return self._indexed(self._read_labels(X, y, sample_weight, **checks))

    def _read_new(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._validated(X, reset=False)

    def _indexed(self, rows: Rows) -> Rows:
        """A label that has no weight gets an arbitrary position."""
        if len(self.classes_) == 2:
            return rows._replace(y=(rows.y == self.classes_[1]).astype(np.int32))
        return rows._replace(y=np.searchsorted(self.classes_[:-1], rows.y).astype(np.int32))

    def _class_weights(self, rows: Rows) -> np.ndarray:
        """One for each of `classes_`."""
        if self.class_weight is None:
            return np.ones(len(self.classes_))
        y = self.classes_[rows.y]
        return compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=rows.weights
        )

    def _class_weighted(self, rows: Rows) -> Rows:
        if self.class_weight is None:
            return rows
        return rows.times(self._class_weights(rows)[rows.y])

    def _stopping(self) -> dict[str, Any]:
        """The defaults of `tol` and `max_iter` suit other solvers, and so yield to jaxlin's."""
        tol = self._chosen("tol")
        return {
            "tol": np.finfo(float).eps if tol == 0 else tol,
            "max_steps": self._chosen("max_iter"),
        }

    def _solve(self, model: Any, rows: Rows, **settings: Any) -> jl.Fit:
        fit = quietly(
            jl.fit, model, rows.X, rows.y, weights=rows.weights, **self._stopping() | settings
        )
        warn_of(fit.status)
        return fit
