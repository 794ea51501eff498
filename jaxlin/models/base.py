"""What every model shares: a pure loss to its user, and a compiled `train` to `fit`."""

import typing
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._arrays import as_numbers, cast, float_dtype, typed_data
from jaxlin._data import Data
from jaxlin._float64 import computed_in, readable
from jaxlin._labels import as_labels, find_classes, require_stable
from jaxlin._pytree import Module, PyTree, is_traced
from jaxlin._target import Target
from jaxlin.losses import cross_entropy
from jaxlin.models import training
from jaxlin.models.predictor import Predictor, Scorer
from jaxlin.solvers.base import Options, Solution, Solver
from jaxlin.solvers.executor import Footprint
from jaxlin.solvers.function_problem import FunctionProblem
from jaxlin.solvers.lbfgs import lbfgs
from jaxlin.solvers.linear_problem import total_loss
from jaxlin.solvers.newton import newton


class Model(Module):
    """A loss over a parameter pytree: `model(params, X, y, weights=None)`.

    A subclass defines `zeros`, `objective` and `decision_function`. Defining `problem` and
    `default_solver` too gives it a solver that uses its structure.
    """

    target: Target

    is_machine: ClassVar[bool] = True
    """Whether a multiclass wrapper can run copies of it."""
    shares_rows: ClassVar[bool] = False
    """Whether it masks rows itself, so that a batch of fits can share one copy of `X`."""

    @property
    def is_rebalanced(self) -> bool:
        """Whether it is trained on another class ratio than the data's."""
        inner = any(part.is_rebalanced for part in vars(self).values() if isinstance(part, Model))
        return inner or self.target.balanced or self.target.class_weight is not None

    def init(self, X: Any, y: Any = None) -> PyTree:
        """Parameters from which to start training on data like this."""
        model, data = self._read(X, y, None, {}, self.target.n_classes)
        dtype = jax.dtypes.canonicalize_dtype(float_dtype(data.X))
        return model.zeros(model.target.indexed(model._typed(data, dtype)))

    def __call__(
        self, params: PyTree, X: Any, y: Any = None, weights: Any = None, **extras: Any
    ) -> Array:
        """The objective; NaN if a traced label is not a class."""
        n_classes = self.target.n_classes or self.count_classes(params)
        model, raw = self._read(X, y, weights, extras, n_classes, strict=True)
        dtype = float_dtype(raw.X)

        def evaluate() -> Array:
            typed, data = cast(model, dtype), model.target.indexed(model._typed(raw, dtype))
            typed, data = typed.adapted(data)
            value = typed.objective(
                cast(params, dtype), typed.prepared(typed.target.weighted(data))
            )
            return value * jnp.where(typed.target.labels_known(data), 1, jnp.nan).astype(dtype)

        value = computed_in(dtype, evaluate)
        return readable(value) if is_traced(value) else typing.cast(Array, np.asarray(value)[()])

    def _read(
        self,
        X: Any,
        y: Any,
        weights: Any,
        extras: dict[str, Any],
        n_classes: int | None,
        strict: bool = False,
    ) -> tuple[Self, Data]:
        X, classes = as_numbers("X", X), np.arange(n_classes or 2)
        if not self.target.has_classes:
            y = None if self.target.kind == "none" else as_numbers("y", y)
        elif not is_traced(y := as_labels(y)):
            classes, y = find_classes(y, None, n_classes)
            if strict:
                require_stable(classes)
        if y is not None and len(y) != len(X):
            raise ValueError(f"X has {len(X)} rows but y has {len(y)}")
        data = Data(X, y, None if weights is None else as_numbers("weights", weights), extras)
        return self.bind(classes if len(classes) > 1 else np.arange(2), data), data

    def _typed(self, data: Data, dtype: np.dtype) -> Data:
        return jax.tree.map(jnp.asarray, typed_data(data, dtype, not self.target.has_classes))

    def prepared(self, data: Data) -> Data:
        """The data as `objective` and `problem` take it, from class indices."""
        return self.target.encoded(data).cleaned(self.shares_rows)

    def count_classes(self, params: PyTree) -> int | None:
        """The number of classes, if the parameters' shapes tell it."""
        return 2 if self.target.kind in ("sign", "binary") else None

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        """The model with everything static that depends on the data, whose labels are indices."""
        if not self.target.has_classes:
            return self
        return self.replace(target=self.target.for_classes(classes))

    def adapted(self, data: Data) -> tuple[Self, Data]:
        """The model with the defaults that come from the data's values, and the data to match."""
        return self, data

    def first_params(self, data: Data, options: Options) -> PyTree:
        return self.zeros(data)

    def zeros(self, data: Data) -> PyTree:
        raise NotImplementedError

    def objective(self, params: PyTree, data: Data) -> Array:
        """The loss, for labels encoded as the target says."""
        raise NotImplementedError

    def decision_function(self, params: PyTree, X: Array) -> Array:
        raise NotImplementedError

    def link(self, scores: Array) -> Array:
        """Predictions for a real target, and class probabilities for a classifier."""
        if self.target.kind != "real":
            raise AttributeError(
                "this model gives no probabilities: wrap it in calibrated, or give it a link"
            )
        return scores

    def margin_loss(self, scores: Array, sign: int) -> Array:
        """What a binary model loses on each score if the truth is `sign`."""
        return jax.nn.relu(1 - sign * scores)

    def held_out_loss(self, fit: Any, data: Data, mass: Array) -> Array:
        """A smooth measure of a fit on new rows, summed with the weights `mass`."""
        if not self.target.has_classes:
            return self.objective(fit.params, data.replace(weights=mass)) * mass.sum()
        return total_loss(
            cross_entropy(), fit.decision_function(data.X), data.replace(extras={}), mass
        )

    def exercise(self, data: Data, params: PyTree) -> PyTree:
        """Calls every function of the user's that the model holds, so that they can be traced."""
        return self.objective(self.optimized(data, params), data)

    def optimized(self, data: Data, params: PyTree) -> PyTree:
        """A pytree like the one that an optax optimizer is given."""
        return self.zeros(data) if params is None else params

    def check(self, data: Data, options: Options) -> None:
        """Raises for a fault in the user's functions that only running them shows."""

    def in_domain(self, data: Data) -> tuple[Any, str]:
        """Which entries of `y` the objective is defined for, and that condition in words."""
        return True, ""

    def problem(self, data: Data, start: PyTree, options: Options) -> Any:
        return FunctionProblem(self.objective, data, start)

    def plain_problem(self, data: Data, start: PyTree, options: Options) -> Any:
        """The problem without the shortcuts that derivatives cannot follow."""
        return self.problem(data, start, options)

    def default_solver(self, problem: Any) -> Solver:
        return newton() if problem.hessian_is_cheap else lbfgs()

    def train(self, data: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
        """Fits from `start` (`None` for `zeros`), going on from a solver's `state` if given."""
        return training.train(self, data, options, start, state)

    def details(self, problem: Any, params: PyTree, witness: Any) -> PyTree:
        """What `Fit.details` holds."""
        return None

    def judged(self, solution: Solution) -> Solution:
        """The solution, with any status that only the model can tell."""
        return solution

    def reported(self, details: PyTree, data: Data) -> PyTree:
        """The details with what only a direct call can add, as its shape follows the values."""
        return details

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        return Scorer(self, solution.params)

    # What a wrapper needs in order to run many copies of the model.

    def row_leaves(self) -> PyTree:
        """A prefix of the parameters: true where a leaf has an entry for each training row."""
        return False

    def row_details(self) -> PyTree:
        """The same for the details."""
        return False

    def footprint(self, rows: int, data: Data) -> Footprint:
        """What one of many fits to `rows` of the rows needs."""
        return Footprint(bytes=16 * rows * data.X[:1].size * data.X.dtype.itemsize)

    def shared(self, data: Data, options: Options, rows: int, count: int) -> tuple[Self, Data]:
        """Does once what each of `count` fits, to `rows` of the rows each, would do."""
        return self, data

    def predictors(self, solution: Solution, data: Data, options: Options, code: Any) -> Predictor:
        """One column of scores for each machine, from parameters stacked along a first axis.

        `code` is a `Code`, or `None` if `data.y` has a 0/1 column for each machine.
        """
        return Scorer(self, solution.params, stacked=True)
