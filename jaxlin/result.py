"""`Fit`: a trained model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._arrays import as_floats, cast, float_dtype, require_finite, without_gaps
from jaxlin._columns import Columns, read_features
from jaxlin._data import finite_rows, per_row
from jaxlin._float64 import computed_in, readable
from jaxlin._labels import Classes, to_labels
from jaxlin._mesh import on_mesh, spans_hosts
from jaxlin._padding import lengthened, padded
from jaxlin._products import full_precision
from jaxlin._pytree import Module, PyTree, is_traced, is_transforming, static
from jaxlin._sparse import is_sparse
from jaxlin._table import feature_names
from jaxlin.models.base import Model
from jaxlin.models.predictor import Predictor
from jaxlin.solvers.base import Solution, Status

_PIECE_ENTRIES, _LEAST_PIECE_ROWS = 2**20, 4096

Output = Callable[[Any, Array], Array]


class Fit(Module):
    """A trained model, and how its training ended. It is a pytree.

    A direct call holds and returns NumPy arrays, which keep float64 whole. A batch of fits that
    comes out of `vmap` predicts with the batch's axes first.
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
        return self._apply(_Rule.transformed, X)

    def decision_function(self, X: Any) -> Array:
        """Scores: (n,) for two classes, where positive means the second, and otherwise (n, K)."""
        return self._apply(_Rule.scores, X)

    def column_scores(self, X: Any) -> Array:
        """The score of each binary machine of a multiclass or multilabel model: (n, machines)."""
        return self._apply(_Rule.column_scores, X)

    def predict(self, X: Any) -> Any:
        """Labels for a classifier, and values on the scale of `y` otherwise."""
        if self.model.target.kind in ("real", "none"):
            return self._apply(_Rule.linked, X)
        decided = self._apply(_Rule.decided, X)
        return to_labels(decided, self.classes) if isinstance(self._classes, Classes) else decided

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, (n, K), for a model with a link."""
        if self.model.target.kind == "real":
            raise AttributeError("a model of a real target has no probabilities: use predict")
        return self._apply(_Rule.linked, X)

    def _apply(self, output: Output, given: Any) -> Any:
        X, columns = read_features(given, self._columns)
        if X.shape[1:] != self._row_shape or X.ndim == 0:
            expected = ", ".join(map(str, ("rows", *self._row_shape)))
            raise ValueError(f"X must have shape ({expected}), as in training; got {X.shape}")
        dtype = max(float_dtype(X), self._solution.objective.dtype)
        traced_classes = None if isinstance(self._classes, Classes) else self._classes
        rule = _Rule(
            self.model, self._predictor, self._solution.status, traced_classes, self._fingerprint
        )
        direct = not is_transforming()

        def run(X: Any) -> tuple[Array, Array]:
            return _compiled(cast(rule, dtype), as_floats(X, dtype), output, not direct)

        if direct and isinstance(X, np.ndarray) and len(X):
            result, finite = computed_in(dtype, lambda: self._in_pieces(run, X, dtype))
        else:
            result, finite = computed_in(dtype, lambda: on_mesh(run, X))
        if is_traced(finite) or not np.all(finite):
            require_finite("X", without_gaps(X, self.model.gaps), columns=columns.names)
        if is_traced(result) or spans_hosts(result) or is_sparse(result):
            return readable(result)
        return result if isinstance(result, np.ndarray) else np.array(result)

    def _in_pieces(self, run: Callable[..., Any], X: np.ndarray, dtype: np.dtype) -> Any:
        """Pieces of a few sizes share compiled programs, and the copy of one stays in cache."""
        count = -(-len(X) // max(_PIECE_ENTRIES // max(X[0].size, 1), _LEAST_PIECE_ROWS))
        size = -(-len(X) // count)
        rows, axis = (
            padded(size) if size > 256 else max(1 << (size - 1).bit_length(), 16),
            np.ndim(self.steps),
        )
        results: list[Array] = []
        finite: list[Array] = []
        for first in range(0, len(X), size):
            result, checked = run(lengthened(X[first : first + size], rows, dtype))
            if finite:
                finite[-1].block_until_ready()  # One piece is copied while another is computed.
            results.append(result)
            finite.append(checked)
        kept = [np.asarray(each)[(slice(None),) * axis + (slice(size),)] for each in results]
        whole = np.concatenate(kept, axis)[(slice(None),) * axis + (slice(len(X)),)]
        return whole, all(map(np.asarray, finite))

    def __repr__(self) -> str:
        if not isinstance(self.status, Status):
            return f"Fit({self.model!r}, traced or batched)"
        return (
            f"Fit({self.model!r}, status={self.status.name}, steps={self.steps}, "
            f"objective={self.objective:.6g})"
        )


class _Rule(Module):
    """The part of a fit that predicts, which is all that a compiled program depends on."""

    model: Model
    predictor: Predictor
    status: Array
    classes: Array | None
    fingerprint: Any = static()

    def harmless(self) -> "_Rule":
        """Without an invalid fit's NaN, which would reach the gradient of every other fit."""

        def replace(leaf: Array) -> Array:
            real = jnp.issubdtype(leaf.dtype, jnp.floating)
            return jnp.where(self.status == Status.INVALID, 1, leaf) if real else leaf

        return jax.tree.map(replace, self)

    def _guarded(self, X: Array, scores: Any) -> Array:
        if is_sparse(scores):
            return scores
        usable = finite_rows(without_gaps(X, self.model.gaps)) & (self.status != Status.INVALID)
        return jnp.where(per_row(usable, scores), scores, jnp.nan)

    def scores(self, X: Array) -> Array:
        return self._guarded(X, self.predictor(X))

    def column_scores(self, X: Array) -> Array:
        return self._guarded(X, self.predictor.column_scores(X))

    def transformed(self, X: Array) -> Array:
        return self._guarded(X, self.predictor.transform(X))

    def linked(self, X: Array) -> Array:
        return self.model.link(self.predictor.unmoved(self.scores(X)))

    def decided(self, X: Array) -> Array:
        index = self.model.target.decide(self.scores(X))
        return index if self.classes is None else to_labels(index, self.classes)


@partial(jax.jit, static_argnames=("output", "differentiable"))
def _compiled(rule: _Rule, X: Array, output: Output, differentiable: bool) -> tuple[Array, Array]:
    def one(rule: _Rule) -> Array:
        if rule.status.ndim:
            return jax.vmap(one)(rule)
        return output(rule.harmless() if differentiable else rule, X)

    with full_precision():
        return one(rule), finite_rows(without_gaps(X, rule.model.gaps)).all()
