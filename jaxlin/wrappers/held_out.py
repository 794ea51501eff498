"""Fits to each training fold, at each of some settings, judged on the rows held out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.module import Module, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, namespace
from jaxlin.batch.executor import in_batches
from jaxlin.batch.folds import Folds
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.interfaces.batchable import footprint, light_trials, shared, trials, with_strengths
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.trainable import Driver, Trainable
from jaxlin.light.many import FEW_FITS, light_fits
from jaxlin.problems.solution import Options, Status


class FoldResult(NamedTuple):
    verdict: PyTree
    status: Array
    error: Array
    steps: Array
    ill_conditioned: Array | np.bool_


Judge = Callable[..., PyTree]
"""A callable pytree of `(model, predictor, data, fold)`, where `data.X` suits the predictor."""


def entry(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


class _Lane(Module):
    model: Component | None
    """If all jobs have the same."""
    data: Data
    X: Any
    """The rows as `fit` read them, if `data` has them arranged."""
    judge: Judge
    length: int = static()
    abreast: int = static()
    """How many strengths run at once. One at a time, each starts from the one before."""

    def __call__(self, job: tuple[Component | None, PyTree, Folds], options: Options) -> FoldResult:
        model, strengths, fold = job
        model = with_strengths(self.model or model, entry(strengths, 0))
        weights = self.data.counts * fold.train.astype(self.data.X.dtype)
        training = self.data.replace(weights=weights)
        ready = trials(model, training, None, options, self.length)
        judged = self.data.replace(X=ready.X if self.X is None else self.X)

        def step(start: PyTree, strengths: PyTree) -> tuple[PyTree, FoldResult]:
            found, predictor = ready.run(strengths, start)
            verdict = self.judge(model, predictor, judged, fold)
            if start is not None:
                usable = found.status <= Status.MAX_STEPS
                start = jax.tree.map(lambda a: jnp.where(usable, a, 0), found.params)
            outcome = FoldResult(
                verdict, found.status, found.error, found.steps, found.ill_conditioned
            )
            return lax.stop_gradient(start), outcome

        # An optimizer has a budget of steps, which a warm start would add to.
        start = None if options.is_descent else ready.start
        if self.abreast == 1:
            return lax.scan(step, start, strengths, self.length)[1]
        return in_batches(lambda own: step(start, own)[1], strengths, self.abreast)


@program
def _judged(judge: Judge, model: Component, predictor: Any, data: Data, fold: Folds) -> PyTree:
    return judge(model, predictor, data, fold)


def _light_lane(
    model: Component,
    strengths: list[PyTree],
    data: Data,
    fold: Folds,
    judge: Judge,
    options: Options,
    driver: Driver,
) -> FoldResult:
    """What `_Lane` gives, by a light fit at each strength."""
    model, start, results = with_strengths(model, strengths[0]), None, []
    weights = fold.train.astype(data.X.dtype) * (
        1 if data.weights is None else np.asarray(data.weights)
    )
    training = data.replace(weights=weights)
    ready = light_trials(model, training, options, driver)
    for own in strengths:
        found, predictor = ready.run(own, start)
        verdict = driver.fetch(_judged(judge, model, predictor, data.replace(X=ready.X), fold))
        results.append(
            FoldResult(verdict, found.status, found.error, found.steps, found.ill_conditioned)
        )
        start = found.params
    return jax.tree.map(lambda *leaves: np.stack(leaves)[None], *results)


def held_out(
    models: Component,
    strengths: PyTree,
    shape: tuple[int, int],
    data: Data,
    folds: Folds,
    judge: Judge,
    options: Options,
    driver: Driver,
    finish: Callable[[FoldResult, np.ndarray], FoldResult] | None = None,
) -> FoldResult:
    """Results of shape (models, folds, strengths).

    Args:
        models: without their strengths, and stacked along a first axis.
        strengths: those to try with each model, stacked in `shape`: (models, strengths).
        data: with class indices, and nothing odd in rows of weight 0.
        finish: in a direct call, gives what to keep of some outcomes and their folds' indices.
    """
    (count, length), size = shape, len(folds.train)
    first = with_strengths(entry(models, 0), entry(strengths, (0, 0)))
    each = footprint(first, len(data), data)._replace(independent=not is_sparse(data.X))
    abreast = 1
    if on_accelerator() and jax.tree.leaves(strengths):
        abreast = min(length, max(options.memory // 2 // (size * each.bytes), 1))
        each = each._replace(bytes=abreast * each.bytes)

    def run(chosen: np.ndarray, lane: _Lane) -> FoldResult:
        model, fold = np.repeat(chosen, size), np.tile(np.arange(size), len(chosen))
        own = None if lane.model else entry(models, model)
        jobs = own, entry(strengths, model), entry(folds, fold)
        done = finish and (lambda outcome, indices: finish(outcome, fold[indices]))
        return driver.map(lane, jobs, options, each, done)

    def sharing(index: int) -> FoldResult:
        """The folds of one model share what its own defaults do not change, as a kernel matrix."""
        model = with_strengths(entry(models, index), entry(strengths, (index, 0)))
        lane = _Lane(model, data, None, judge, length, abreast)
        if isinstance(model, Trainable) and len(jax.tree.leaves(model.adapted(data))) == len(
            jax.tree.leaves(model)
        ):
            model, rows = model.arranged(data)
            model, rows = shared(model, rows, options, len(rows), size * length)
            lane = _Lane(model, rows, data.X if is_sparse(data.X) else None, judge, length, abreast)
        return run(np.array([index]), lane)

    def lightly(job: int) -> FoldResult:
        index, fold = divmod(job, size)
        own = [entry(strengths, (index, place)) for place in range(length)]
        lane = entry(models, index), own, data, entry(folds, fold), judge, options, driver
        return finish(_light_lane(*lane), np.array([fold])) if finish else _light_lane(*lane)

    # A compiled lane shares its moments, its kernel matrix or, without steps, its passes.
    most = FEW_FITS if len(first.parts) == 1 or first.traits.moments_suffice else 4 * FEW_FITS
    is_light = not each.ragged and driver.is_light(first, data, options)
    if is_light and first.has_light_path(data, options):
        parts = light_fits(lightly, count * size, options.memory // each.bytes)
    elif is_light and count * size * length <= most:
        parts = [*map(lightly, range(count * size))]
    elif each.ragged and (count == 1 or driver.is_direct):
        parts = [sharing(index) for index in range(count)]
    else:
        parts = [run(np.arange(count), _Lane(None, data, None, judge, length, abreast))]
    outcome = jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves), *parts)
    return jax.tree.map(lambda leaf: leaf.reshape(count, size, *leaf.shape[1:]), outcome)


_cleaned = program(Data.cleaned)


def cleaned(data: Data, driver: Driver) -> Data:
    """The data as `held_out` takes it."""
    plain = driver.is_direct and (data.weights is None or np.all(data.weights))
    return data if plain else _cleaned(data)
