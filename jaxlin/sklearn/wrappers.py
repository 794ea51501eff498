"""Any jaxlin model as an estimator."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

import jaxlin as jl
from jaxlin.interfaces.component import Component
from jaxlin.sklearn._base import Adapter, Rows, key_from, quietly, warn_of
from jaxlin.solvers.optimizer import is_optimizer


class _Wrapper(Adapter):
    def __init__(
        self,
        model: Any,
        *,
        solver: Any = None,
        tol: float | None = None,
        max_steps: int | None = None,
        batch_size: int | None = None,
        memory: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.solver = solver
        self.tol = tol
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.memory = memory
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = (
            isinstance(self.model, Component) and self.model.traits.kernel_matrix
        )
        return tags

    def _validated(self, *arrays: Any, **checks: Any) -> Any:
        """A frame reaches the model as it is, since `one_hot` reads its names and its text."""
        if not hasattr(frame := arrays[0], "columns"):
            return super()._validated(*arrays, **checks)
        checked = super()._validated(*arrays, dtype=None, **checks)
        return frame if len(arrays) == 1 else (frame, checked[1])

    def _fit_model(self, rows: Rows, groups: Any = None) -> Self:
        settings = self.get_params(deep=False)
        model, random_state = settings.pop("model"), settings.pop("random_state")
        key = None if random_state is None else key_from(random_state)
        self.fit_ = quietly(
            jl.fit, model, rows.X, rows.y, weights=rows.weights, groups=groups, key=key, **settings
        )
        # Without a tolerance, an optimizer is meant to use up its steps.
        budgeted = is_optimizer(self.solver) and self.tol is None
        if not (budgeted and self.fit_.status == jl.Status.MAX_STEPS):
            warn_of(self.fit_.status)
        return self

    def _target_kind(self) -> str | None:
        target = getattr(self.model, "target", None)
        return getattr(target, "kind", target)


class Regressor(RegressorMixin, _Wrapper):
    """Any jaxlin model of a real target, as a scikit-learn regressor.

    Args:
        model: such as `jl.linear_model(jl.losses.huber())`. Search over a list of models.
        random_state: gives `fit` its `key`; by default, `fit`'s own.

    The other arguments are those of `jaxlin.fit`, and `fit_` holds its result.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimises `model` on the data."""
        if self._target_kind() not in ("real", None):
            self._refuse("model", "it does not predict a real target")
        return self._fit_model(self._read_values(X, y, sample_weight, multi_output=True))

    def predict(self, X: Any) -> np.ndarray:
        """Values on the scale of `y`."""
        X = self._read_new(X)
        return np.asarray(self.fit_.predict(X))


class Classifier(ClassifierMixin, _Wrapper):
    """Any jaxlin classifier, as a scikit-learn one.

    Args:
        model: such as `jl.ecoc(jl.linear_svm())`. Search over a list of models.
        random_state: gives `fit` its `key`; by default, `fit`'s own.

    The other arguments are those of `jaxlin.fit`, and `fit_` holds its result.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._target_kind() not in ("sign", "binary")
        tags.classifier_tags.multi_label = self._target_kind() == "multilabel"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Minimises `model` on the data. Any folds of its own keep `groups` together."""
        groups = None if groups is None else np.asarray(groups)
        kind = self._target_kind()
        if kind in ("real", "none"):
            self._refuse("model", "it does not classify")
        if kind == "multilabel":
            self._fit_model(rows := self._read(X, y, sample_weight, multi_output=True), groups)
            self.classes_ = np.arange(rows.y.shape[1])
            return self
        rows = self._read_labels(X, y, sample_weight)
        if kind in ("sign", "binary") and len(self.classes_) > 2:
            raise ValueError(
                "Only binary classification is supported by this model: "
                "wrap it in one_vs_rest, one_vs_one or ecoc"
            )
        self.classes_ = self._fit_model(rows, groups).fit_.classes.astype(rows.y.dtype)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The best class of each row."""
        X = self._read_new(X)
        return np.asarray(self.fit_.predict(X), self.classes_.dtype)

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores: (rows,) for two classes, where positive means the second, else (rows, K)."""
        X = self._read_new(X)
        scores = np.asarray(self.fit_.decision_function(X))
        paired = scores.shape[1:] == (2,) and self._target_kind() != "multilabel"
        return scores[:, 1] - scores[:, 0] if paired else scores

    def _has_probabilities(self) -> bool:
        # A model without them raises AttributeError, which is what `available_if` asks for.
        jax.eval_shape(lambda scores: self.model.link(scores), np.zeros((1, 2), np.float32))
        return True

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, (rows, K), if the model has them."""
        X = self._read_new(X)
        return np.asarray(self.fit_.predict_proba(X))
