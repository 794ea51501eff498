"""`Fit`: a trained model."""

import warnings
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import Array

from jaxlin._jax.devices import default_device, follows_data
from jaxlin._jax.float64 import computed_in, readable, remainders, restored
from jaxlin._jax.functions import holds_users
from jaxlin._jax.mesh import on_host
from jaxlin._jax.module import Module, read_only, static
from jaxlin._jax.resident import cut, is_resident
from jaxlin._jax.tracing import PyTree, is_traced, is_transforming, namespace
from jaxlin.host.extras import NewExtras
from jaxlin.host.prediction import FlatRule, Output, Rule, applied, explain_rows, lightly_applied
from jaxlin.host.snapshots import Snapshot
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.outline import Naming
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.transform import FeatureMap, naming_after
from jaxlin.losses import declared
from jaxlin.models.bare import as_given
from jaxlin.problems.solution import Solution, Status
from jaxlin.reading.columns import Columns, read_features
from jaxlin.reading.dtypes import cast, float_dtype
from jaxlin.reading.labels import Classes, to_labels
from jaxlin.solvers.runs import Run

_READY: WeakKeyDictionary[Fit, dict[tuple[np.dtype, Any], FlatRule]] = WeakKeyDictionary()
"""Each fit's rule on the device, because sending it takes longer than a small prediction."""


def _own_copy(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) and leaf.flags.writeable else leaf


def _numbers(constants: list[list[Array]]) -> np.ndarray:
    reals = [a for a in jax.tree.leaves(constants) if jax.dtypes.issubdtype(a.dtype, np.floating)]
    return np.unique(np.concatenate([[], *map(np.ravel, reals)]).astype(np.float32))


def _shown(tree: PyTree) -> PyTree:
    return jax.tree.map(read_only, readable(cut(tree)))


