"""What many fits of one model can share. Any model runs in a batch without declaring this."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin._jax.tracing import PyTree
from jaxlin.batch.executor import Footprint
from jaxlin.batch.gathering import map_rows
from jaxlin.data.dataset import Data
from jaxlin.interfaces.component import Component, Wrapper
from jaxlin.interfaces.predictor import Predictor, Scorer
from jaxlin.interfaces.trainable import TRACED, Composite, Driver
from jaxlin.light.many import light_fits
from jaxlin.problems.solution import Options, Solution
from jaxlin.problems.support import row_details


class Trials(NamedTuple):
    """Fits to the same rows at several strengths, with what they share done once."""

    run: Callable[[PyTree, PyTree], tuple[Solution, Predictor]]
    """From the strengths, and parameters to start from."""
    start: PyTree
    """`None` if each fit starts afresh."""
    X: Any
    """What the predictors take in order to score the rows asked for."""


class Batchable:
    """A mixin that makes the machines of a wrapper, and the fits of a search, cheaper."""

    def footprint(self: Any, rows: int, data: Data) -> Footprint:
        """What one of many fits to `rows` of the rows needs."""
        if isinstance(self, Wrapper):
            return footprint(self.inner, rows, data)
        return Footprint(16 * rows * math.prod(data.X.shape[1:]) * data.X.dtype.itemsize)

    def shared(self: Any, data: Data, options: Options, rows: int, count: int) -> tuple[Any, Data]:
        """Does once what each of `count` fits, to `rows` of the rows each, would do."""
        return self, data

    def trials(self: Any, data: Data, X: Any, options: Options, count: int) -> Trials:
        """Readies `count` fits that will score `X` or, if that is `None`, the rows of `data`."""
        scored = data.X if X is None else X
        if isinstance(self, Composite):
            return Trials(
                lambda own, _: TRACED.fit(with_strengths(self, own), data, options)[1:],
                None,
                scored,
            )
        model, rows = self.adapted(data).arranged(data)
        model, common = shared(model, rows.replace(weights=None), options, len(rows), count)
        rows = common.replace(weights=rows.weights)

        def run(strengths: PyTree, start: PyTree) -> tuple[Solution, Predictor]:
            variant = with_strengths(model, strengths)
            solution = variant.train(rows, options, start, None, TRACED)
            predictor = _hooks(variant).own_predictor if X is None else type(variant).predictor
            return solution, predictor(variant, solution, rows, options)

        start = None
        if count > 1 and self.traits.strengths:
            start = model.zeros(model.target.encoded(rows))
        return Trials(run, start, scored)

    def light_trials(self: Any, data: Data, options: Options, driver: Driver) -> Trials:
        """`trials` that score the rows of `data`, with each fit made on its own by the driver."""

        def run(strengths: PyTree, start: PyTree) -> tuple[Solution, Predictor]:
            return driver.fit(with_strengths(self, strengths), data, options, start)[1:]

        return Trials(run, None, data.X)

    def light_machines(
        self: Any, data: Data, rows: np.ndarray, signs: np.ndarray, options: Options, start: PyTree
    ) -> Solution:
        """The stacked light fits to the `signs` of each machine's `rows`, in their order.

        Unless the footprint is ragged, each machine has all the rows in use.
        """

        def machine(column: int) -> Solution:
            y, seen = np.zeros(len(data), np.int32), rows[column]
            y[seen[signs[column] > 0]] = 1
            own = jax.tree.map(lambda leaf: leaf[column], start)
            found = self.light_fit(data.replace(y=y), options, own)
            details = map_rows(row_details(found.details), lambda a: a[seen], found.details)
            return found._replace(details=details)

        # Only an SVM's fit is long enough in compiled code to gain from threads.
        in_turn = not self.traits.has_support or len(data) < 1000
        each = map(machine, range(len(rows))) if in_turn else light_fits(machine, len(rows))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *each)

    def own_predictor(self: Any, solution: Solution, data: Data, options: Options) -> Predictor:
        """A predictor that need only score the rows of `data`."""
        return self.predictor(solution, data, options)

    def predictors(
        self: Any, solution: Solution, data: Data, options: Options, code: Any
    ) -> Predictor:
        """One column of scores for each machine, from parameters stacked along a first axis.

        `code` is a `Code`, or `None` if `data.y` has a 0/1 column for each machine.
        """
        return Scorer(self, solution.params, stacked=True)


def _hooks(model: Component) -> type[Batchable]:
    """The model's class or, if that is not batchable, the one that has the defaults."""
    return type(model) if isinstance(model, Batchable) else Batchable


def footprint(model: Any, rows: int, data: Data) -> Footprint:
    return _hooks(model).footprint(model, rows, data)


def shared(model: Any, data: Data, options: Options, rows: int, count: int) -> tuple[Any, Data]:
    return _hooks(model).shared(model, data, options, rows, count)


def trials(model: Any, data: Data, X: Any, options: Options, count: int) -> Trials:
    return _hooks(model).trials(model, data, X, options, count)


def light_trials(model: Any, data: Data, options: Options, driver: Driver) -> Trials:
    """As `trials`, with each fit made on its own by a light driver."""
    return _hooks(model).light_trials(model, data, options, driver)


def predictors(
    model: Any, solution: Solution, data: Data, options: Options, code: Any
) -> Predictor:
    return _hooks(model).predictors(model, solution, data, options, code)


def strengths_of(model: Component) -> dict[str, PyTree]:
    if isinstance(model, Wrapper):
        return strengths_of(model.inner)
    return {name: vars(model)[name] for name in model.traits.strengths}


def with_strengths(model: Any, strengths: dict[str, PyTree] | None) -> Any:
    """With `None`, what is left of the model without them."""
    if isinstance(model, Wrapper):
        return model.replace(inner=with_strengths(model.inner, strengths))
    return model.replace(**strengths or dict.fromkeys(model.traits.strengths))
