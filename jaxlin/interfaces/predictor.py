"""What a fit keeps in order to score new rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import PyTree
from jaxlin.data.products import matmul
from jaxlin.interfaces.component import Component
from jaxlin.linalg.design import Linear
from jaxlin.problems.solution import Solution


class Predictor(Module):
    def __call__(self, X: Array) -> Array:
        """The decision function."""
        raise NotImplementedError

    def unmoved(self, scores: Array) -> Array:
        """The scores that the model's link takes, which differ if a threshold was moved."""
        return scores

    def column_scores(self, X: Array) -> Array:
        raise AttributeError("only multiclass and multilabel fits have column scores")

    def transform(self, X: Array) -> Array:
        raise AttributeError("only a pipeline or a step, such as pca(n), can transform")


class Fitted(NamedTuple):
    model: Component
    """With the defaults that came from the data."""
    solution: Solution
    predictor: Predictor


class Scorer(Predictor):
    """For a model whose parameters are all that it needs."""

    model: Any
    params: PyTree
    stacked: bool = static(default=False)

    def __call__(self, X: Array) -> Array:
        if not self.stacked:
            return self.model.decision_function(self.params, X)
        return jax.vmap(self.model.decision_function, (0, None), 1)(self.params, X)


class Stacked(Predictor):
    """One column of scores from each of some predictors, stacked along a first axis."""

    each: Predictor

    def __call__(self, X: Array) -> Array:
        return jax.vmap(lambda predictor: predictor(X), out_axes=1)(self.each)


class Projection(Predictor):
    origin: Array
    directions: Array

    def transform(self, X: Array) -> Array:
        return matmul(X - self.origin[None], self.directions)

    def __call__(self, X: Array) -> Array:
        raise AttributeError("a projection predicts nothing: use transform")


def first_directions(X: Array, count: int) -> Linear:
    """Independent directions that favour no feature, from which to optimise a projection."""
    rows, columns = (jnp.arange(1, size + 1, dtype=X.dtype) for size in (X.shape[1], count))
    grid = jnp.outer(rows, columns)
    return Linear(jnp.sin(grid) / X.shape[1] ** 0.5, jnp.zeros(count, X.dtype))
