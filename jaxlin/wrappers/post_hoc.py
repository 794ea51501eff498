"""Estimators that keep a classifier's fit, and learn from its out-of-fold scores how to read it."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import Module, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, masked, namespace
from jaxlin.batch.folds import Folds
from jaxlin.data.dataset import Data
from jaxlin.data.rows import per_row
from jaxlin.interfaces.batchable import strengths_of, with_strengths
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.estimator import Estimator
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.trainable import Driver
from jaxlin.problems.solution import Options, Solution
from jaxlin.wrappers.held_out import FoldResult, cleaned, entry, held_out


class PostHoc(Estimator):
    """Its parameters are a named tuple, with those of the classifier as `inner`."""

    count: int = static()

    needs_real_ratio = True

    @property
    def needs_folds(self) -> bool:
        return True

    def raw_scores(self, predictor: Predictor, X: Array) -> Array:
        """The classifier's scores, as it learns from them."""
        raise NotImplementedError

    def concerns(self, data: Data) -> Array | bool:
        """Which of those say something of each row."""
        return True

    def learnt(self, data: Data, whole: Solution, folds: PyTree, options: Options) -> Solution:
        """From the fit to all rows, and the folds' results, whose verdict is each row's scores."""
        raise NotImplementedError

    def reader(self, inner: Predictor, params: PyTree, data: Data) -> Predictor:
        raise NotImplementedError

    def bind(self, outline: Outline) -> Self:
        census = self.needs_folds and self.target.has_classes and outline.census()
        if census and census.is_weighed:
            for sizes, only in (census.used, "has one row"), (census.groups, "is in one group"):
                for lonely in () if sizes is None else outline.classes[sizes == 1]:
                    raise ValueError(f"class {lonely} {only}, which cannot both train and validate")
        return super().bind(outline)

    def objective(self, params: PyTree, data: Data) -> Array:
        return super().objective(params.inner, data)

    def _count_classes(self, params: PyTree) -> int | None:
        return self.inner._count_classes(params.inner)

    def fit(self, data: Data, options: Options, start: PyTree, driver: Driver) -> Fitted:
        # The folds take the defaults of the whole, whose scores they stand for.
        inner, folds = self.inner.adapted(data), None
        whole = driver.fit(inner, data, options, start and start.inner)
        if self.needs_folds:
            rows = cleaned(data, driver)
            judge = _TestScores(self, _raw_scores(self, whole.predictor, rows.X))
            folds = _out_of_fold(inner, rows, self.count, judge, options, driver)
        solution = _learnt(self, data, whole.solution._replace(details=None), folds, options)
        solution = solution._replace(details=whole.solution.details)
        predictor = self.reader(whole.predictor, solution.params, data)
        return Fitted(self.replace(inner=whole.model), solution, predictor)


@program
def _raw_scores(model: PostHoc, predictor: Predictor, X: Array) -> Array:
    return model.raw_scores(predictor, X)


@program
def _learnt(
    model: PostHoc, data: Data, whole: Solution, folds: PyTree, options: Options
) -> Solution:
    if folds is not None:
        whole = whole._replace(ill_conditioned=whole.ill_conditioned | folds.ill_conditioned.any())
    return model.learnt(data, whole, folds, options)


class _TestScores(Module):
    """A fold's scores, shifted to agree on its training rows with those of the whole fit.

    A weakly fitted intercept jumps with the fold's class counts. Pooled, such scores would rank a
    row by its fold, and against its class.
    """

    model: PostHoc
    whole: Array

    def __call__(self, inner: Component, predictor: Predictor, data: Data, fold: Folds) -> Array:
        scores = self.model.raw_scores(predictor, data.X)
        apart = self.whole - scores
        counted = per_row((data.counts > 0) & fold.train, scores) & jnp.isfinite(apart)
        weights = masked(counted & self.model.concerns(data), per_row(data.counts, scores))
        total = weights.sum(0, keepdims=True)

        def mean(values: Array) -> Array:
            sums = (weights * masked(counted, values)).sum(0, keepdims=True)
            return sums / jnp.where(total > 0, total, 1)

        # A shift that is small beside the scores' spread is the fold's honest noise, and stays.
        shift, noise = mean(apart), mean(abs(self.whole - mean(self.whole))) / 3
        shift -= jnp.clip(shift, -noise, noise)
        return masked(per_row(jnp.asarray(fold.test), scores), scores + shift)


def _out_of_fold(
    model: Component, data: Data, count: int, judge: _TestScores, options: Options, driver: Driver
) -> FoldResult:
    by_row = data.y if model.target.has_classes else None, data.weights, data.groups
    y, weights, groups = driver.fetch(by_row)
    used = np.ones(len(data), bool) if weights is None else weights > 0
    folds = Folds.dealt(used, count, options.key, y, groups, model.target.size)
    parts = with_strengths(model, None), strengths_of(model)
    core, strengths = jax.tree.map(lambda leaf: namespace(leaf).asarray(leaf)[None], parts)
    outcome = held_out(core, entry(strengths, None), (1, 1), data, folds, judge, options, driver)
    return outcome._replace(verdict=outcome.verdict.sum((0, 1, 2)))
