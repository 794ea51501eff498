"""A classifier whose decision threshold is moved, while its probabilities stay as they are."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.module import as_count, as_number
from jaxlin._jax.tracing import PyTree, masked
from jaxlin.data.dataset import Data
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Traits, is_rebalanced
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Predictor
from jaxlin.interfaces.validity import invalidated
from jaxlin.losses import cross_entropy
from jaxlin.metrics.calling import Measure
from jaxlin.models.bare import as_model
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.wrappers.post_hoc import PostHoc

_CANDIDATES = 256


class Moved(NamedTuple):
    """`shift` is added to the log-odds or log-probabilities or, if it was tuned, to the score."""

    inner: PyTree
    shift: Array


class Thresholded(PostHoc):
    costs: Target
    """Its class weights are the costs, or are balanced."""
    metric: Measure | None

    @property
    def needs_folds(self) -> bool:
        return self.metric is not None

    def raw_scores(self, predictor: Predictor, X: Array) -> Array:
        scores = predictor(X)
        return scores if scores.ndim == 1 else scores[:, 1] - scores[:, 0]

    def bind(self, outline: Outline) -> Self:
        classes = outline.classes
        if self.needs_folds and len(classes) > 2:
            raise ValueError(f"a tuned threshold is for two classes, but y has {len(classes)}")
        bound = super().bind(outline)
        try:
            costs = self.costs.for_classes(classes)
        except ValueError as error:
            raise ValueError(str(error).replace("class_weight", "costs")) from None
        return bound.replace(costs=costs, metric=self.metric and self.metric.for_classes(classes))

    @property
    def traits(self) -> Traits:
        inner, metric = super().traits, self.metric
        return inner._replace(
            takes=lambda extra: inner.takes(extra) or (metric is not None and metric.takes(extra)),
            has_folds=inner.has_folds or metric is not None,
            row_params=Moved(inner.row_params, False),  # type: ignore[arg-type]
        )

    def link(self, scores: Array) -> Array:
        if self.metric is None:
            return cross_entropy().link(scores)
        binary = self.inner.parts[-1].target.kind != "class"
        return self.inner.link(scores if binary else jnp.stack([-scores, scores], axis=1) / 2)

    def zeros(self, data: Data) -> Moved:
        return Moved(super().zeros(data), jnp.zeros(self.target.score_shape(data.y), data.X.dtype))

    def learnt(self, data: Data, whole: Solution, folds: PyTree, options: Options) -> Solution:
        data = data.replace(X=jnp.zeros((len(data), 0), data.X.dtype)).cleaned()
        if self.metric is None:
            totals, costs = self.target.class_totals(data), self.costs.class_weight
            costs = 1 / jnp.where(totals > 0, totals, 1) if self.costs.balanced else costs
            shift = jnp.log(jnp.asarray(costs, totals.dtype))
            shift = shift - shift.mean() if len(shift) > 2 else shift[1] - shift[0]
        else:
            shift = -_best_threshold(self.metric, data, lax.stop_gradient(folds.verdict))
            whole = whole._replace(status=jnp.maximum(whole.status, folds.status.max()))
        valid = (whole.status != Status.INVALID) & jnp.isfinite(shift).all()
        return invalidated(whole._replace(params=Moved(whole.params, shift)), valid)

    def reader(self, inner: Predictor, params: Moved, data: Data) -> Predictor:
        return Shifted(self, inner, params.shift)

    def __repr__(self) -> str:
        rule = "" if self.metric is None else f", metric={self.metric!r}"
        rule += "" if self.costs.class_weight is None else f", costs={self.costs.class_weight}"
        return f"move_threshold({self.inner!r}{rule})"


def _best_threshold(metric: Measure, data: Data, scores: Array) -> Array:
    """Just under the score of a positive row, since passing a negative one gains nothing."""
    counted = jnp.where(data.counts > 0, scores, jnp.inf), masked(data.y > 0, data.counts)
    ordered, weights = lax.sort(counted, num_keys=1)
    ladder = jnp.cumsum(weights)
    rungs = (jnp.arange(_CANDIDATES, dtype=scores.dtype) + 0.5) / _CANDIDATES
    above = ordered[jnp.searchsorted(ladder, rungs * ladder[-1])]
    place = jnp.searchsorted(ordered, above)
    candidates = jnp.where(place > 0, (ordered[place - 1] + above) / 2, above - 1)
    sign = 1 if metric.greater_is_better else -1

    def merit(threshold: Array) -> Array:
        decided = (scores > threshold).astype(jnp.int32)
        try:
            return sign * metric(data.y, decided, data.counts, 2, data.extras)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"move_threshold needs a metric in JAX, such as metrics.f1; got {metric!r}"
            ) from error

    merits = lax.map(merit, candidates, batch_size=16)
    best = merits == jnp.nanmax(merits)
    return candidates[(2 * jnp.cumsum(best) >= best.sum()).argmax()]


class Shifted(Predictor):
    model: Thresholded
    inner: Predictor
    shift: Array

    def __call__(self, X: Array) -> Array:
        if self.model.metric is not None:
            return self.model.raw_scores(self.inner, X) + self.shift
        chances = self.model.inner.link(self.inner.unmoved(self.inner(X)))
        logs = jnp.log(chances + jnp.finfo(chances.dtype).tiny)
        return (logs if logs.shape[1] > 2 else logs[:, 1] - logs[:, 0]) + self.shift[None]

    def unmoved(self, scores: Array) -> Array:
        return scores - self.shift[None]


def move_threshold(
    model: Any, *, costs: Any = None, metric: Any = None, folds: int = 5
) -> Thresholded:
    """`model`, deciding at another threshold. Its probabilities do not change.

    By default it moves by the class ratio: it predicts the class of greatest probability relative
    to its share of the training rows.

    Args:
        model: any classifier, or a pipeline that ends in one.
        costs: what it costs to miss a row of each class: a dict from label to cost, or an array in
            class order. It then predicts the class of greatest `probability * cost`.
        metric: for two classes, a metric of predictions such as `metrics.f1`. The threshold is the
            best of 256 on the scores held out of `folds` folds, and needs no probabilities.
        folds: how many folds give the scores on which `metric` is measured.

    Returns:
        An estimator, whose parameters are the classifier's as `inner`, and the `shift`.

    Example:
        >>> X, y, model = [[0], [1], [2], [3]], [0, 0, 1, 1], jl.logistic(l2=0.1)
        >>> cautious = jl.move_threshold(model, costs={0: 1, 1: 10})
        >>> print(jl.fit(model, X, y).predict([[1]]), jl.fit(cautious, X, y).predict([[1]]))
        [0] [1]
    """
    model = as_model(model, default_target="sign")
    if not model.target.has_classes or isinstance(model.parts[-1], Thresholded):
        raise TypeError(f"move_threshold needs a classifier at its own threshold, got {model!r}")
    if costs is not None and metric is not None:
        raise ValueError("give costs or a metric, not both")
    metric = None if metric is None else Measure.of(metric)
    if metric and metric.needs != "prediction":
        raise ValueError("that metric does not depend on the threshold: choose one of predictions")
    if metric is None and is_rebalanced(model):
        raise ValueError(
            "a rebalanced model's probabilities are already moved: wrap it in calibrated first, "
            "or tune the threshold with metric="
        )
    if costs is not None:
        as_number("costs", [*costs.values()] if isinstance(costs, Mapping) else costs, "positive")
    weights = Target.of("logit", None, "balanced" if costs is None else costs)
    return Thresholded(model, as_count("folds", folds, 2), weights, metric)
