"""Metrics on the training and the test rows of each fold."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import metrics
from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import Numbers
from jaxlin.batch.folds import Folds
from jaxlin.data.dataset import Data
from jaxlin.data.offsets import with_offset
from jaxlin.host.inputs import Inputs
from jaxlin.interfaces.component import Component, expected
from jaxlin.interfaces.predictor import Predictor
from jaxlin.losses import declared
from jaxlin.metrics.calling import Measure
from jaxlin.reading.labels import to_labels


def read_metrics(metric: Any, model: Component) -> dict[str, Measure]:
    """By name. The first is the one that decides."""
    if model.target.kind == "none":
        raise TypeError(f"{model!r} predicts no target, so there is nothing to validate")
    if metric is None or metric == {}:
        name, options = declared(model.traits.loss).default_metric()
        is_real = model.target.kind == "real"
        metric = partial(getattr(metrics, name), **options) if is_real else metrics.accuracy
    if isinstance(metric, Mapping):
        return {name: Measure.of(each) for name, each in metric.items()}
    found = [*map(Measure.of, metric if isinstance(metric, list | tuple) and metric else [metric])]
    if len({each.name for each in found}) < len(found):
        raise ValueError("two metrics have one name: pass a dict from names to metrics")
    return {each.name: each for each in found}


def _need(metric: Measure) -> str:
    """A metric that takes the exposure itself gets the rate."""
    exposes = metric.needs == "prediction" and not metric.takes("exposure")
    return "expected" if exposes else metric.needs


def outputs(
    model: Any, predictor: Predictor, data: Data, needs: tuple[str, ...]
) -> dict[str, Array]:
    """With class indices for predictions. Those that are `expected` are for each row's exposure."""
    scores, real = predictor(data.X), model.target.kind == "real"
    scores = with_offset(scores, data.offset if model.traits.has_offset else None)
    found = {"score": scores}
    if "probability" in needs or real:
        found["probability"] = model.link(predictor.unmoved(scores))
    found["prediction"] = found["probability"] if real else model.target.decide(scores)
    found["expected"] = expected(model, found["prediction"], data.extras)
    return {need: found[need] for need in needs}


class Verdict(NamedTuple):
    scores: Numbers
    """(metrics, 2): on the training rows, then on the test rows."""
    outputs: dict[str, Any]


class Scoring(Module):
    """A judge. It measures in the compiled program, or leaves that to `on_host`."""

    metrics: tuple[Measure, ...]
    kept: tuple[str, ...] = static()
    """Outputs to give for each row."""

    def __call__(self, model: Any, predictor: Predictor, data: Data, fold: Folds) -> Verdict:
        needs = tuple(map(_need, self.metrics))
        found = outputs(model, predictor, data, needs + self.kept)
        classes = model.target.size if model.target.has_classes else None

        def measure(rows: Array) -> Array:
            weights = data.counts * rows.astype(data.X.dtype)
            pairs = zip(self.metrics, needs, strict=True)
            values = [
                each(data.y, found[need], weights, classes, data.extras) for each, need in pairs
            ]
            return jnp.array([jnp.asarray(value, data.X.dtype) for value in values], data.X.dtype)

        scores = jax.vmap(measure, out_axes=1)(jnp.stack(fold))
        return Verdict(scores, {need: found[need] for need in self.kept})


def scoring(
    named: dict[str, Measure], given: Inputs, folds: Folds, kept: tuple[str, ...]
) -> tuple[Scoring, Any]:
    """The judge, and what finishes its verdicts on the host, if anything has to.

    A direct call runs a user's metrics there, on their own labels and only the fold's rows. It runs
    metrics that sort there too, because NumPy sorts far faster than XLA.
    """
    functions = tuple(each.for_classes(given.classes) for each in named.values())
    needs = tuple(map(_need, functions))
    if not given.is_direct or (all(each.is_ours for each in functions) and "score" not in needs):
        return Scoring(functions, kept), None
    functions = tuple(each.for_classes(given.classes, each.is_ours) for each in named.values())
    data, classes = jax.tree.map(np.asarray, given.data.replace(X=None)), given.classes

    def measure(metric: Measure, need: str, output: np.ndarray, times: Numbers) -> float:
        weights = times if data.weights is None else times * data.weights
        rows = np.flatnonzero(weights)
        y, output, weights = data.y[rows], output[rows], weights[rows]
        extras = {name: values[rows] for name, values in data.extras.items()}
        weights = None if (weights == 1).all() else weights
        if classes is None or metric.is_ours:
            return metric(y, output, weights, None if classes is None else len(classes), extras)
        output = to_labels(output, classes) if metric.needs == "prediction" else output
        return metric(classes[y], output, weights, None, extras)

    def finish(verdicts: Verdict, fold: int) -> Verdict:
        scores = [
            [[measure(each, need, a, side[fold]) for side in folds] for a in verdicts.outputs[need]]
            for each, need in zip(functions, needs, strict=True)
        ]
        return Verdict(
            np.array(scores, float).swapaxes(0, 1), {need: verdicts.outputs[need] for need in kept}
        )

    return Scoring((), tuple(dict.fromkeys(needs + kept))), finish
