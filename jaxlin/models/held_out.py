"""Fits to each training fold, at each of some settings, judged on the rows held out."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._base.data import Data, per_row
from jaxlin._base.dealing import deal_groups
from jaxlin._base.devices import on_accelerator
from jaxlin._base.labels import class_sizes
from jaxlin._base.mesh import on_host
from jaxlin._base.precision import full_precision
from jaxlin._base.programs import program
from jaxlin._base.pytree import Module, PyTree, is_traced, is_transforming, namespace, static
from jaxlin._base.resident import measured
from jaxlin._base.shuffling import deal
from jaxlin._base.sparse import is_sparse
from jaxlin.models.base import Model
from jaxlin.models.predictor import Predictor
from jaxlin.solvers.base import Options, Status
from jaxlin.solvers.descent import Descent
from jaxlin.solvers.executor import execute, in_batches


class Folds(NamedTuple):
    """How often each fold trains on each row, and tests on it: both (folds, rows).

    They are boolean if the folds are a partition of the rows.
    """

    train: Any
    test: Any

    @classmethod
    def of(cls, numbers: Any, count: int) -> "Folds":
        """From each row's fold."""
        test = numbers[None] == namespace(numbers).arange(count, dtype=numbers.dtype)[:, None]
        return cls(~test, test)

    @classmethod
    def dealt(cls, used: Any, count: int, key: Any, y: Any, groups: Any, classes: int) -> "Folds":
        """At random, with each group in one fold, and each class of `y` spread over the folds."""
        if groups is None:
            return cls.of(deal(used, count, key, y), count)
        y = None if y is None else namespace(y).maximum(y, 0).astype("int32")
        inputs = groups, used, y, key
        with contextlib.nullcontext() if is_traced(inputs) else jax.core.eval_context():
            numbers = deal_groups(*inputs, count=count, classes=1 if y is None else classes)
        return cls.of(numbers if is_traced(numbers) else np.asarray(numbers), count)


class Outcome(NamedTuple):
    verdict: PyTree
    status: Array
    error: Array
    steps: Array
    fragile: Array


Judge = Callable[..., PyTree]
"""A callable pytree of `(model, predictor, data, fold)`, where `data.X` suits the predictor."""


