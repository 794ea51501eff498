"""A transformation that is learnt from column statistics, with nothing to optimise."""

import jax.numpy as jnp
from jax import Array

from jaxlin._base.arrays import without_gaps
from jaxlin._base.data import Data
from jaxlin._base.programs import program
from jaxlin._base.pytree import PyTree
from jaxlin._base.target import Target
from jaxlin.models.base import Model
from jaxlin.models.predictor import Predictor
from jaxlin.models.training import invalidated
from jaxlin.solvers.base import Options, Solution, Status

NO_TARGET = Target("none")


class Step(Model):
    """A subclass defines `learn` and `transform`. Autodiff follows both as they are."""

    takes_gaps = False

    def learn(self, data: Data) -> PyTree:
        raise NotImplementedError

    def width(self, features: int) -> int:
        return features

    def names(self, given: list[str]) -> list[str]:
        return given

    def pads(self, data: Data) -> bool:
        return True

    def zeros(self, data: Data) -> PyTree:
        return self.learn(data.cleaned())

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
