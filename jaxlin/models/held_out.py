"""Fits to each training fold, at each of some settings, judged on the rows held out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._base.data import Data, per_row
from jaxlin._base.mesh import on_host
from jaxlin._base.precision import full_precision
from jaxlin._base.programs import program
from jaxlin._base.pytree import Module, PyTree, is_traced, is_transforming, namespace, static
from jaxlin._base.shuffling import deal
from jaxlin._base.sparse import is_sparse
from jaxlin.models.base import Model
from jaxlin.solvers.base import Options, Status
from jaxlin.solvers.descent import Descent
from jaxlin.solvers.executor import execute


class Folds(NamedTuple):
    """How often each fold trains on each row, and tests on it: both (folds, rows).

    They are boolean if the folds are a partition of the rows.
    """

    train: Any
    test: Any

    @classmethod
    def of(cls, numbers: Any, count: int) -> "Folds":
        """From each row's fold."""
        test = numbers[None] == namespace(numbers).arange(count)[:, None]
        return cls(~test, test)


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

    def __call__(self, job: tuple[Model | None, PyTree, Folds], options: Options) -> Outcome:
        model, strengths, fold = job
        model = (self.model or model).with_strengths(entry(strengths, 0))  # type: ignore[union-attr]
        training = self.data.replace(weights=self.data.counts * fold.train)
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
            return lax.scan(step, start, strengths, self.length)[1]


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
        lane = _Lane(model, data, None, judge, length)
        if len(jax.tree.leaves(model.adapted(data))) == len(jax.tree.leaves(model)):
            model, rows = model.arranged(data)
            model, rows = model.shared(rows, options, len(rows), size * length)
            lane = _Lane(model, rows, data.X if is_sparse(data.X) else None, judge, length)
        return run(np.array([index]), lane)

    if footprint.ragged and (count == 1 or not is_transforming()):
        parts = [sharing(index) for index in range(count)]
        outcome = jax.tree.map(lambda *each: namespace(each).concatenate(each), *parts)
    else:
        outcome = run(np.arange(count), _Lane(None, data, None, judge, length))
    return jax.tree.map(lambda leaf: leaf.reshape(count, size, *leaf.shape[1:]), outcome)


@program
def _labelled(model: Model, data: Data) -> Data:
    return model.target.indexed(data).cleaned()


def labelled(model: Model, data: Data) -> Data:
    """The data as `held_out` takes it."""
    plain = not is_traced(data) and (data.weights is None or np.all(data.weights))
    return data if plain else _labelled(model, data)


class _TestScores(Module):
    read: Callable[..., Array]

    def __call__(self, model: Model, predictor: Any, data: Data, fold: Folds) -> Array:
        scores = self.read(predictor, data.X)
        return jnp.where(per_row(fold.test, scores), scores, 0)


def out_of_fold(
    model: Model, data: Data, count: int, read: Callable[..., Array], options: Options
) -> tuple[Array, Array, Array]:
    """Each row's `read(predictor, X)` from the fold without it; then `status` and `fragile`."""
    data = labelled(model, data)
    y, weights = (data.y, data.weights) if is_transforming() else on_host((data.y, data.weights))
    used = np.ones(len(data), bool) if weights is None else weights > 0
    folds = Folds.of(deal(used, count, options.key, y if model.target.has_classes else None), count)
    core, strengths = jax.tree.map(
        lambda leaf: namespace(leaf).asarray(leaf)[None],
        (model.with_strengths(None), model.strengths()),
    )
    outcome = held_out(
        core, entry(strengths, None), (1, 1), data, folds, _TestScores(read), options
    )
    return outcome.verdict.sum((0, 1, 2)), outcome.status.ravel(), outcome.fragile


def require_two_rows_a_class(model: Model, classes: np.ndarray, data: Data) -> None:
    if model.target.has_classes and not is_traced((data.y, data.weights)):
        used = np.asarray(data.y)[slice(None) if data.weights is None else data.weights > 0]
        for lonely in classes[np.bincount(used, minlength=len(classes)) == 1]:
            raise ValueError(f"class {lonely} has one row, which cannot both train and validate")
