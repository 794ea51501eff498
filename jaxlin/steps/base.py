"""A transformation that is learnt from column statistics, with nothing to optimise."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxlin._base.arrays import without_gaps
from jaxlin._base.data import Data
from jaxlin._base.programs import program
from jaxlin._base.pytree import PyTree
from jaxlin._base.room import Need
from jaxlin._base.target import Target
from jaxlin.models.base import Model
from jaxlin.models.predictor import Predictor
from jaxlin.models.training import invalidated
from jaxlin.solvers.base import Options, Solution, Status

NO_TARGET = Target("none")


def result_need(step: Model, rows: int, width: int, data: Data, way_out: str) -> Need:
    """A dense result, with the copies that a fit to it makes."""
    what = f"the result of {step!r}, of {rows:,} x {width:,}, with its working copies,"
    return Need(what, 6 * rows * width * data.X.dtype.itemsize, way_out)


class Step(Model):
    """A subclass defines `learn` and `transform`. Autodiff follows both as they are."""

    takes_gaps = False
    takes_idle_rows = False
    """Whether `learn` weighs every row, so that one of weight 0 may hold values of its own."""

    def learn(self, data: Data) -> PyTree:
        raise NotImplementedError

    @property
    def way_out(self) -> str:
        """What to do if the result is too large."""
        return "keep fewer columns or rows"

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        if (width := self.width(data.X.shape[1])) > data.X.shape[1]:
            yield result_need(self, len(data), width, data, self.way_out)

    def width(self, features: int) -> int:
        return features

    def names(self, given: list[str]) -> list[str]:
        return given

    def pads(self, data: Data) -> bool:
        return True

    def zeros(self, data: Data) -> PyTree:
        return self.learn((data if self.takes_idle_rows else data.replace(idle=None)).cleaned())

    def objective(self, params: PyTree, data: Data) -> Array:
        return jnp.zeros((), data.X.dtype)

    def train(self, data: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
        return _learnt(self, data)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        return Transformer(self, solution.params)


@program
def _learnt(step: Step, data: Data) -> Solution:
    zero, status = jnp.zeros((), data.X.dtype), jnp.int32(Status.CONVERGED)
    solution = Solution(step.zeros(data), zero, zero, jnp.int32(0), status, jnp.array(False))
    # What follows a step that takes missing values will find any that are left.
    known = data.replace(X=without_gaps(data.X, step.takes_gaps))
    return invalidated(solution, step.in_range() & known.is_valid())


class Transformer(Predictor):
    step: Step
    params: PyTree

    def transform(self, X: Array) -> Array:
        return self.step.transform(self.params, X)

    def __call__(self, X: Array) -> Array:
        raise AttributeError("a step predicts nothing: use transform")
