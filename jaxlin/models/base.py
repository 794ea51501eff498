"""What every model shares: a pure loss to its user, and a compiled `train` to `fit`."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._base.arrays import (
    as_numbers,
    cast,
    float_dtype,
    require_aligned,
    typed_data,
)
from jaxlin._base.columns import Columns, Encoding, find_columns, read_features
from jaxlin._base.data import Data, per_row
from jaxlin._base.devices import follows_data
from jaxlin._base.float64 import computed_in, readable
from jaxlin._base.functions import is_users
from jaxlin._base.labels import as_labels, find_classes, require_stable
from jaxlin._base.pytree import Module, PyTree, is_traced
from jaxlin._base.resident import is_resident
from jaxlin._base.room import Need
from jaxlin._base.sparse import densified, is_sparse
from jaxlin._base.target import Target
from jaxlin.losses import cross_entropy, squared
from jaxlin.models import running, training
from jaxlin.models.predictor import Fitted, Predictor, Scorer, Trials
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

    staged = (
        *("zeros", "objective", "decision_function", "link"),
        *("learn", "transform", "terms", "adapted", "prepared"),
    )

    shares_rows: ClassVar[bool] = False
    """Whether it masks rows itself, so that a batch of fits can share one copy of `X`."""

    counts_progress: ClassVar[bool] = False
    """Whether it shows a progress bar of its own, in place of a clock."""

    strength_fields: ClassVar[tuple[str, ...]] = ()
    """Hyperparameters along which fits can share their work, and start from each other."""

    @property
    def is_rebalanced(self) -> bool:
        """Whether it is trained on another class ratio than the data's."""
        return self.target.balanced or self.target.class_weight is not None

    @property
    def last(self) -> "Model":
        """The model itself, or the one that ends its pipeline."""
        return self

    @property
    def as_given(self) -> Any:
        return self

    def init(self, X: Any, y: Any = None) -> PyTree:
        """Parameters from which to start training on data like this."""
        model, data = self._read(X, y, None, {}, self.target.n_classes)
        dtype = jax.dtypes.canonicalize_dtype(float_dtype(data.X))
        model, data = model.arranged(model.target.indexed(model._typed(data, dtype)))
        return model.zeros(data)

    @follows_data
    def __call__(
        self, params: PyTree, X: Any, y: Any = None, weights: Any = None, **extras: Any
    ) -> Array:
        """The objective; NaN if a traced label is not a class."""
        n_classes = self.target.n_classes or self.count_classes(params)
        model, raw = self._read(X, y, weights, extras, n_classes, strict=True)
        dtype = float_dtype(raw.X)

        def evaluate() -> Array:
            typed, data = cast(model, dtype), model.target.indexed(model._typed(raw, dtype))
            if is_traced(raw.weights) and self.shares_rows:
                data = data.with_idle_rows(data.X)
            typed, data = typed.adapted(data).arranged(data)
            value = typed.objective(
                cast(params, dtype), typed.prepared(typed.target.weighted(data))
            )
            return value * jnp.where(typed.target.labels_known(data), 1, jnp.nan).astype(dtype)

        value = computed_in(dtype, evaluate)
        stays = is_traced(value) or is_resident(raw.X)
        return readable(value) if stays else typing.cast(Array, np.asarray(value)[()])

    def _read(
        self,
        X: Any,
        y: Any,
        weights: Any,
        extras: dict[str, Any],
        n_classes: int | None,
        strict: bool = False,
    ) -> tuple[Self, Data]:
        require_aligned({"X": X, "y": y, "weights": weights, **extras})
        for name in (name for name in extras if not self.takes(name)):
            raise TypeError(f"{self!r} has no use for {name}=")
        columns = Columns() if self.categorical is None else find_columns(X, self.categorical, None)
        X, classes = read_features(X, columns)[0], np.arange(n_classes or 2)
        if not self.target.has_classes:
            y = None if self.target.kind == "none" else as_numbers("y", y)
        elif not is_traced(y := as_labels(y, is_resident(X))):
            classes, y = find_classes(y, None, n_classes)
            if strict:
                require_stable(classes)
        if y is not None and len(y) != len(X):
            raise ValueError(f"X has {len(X)} rows but y has {len(y)}")
        data = Data(X, y, None if weights is None else as_numbers("weights", weights), extras)
        classes = classes if len(classes) > 1 else np.arange(2)
        return self.for_columns(columns).bind(classes, data), data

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

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        """Whatever of a fit to data of these shapes can be far larger than the data."""
        return iter(())

    def takes(self, extra: str) -> bool:
        """Whether it uses the extra of this name. A user's model may read any."""
        return is_users(self)

    @property
    def takes_many_targets(self) -> bool:
        return True

    @property
    def takes_kernel_matrix(self) -> bool:
        """Whether the columns of `X` stand for the training rows."""
        return False

    @property
    def has_folds(self) -> bool:
        return False

    def adapted(self, data: Data) -> Self:
        """The model with the defaults that come from the data's values."""
        return self

    def arranged(self, data: Data) -> tuple[Self, Data]:
        """The model and the rows in the form that it trains on. By default, dense."""
        return self, data.replace(X=densified(data.X)) if is_sparse(data.X) else data

    def pads(self, data: Data) -> bool:
        """Whether more rows of weight 0 only lengthen what has an entry for each row."""
        return False

    def takes_centred(self, data: Data, options: Options) -> bool:
        """Whether it reads `X` only as one design with an intercept."""
        return False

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

    def expected(self, prediction: Any, extras: Mapping[str, Any]) -> Any:
        """A prediction for rows with these extras: a rate times the exposure."""
        if self.target.kind != "real" or "exposure" not in extras or not self.takes("exposure"):
            return prediction
        return prediction * per_row(extras["exposure"].astype(prediction.dtype), prediction)

    def margin_loss(self, scores: Array, sign: int) -> Array:
        """What a binary model loses on each score if the truth is `sign`."""
        return jax.nn.relu(1 - sign * scores)

    def held_out_loss(self, predictor: Predictor, data: Data, mass: Array) -> Array:
        """A smooth measure of a fit on new rows, summed with the weights `mass`."""
        loss = cross_entropy() if self.target.has_classes else squared()
        return total_loss(loss, predictor(data.X), data.replace(extras={}), mass)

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

    def fitted(
        self, data: Data, options: Options, start: PyTree = None, progress: bool | None = False
    ) -> Fitted:
        """The whole of a fit, from rows as `fit` read them. A model of models overrides this."""
        adapted = self.adapted(data)
        model, rows = adapted.arranged(data)
        solution = running.trained(model, rows, options, start, progress)
        return Fitted(adapted, *running.concluded(model, solution, data, rows, options))

    # What a pipeline needs of its steps, and `fit` of a pipeline.

    @property
    def categorical(self) -> Encoding | None:
        """How to read the columns that hold categories; `None` if it takes no such."""
        return None

    @property
    def gaps(self) -> tuple[int, ...] | bool:
        """The columns in which NaN is a missing value that the model deals with; `True` for all."""
        return ()

    @property
    def needs_only_moments(self) -> bool:
        """Whether any rows with the same means and covariances, in each class, fit the same."""
        return False

    def for_columns(self, columns: Columns) -> Self:
        return self

    def width(self, features: int) -> int | None:
        """How many columns `transform` gives; `None` if the model is no transformation."""
        return None

    def names(self, given: list[str]) -> list[str]:
        """The names of those columns."""
        return [f"{type(self).__name__.lower()}{j}" for j in range(self.width(len(given)) or 0)]

    def transform(self, params: PyTree, X: Array) -> Array:
        raise NotImplementedError

    # What a wrapper needs in order to run many copies of the model.

    def row_leaves(self) -> PyTree:
        """A prefix of the parameters: true where a leaf has an entry for each training row."""
        return False

    def row_details(self) -> PyTree:
        """The same for the details."""
        return False

    def strengths(self) -> PyTree:
        return {name: vars(self)[name] for name in self.strength_fields}

    @property
    def looseness(self) -> float:
        """A number that grows as the regularisation weakens, among models of one structure."""
        strengths = self.strengths()
        held = sum(
            np.sum(leaf, where=np.isfinite(leaf))
            for leaf in jax.tree.leaves(strengths.get("penalty"))
        )
        return float(np.sum(strengths.get("C", 0)) - held)

    def with_strengths(self, strengths: PyTree) -> Self:
        """With `None`, what is left of the model without them."""
        return self.replace(**(dict.fromkeys(self.strengths()) if strengths is None else strengths))

    def trials(self, data: Data, X: Any, options: Options, count: int) -> Trials:
        """Readies `count` fits that will score `X` or, if that is `None`, the rows of `data`."""
        model, rows = self.adapted(data).arranged(data)
        model, shared = model.shared(rows.replace(weights=None), options, len(rows), count)
        rows = shared.replace(weights=rows.weights)

        def run(strengths: PyTree, start: PyTree) -> tuple[Solution, Predictor]:
            variant = model.with_strengths(strengths)
            solution = variant.train(rows, options, start, None)
            predictor = variant.own_predictor if X is None else variant.predictor
            return solution, predictor(solution, rows, options)

        start = None
        if count > 1 and self.strengths():
            start = model.zeros(model.target.encoded(model.target.indexed(rows)))
        return Trials(run, start, data.X if X is None else X)

    def own_predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        """A predictor that need only score the rows of `data`."""
        return self.predictor(solution, data, options)

    def footprint(self, rows: int, data: Data) -> Footprint:
        """What one of many fits to `rows` of the rows needs."""
        return Footprint(
            bytes=16 * rows * np.prod(data.X.shape[1:], dtype=int).item() * data.X.dtype.itemsize
        )

    def shared(self, data: Data, options: Options, rows: int, count: int) -> tuple[Self, Data]:
        """Does once what each of `count` fits, to `rows` of the rows each, would do."""
        return self, data

    def predictors(self, solution: Solution, data: Data, options: Options, code: Any) -> Predictor:
        """One column of scores for each machine, from parameters stacked along a first axis.

        `code` is a `Code`, or `None` if `data.y` has a 0/1 column for each machine.
        """
        return Scorer(self, solution.params, stacked=True)
