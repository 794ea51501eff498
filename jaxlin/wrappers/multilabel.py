"""One binary machine for each column of a 0/1 target matrix."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import array_module
from jaxlin.data.dataset import Data
from jaxlin.data.target import Target
from jaxlin.interfaces.batchable import predictors
from jaxlin.interfaces.predictor import Predictor
from jaxlin.problems.solution import Options, Solution
from jaxlin.wrappers.machines import Machines, binary, one_score


class Multilabel(Machines):
    target = Target("multilabel")

    def shape(self, data: Data) -> tuple[int, int]:
        return data.y.shape[1], data.y.shape[1]

    def signs(self, y: Array, column: Array) -> Array:
        return array_module(y, column).where(y[:, column] > 0, 1, -1)

    def link(self, scores: Array) -> Array:
        return self.positive_probability(scores)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        columns = predictors(self.inner, solution, data, options, None)
        return LabelScores(columns, _certain(data.y, data.weights))

    def __repr__(self) -> str:
        return f"multilabel({self.inner!r})"


@program
def _certain(y: Array, weights: Array | None) -> Array:
    """An infinite score for a label that every row has, or that none has; otherwise 0."""
    unused = False if weights is None else weights[:, None] == 0
    never = jnp.where(((y == 0) | unused).all(0), -jnp.inf, 0)
    return jnp.where(((y > 0) | unused).all(0), jnp.inf, never).astype(y.dtype)


class LabelScores(Predictor):
    columns: Predictor
    certain: Array

    def __call__(self, X: Array) -> Array:
        return one_score(self.columns(X)) + self.certain[None, :]

    column_scores = __call__


def multilabel(model: Any) -> Multilabel:
    """A copy of a binary `model` for each column of a 0/1 matrix `y`; it predicts such a matrix.

    Args:
        model: any binary model.

    Returns:
        The model, whose parameters are the machines', stacked along a first axis.

    Example:
        >>> labels = [[0, 1], [0, 1], [1, 1], [1, 0]]
        >>> fit = jl.fit(jl.multilabel(jl.logistic(l2=0.01)), [[0], [1], [2], [3]], labels)
        >>> print(fit.predict([[-1], [4]]).tolist())
        [[0, 1], [1, 0]]
    """
    return Multilabel(binary(model))
