"""The best of a grid of hyperparameters, by cross-validation."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlin._jax.devices import follows_data
from jaxlin._jax.module import Static, static
from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.host.fitting import fit_inputs
from jaxlin.host.result import Fit
from jaxlin.host.settings import read_options
from jaxlin.models.bare import as_model
from jaxlin.selection.compression import compressed, moments_suffice
from jaxlin.selection.cross_validation import Scores
from jaxlin.selection.scoring import read_metrics, scoring
from jaxlin.selection.splitting import read_with_folds
from jaxlin.selection.validation import looseness, validate
from jaxlin.tables import Table


class Search(Scores):
    """A pytree. Scores are (settings, folds), and the grid's last name varies fastest."""

    best: Fit
    """The setting that the rule chose, fitted to all rows."""
    index: Any
    """Which setting that is. By default, the first of those with the best mean."""
    one_se_index: Any
    """The most regularised setting whose mean is within one standard error of the best."""
    _grid: dict[str, Any]
    _names: tuple[str, ...] = static()

    @property
    def settings(self) -> dict[str, Any]:
        """For each name, its value in each setting."""
        grid = [self._grid[name] for name in self._names]
        grid = [np.fromiter(a.value, object) if isinstance(a, Static) else a for a in grid]
        places = np.indices([len(values) for values in grid]).reshape(len(grid), -1)
        return {
            name: values[at] for name, values, at in zip(self._names, grid, places, strict=True)
        }

    def _setting(self, index: Any) -> dict[str, Any]:
        if self._is_batch:
            return {name: jax.numpy.asarray(a)[index] for name, a in self.settings.items()}
        return {name: a[[index]].tolist()[0] for name, a in self.settings.items()}

    @property
    def values(self) -> dict[str, Any]:
        """The setting of `best`."""
        return self._setting(self.index)

    @property
    def one_se_values(self) -> dict[str, Any]:
        """The setting that the one-standard-error rule chooses."""
        return self._setting(self.one_se_index)

    @property
    def _is_batch(self) -> bool:
        return is_traced(self) or np.ndim(self.index) > 0

    @property
    def table(self) -> Table:
        columns = {
            name: [v if isinstance(v, float) else str(v) for v in values.tolist()]
            for name, values in self.settings.items()
        }
        columns |= {self.metric: self.mean, "deviation": self.scores.std(1)}
        columns["in training"] = self.train_scores.mean(1)
        columns |= {name: self[name].mean(1) for name in self.metrics[1:]}
        marked = {self.one_se_index: "one SE", self.index: "chosen"}
        marks = [marked.get(index, "") for index in range(len(self.mean))]
        return Table(f"Grid search on {self.scores.shape[1]} folds", marks, columns)


def _read_grid(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise TypeError("grid must be a dict from each hyperparameter's name to its values")
    for name, values in grid.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise ValueError(f"grid[{name!r}] must be a list of values, got {values!r}")
    concrete = {
        k: v if is_traced(v) or not hasattr(v, "dtype") else np.asarray(v) for k, v in grid.items()
    }
    return {name: list(values) for name, values in concrete.items()}


def _held(values: list[Any]) -> Any:
    numeric = all(isinstance(v, int | float | np.number | np.ndarray | jax.Array) for v in values)
    numeric = numeric and len(set(map(np.shape, values))) == 1
    return namespace(values).asarray(values) if numeric else Static(tuple(values))


@follows_data
def grid_search(
    build: Callable[..., Any],
    X: Any,
    y: Any,
    grid: Mapping[str, Any],
    folds: Any = 5,
    metric: Any = None,
    groups: Any = None,
    weights: Any = None,
    key: Any = None,
    *,
    rule: str = "best",
    stratify: bool = True,
    extras: dict[str, Any] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Search:
    """Cross-validates `build(**setting)` for each combination in `grid`, and refits the best.

    Settings that differ only in a penalty or `C` share their Gram or kernel matrix, and each starts
    from the one with the next stronger regularisation.

    Args:
        build: gives a model for one setting, as `jl.ridge` does.
        X: the features, (rows, features), in any form that `fit` takes.
        y: labels or values, one a row.
        grid: each hyperparameter's values, by name.
        folds: as for `cross_validate`.
        metric: as for `cross_validate`. Of several, the first decides.
        groups: each row's group, which stays within one fold.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        key: shuffles the folds; by default `jax.random.key(0)`.
        rule: `"best"` refits the setting of the best mean score. `"one_se"` refits the most
            regularised one whose mean is within one standard error, over the folds, of that score.
            Among settings with the same penalty and `C` it takes the first, so list the simplest
            first.
        stratify: whether a number of folds spreads each class evenly.
        extras: arrays with one entry a row, which reach the loss by keyword.
        progress: whether to show a progress bar; by default after two seconds.
        settings: those of `fit`, such as `tol`, `solver` and `memory`.

    Returns:
        The refit as `best`, its setting as `values`, and `scores` and `train_scores` of shape
        (settings, folds). It prints as a table.

    Raises:
        ValueError: if the metric is undefined on some fold of every setting.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> jl.grid_search(jl.ridge, X, y, {"l2": [0.01, 1.0]}, folds=2).values
        {'l2': 0.01}
    """
    if rule not in ("best", "one_se"):
        raise ValueError(f"rule must be 'best' or 'one_se', got {rule!r}")
    values = _read_grid(grid)
    combinations = itertools.product(*values.values())
    models = [as_model(build(**dict(zip(values, each, strict=True)))) for each in combinations]
    named, options = read_metrics(metric, models[0]), read_options(key=key, **settings)
    if any(model.traits.categorical != models[0].traits.categorical for model in models):
        raise ValueError("the settings must agree on one_hot and its columns: search each apart")
    others = [*named.values(), *(model.traits for model in models[1:])]
    rows, memory = (X, y, weights, extras, groups), settings.get("memory")
    given, split = read_with_folds(
        models[0], rows, folds, key, stratify, memory=memory, others=others
    )
    few = given.is_direct and options.solver is None and moments_suffice(models, named)
    searched, split = compressed(given, split) if few else (given, split)
    judge, finish = scoring(named, searched, split, ())
    outcome = validate(models, searched, split, judge, options, progress, finish)
    scores, xp = outcome.verdict.scores, namespace(outcome)
    name, deciding = next(iter(named.items()))
    merit = scores[:, :, 0, 1].mean(1) * (1 if deciding.greater_is_better else -1)
    if not is_traced(merit) and np.isnan(merit).all():
        raise ValueError(f"{name} is undefined on some fold, as when it lacks a class: use fewer")
    index = xp.where(xp.isnan(merit), -np.inf, merit).argmax()
    tested = xp.asarray(scores)[index, :, 0, 1]
    stderr = tested.std() / max(len(tested) - 1, 1) ** 0.5
    loose = namespace(models).stack([looseness(model) for model in models])
    one_se = xp.where(merit >= merit[index] - stderr, xp.minimum(loose, 1e30), np.inf).argmin()
    index = index if rule == "best" else one_se
    best = fit_inputs(_chosen(models, index), given, options, None, progress)
    held = {name: _held(each) for name, each in values.items()}
    return Search(scores, outcome.status, tuple(named), best, index, one_se, held, tuple(values))


def _chosen(models: list[Any], index: Any) -> Any:
    if not is_traced(index):
        return models[index]
    if len({jax.tree.structure(model) for model in models}) > 1:
        raise TypeError("under a transformation, the settings may differ only in their numbers")
    return jax.tree.map(lambda *leaves: jax.numpy.asarray(leaves)[index], *models)
