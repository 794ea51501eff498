"""An average of models, each on its own balanced sample (Liu, Wu and Zhou 2009)."""

import numbers
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._base.data import Data
from jaxlin._base.padding import padded
from jaxlin._base.programs import program
from jaxlin._base.pytree import Module, PyTree, is_traced, static
from jaxlin._base.shuffling import draws
from jaxlin._base.sparse import is_sparse
from jaxlin.models.bare import as_model
from jaxlin.models.predictor import Fitted, Predictor, Stacked
from jaxlin.models.training import invalidated, validated
from jaxlin.models.wrapper import Composite, passing_on
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.executor import Footprint, execute, gathered
from jaxlin.solvers.shuffle import permuted
from jaxlin.steps.samplers import ByClass, any_weights, fewest, known_sizes


class Averaged(Stacked):
    def __call__(self, X: Array) -> Array:
        return super().__call__(X).mean(1)


class EasyEnsemble(Composite):
    """Its parameters are the members', stacked along a first axis."""

    count: int = static()
    quota: int = static(default=0)
    """A bound on the rows of the rarest class."""

    @property
    def is_rebalanced(self) -> bool:
        return True

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        quota = len(data) // 2
        if not is_traced(data.y):
            quota = int(fewest(known_sizes(data, len(classes))))
        bound = self.replace(target=self.target.for_classes(classes), quota=padded(quota))
        return bound.replace(inner=self.inner.bind(classes, bound._outline(data)))

    def _gathers(self, data: Data) -> bool:
        """Whether a member gets its own rows. Otherwise it gets all, with weight 0 on the rest."""
        return not is_sparse(data.X) and not self.takes_kernel_matrix

    def _outline(self, data: Data) -> Data:
        if not self._gathers(data):
            return data
        y = np.arange(self.target.size).repeat(self.quota)
        X = jax.ShapeDtypeStruct((len(y), data.X.shape[1]), data.X.dtype)
        return Data(X, y, None if data.weights is None else any_weights(len(y)))

    def pads(self, data: Data) -> bool:
        return self._gathers(data)

    def row_details(self) -> PyTree:
        return False

    def sample(self, data: Data, groups: ByClass, seed: Array) -> Data:
        place, (order, sizes, starts) = (
            jnp.arange(self.quota, dtype="int32"),
            map(jnp.asarray, groups),
        )

        def of_class(size: Array, start: Array) -> Array:
            size = size.clip(1).astype(jnp.uint32)
            return order[
                start + permuted(place.astype(size.dtype) % size, size, seed).astype(start.dtype)
            ]

        wanted = (place[None] < fewest(sizes)) & (sizes[:, None] > 0)
        rows = jnp.where(wanted, jax.vmap(of_class)(sizes, starts), len(data)).ravel()
        if self._gathers(data):
            drawn = gathered(data, rows)
        else:
            kept = jnp.zeros(len(data), bool).at[rows].set(True, mode="drop")
            drawn = data.replace(weights=jnp.where(kept, data.counts, 0))
        if data.weights is None:
            return drawn
        # The classes have as many rows each, and are to have the lightest one's weight too.
        lightest, own = fewest(self.target.class_totals(data)), self.target.class_totals(drawn)
        return drawn.replace(
            weights=drawn.counts * (lightest / jnp.where(own > 0, own, 1))[drawn.y]
        )

    def _each(self, function: Any, data: Data, params: PyTree) -> PyTree:
        groups = ByClass.of(data, self.target.size, None)
        return jax.vmap(lambda seed, own: function(own, self.sample(data, groups, seed)))(
            draws(None, np.arange(self.count)), params
        )

    def zeros(self, data: Data) -> PyTree:
        return self._each(lambda _, rows: Composite.zeros(self, rows), data, None)

    def objective(self, params: PyTree, data: Data) -> Array:
        return self._each(super().objective, data, params).mean()

    def footprint(self, rows: int, data: Data) -> Footprint:
        outline = self._outline(data)
        one = self.inner.footprint(len(outline), outline)
        return one._replace(bytes=one.bytes * (1 if one.ragged else self.count))

    def fitted(
        self, data: Data, options: Options, start: PyTree = None, progress: bool | None = False
    ) -> Fitted:
        labelled = self.target.indexed(data) if is_traced(data.y) else data
        members = _Member(self, labelled, ByClass.of(labelled, self.target.size, options.key))
        outline, seeds = self._outline(data), draws(options.key, np.arange(self.count))
        footprint = self.inner.footprint(len(outline), outline)._replace(independent=True)
        each, predictors = execute(members, (seeds, start), options, footprint)
        return Fitted(self, _combined(self, data, each), Averaged(predictors))

    def __repr__(self) -> str:
        return f"easy_ensemble({self.inner!r}, {self.count})"


class _Member(Module):
    model: EasyEnsemble
    data: Data
    groups: ByClass

    def __call__(self, job: tuple[Array, PyTree], options: Options) -> tuple[Solution, Predictor]:
        rows = self.model.sample(self.data, self.groups, job[0])
        _, solution, predictor = self.model.inner.fitted(rows, options, job[1])
        return solution._replace(state=None), predictor


@program
def _combined(model: EasyEnsemble, data: Data, each: Solution) -> Solution:
    error, steps, status, fragile = (
        leaf.max() for leaf in (each.error, each.steps, each.status, each.fragile)
    )
    history = None if each.history is None else each.history.mean(0)
    whole = Solution(each.params, each.objective.mean(), error, steps, status, fragile, history)
    # A bad row spoils the fit whether or not a member drew it.
    return invalidated(whole, validated(model, data)[1] & (whole.status != Status.INVALID))


def easy_ensemble(model: Any, n: int = 10) -> EasyEnsemble:
    """The mean score of `n` copies of a classifier, which are fitted together.

    Each sees every row of the rarest class, and as many of each other, drawn by `fit`'s `key`.
    """
    model = as_model(model, default_target="sign")
    if not model.target.has_classes:
        raise TypeError(f"easy_ensemble needs a classifier, got {model!r}")
    if not isinstance(n, numbers.Integral) or n < 1:
        raise ValueError(f"n must be a positive integer, got {n!r}")
    return EasyEnsemble(passing_on(model.target), model, int(n))