class Fit(Module):
    """A trained model, and how its training ended. It is a pytree.

    A direct call holds and returns NumPy arrays, which keep float64 whole; for an `X` on a GPU or
    TPU, they are JAX arrays there. A batch of fits that comes out of `vmap` predicts with the
    batch's axes first. It is a value: its arrays cannot be edited, and it predicts the same
    whatever happens to the variables that your functions read.

    Example:
        >>> X, y = np.float32([[0], [1], [2], [3]]), np.float32([1, 3, 5, 7])
        >>> fits = jax.vmap(lambda l2: jl.fit(jl.ridge(l2), X, y))(jnp.array([1.25, 3.75]))
        >>> print(fits.converged, fits[1].predict([[1.5]]).round(2))
        [ True  True] [4.]
    """

    _given: Component
    fitted_model: Component
    """The model with its number of classes, and with any default that came from the data."""
    _solution: Solution
    _predictor: Predictor
    _classes: Classes | Array | None
    _columns: Columns = static()
    _row_shape: tuple[int, ...] = static()
    _dtype: np.dtype = static()
    _snapshot: Snapshot | None
    _remainders: list[Array] | None
    """What float32 lacks of each float64 number in `_exact`. With x64 off, `jit` keeps no more."""

    @classmethod
    def of(
        cls, given: Component, fitted: Fitted, classes: Any, columns: Columns, row_shape: Any
    ) -> Fit:
        """Keeps the user's functions as they are now."""
        model, solution, predictor = fitted
        dtype, snapshot = solution.objective.dtype, None
        if holds_users(model):
            # The user's own pytrees may hold arrays that the user goes on to change.
            model, predictor = jax.tree.map(_own_copy, (model, predictor))
            rule = Rule(model, predictor, solution.status, None, None)
            with jax.enable_x64(dtype == np.float64 or jax.config.jax_enable_x64):
                snapshot = rule.snapshot_for(row_shape, dtype)
        fit = cls(given, model, solution, predictor, classes, columns, row_shape, dtype, None, None)
        return fit.with_snapshot(snapshot)

    def with_snapshot(self, snapshot: Snapshot | None) -> Fit:
        fit = self.replace(_snapshot=snapshot)
        return fit.replace(_remainders=remainders(fit._exact)) if self._dtype == np.float64 else fit

    @property
    def _exact(self) -> tuple[Rule, PyTree, PyTree]:
        return self._rule, self._solution.params, self._solution.state

    def uncut(self) -> Fit:
        """In float64 again, if it was so before it passed through JAX with x64 off."""
        if self._remainders is None:
            return self
        rule, params, state = restored(self._exact, self._remainders)
        solution = cast(self._solution._replace(params=params, state=state), self._dtype)
        parts = {"_predictor": rule.predictor, "_snapshot": rule.snapshot, "_solution": solution}
        return self.replace(fitted_model=rule.model, **parts)

    def with_constants(self, outline: list[str], constants: list[list[Array]]) -> Fit:
        """With those that the user's functions had when it was stored, if they still fit."""
        if self._snapshot is None or not outline:
            return self
        if self._snapshot.outline == outline:
            return self.with_snapshot(self._snapshot.replace(constants=constants))
        own, stored = map(_numbers, (self._snapshot.constants, constants))
        if own.shape != stored.shape or not np.allclose(own, stored, 1e-6, 0, equal_nan=True):
            warnings.warn(
                "your functions do not compute what they did when this fit was stored, so it "
                "predicts by them as they are now",
                stacklevel=2,
            )
        return self

    def __copy__(self) -> Fit:
        return self

    def __deepcopy__(self, memo: Any) -> Fit:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._snapshot is None:
            return super().__reduce_ex__(protocol)
        # A jaxpr cannot be pickled, so the user's functions are staged again.
        fit: Any = on_host(self).uncut()
        fitted = Fitted(fit.fitted_model, fit._solution, fit._predictor)
        parts = fit._given, fitted, fit._classes, fit._columns, fit._row_shape
        return _unpickled, (parts, fit._snapshot.outline, fit._snapshot.constants)

    @property
    def model(self) -> Any:
        """The model as you gave it, so that fitting it again takes nothing from this data."""
        return as_given(self._given)

    @property
    def params(self) -> PyTree:
        """The parameters, as the model takes them; NaN if the input was invalid."""
        return self.fitted_model.shown(_shown(self._solution.params))

    @property
    def objective(self) -> Array:
        """The model's value at `params`."""
        return _shown(self._solution.objective)

    @property
    def optimality(self) -> Array:
        """The relative optimality measure at `params`, which `tol` bounds."""
        return _shown(self._solution.error)

    @property
    def history(self) -> Array | None:
        """With an optax solver, the objective on the batch before each step."""
        return _shown(self._solution.history)

    @property
    def validation_history(self) -> Array | None:
        """With `validation`, its loss after each step that ended an epoch, and NaN after others."""
        run = self._solution.state
        return _shown(run.validation) if isinstance(run, Run) else None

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
        parts, given = self.fitted_model.parts, Naming.of(self._columns, self._row_shape[0])
        transforms = any(isinstance(part, FeatureMap) for part in parts)
        return naming_after(parts, given).names if transforms else []

    @property
    def details(self) -> Any:
        """What this kind of model tells beyond its parameters, such as LDA's class means."""
        return _shown(self._solution.details)

    def __getitem__(self, index: Any) -> Fit:
        """One fit, or some, of a batch."""
        if not np.ndim(self._solution.status):
            raise TypeError("only a batch of fits can be indexed")
        if not is_traced(index):
            np.empty(np.shape(self._solution.status))[index]  # JAX would clamp a bad index.

        def chosen(leaf: Any) -> Any:
            stays = is_traced((leaf, index)) or is_resident(leaf)
            return (leaf if stays else np.asarray(leaf))[index]

        return jax.tree.map(chosen, self)

    def transform(self, X: Any) -> Array:
        """The rows after a fitted step, or after all the steps of a pipeline.

        Args:
            X: the rows, with the columns of training.

        Returns:
            (n, columns), whose names are `transformed_names`.
        """
        return self._apply(Rule.transformed, X)

    @follows_data
    def decision_function(self, X: Any, *, extras: dict[str, Any] | None = None) -> Array:
        """The scores from which `predict` decides.

        Args:
            X: the rows, with the columns of training.
            extras: as for `predict`. The scores include the offset, and the exposure's logarithm.

        Returns:
            (n,) for two classes, where positive means the second, and otherwise (n, K).
        """
        own = NewExtras.read(self.fitted_model, X, extras)
        scores = self._apply(Rule.scores, X, own.offset)
        if own.size is None or declared(self.fitted_model.traits.loss).size_extra != "exposure":
            return scores
        exposure = own.sizes_like(scores, np.ndim(self._solution.status))
        with np.errstate(divide="ignore"):
            return scores + namespace(exposure).log(exposure)

    def column_scores(self, X: Any) -> Array:
        """The score of each binary machine of a multiclass or multilabel model.

        Args:
            X: the rows, with the columns of training.

        Returns:
            (n, machines).
        """
        return self._apply(Rule.column_scores, X)

    @follows_data
    def predict(self, X: Any, *, extras: dict[str, Any] | None = None) -> Any:
        """Labels for a classifier, and values on the scale of `y` otherwise.

        Args:
            X: the rows, with the columns of training.
            extras: those of these rows. `"exposure"` or `"trials"` turns a rate into the expected
                count. `"offset"` is added to the scores, and is needed if training had one.

        Returns:
            (n,), or (n, targets) for several targets or labels.

        Raises:
            ValueError: in a direct call, if a cell is not finite or a column is missing.
        """
        own = NewExtras.read(self.fitted_model, X, extras)
        if self.fitted_model.target.kind in ("real", "none"):
            values = self._apply(Rule.linked, X, own.offset)
            return own.sized(values, np.ndim(self._solution.status))
        decided = self._apply(Rule.decided, X, own.offset)
        return to_labels(decided, self.classes) if isinstance(self._classes, Classes) else decided

    def predict_proba(self, X: Any, *, extras: dict[str, Any] | None = None) -> Array:
        """Each class's probability.

        Args:
            X: the rows, with the columns of training.
            extras: as for `predict`.

        Returns:
            (n, K), in the order of `classes`.

        Raises:
            AttributeError: if the model has no link, as an SVM does not until it is `calibrated`.
        """
        if self.fitted_model.target.kind == "real":
            raise AttributeError("a model of a real target has no probabilities: use predict")
        return self._apply(Rule.linked, X, NewExtras.read(self.fitted_model, X, extras).offset)

    @follows_data
    def _apply(self, output: Output, X: Any, offset: Any = None) -> Any:
        X, columns = read_features(X, self._columns)
        if X.shape[1:] != self._row_shape or X.ndim == 0:
            shape = ", ".join(map(str, ("rows", *self._row_shape)))
            raise ValueError(f"X must have shape ({shape}), as in training; got {X.shape}")
        light = lightly_applied(self._rule, output, X, offset) if X.dtype == self._dtype else None
        if light is not None:
            return light
        # The jaxprs of the user's functions are for the dtype of training.
        dtype = self._dtype if self._snapshot else max(float_dtype(X), self._dtype)
        scope = np.dtype(np.float64) if self._snapshot and self._snapshot.has_float64 else dtype
        result, finite = computed_in(
            scope, lambda: applied(self._ready(dtype), output, X, offset, dtype)
        )
        if is_traced(finite) or not finite:
            explain_rows(self._rule, X, columns, dtype)
        return result if isinstance(result, np.ndarray) else readable(result)

    @property
    def _rule(self) -> Rule:
        classes = None if isinstance(self._classes, Classes) else self._classes
        status = self._solution.status
        return Rule(self.fitted_model, self._predictor, status, classes, self._snapshot)

    def _ready(self, dtype: np.dtype) -> FlatRule:
        ready, key = _READY.setdefault(self, {}), (dtype, default_device())
        if key in ready and not is_transforming():
            return ready[key]
        rule = self._rule if self._remainders is None else restored(self._rule, self._remainders)
        flat = FlatRule.of(cast(rule, dtype).replace(snapshot=rule.snapshot))
        if not is_transforming():
            ready[key] = flat
        return flat

    def __repr__(self) -> str:
        if not isinstance(self.status, Status):
            return f"Fit({self.fitted_model!r}, traced or batched)"
        outcome = f"status={self.status.name}, steps={self.steps}, objective={self.objective:.6g}"
        return f"Fit({self.fitted_model!r}, {outcome})"


def _unpickled(parts: Any, outline: list[str], constants: list[list[Array]]) -> Fit:
    return Fit.of(*parts).with_constants(outline, constants)
