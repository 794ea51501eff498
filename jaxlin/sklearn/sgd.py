"""Linear models that learn by mini-batches, and so can learn online."""

import warnings
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import optax
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import _check_partial_fit_first_call

import jaxlin as jl
from jaxlin.sklearn._base import Rows, key_from, validating_parameters
from jaxlin.sklearn._linear import LinearAdapter, LinearClassifier, penalty
from jaxlin.sklearn._losses import modified_huber, squared_epsilon_insensitive

_CLASS_LOSSES = {
    "hinge": jl.losses.hinge,
    "squared_hinge": jl.losses.squared_hinge,
    "log_loss": jl.losses.cross_entropy,
    "modified_huber": modified_huber,
}
_REAL_LOSSES = {
    "squared_error": lambda epsilon: jl.losses.squared(),
    "huber": jl.losses.huber,
    "epsilon_insensitive": jl.losses.epsilon_insensitive,
    "squared_epsilon_insensitive": squared_epsilon_insensitive,
}


def _sgd(method: str, eta0: float, power: float, *arguments: Any) -> Any:
    return getattr(optax.sgd(lambda step: eta0 / (step + 1.0) ** power), method)(*arguments)


def _optimizer(eta0: float, power: float) -> optax.GradientTransformation:
    """Unlike optax's closures, it can be pickled."""
    return optax.GradientTransformation(
        partial(_sgd, "init", eta0, power), partial(_sgd, "update", eta0, power)
    )


class _Online(LinearAdapter):
    _learnt: jl.Fit

    def _model(self) -> Any:
        raise NotImplementedError

    def _keep_fit(self, rows: Rows) -> None:
        raise NotImplementedError

    def _penalised(self, losses: dict[str, Any], *arguments: Any) -> Any:
        if self.loss not in losses:
            self._refuse("loss", f"use one of {list(losses)}")
        l1_ratio: Any = {"l2": 0, "l1": 1}.get(self.penalty, self.l1_ratio)
        shrinking = penalty(self.alpha if self.penalty else 0, l1_ratio)
        return self._linear_model(losses[self.loss](*arguments), shrinking)

    def _solver(self) -> optax.GradientTransformation | None:
        """The default rates suit steps on single rows, and so yield to jaxlin's adaptive one."""
        untouched = all(self._chosen(name) is None for name in ("learning_rate", "eta0", "power_t"))
        if untouched or self.learning_rate == "optimal":
            return None
        if self.learning_rate not in ("constant", "invscaling"):
            self._refuse("learning_rate", "use 'optimal', 'constant' or 'invscaling'")
        return _optimizer(self.eta0, self.power_t * (self.learning_rate == "invscaling"))

    def _start(self, resume: bool) -> Any:
        """The fit so far, or else the model."""
        for name in ("early_stopping", "average"):
            if getattr(self, name):
                self._refuse(name, "it is not implemented")
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")
        model = self._model()
        recipe = repr(model), self._solver() is None
        if resume and hasattr(self, "coef_") and not hasattr(self, "_learnt"):
            raise ValueError("coef_ was set before any fit: call partial_fit once, and then set it")
        if not (resume and hasattr(self, "_learnt")):
            self._recipe, self.t_ = recipe, 1.0
            self._key = key_from(self.random_state)
            return model
        if recipe != self._recipe:
            raise ValueError(
                "the loss, the penalty and the kind of learning rate cannot change while learning "
                "goes on: start again with a new estimator"
            )
        return self._as_assigned()

    def _as_assigned(self) -> jl.Fit:
        """The fit so far, with whatever `coef_` and `intercept_` hold now."""
        solution, coef = self._learnt._solution, self.coef_
        given = coef.toarray() if sparse.issparse(coef) else coef, self.intercept_
        params: list[Any] = []
        for name, own, value in zip(("coef_", "intercept_"), solution.params, given, strict=True):
            if np.size(value) != own.size or not np.isfinite(value).all():
                raise ValueError(f"{name} must hold {own.size} finite numbers, as it did")
            params.append(np.reshape(value, own.shape).astype(own.dtype))
        return self._learnt.replace(_solution=solution._replace(params=jl.Linear(*params)))

    def _epoch(self, start: Any, rows: Rows) -> jl.Fit:
        key = jax.random.fold_in(self._key, int(self.t_) % 2**32) if self.shuffle else None
        classes = np.arange(len(self.classes_)) if hasattr(self, "classes_") else None
        settings: Any = {"weights": rows.weights, "solver": self._solver(), "key": key}
        self._learnt = jl.partial_fit(start, rows.X, rows.y, classes=classes, **settings)
        self.t_ += len(rows.y)
        return self._learnt

    def _learn_once(self, rows: Rows) -> Self:
        self._epoch(self._start(resume=True), rows)
        self.n_iter_ = 1
        self._keep_fit(rows)
        return self

    def _learn(self, rows: Rows, coef_init: Any, intercept_init: Any) -> Self:
        """Epochs, until scikit-learn's rule for stopping holds."""
        if coef_init is not None or intercept_init is not None:
            raise ValueError("coef_init and intercept_init are not supported: use warm_start")
        fit, best, idle, self.n_iter_ = self._start(self.warm_start), np.inf, 0, 0
        if isinstance(fit, jl.Fit) and fit._solution.state.memory is not None:
            # The earlier rows must not count, and an exact fit is the same from any start.
            fit = self._start(resume=False)
        while self.n_iter_ < self.max_iter and idle < self.n_iter_no_change:
            fit = self._epoch(fit, rows)
            idle = idle + 1 if self.tol is not None and fit.objective > best - self.tol else 0
            best, self.n_iter_ = min(best, float(fit.objective)), self.n_iter_ + 1
        if self.tol is not None and idle < self.n_iter_no_change:
            message = "the objective was still falling after max_iter epochs"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._keep_fit(rows)
        return self


