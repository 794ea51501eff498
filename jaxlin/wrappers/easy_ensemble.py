"""An average of models, each on its own balanced sample (Liu, Wu and Zhou 2009)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import Module, as_count, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree
from jaxlin.batch.executor import Footprint
from jaxlin.batch.gathering import gathered
from jaxlin.data.classes import ByClass, fewest
from jaxlin.data.dataset import Data
from jaxlin.data.shuffling import draws
from jaxlin.data.sizes import padded
from jaxlin.data.sparse import is_sparse
from jaxlin.interfaces.batchable import Batchable, footprint
from jaxlin.interfaces.component import Component, Layout, Traits
from jaxlin.interfaces.estimator import Estimator
from jaxlin.interfaces.objective import first_params
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Fitted, Predictor, Stacked
from jaxlin.interfaces.trainable import TRACED, Driver
from jaxlin.interfaces.validity import invalidated, validated
from jaxlin.models.bare import as_model
from jaxlin.problems.solution import Options, Solution, Status, summed
from jaxlin.reading.census import Census
from jaxlin.solvers.shuffle import permuted


class Averaged(Stacked):
    def __call__(self, X: Array) -> Array:
        return super().__call__(X).mean(1)


class EasyEnsemble(Estimator, Batchable):
    """Its parameters are the members', stacked along a first axis."""

    count: int = static()
    quota: int = static(default=0)
    """A bound on the rows of the rarest class."""

    @property
    def traits(self) -> Traits:
        return super().traits._replace(rebalances=True, row_params=False, has_support=False)

    def bind(self, outline: Outline) -> Self:
        census, classes = outline.census(), len(outline.classes)
        quota = padded(int(fewest(census.used)) if census else outline.rows // 2)
        bound = Component.bind(self, outline).replace(quota=quota)
        if self._gathers(outline.X):
            drawn = Census.at_most(np.full(classes, quota), bool(census and census.plain))
            # The columns stay those of the frame, which a member's one_hot reads.
            X = outline.shaped(classes * quota, outline.features).X
            outline = outline._replace(X=X, census=lambda: drawn)
        return bound.replace(inner=self.inner.bind(outline))

    def adapted(self, data: Data) -> Self:
        """Each member takes its defaults from its own rows."""
        return self

    def _gathers(self, X: Any) -> bool:
        """Whether a member gets its own rows. Otherwise it gets all, with weight 0 on the rest."""
        return not is_sparse(X) and not self.inner.traits.kernel_matrix

    def _member_footprint(self, data: Data) -> Footprint:
        if self._gathers(data.X):
            shape = self.target.size * self.quota, data.X.shape[1]
            data = data.replace(X=jax.ShapeDtypeStruct(shape, data.X.dtype))
        return footprint(self.inner, len(data), data)

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.PADDED if self._gathers(X) else Layout.AS_GIVEN

    def sample(self, data: Data, groups: ByClass, seed: Array) -> Data:
        place = jnp.arange(self.quota, dtype="int32")
        order, sizes, starts = map(jnp.asarray, groups)

        def of_class(size: Array, start: Array) -> Array:
            size = size.clip(1).astype(jnp.uint32)
            return order[
                start + permuted(place.astype(size.dtype) % size, size, seed).astype(start.dtype)
            ]

        wanted = (place[None] < fewest(sizes)) & (sizes[:, None] > 0)
        rows = jnp.where(wanted, jax.vmap(of_class)(sizes, starts), len(data)).ravel()
        if self._gathers(data.X):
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
        seeds = draws(None, np.arange(self.count))
        return jax.vmap(lambda s, own: function(own, self.sample(data, groups, s)))(seeds, params)

    def zeros(self, data: Data) -> PyTree:
        return self._each(lambda _, rows: first_params(self.inner, rows), data, None)

    def objective(self, params: PyTree, data: Data) -> Array:
        return self._each(super().objective, data, params).mean()

    def footprint(self, rows: int, data: Data) -> Footprint:
        one = self._member_footprint(data)
        return one._replace(bytes=one.bytes * (1 if one.ragged else self.count))

    def fit(self, data: Data, options: Options, start: PyTree, driver: Driver) -> Fitted:
        members = _Member(self, data, ByClass.of(data, self.target.size, options.key))
        seeds = draws(options.key, np.arange(self.count))
        one = self._member_footprint(data)._replace(independent=True)
        each, predictors = driver.map(members, (seeds, start), options, one)
        return Fitted(self, _combined(self, data, each), Averaged(predictors))

    def __repr__(self) -> str:
        return f"easy_ensemble({self.inner!r}, {self.count})"


class _Member(Module):
    model: EasyEnsemble
    data: Data
    groups: ByClass

    def __call__(self, job: tuple[Array, PyTree], options: Options) -> tuple[Solution, Predictor]:
        rows = self.model.sample(self.data, self.groups, job[0])
        _, solution, predictor = TRACED.fit(self.model.inner, rows, options, job[1])
        return solution._replace(state=None), predictor


@program
def _combined(model: EasyEnsemble, data: Data, each: Solution) -> Solution:
    objective, history = jax.tree.map(lambda a: a / model.count, (each.objective, each.history))
    whole = summed(each._replace(objective=objective, history=history, details=None))
    # A bad row spoils the fit whether or not a member drew it.
    return invalidated(whole, validated(model, data)[1] & (whole.status != Status.INVALID))


def easy_ensemble(model: Any, n: int = 10) -> EasyEnsemble:
    """The mean score of `n` copies of a classifier, which are fitted together.

    Each sees every row of the rarest class, and as many of each other, drawn by `fit`'s `key`.

    Args:
        model: any classifier, or a pipeline that ends in one.
        n: how many copies to fit.

    Returns:
        An estimator, whose parameters are the copies', stacked along a first axis.

    Example:
        >>> X = np.arange(12.0)[:, None]
        >>> fit = jl.fit(jl.easy_ensemble(jl.logistic(l2=0.1), 5), X, X[:, 0] > 9)
        >>> print(fit.predict([[11]]), fit.params.w.shape)
        [ True] (5, 1)
    """
    model = as_model(model, default_target="sign")
    if not model.target.has_classes:
        raise TypeError(f"easy_ensemble needs a classifier, got {model!r}")
    return EasyEnsemble(model, as_count("n", n))
