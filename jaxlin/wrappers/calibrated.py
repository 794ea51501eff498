"""Probabilities for any classifier, by Platt scaling of its out-of-fold scores."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import codes, losses, penalties
from jaxlin._jax.module import as_count
from jaxlin._jax.tracing import PyTree, masked, select
from jaxlin.data.blocks import map_blocks
from jaxlin.data.dataset import Data
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.model import train
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Predictor
from jaxlin.interfaces.validity import invalidated
from jaxlin.linalg.design import Linear
from jaxlin.models.bare import as_model
from jaxlin.models.linear import LinearModel
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.wrappers.multiclass import present_classes
from jaxlin.wrappers.post_hoc import PostHoc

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


class Calibrated(PostHoc):
    @property
    def traits(self) -> Traits:
        inner = super().traits
        by_row = Platt(inner.row_params, False, False)  # type: ignore[arg-type]
        return inner._replace(rebalances=False, has_folds=True, row_params=by_row)

    def bind(self, outline: Outline) -> Self:
        bound, classes = super().bind(outline), len(outline.classes)
        scores = classes * (classes - 1) // 2 if self.inner.traits.is_pairwise else classes
        outline.require(
            f"calibrating {scores:,} scores on {outline.rows:,} rows",
            (self.count + 12) * scores * outline.rows,
            "merge the rare classes, or use fewer rows",
        )
        return bound

    def raw_scores(self, predictor: Predictor, X: Array) -> Array:
        scores = predictor.column_scores(X) if self.inner.traits.is_pairwise else predictor(X)
        return jnp.nan_to_num(scores.reshape(len(X), -1), nan=jnp.nan, posinf=_SURE, neginf=-_SURE)

    def signs(self, data: Data) -> Array:
        """(rows, scores): the side of each score that a row is on, or 0."""
        size = self.target.size
        if self.target.kind == "multilabel":
            return 2 * data.y - 1
        if self.inner.traits.is_pairwise:
            return jnp.asarray(codes.one_vs_one(size), data.X.dtype)[data.y]
        signs = 2 * jax.nn.one_hot(data.y, size, dtype=data.X.dtype) - 1
        return signs if self.inner.target.score_shape(data.y) else signs[:, 1:]

    def zeros(self, data: Data) -> Platt:
        zero = jnp.zeros(self.signs(data).shape[1], data.X.dtype)
        return Platt(super().zeros(data), zero + 1, zero)

    def concerns(self, data: Data) -> Array:
        return self.signs(data) != 0

    def link(self, scores: Array) -> Array:
        is_multilabel = self.target.kind == "multilabel"
        return jax.nn.sigmoid(scores) if is_multilabel else losses.cross_entropy().link(scores)

    def learnt(self, data: Data, whole: Solution, folds: PyTree, options: Options) -> Solution:
        fit_column = partial(_sigmoid, data, options.exact())
        each = jax.vmap(fit_column, 1)(folds.verdict, self.signs(data))
        is_usable = each.status != Status.INVALID
        slope, offset = (masked(is_usable, leaf.ravel()) for leaf in each.params)
        statuses = jnp.append(folds.status, each.status)
        status = jnp.maximum(whole.status, masked(statuses != Status.INVALID, statuses).max())
        found = whole._replace(params=Platt(whole.params, slope, offset), status=status, state=None)
        return invalidated(found, (whole.status != Status.INVALID) & is_usable.any())

    def reader(self, inner: Predictor, params: Platt, data: Data) -> Predictor:
        present = (
            present_classes(self.inner.target, data) if self.inner.traits.is_pairwise else None
        )
        return Probable(self, inner, params.slope, params.offset, present)

    def __repr__(self) -> str:
        return f"calibrated({self.inner!r})"


def _sigmoid(data: Data, options: Options, scores: Array, signs: Array) -> Solution:
    # A fold that lacks a class has no scores. The weights are the user's, never rebalanced.
    weights = jnp.where(jnp.isnan(scores) | (signs == 0), 0, data.counts)
    side = jnp.where(signs > 0, masked(signs > 0, weights).sum(), masked(signs < 0, weights).sum())
    side = side * jnp.maximum((weights > 0).sum(dtype=weights.dtype) / weights.sum(), 1)
    softened = jnp.where(signs > 0, side + 1, 1) / (side + 2)
    idle = None if data.idle is None else data.idle & jnp.isfinite(scores)
    # The penalty is negligible, but holds the slope of a score that never varies.
    platt = LinearModel(losses.cross_entropy(), penalties.l2(1e-12))
    found = train(platt, Data(scores[:, None], softened, weights, idle=idle), options, None, None)
    # A falling sigmoid would reverse the model, on the evidence of noise.
    rate = jnp.vdot(weights, softened) / jnp.where(weights.any(), weights.sum(), 1)
    rate = jnp.where(weights.any(), rate, 0.5)
    flat = Linear(jnp.zeros_like(found.params.w), jnp.log(rate / (1 - rate)))
    return found._replace(params=select(found.params.w[0] < 0, flat, found.params))


class Probable(Predictor):
    """Its scores are log-odds or log-probabilities, so that labels agree with probabilities."""

    model: Calibrated
    inner: Predictor
    slope: Array
    offset: Array
    present: Array | None
    """For pairwise scores, the classes that training saw."""

    def __call__(self, X: Array) -> Array:
        log_odds = self.model.raw_scores(self.inner, X) * self.slope[None] + self.offset[None]
        if self.model.target.kind == "multilabel":
            return log_odds
        if self.present is not None:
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

    Args:
        model: any classifier, or a pipeline that ends in one.
        folds: how many folds give the scores.

    Returns:
        An estimator with `predict_proba`. Its parameters are the classifier's as `inner`, and each
        sigmoid's `slope` and `offset`.

    Example:
        >>> X = np.arange(12.0)[:, None]
        >>> fit = jl.fit(jl.calibrated(jl.linear_svm(), folds=3), X, X[:, 0] > 5)
        >>> print(fit.predict_proba([[0], [11]])[:, 1].round())
        [0. 1.]
    """
    model = as_model(model, default_target="sign")
    if model.target.kind in ("real", "none") or isinstance(model.parts[-1], Calibrated):
        raise TypeError(f"calibrated needs a classifier that is not calibrated yet, got {model!r}")
    return Calibrated(model, as_count("folds", folds, 2))
