"""What a fit keeps in order to score new rows."""

from typing import Any

import jax
from jax import Array

from jaxlin._pytree import Module, PyTree, static


class Predictor(Module):
    def __call__(self, X: Array) -> Array:
        """The decision function."""
        raise NotImplementedError

    def column_scores(self, X: Array) -> Array:
        raise AttributeError("only multiclass and multilabel fits have column scores")

    def transform(self, X: Array) -> Array:
        raise AttributeError("only a projection, such as lda() or pca(n), can transform")


class Scorer(Predictor):
    """For a model whose parameters are all that it needs."""

    model: Any
    params: PyTree
    stacked: bool = static(default=False)

    def __call__(self, X: Array) -> Array:
        if not self.stacked:
            return self.model.decision_function(self.params, X)
        return jax.vmap(self.model.decision_function, (0, None), 1)(self.params, X)
