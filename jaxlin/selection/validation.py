"""Runs many models on the same folds, as one fit that the host layer checks and finishes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlin import penalties
from jaxlin._jax.float64 import readable
from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import PyTree, is_traced, namespace
from jaxlin.batch.folds import Folds
from jaxlin.data.dataset import Data
from jaxlin.host.fitting import fitted_to
from jaxlin.host.inputs import Inputs
from jaxlin.host.progress import Ticker, progress_bar
from jaxlin.interfaces.batchable import strengths_of, with_strengths
from jaxlin.interfaces.component import Component, Layout, Wrapper
from jaxlin.interfaces.estimator import Estimator
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.trainable import Driver
from jaxlin.problems.solution import Options, Solution
from jaxlin.wrappers.held_out import FoldResult, Judge, cleaned, entry, held_out


class _Batch(Module):
    """Models of one structure, each with as many strengths to try."""

    models: Component
    strengths: PyTree
    settings: np.ndarray
    """(models, strengths): which of the settings each is."""


def _stacked(trees: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: namespace(leaves).asarray(leaves), *trees)


def looseness(model: Any) -> Any:
    """A number that grows as a model's regularisation weakens."""
    if isinstance(model, Wrapper):
        return looseness(model.inner)
    own = vars(model)
    held = [vars(term).get("strength") for term in penalties.terms(own.get("penalty"))]
    box = [
        vars(term) for term in penalties.terms(own.get("penalty")) if type(term) is penalties.bounds
    ]
    held += [own.get("l2"), own.get("shrinkage"), *(each["lower"] for each in box)]
    freed = own.get("C"), [each["upper"] for each in box]
    xp = namespace(held, freed)

    def total(tree: PyTree) -> Any:
        return sum((xp.where(xp.isinf(a), 0, a).sum() for a in jax.tree.leaves(tree)), 0.0)

    return xp.where(xp.isinf(own.get("C", 0)).any(), np.inf, total(freed) - total(held))


def _batches(models: list[Component], given: Inputs) -> tuple[_Batch, ...]:
    chains: dict[Any, list[int]] = {}
    strengths = [strengths_of(model) for model in models]
    for index, model in enumerate(models):
        leaves, structure = jax.tree.flatten(with_strengths(model, None))
        values = tuple(id(a) if is_traced(a) else np.asarray(a).tobytes() for a in leaves)
        shapes = tuple(map(np.shape, leaves + jax.tree.leaves(strengths[index])))
        key = structure, jax.tree.structure(strengths[index]), shapes, values
        chains.setdefault(key, []).append(index)
    alike: dict[Any, list[tuple[Component, list[int]]]] = {}
    for (*form, _), chain in chains.items():
        if len(chain) > 1 and not is_traced(strengths):
            # Each fit starts from the one before, which works best as the regularisation weakens.
            chain.sort(key=lambda index: looseness(models[index]))
        core = with_strengths(given.bound(models[chain[0]]), None)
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


class _Validation(Estimator):
    """Its solution is that of the worst fit, and has every outcome as its details."""

    batches: tuple[_Batch, ...]
    folds: Folds
    judge: Judge
    finish: Callable[[PyTree, int], PyTree] | None = static()

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.AS_GIVEN

    def fit(self, data: Data, options: Options, start: PyTree, driver: Driver) -> Fitted:
        total = sum(batch.settings.size for batch in self.batches) * len(self.folds.train)
        data, outcomes = jax.device_put(cleaned(data, driver)), []
        with progress_bar(total, "fit", driver.progress) as bar, Ticker(bar, driver.progress):

            def finish(outcome: FoldResult, folds: np.ndarray) -> FoldResult:
                bar.update(outcome.status.size)
                if self.finish is None:
                    return outcome
                verdicts = [self.finish(entry(outcome.verdict, i), f) for i, f in enumerate(folds)]
                return outcome._replace(verdict=_stacked(verdicts))

            for batch in self.batches:
                tried = batch.models, batch.strengths, batch.settings.shape
                outcomes.append(
                    held_out(*tried, data, self.folds, self.judge, options, driver, finish)
                )
        order = np.argsort(np.concatenate([batch.settings.ravel() for batch in self.batches]))

        def by_setting(*leaves: Any) -> Any:
            flat = [a.swapaxes(1, 2).reshape(-1, a.shape[1], *a.shape[3:]) for a in leaves]
            return namespace(flat).concatenate(flat)[order]

        outcome: FoldResult = jax.tree.map(by_setting, *outcomes)
        each = outcome.error.ravel(), outcome.steps.ravel(), outcome.status.ravel()
        error, steps, status = entry(each, outcome.status.argmax())
        objective: Any = np.zeros((), data.X.dtype)
        solution = Solution(None, objective, error, steps, status, outcome.ill_conditioned.any())
        return Fitted(self, solution._replace(details=outcome), Predictor())


def validate(
    models: list[Component],
    given: Inputs,
    folds: Folds,
    judge: Judge,
    options: Options,
    progress: bool | None,
    finish: Callable[[PyTree, int], PyTree] | None = None,
) -> FoldResult:
    """Results of shape (models, folds).

    Args:
        finish: in a direct call, gives what to keep of one fold's verdicts on several models.
    """
    first = given.bound(models[0])
    model = _Validation(first, _batches(models, given), folds, judge, finish)
    return readable(fitted_to(model, given, options, None, progress, has_bar=True).solution.details)