def entry(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


class _Lane(Module):
    model: Model | None
    """If all jobs have the same."""
    data: Data
    X: Any
    """The rows as `fit` read them, if `data` has them arranged."""
    judge: Judge
    length: int = static()
    abreast: int = static()
    """How many strengths run at once. One at a time, each starts from the one before."""

    def __call__(self, job: tuple[Model | None, PyTree, Folds], options: Options) -> Outcome:
        model, strengths, fold = job
        model = (self.model or model).with_strengths(entry(strengths, 0))  # type: ignore[union-attr]
        training = self.data.replace(
            weights=self.data.counts * fold.train.astype(self.data.X.dtype)
        )
        with full_precision():
            trials = model.trials(training, None, options, self.length)
            judged = self.data.replace(X=trials.X if self.X is None else self.X)

            def step(start: PyTree, strengths: PyTree) -> tuple[PyTree, Outcome]:
                found, predictor = trials.run(strengths, start)
                verdict = self.judge(model, predictor, judged, fold)
                if start is not None:
                    usable = found.status <= Status.MAX_STEPS
                    start = jax.tree.map(lambda a: jnp.where(usable, a, 0), found.params)
                outcome = Outcome(verdict, found.status, found.error, found.steps, found.fragile)
                return lax.stop_gradient(start), outcome

            # An optimizer has a budget of steps, which a warm start would add to.
            start = None if isinstance(options.solver, Descent) else trials.start
            if self.abreast == 1:
                return lax.scan(step, start, strengths, self.length)[1]
            return in_batches(lambda own: step(start, own)[1], strengths, self.abreast)


def held_out(
    models: Model,
    strengths: PyTree,
    shape: tuple[int, int],
    data: Data,
    folds: Folds,
    judge: Judge,
    options: Options,
    finish: Callable[[Outcome, np.ndarray], Outcome] | None = None,
) -> Outcome:
    """Outcomes of shape (models, folds, strengths).

    Args:
        models: without their strengths, and stacked along a first axis.
        strengths: those to try with each model, stacked in `shape`: (models, strengths).
        data: with class indices, and nothing odd in rows of weight 0.
        finish: in a direct call, gives what to keep of some outcomes and their folds' indices.
    """
    (count, length), size = shape, len(folds.train)
    first = entry(models, 0).with_strengths(entry(strengths, (0, 0)))
    footprint = first.footprint(len(data), data)._replace(independent=not is_sparse(data.X))
    abreast = 1
    if on_accelerator() and jax.tree.leaves(strengths):
        abreast = min(length, max(options.memory // 2 // (size * footprint.bytes), 1))
        footprint = footprint._replace(bytes=abreast * footprint.bytes)

    def run(chosen: np.ndarray, lane: _Lane) -> Outcome:
        model, fold = np.repeat(chosen, size), np.tile(np.arange(size), len(chosen))
        jobs = (
            None if lane.model else entry(models, model),
            entry(strengths, model),
            entry(folds, fold),
        )
        done = finish and (lambda outcome, indices: finish(outcome, fold[indices]))
        return execute(lane, jobs, options, footprint, done)

    def sharing(index: int) -> Outcome:
        """The folds of one model share what its own defaults do not change, as a kernel matrix."""
        model = entry(models, index).with_strengths(entry(strengths, (index, 0)))
        lane = _Lane(model, data, None, judge, length, abreast)
        if len(jax.tree.leaves(model.adapted(data))) == len(jax.tree.leaves(model)):
            model, rows = model.arranged(data)
            model, rows = model.shared(rows, options, len(rows), size * length)
            lane = _Lane(model, rows, data.X if is_sparse(data.X) else None, judge, length, abreast)
        return run(np.array([index]), lane)

    if footprint.ragged and (count == 1 or not is_transforming()):
        parts = [sharing(index) for index in range(count)]
        outcome = jax.tree.map(lambda *each: namespace(each).concatenate(each), *parts)
    else:
        outcome = run(np.arange(count), _Lane(None, data, None, judge, length, abreast))
    return jax.tree.map(lambda leaf: leaf.reshape(count, size, *leaf.shape[1:]), outcome)


@program
def _labelled(model: Model, data: Data) -> Data:
    return model.target.indexed(data).cleaned()


def labelled(model: Model, data: Data) -> Data:
    """The data as `held_out` takes it."""
    plain = not is_traced(data) and (data.weights is None or np.all(data.weights))
    return data if plain else _labelled(model, data)


class Reading(Module):
    """The scores that a wrapper learns from."""

    def __call__(self, predictor: Predictor, X: Any) -> Array:
        raise NotImplementedError

    def concerns(self, data: Data) -> Array | bool:
        """Which scores say something of each row."""
        return True


class _TestScores(Module):
    """A fold's scores, shifted to agree on its training rows with those of the whole fit.

    A weakly fitted intercept jumps with the fold's class counts. Pooled, such scores would rank a
    row by its fold, and against its class.
    """

    read: Reading
    whole: Array

    def __call__(self, model: Model, predictor: Any, data: Data, fold: Folds) -> Array:
        scores = self.read(predictor, data.X)
        apart = self.whole - scores
        counted = per_row(fold.train & (data.counts > 0), scores) & jnp.isfinite(apart)
        weights = jnp.where(counted & self.read.concerns(data), per_row(data.counts, scores), 0)
        total = weights.sum(0, keepdims=True)

        def mean(values: Array) -> Array:
            sums = (weights * jnp.where(counted, values, 0)).sum(0, keepdims=True)
            return sums / jnp.where(total > 0, total, 1)

        # A shift that is small beside the scores' spread is the fold's honest noise, and stays.
        shift, noise = mean(apart), mean(abs(self.whole - mean(self.whole))) / 3
        shift -= jnp.clip(shift, -noise, noise)
        return jnp.where(per_row(fold.test, scores), scores + shift, 0)


@program
def _read_whole(read: Reading, predictor: Predictor, X: Any) -> Array:
    with full_precision():
        return read(predictor, X)


def out_of_fold(
    model: Model, whole: Predictor, data: Data, count: int, read: Reading, options: Options
) -> tuple[Array, Array, Array]:
    """Each row's scores from the fold without it; then `status` and `fragile`."""
    data, target = labelled(model, data), model.target
    by_row = data.y if target.has_classes else None, data.weights, data.groups
    y, weights, groups = by_row if is_transforming() else on_host(by_row)
    used = np.ones(len(data), bool) if weights is None else weights > 0
    folds = Folds.dealt(used, count, options.key, y, groups, target.size)
    judge = _TestScores(read, _read_whole(read, whole, data.X))
    core, strengths = jax.tree.map(
        lambda leaf: namespace(leaf).asarray(leaf)[None],
        (model.with_strengths(None), model.strengths()),
    )
    outcome = held_out(core, entry(strengths, None), (1, 1), data, folds, judge, options)
    return outcome.verdict.sum((0, 1, 2)), outcome.status.ravel(), outcome.fragile


def require_two_rows_a_class(model: Model, classes: np.ndarray, data: Data) -> None:
    if model.target.has_classes and not is_traced((data.y, data.weights)):
        sizes = measured(class_sizes, data.y, data.weights, count=len(classes))
        for lonely in classes[sizes == 1]:
            raise ValueError(f"class {lonely} has one row, which cannot both train and validate")
        if isinstance(data.groups, np.ndarray):
            pairs = np.stack([data.y, data.groups])[
                :, slice(None) if data.weights is None else np.asarray(data.weights) > 0
            ]
            spread = np.bincount(np.unique(pairs, axis=1)[0], minlength=len(classes))
            for lonely in classes[spread == 1]:
                raise ValueError(
                    f"class {lonely} is in one group, which cannot both train and validate"
                )
