"""Probabilities for any classifier, by Platt scaling of its out-of-fold scores."""

import numbers
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import codes, losses, penalties
from jaxlin._jax.module import static
from jaxlin._jax.precision import full_precision
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, masked, select
from jaxlin.data.blocks import map_blocks
from jaxlin.data.dataset import Data
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.estimator import Estimator
from jaxlin.interfaces.model import train
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.trainable import Driver
from jaxlin.interfaces.validity import invalidated
from jaxlin.linalg.design import Linear
from jaxlin.models.bare import as_model
from jaxlin.models.linear import LinearModel
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.wrappers.held_out import Reading, out_of_fold, require_two_rows_a_class
from jaxlin.wrappers.multiclass import present_classes

_SURE = 1e4
"""Stands in for an infinite score."""


class Platt(NamedTuple):
    """Each score `s` of the inner model becomes the probability `sigmoid(slope * s + offset)`."""

    inner: PyTree
    slope: Array
    offset: Array


def _coupled(pairwise: Array, present: Array) -> Array:
    """Class probabilities from each pair's second class's (Wu, Lin and Weng 2004, method 2)."""
    size = len(present)
    first, second = np.triu_indices(size, 1)
    eps = jnp.finfo(pairwise.dtype).eps
    pairwise, both = jnp.clip(pairwise, 8 * eps, 1 - 8 * eps), present[first] & present[second]

    ones = present.astype(pairwise.dtype)

    def one(row: Array) -> Array:
        wins = jnp.zeros((size, size), row.dtype).at[second, first].set(masked(both, row))
        wins = wins.at[first, second].set(masked(both, 1 - row))
        Q = jnp.diag((wins**2).sum(0) + (1 - ones)) - wins * wins.T
        # Adding the constraint's own square leaves the minimiser, and makes the matrix regular.
        found = jnp.linalg.solve(Q + jnp.outer(ones, ones), ones)
        found = jnp.maximum(found, jnp.finfo(row.dtype).tiny) * ones
        return found / found.sum()

    return map_blocks(jax.vmap(one), pairwise, 2**22 // size**2)


class Calibrated(Estimator):
    count: int = static()

    needs_real_ratio = True

    @property
    def traits(self) -> Traits:
        inner = super().traits
        by_row = Platt(inner.row_params, False, False)  # type: ignore[arg-type]
        return inner._replace(rebalances=False, has_folds=True, row_params=by_row)

    @property
    def _is_pairwise(self) -> bool:
        return getattr(self.inner.parts[-1], "name", None) == "one_vs_one"

    def bind(self, outline: Outline) -> Self:
        bound, classes = super().bind(outline), len(outline.classes)
        scores = classes * (classes - 1) // 2 if self._is_pairwise else classes
        outline.require(
            f"calibrating {scores:,} scores on {outline.rows:,} rows",
            (self.count + 12) * scores * outline.rows,
            "merge the rare classes, or use fewer rows",
        )
        require_two_rows_a_class(self, outline)
        return bound

    def raw_scores(self, predictor: Predictor, X: Array) -> Array:
        scores = predictor.column_scores(X) if self._is_pairwise else predictor(X)
        return jnp.nan_to_num(scores.reshape(len(X), -1), nan=jnp.nan, posinf=_SURE, neginf=-_SURE)

    def signs(self, data: Data) -> Array:
        """(rows, scores): the side of each score that a row is on, or 0."""
        size = self.target.size
        if self.target.kind == "multilabel":
            return 2 * data.y - 1
        if self._is_pairwise:
            return jnp.asarray(codes.one_vs_one(size), data.X.dtype)[data.y]
        signs = jnp.where(
            data.y[:, None] == jnp.arange(size, dtype=data.y.dtype)[None], 1, -1
        ).astype(data.X.dtype)
        return signs if self.inner.target.score_shape(data.y) else signs[:, 1:]

    def zeros(self, data: Data) -> Platt:
        zero = jnp.zeros(self.signs(data).shape[1], data.X.dtype)
        return Platt(super().zeros(data), zero + 1, zero)

    def _count_classes(self, params: Platt) -> int | None:
        return self.inner._count_classes(params.inner)

    def objective(self, params: Platt, data: Data) -> Array:
        return super().objective(params.inner, data)

    def link(self, scores: Array) -> Array:
        return (
            jax.nn.sigmoid(scores)
            if self.target.kind == "multilabel"
            else losses.cross_entropy().link(scores)
        )

    def fit(self, data: Data, options: Options, start: PyTree, driver: Driver) -> Fitted:
        # The folds take the defaults of the whole, whose scores they stand for.
        model = self.adapted(data)
        whole = driver.fit(model.inner, data, options, start and start.inner)
        each = out_of_fold(
            model.inner, whole.predictor, data, self.count, _RawScores(self), options, driver
        )
        solution = _scaled(self, data, whole.solution._replace(details=None), *each, options)
        solution = solution._replace(details=whole.solution.details)
        present = present_classes(self.inner.target, data) if self._is_pairwise else None
        _, slope, offset = solution.params
        predictor = Probable(self, whole.predictor, slope, offset, present)
        return Fitted(self.replace(inner=whole.model), solution, predictor)

    def __repr__(self) -> str:
        return f"calibrated({self.inner!r})"


class _RawScores(Reading):
    model: Calibrated

    def __call__(self, predictor: Predictor, X: Array) -> Array:
        return self.model.raw_scores(predictor, X)

    def concerns(self, data: Data) -> Array:
        return self.model.signs(data) != 0


@program
def _scaled(
    model: Calibrated,
    data: Data,
    whole: Solution,
    scores: Array,
    statuses: Array,
    ill_conditioned: Array,
    options: Options,
) -> Solution:
    # The penalty is negligible, but holds the slope of a score that never varies.
    platt = LinearModel(losses.cross_entropy(), penalties.l2(1e-12))
    exact, data = options.exact(), model.target.indexed(data)

    def fit_column(scores: Array, signs: Array) -> Solution:
        # A fold that lacks a class has no scores. The weights are the user's, never rebalanced.
        weights = jnp.where(jnp.isnan(scores) | (signs == 0), 0, data.counts)
        side = jnp.where(
            signs > 0, masked(signs > 0, weights).sum(), masked(signs < 0, weights).sum()
        )
        side = side * jnp.maximum((weights > 0).sum(dtype=weights.dtype) / weights.sum(), 1)
        softened = jnp.where(signs > 0, side + 1, 1) / (side + 2)
        idle = None if data.idle is None else data.idle & jnp.isfinite(scores)
        found = train(platt, Data(scores[:, None], softened, weights, idle=idle), exact, None, None)
        # A falling sigmoid would reverse the model, on the evidence of noise.
        rate = jnp.vdot(weights, softened) / jnp.where(weights.any(), weights.sum(), 1)
        rate = jnp.where(weights.any(), rate, 0.5)
        flat = Linear(jnp.zeros_like(found.params.w), jnp.log(rate / (1 - rate)))
        return found._replace(params=select(found.params.w[0] < 0, flat, found.params))

    with full_precision():
        each = jax.vmap(fit_column, 1)(scores, model.signs(data))
    slope, offset = (
        jnp.where(each.status == Status.INVALID, 0, leaf.ravel()) for leaf in each.params
    )
    statuses = jnp.concatenate([statuses, each.status])
    worst = jnp.where(statuses == Status.INVALID, 0, statuses).max()
    solution = whole._replace(
        params=Platt(whole.params, slope, offset),
        status=jnp.maximum(whole.status, worst),
        ill_conditioned=whole.ill_conditioned | ill_conditioned.any(),
        state=None,
    )
    return invalidated(
        solution, (whole.status != Status.INVALID) & (each.status != Status.INVALID).any()
    )


class Probable(Predictor):
    """Its scores are log-odds or log-probabilities, so that labels agree with probabilities."""

    model: Calibrated
    inner: Predictor
    slope: Array
    offset: Array
    present: Any

    def __call__(self, X: Array) -> Array:
        log_odds = self.model.raw_scores(self.inner, X) * self.slope[None] + self.offset[None]
        if self.model.target.kind == "multilabel":
            return log_odds
        if self.model._is_pairwise:
            scores = jnp.log(_coupled(jax.nn.sigmoid(log_odds), self.present))
        elif log_odds.shape[1] == 1:
            return log_odds[:, 0]
        else:
            scores = jax.nn.log_softmax(jax.nn.log_sigmoid(log_odds))
        return scores if scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]


def calibrated(model: Any, folds: int = 5) -> Calibrated:
    """`model`, with probabilities from a sigmoid fitted to each of its out-of-fold scores.

    One-vs-one machines are coupled pairwise, and other multiclass scores are normalised. The
    sigmoids see the rows at their own weights, so probabilities follow the real class ratio even
    if `model` has class weights. Folds are stratified, shuffled by `fit`'s `key`, and keep its
    `groups` together.
    """
    model = as_model(model, default_target="sign")
    if model.target.kind in ("real", "none") or isinstance(model.parts[-1], Calibrated):
        raise TypeError(f"calibrated needs a classifier that is not calibrated yet, got {model!r}")
    if not isinstance(folds, numbers.Integral) or folds < 2:
        raise ValueError(f"folds must be an integer, 2 or more; got {folds!r}")
    return Calibrated(model, folds)
