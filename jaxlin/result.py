"""`Fit`: a trained model."""

from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import Array

from jaxlin._base.arrays import cast, float_dtype, require_finite, without_gaps
from jaxlin._base.columns import Columns, read_features
from jaxlin._base.float64 import computed_in, readable
from jaxlin._base.labels import Classes, to_labels
from jaxlin._base.pytree import Module, PyTree, is_traced, is_transforming, static
from jaxlin._base.table import feature_names
from jaxlin.models.base import Model
from jaxlin.models.predictor import Predictor
from jaxlin.prediction import FlatRule, Output, Rule, applied
from jaxlin.solvers.base import Solution, Status

_READY: WeakKeyDictionary["Fit", dict[np.dtype, FlatRule]] = WeakKeyDictionary()
"""Each fit's rule on the device, because sending it takes longer than a small prediction."""


class Fit(Module):
    """A trained model, and how its training ended. It is a pytree.

    A direct call holds and returns NumPy arrays, which keep float64 whole. A batch of fits that
    comes out of `vmap` predicts with the batch's axes first. `model` is the model as it was
    fitted, with its number of classes and any default that came from the data.
    """

    model: Model
    _solution: Solution
    _predictor: Predictor
    _classes: Classes | Array | None
    _columns: Columns = static()
    _row_shape: tuple[int, ...] = static()
    _fingerprint: Any = static()

    @property
    def params(self) -> PyTree:
        """The parameters, as the model takes them; NaN if the input was invalid."""
        return readable(self._solution.params)

    @property
    def objective(self) -> Array:
        """The model's value at `params`."""
        return readable(self._solution.objective)

    @property
    def optimality(self) -> Array:
        """The relative optimality measure at `params`, which `tol` bounds."""
        return readable(self._solution.error)

    @property
    def history(self) -> Array | None:
        """With an optax solver, the objective on the batch before each step."""
        return readable(self._solution.history)

    @property
    def steps(self) -> Array:
        return self._solution.steps

    @property
    def status(self) -> Any:
        """A `Status`; its integer code when traced or batched."""
        code = self._solution.status
        return code if is_traced(code) or np.ndim(code) else Status(int(code))

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED

    @property
    def classes(self) -> Any:
        """The labels, in the order of the scores' columns; `None` for a real target."""
        return self._classes.values if isinstance(self._classes, Classes) else self._classes

    @property
    def feature_names(self) -> tuple[Any, ...] | None:
        """The columns of the frame that it was fitted on."""
        return self._columns.names

    @property
    def transformed_names(self) -> list[str]:
        """The names of the columns that `transform` gives."""
        return self.model.names(feature_names(self.feature_names, self._row_shape[0]))

    @property
    def details(self) -> Any:
        """What this kind of model tells beyond its parameters, such as LDA's class means."""
        return readable(self._solution.details)

    def __getitem__(self, index: Any) -> "Fit":
        """One fit, or some, of a batch."""
        if not np.ndim(self._solution.status):
            raise TypeError("only a batch of fits can be indexed")
        return jax.tree.map(
            lambda leaf: (leaf if is_traced((leaf, index)) else np.asarray(leaf))[index], self
        )

    def transform(self, X: Any) -> Array:
        """The rows after a fitted step, or after all the steps of a pipeline."""
        return self._apply(Rule.transformed, X)

    def decision_function(self, X: Any) -> Array:
        """Scores: (n,) for two classes, where positive means the second, and otherwise (n, K)."""
        return self._apply(Rule.scores, X)

    def column_scores(self, X: Any) -> Array:
        """The score of each binary machine of a multiclass or multilabel model: (n, machines)."""
        return self._apply(Rule.column_scores, X)

    def predict(self, X: Any) -> Any:
        """Labels for a classifier, and values on the scale of `y` otherwise."""
        if self.model.target.kind in ("real", "none"):
            return self._apply(Rule.linked, X)
        decided = self._apply(Rule.decided, X)
        return to_labels(decided, self.classes) if isinstance(self._classes, Classes) else decided

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, (n, K), for a model with a link."""
        if self.model.target.kind == "real":
            raise AttributeError("a model of a real target has no probabilities: use predict")
        return self._apply(Rule.linked, X)

    def _apply(self, output: Output, given: Any) -> Any:
        X, columns = read_features(given, self._columns)
        if X.shape[1:] != self._row_shape or X.ndim == 0:
            expected = ", ".join(map(str, ("rows", *self._row_shape)))
            raise ValueError(f"X must have shape ({expected}), as in training; got {X.shape}")
        dtype = max(float_dtype(X), self._solution.objective.dtype)
        result, finite = computed_in(dtype, lambda: applied(self._rule(dtype), output, X, dtype))
        if is_traced(finite) or not finite:
            require_finite("X", without_gaps(X, self.model.gaps), columns=columns.names)
        return result if isinstance(result, np.ndarray) else readable(result)

    def _rule(self, dtype: np.dtype) -> FlatRule:
        ready = _READY.setdefault(self, {})
        if dtype in ready and not is_transforming():
            return ready[dtype]
        classes = None if isinstance(self._classes, Classes) else self._classes
        rule = Rule(self.model, self._predictor, self._solution.status, classes, self._fingerprint)
        flat = FlatRule.of(cast(rule, dtype))
        if not is_transforming():
            ready[dtype] = flat
        return flat

    def __repr__(self) -> str:
        if not isinstance(self.status, Status):
            return f"Fit({self.model!r}, traced or batched)"
        return (
            f"Fit({self.model!r}, status={self.status.name}, steps={self.steps}, "
            f"objective={self.objective:.6g})"
        )
