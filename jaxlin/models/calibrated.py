"""Probabilities for any classifier, by Platt scaling of its out-of-fold scores."""

import numbers
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import codes, folds, losses, penalties
from jaxlin._blocks import map_blocks
from jaxlin._data import Data
from jaxlin._pytree import PyTree, is_traced, static
from jaxlin._target import Target
from jaxlin.models.bare import as_model
from jaxlin.models.base import Model
from jaxlin.models.linear import LinearModel
from jaxlin.models.predictor import Predictor
from jaxlin.models.training import invalidated
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.executor import execute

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

    def one(row: Array) -> Array:
        wins = jnp.zeros((size, size), row.dtype).at[second, first].set(both * row)
        wins = wins.at[first, second].set(both * (1 - row))
        Q = jnp.diag((wins**2).sum(0) + ~present) - wins * wins.T
        # Adding the constraint's own square leaves the minimiser, and makes the matrix regular.
        found = jnp.linalg.solve(Q + jnp.outer(present, present), present.astype(row.dtype))
        found = jnp.maximum(found, jnp.finfo(row.dtype).tiny) * present
        return found / found.sum()

    return map_blocks(jax.vmap(one), pairwise, 2**22 // size**2)


class Calibrated(Model):
    model: Model
    count: int = static()
    is_machine = False

    @property
    def is_rebalanced(self) -> bool:
        return False

    @property
    def _is_pairwise(self) -> bool:
        return getattr(self.model, "name", None) == "one_vs_one"

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        if self.target.has_classes and data.weights is None and not is_traced(data.y):
            for lonely in classes[np.bincount(data.y, minlength=len(classes)) == 1]:
                raise ValueError(
                    f"class {lonely} has one row, which cannot both train and calibrate"
                )
        return super().bind(classes, data).replace(model=self.model.bind(classes, data))

    def adapted(self, data: Data) -> tuple[Self, Data]:
        model, data = self.model.adapted(data)
        return self.replace(model=model), data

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
        signs = jnp.where(data.y[:, None] == jnp.arange(size)[None], 1, -1).astype(data.X.dtype)
        return signs if self.model.target.score_shape(data.y) else signs[:, 1:]

    def zeros(self, data: Data) -> Platt:
        zero = jnp.zeros(self.signs(data).shape[1], data.X.dtype)
        return Platt(self.model.zeros(self.model.target.encoded(data)), zero + 1, zero)

    def count_classes(self, params: Platt) -> int | None:
        return self.model.count_classes(params.inner)

    def objective(self, params: Platt, data: Data) -> Array:
        return self.model.objective(
            params.inner, self.model.prepared(self.model.target.weighted(data))
        )

    def link(self, scores: Array) -> Array:
        return (
            jax.nn.sigmoid(scores)
            if self.target.kind == "multilabel"
            else losses.cross_entropy().link(scores)
        )

    def exercise(self, data: Data, params: PyTree) -> PyTree:
        return self.model.exercise(self.model.target.encoded(data), None)

    def optimized(self, data: Data, params: PyTree) -> PyTree:
        return self.model.optimized(self.model.target.encoded(data), None)

    def check(self, data: Data, options: Options) -> None:
        self.model.check(data, options)

    def reported(self, details: Any, data: Data) -> Any:
        return self.model.reported(details, data)

    def train(self, data: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
        options = options.replace(first_step=None)
        whole = self.model.train(data, options, start and start.inner, None)
        y, numbers = _dealt(self, data, options)
        data, jobs = data.replace(y=y), np.arange(self.count, dtype=np.int32)
        held_out = execute(
            self.model, data, options, _describe, (self, numbers), jobs, None, finish=_scored
        )[0]
        return _scaled(self, data, whole, *held_out, options)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        params = solution.params
        inner = self.model.predictor(solution._replace(params=params.inner), data, options)
        return _Probable(self, inner, params.slope, params.offset)

    def __repr__(self) -> str:
        return f"calibrated({self.model!r})"


@jax.jit
def _dealt(model: Calibrated, data: Data, options: Options) -> tuple[Array, Array]:
    data = model.target.indexed(data)
    return data.y, folds.deal(data, model.count, options.key, model.target.has_classes)


def _describe(data: Data, common: tuple[Calibrated, Array], fold: Array) -> tuple[Data, None]:
    return data.replace(weights=data.counts * (common[1] != fold)), None


def _scored(
    solution: Solution, data: Data, options: Options, common: tuple[Calibrated, Array], fold: Array
) -> tuple[Array, Array, Array]:
    model, numbers = common
    scores = model.raw_scores(model.model.predictor(solution, data, options), data.X)
    return jnp.where((numbers == fold)[:, None], scores, 0), solution.status, solution.fragile


@jax.jit
def _scaled(
    model: Calibrated,
    data: Data,
    whole: Solution,
    scores: Array,
    statuses: Array,
    fragile: Array,
    options: Options,
) -> Solution:
    # The penalty is negligible, but holds the slope of a score that never varies.
    platt = LinearModel(Target("real"), losses.cross_entropy(), penalties.l2(1e-12))
    exact = Options(memory=options.memory, differentiable=options.differentiable)

    def fit_column(scores: Array, signs: Array) -> Solution:
        # A fold that lacks a class has no scores. The weights are the user's, never rebalanced.
        weights = jnp.where(jnp.isnan(scores) | (signs == 0), 0, data.counts)
        side = jnp.where(signs > 0, jnp.vdot(weights, signs > 0), jnp.vdot(weights, signs < 0))
        side = side * jnp.maximum((weights > 0).sum() / weights.sum(), 1)
        softened = jnp.where(signs > 0, side + 1, 1) / (side + 2)
        return platt.train(Data(scores[:, None], softened, weights), exact, None, None)

    each = jax.vmap(fit_column, 1)(scores.sum(0), model.signs(data))
    slope, offset = (
        jnp.where(each.status == Status.INVALID, 0, leaf.ravel()) for leaf in each.params
    )
    statuses = jnp.concatenate([statuses, each.status])
    worst = jnp.where(statuses == Status.INVALID, 0, statuses).max()
    solution = whole._replace(
        params=Platt(whole.params, slope, offset),
        status=jnp.maximum(whole.status, worst),
        fragile=whole.fragile | fragile.any(),
        state=None,
    )
    return invalidated(
        solution, (whole.status != Status.INVALID) & (each.status != Status.INVALID).any()
    )


class _Probable(Predictor):
    """Its scores are log-odds or log-probabilities, so that labels agree with probabilities."""

    model: Calibrated
    inner: Predictor
    slope: Array
    offset: Array

    def __call__(self, X: Array) -> Array:
        log_odds = self.model.raw_scores(self.inner, X) * self.slope[None] + self.offset[None]
        if self.model.target.kind == "multilabel":
            return log_odds
        if self.model._is_pairwise:
            scores = jnp.log(_coupled(jax.nn.sigmoid(log_odds), vars(self.inner)["present"]))
        elif log_odds.shape[1] == 1:
            return log_odds[:, 0]
        else:
            scores = jax.nn.log_softmax(jax.nn.log_sigmoid(log_odds))
        return scores if scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]


def calibrated(model: Any, folds: int = 5) -> Calibrated:
    """`model`, with probabilities from a sigmoid fitted to each of its out-of-fold scores.

    One-vs-one machines are coupled pairwise, and other multiclass scores are normalised. The
    sigmoids see the rows at their own weights, so probabilities follow the real class ratio even
    if `model` has class weights. Folds are stratified, and shuffled by `fit`'s `key`.
    """
    model = as_model(model, default_target="sign")
    if model.target.kind in ("real", "none") or isinstance(model, Calibrated):
        raise TypeError(f"calibrated needs a classifier that is not calibrated yet, got {model!r}")
    if not isinstance(folds, numbers.Integral) or folds < 2:
        raise ValueError(f"folds must be an integer, 2 or more; got {folds!r}")
    kind = "logit" if model.target.has_classes else model.target.kind
    return Calibrated(Target(kind, model.target.n_classes), model, folds)