class SGDClassifier(_Online, LinearClassifier, linear_model.SGDClassifier):
    """scikit-learn's `SGDClassifier`, trained by `jaxlin.partial_fit` on mini-batches."""

    def _model(self) -> Any:
        machine = self._penalised(_CLASS_LOSSES)
        return machine if len(self.classes_) == 2 else jl.one_vs_rest(machine)

    def _keep_fit(self, rows: Rows) -> None:
        self._keep(self._learnt.params.w, self._learnt.params.b, rows.X.dtype)

    @validating_parameters
    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Passes over the rows until the objective stops falling."""
        rows = self._class_weighted(self._read_classes(X, y, sample_weight))
        return self._learn(rows, coef_init, intercept_init)

    @validating_parameters
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows. The first call needs every label as `classes`."""
        if self.class_weight == "balanced":
            self._refuse("class_weight", "one batch cannot tell the weights; give them as a dict")
        _check_partial_fit_first_call(self, classes)
        rows = self._read(X, y, sample_weight, reset=not hasattr(self, "_learnt"))
        if len(unknown := np.setdiff1d(rows.y, self.classes_)):
            raise ValueError(f"y has the label {unknown[0]}, which is not among the classes")
        return self._learn_once(self._class_weighted(self._indexed(rows)))


class SGDRegressor(_Online, linear_model.SGDRegressor):
    """scikit-learn's `SGDRegressor`, trained by `jaxlin.partial_fit` on mini-batches."""

    def _model(self) -> Any:
        return self._penalised(_REAL_LOSSES, self.epsilon)

    def _keep_fit(self, rows: Rows) -> None:
        self.coef_, self.intercept_ = (
            np.array(a, rows.X.dtype, ndmin=1) for a in self._learnt.params
        )

    @validating_parameters
    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Passes over the rows until the objective stops falling."""
        return self._learn(self._read_values(X, y, sample_weight), coef_init, intercept_init)

    @validating_parameters
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One pass over these rows."""
        rows = self._read_values(X, y, sample_weight, reset=not hasattr(self, "_learnt"))
        return self._learn_once(rows)
