"""The two ways to be fitted: by one solve, or as a composition of whole fits."""

from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.batch.executor import Finish, Footprint, Plan, Work
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import densified, is_sparse
from jaxlin.interfaces.component import Component, undefined
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.light.outcome import require
from jaxlin.problems.solution import Options, Solution
from jaxlin.problems.support import with_support


class Trainable(Component):
    """Fitted by one call of `train`: a model, a transform, or many machines of one model."""

    takes_sparse: ClassVar[bool] = False

    def arranged(self, data: Data) -> tuple[Self, Data]:
        """Itself and the rows in the form that it trains on: dense, unless it `takes_sparse`."""
        as_given = self.takes_sparse or not is_sparse(data.X)
        as_given |= self.takes_coded and isinstance(data.X, Coded)
        return self, data if as_given else data.replace(X=densified(data.X))

    def faults(self, data: Data) -> dict[str, Array]:
        """By their messages, the faults in the user's functions that only running them shows."""
        return {}

    def train(
        self, data: Data, options: Options, start: PyTree, state: PyTree, driver: Driver
    ) -> Solution:
        """Fits from `start`, or afresh if that is `None`, and goes on from a solver's `state`."""
        raise NotImplementedError

    def light_fit(self, data: Data, options: Options, start: PyTree) -> Solution:
        """`train` on the host, for dense NumPy rows. It raises `Declined` if it has no proof."""
        raise NotImplementedError

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        """What the `Fit` keeps in order to score new rows."""
        raise NotImplementedError


def on_the_host[M: Component](model: M, data: Data, start: PyTree) -> tuple[M, Data, PyTree]:
    """As a light fit takes them: in NumPy, and with the class weights among the rows'."""
    model, data, start = jax.tree.map(np.asarray, (model, data, start))
    weighted = model.target.weighted(data)
    require(weighted.used.any() and model.target.is_varied(weighted))
    return model, weighted, start


class Composite(Component):
    """Fitted through whole fits of other components."""

    @property
    def compiles_itself(self) -> bool:
        """Whether it has programs of its own, even if its parts are fitted lightly."""
        return True

    def fit(self, data: Data, options: Options, start: PyTree, driver: Driver) -> Fitted:
        """Fits its parts by `driver.fit` or, many at once, by `driver.map`."""
        raise undefined(self, "fit")


class Driver:
    """Runs the parts of a fit. This one only traces them; the host's gives each its own program."""

    is_direct = False
    names: tuple[Any, ...] | None = None
    """Of the columns that the user gave, for its errors."""
    """Whether the input has been checked, and results are concrete."""
    progress: bool | None = False

    def fit(self, model: Any, data: Data, options: Options, start: PyTree = None) -> Fitted:
        """The whole fit of a bound component."""
        if isinstance(model, Composite):
            return model.fit(data, options, start, self)
        adapted = model.adapted(data)
        model, rows = adapted.arranged(data)
        state, options = options.resumed, options.replace(resumed=None)
        solution = model.train(rows.replace(X=jax.device_put(rows.X)), options, start, state, self)
        if options.in_place:
            solution = solution._replace(details=with_support(solution.details, data.X))
        return Fitted(adapted, solution, model.predictor(solution, rows, options))

    def map(
        self,
        work: Work,
        jobs: PyTree,
        options: Options,
        footprint: Footprint,
        finish: Finish | None = None,
    ) -> PyTree:
        """The stacked results of `work(job, options)`, for jobs along the leaves' first axis.

        In a direct call, `finish` gives what to keep of some results and their jobs' indices.
        """
        plan = Plan.of(work, jobs, options, footprint)
        return jax.tree.map(lambda leaf: leaf[: plan.total], plan.run(0))

    def is_light(self, model: Component, data: Data, options: Options) -> bool:
        """Whether it gives this model its light fit."""
        return False

    def fetch(self, tree: PyTree) -> PyTree:
        """The arrays, where small work on them costs least."""
        return tree


TRACED = Driver()
