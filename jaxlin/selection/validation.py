"""Runs many models on the same folds, as one fit that the host layer checks and finishes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlin._base.data import Data
from jaxlin._base.float64 import readable
from jaxlin._base.progress import Ticker, progress_bar
from jaxlin._base.pytree import Module, PyTree, is_traced, is_transforming, namespace, static
from jaxlin.fitting import fitted_to
from jaxlin.inputs import Inputs
from jaxlin.models.base import Model
from jaxlin.models.held_out import Folds, Judge, Outcome, entry, held_out, labelled
from jaxlin.models.predictor import Fitted, Predictor
from jaxlin.models.wrapper import Composite, passing_on
from jaxlin.solvers.base import Options, Solution


class _Batch(Module):
    """Models of one structure, each with as many strengths to try."""

    models: Model
    strengths: PyTree
    settings: np.ndarray
    """(models, strengths): which of the settings each is."""


def _stacked(trees: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: namespace(leaves).asarray(leaves), *trees)


def _batches(models: list[Model], given: Inputs) -> tuple[_Batch, ...]:
    chains: dict[Any, list[int]] = {}
    strengths = [model.strengths() for model in models]
    for index, model in enumerate(models):
        leaves, structure = jax.tree.flatten(model.with_strengths(None))
        values = tuple(id(a) if is_traced(a) else np.asarray(a).tobytes() for a in leaves)
        shapes = tuple(map(np.shape, leaves + jax.tree.leaves(strengths[index])))
        chains.setdefault(
            (structure, jax.tree.structure(strengths[index]), shapes, values), []
        ).append(index)
    alike: dict[Any, list[tuple[Model, list[int]]]] = {}
    for (*form, _), chain in chains.items():
        if not is_traced(strengths):
            # Each fit starts from the one before, which works best as the regularisation weakens.
            chain.sort(key=lambda index: models[index].looseness)
        core = given.bound(models[chain[0]]).with_strengths(None)
        alike.setdefault((*form[1:], jax.tree.structure(core), len(chain)), []).append(
            (core, chain)
        )
    return tuple(
        _Batch(
            _stacked([core for core, _ in members]),
            _stacked([_stacked([strengths[index] for index in chain]) for _, chain in members]),
            np.array([chain for _, chain in members]),
        )
        for members in alike.values()
    )


class _Validation(Composite):
    """Its solution is that of the worst fit, and has every outcome as its details."""

    batches: tuple[_Batch, ...]
    folds: Folds
    judge: Judge
    finish: Callable[[PyTree, int], PyTree] | None = static()

    counts_progress = True

    def pads(self, data: Data) -> bool:
        return False

    def fitted(
        self, data: Data, options: Options, start: PyTree = None, progress: bool | None = False
    ) -> Fitted:
        total = sum(batch.settings.size for batch in self.batches) * len(self.folds.train)
        data, outcomes = jax.device_put(labelled(self, data)), []
        progress = False if is_transforming() else progress
        with progress_bar(total, "fit", progress) as bar, Ticker(bar, progress):

            def finish(outcome: Outcome, folds: np.ndarray) -> Outcome:
                bar.update(outcome.status.size)
                if self.finish is None:
                    return outcome
                verdicts = [self.finish(entry(outcome.verdict, i), f) for i, f in enumerate(folds)]
                return outcome._replace(verdict=_stacked(verdicts))

            for batch in self.batches:
                shape = batch.settings.shape
                outcomes.append(
                    held_out(
                        batch.models,
                        batch.strengths,
                        shape,
                        data,
                        self.folds,
                        self.judge,
                        options,
                        finish,
                    )
                )
        order = np.argsort(np.concatenate([batch.settings.ravel() for batch in self.batches]))

        def by_setting(*leaves: Any) -> Any:
            flat = [a.swapaxes(1, 2).reshape(-1, a.shape[1], *a.shape[3:]) for a in leaves]
            return namespace(flat).concatenate(flat)[order]

        outcome: Outcome = jax.tree.map(by_setting, *outcomes)
        error, steps, status = entry(
            (outcome.error.ravel(), outcome.steps.ravel(), outcome.status.ravel()),
            outcome.status.argmax(),
        )
        objective: Any = np.zeros((), data.X.dtype)
        solution = Solution(
            None, objective, error, steps, status, outcome.fragile.any(), details=outcome
        )
        return Fitted(self, solution, Predictor())


def validate(
    models: list[Model],
    given: Inputs,
    folds: Folds,
    judge: Judge,
    options: Options,
    progress: bool | None,
    finish: Callable[[PyTree, int], PyTree] | None = None,
) -> Outcome:
    """Outcomes of shape (models, folds).

    Args:
        finish: in a direct call, gives what to keep of one fold's verdicts on several models.
    """
    first = given.bound(models[0])
    model = _Validation(
        passing_on(first.target), first, _batches(models, given), folds, judge, finish
    )
    return readable(fitted_to(model, given, options, None, progress).solution.details)
