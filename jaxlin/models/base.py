"""What every model shares: a pure loss to its user, and a compiled `train` to `fit`."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._arrays import as_numbers, cast, float_dtype
from jaxlin._data import Data
from jaxlin._labels import as_labels, find_classes
from jaxlin._products import full_precision
from jaxlin._pytree import Module, PyTree, is_traced
from jaxlin._target import Target
from jaxlin.models.predictor import Predictor, Scorer
from jaxlin.solvers.base import Options, Solution, Solver, Status
from jaxlin.solvers.executor import Footprint
from jaxlin.solvers.function_problem import FunctionProblem
from jaxlin.solvers.lbfgs import lbfgs
from jaxlin.solvers.newton import newton

_MOST_NEWTON_PARAMETERS = 512


class Model(Module):
    """A loss over a parameter pytree: `model(params, X, y, weights=None)`.

    A subclass defines `zeros`, `objective` and `decision_function`. Defining `problem` and
    `default_solver` too gives it a solver that uses its structure.
    """

    target: Target

    def init(self, X: Any, y: Any) -> PyTree:
        """Parameters from which to start training on data like this."""
        model, data = self._read(X, y, None, {}, self.target.n_classes)
        return model.zeros(data)

    def __call__(self, params: PyTree, X: Any, y: Any, weights: Any = None, **extras: Any) -> Array:
        """The objective; NaN if a traced label is not a class."""
        n_classes = self.target.n_classes or self.count_classes(params)
        model, data = self._read(X, y, weights, extras, n_classes)
        target = model.target
        value = model.objective(params, target.encoded(target.weighted(data)).cleaned())
        return value * jnp.where(target.labels_known(data), 1, jnp.nan).astype(value.dtype)

    def _read(
        self, X: Any, y: Any, weights: Any, extras: dict[str, Any], n_classes: int | None
    ) -> tuple[Self, Data]:
        X = jnp.asarray(as_numbers("X", X))
        X = X.astype(float_dtype(X))
        classes = np.arange(n_classes or 2)
        if not self.target.has_classes:
            y = jnp.asarray(as_numbers("y", y), X.dtype)
        elif not is_traced(y := as_labels(y)):
            classes, y = find_classes(y, None, n_classes)
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} rows but y has {len(y)}")
        weights = None if weights is None else jnp.asarray(as_numbers("weights", weights), X.dtype)
        data = Data(X, jnp.asarray(y), weights, jax.tree.map(jnp.asarray, extras))
        model = cast(self.bind(classes if len(classes) > 1 else np.arange(2), data), X.dtype)
        return model, model.target.indexed(data)

    def count_classes(self, params: PyTree) -> int | None:
        """The number of classes, if the parameters' shapes tell it."""
        return 2 if self.target.kind in ("sign", "binary") else None

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        """The model with everything static that depends on the data, whose labels are indices."""
        if not self.target.has_classes:
            return self
        return self.replace(target=self.target.for_classes(classes))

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
            raise AttributeError(f"{self!r} gives no probabilities: use decision_function")
        return scores

    def margin_loss(self, scores: Array, sign: int) -> Array:
        """What a binary model loses on each score if the truth is `sign`."""
        return jax.nn.relu(1 - sign * scores)

    def exercise(self, data: Data, params: PyTree) -> PyTree:
        """Calls every function of the user's that the model holds, so that they can be traced."""
        return self.objective(self.zeros(data) if params is None else params, data)

    def check(self, data: Data, options: Options) -> None:
        """Raises for a fault in the user's functions that only running them shows."""

    def in_domain(self, data: Data) -> tuple[Any, str]:
        """Which entries of `y` the objective is defined for, and that condition in words."""
        return True, ""

    def problem(self, data: Data, start: PyTree, options: Options) -> Any:
        return FunctionProblem(self.objective, data, start)

    def default_solver(self, problem: Any) -> Solver:
        return newton() if problem.start.size <= _MOST_NEWTON_PARAMETERS else lbfgs()

    def train(self, data: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
        """Fits from `start` (`None` for `zeros`), going on from a solver's `state` if given."""
        return _train(self, data, options, start, state)

    def details(self, problem: Any, solution: Solution) -> PyTree:
        """What `Fit.details` holds."""
        return None

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        return Scorer(self, solution.params)

    # What a wrapper needs in order to run many copies of the model.

    def row_leaves(self) -> PyTree:
        """A prefix of the parameters: true where a leaf has an entry for each training row."""
        return False

    def footprint(self, rows: int, data: Data) -> Footprint:
        """What one of many fits to `rows` of the rows needs."""
        return Footprint(bytes=16 * rows * data.X[:1].size * data.X.dtype.itemsize)

    def shared(self, data: Data, options: Options, rows: int, count: int) -> tuple[Self, Data]:
        """Does once what each of `count` fits, to `rows` of the rows each, would do."""
        return self, data

    def predictors(self, params: PyTree, data: Data, options: Options, code: Any) -> Predictor:
        """One column of scores for each machine, from parameters stacked along a first axis.

        `code` is a `Code`, or `None` if `data.y` has a 0/1 column for each machine.
        """
        return Scorer(self, params, stacked=True)


def invalidated(solution: Solution, valid: Array) -> Solution:
    """The solution, or NaN and `Status.INVALID` in its place."""
    params, objective, error = jax.tree.map(
        lambda leaf: jnp.where(valid, leaf, jnp.nan),
        (solution.params, solution.objective, solution.error),
    )
    status = jnp.where(valid, solution.status, Status.INVALID).astype(jnp.int32)
    return solution._replace(params=params, objective=objective, error=error, status=status)


def validated(model: Model, data: Data) -> tuple[Data, Array]:
    """The data with class indices and class weights, and whether the model can be fitted to it."""
    data = model.target.indexed(data)
    weighted = model.target.weighted(data)
    valid = model.in_range() & model.target.labels_known(data) & (data.counts >= 0).all()
    defined = jnp.broadcast_to(
        model.in_domain(data)[0], jnp.shape(data.y) if data.y is not None else len(data)
    )
    valid &= (defined.reshape(len(data), -1).all(1) | (data.counts == 0)).all()
    return weighted, valid & weighted.is_valid() & model.target.is_varied(weighted)


def solved(
    model: Model, raw: Data, problem: Any, options: Options, valid: Array, state: PyTree
) -> Solution:
    """The solution of `problem`, which `model` posed for the data `raw`."""
    default = model.default_solver(problem)
    solver = options.solver or default
    if need := solver.refusal(problem):
        other = "an optax optimizer" if solver == default else f"solver=solvers.{default!r}"
        raise ValueError(f"the solver {solver!r} needs {need}; {other} suits this model")
    solution = solver.solve(problem, options.replace(valid=valid), state)
    return invalidated(solution._replace(details=model.details(problem, solution)), valid)


@jax.jit
def _train(model: Model, raw: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
    with full_precision():
        data, valid = validated(model, raw)
        data = model.target.encoded(data).cleaned()
        problem = model.problem(data, model.zeros(data) if start is None else start, options)
        return solved(model, raw, problem, options, valid, state)
