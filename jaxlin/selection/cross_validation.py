"""One model's scores on the rows held out of each fold."""

from typing import Any

import numpy as np

from jaxlin._jax.devices import follows_data
from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import Numbers, is_traced, namespace
from jaxlin.data.rows import per_row
from jaxlin.host.settings import read_options
from jaxlin.models.bare import as_model
from jaxlin.problems.solution import Status
from jaxlin.reading.labels import Classes, to_labels
from jaxlin.selection.scoring import read_metrics, scoring
from jaxlin.selection.splitting import read_with_folds
from jaxlin.selection.validation import validate
from jaxlin.tables import Table


class Scores(Module):
    """Scores whose last axis is the folds, by the first metric. `result[name]` gives another's."""

    _scores: Numbers
    """(..., folds, metrics, 2)"""
    status: Numbers
    """The `Status` code of each fit."""
    metrics: tuple[str, ...] = static()

    @property
    def metric(self) -> str:
        return self.metrics[0]

    @property
    def scores(self) -> Any:
        return self._scores[..., 0, 1]

    @property
    def train_scores(self) -> Any:
        return self._scores[..., 0, 0]

    @property
    def mean(self) -> Any:
        return self.scores.mean(-1)

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED

    def __getitem__(self, metric: str) -> Any:
        if metric not in self.metrics:
            raise KeyError(f"{metric!r} is not among the metrics, which are {self.metrics}")
        return self._scores[..., self.metrics.index(metric), 1]

    @property
    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(traced or batched)" if self._is_batch else repr(self.table)

    def _repr_html_(self) -> str | None:
        return None if self._is_batch else self.table._repr_html_()

    @property
    def _is_batch(self) -> bool:
        return is_traced(self)


class CrossValidation(Scores):
    """A pytree. Arrays by row are NaN, or outside the classes, for a row that no fold tests."""

    out_of_fold: Numbers
    """Each row's `decision_function`, from the last fold that tests on it."""
    _predictions: Numbers
    _classes: Classes | None
    folds: Numbers
    """That fold, or -1."""

    @property
    def predictions(self) -> Any:
        """Each row's `predict` with its extras, from that fold."""
        classes = self._classes
        return (
            self._predictions if classes is None else to_labels(self._predictions, classes.values)
        )

    @property
    def _is_batch(self) -> bool:
        return is_traced(self) or np.ndim(self.status) > 1

    @property
    def table(self) -> Table:
        train, test = np.asarray(self._scores).T
        columns = {"mean": test.mean(1), "deviation": test.std(1), "in training": train.mean(1)}
        return Table(f"Cross-validation on {len(self.status)} folds", self.metrics, columns)


@follows_data
def cross_validate(
    model: Any,
    X: Any,
    y: Any,
    folds: Any = 5,
    metric: Any = None,
    groups: Any = None,
    weights: Any = None,
    key: Any = None,
    *,
    stratify: bool = True,
    extras: dict[str, Any] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> CrossValidation:
    """Fits `model` without each fold, and measures it on that fold. The folds run as one batch.

    Args:
        model: anything that `fit` takes.
        X: the features, (rows, features), in any form that `fit` takes.
        y: labels or values, one a row.
        folds: how many, shuffled by `key`; each row's fold; (train, test) pairs of row indices; or
            a scikit-learn splitter.
        metric: a function of `(y_true, prediction)`, the name of one in `jaxlin.metrics`, or a list
            or dict of them. By default `accuracy` or, for a real target, the one that suits the
            loss.
        groups: each row's group, which stays within one fold, and within one of any inner folds.
        weights: row weights, in training and in the metrics.
        key: shuffles the folds; by default `jax.random.key(0)`.
        stratify: whether a number of folds spreads each class evenly.
        extras: arrays with one entry a row, which reach the loss by keyword.
        progress: whether to show a progress bar; by default after two seconds.
        settings: those of `fit`, such as `tol`, `solver` and `memory`.

    Returns:
        `scores` and `train_scores` of shape (folds,), their `mean`, and `out_of_fold` scores and
        `predictions` for each row. It prints as a table.

    Raises:
        ValueError: if a fold has no rows to test on, or would train without some class.

    Example:
        >>> result = jl.cross_validate(jl.ridge(1e-9), [[0], [1], [2], [3]], [1, 3, 5, 7], folds=2)
        >>> result.predictions.round(2)
        array([1., 3., 5., 7.])
    """
    model = as_model(model)
    named, options = read_metrics(metric, model), read_options(key=key, **settings)
    rows, memory = (X, y, weights, extras, groups), settings.get("memory")
    given, split = read_with_folds(
        model, rows, folds, key, stratify, memory=memory, others=[*named.values()]
    )
    judge, finish = scoring(named, given, split, ("score", "expected"))
    outcome = validate([model], given, split, judge, options, progress, finish)
    xp, every = namespace(outcome, split), np.arange(len(given.data))
    tested = split.test.astype(bool) & (True if given.used is None else given.used[None])
    fold = xp.where(tested, np.arange(len(tested))[:, None], -1).max(0)

    def own(need: str) -> Any:
        values = xp.asarray(outcome.verdict.outputs[need])[0, fold, every]
        return xp.where(
            per_row(fold >= 0, values), values, -1 if values.dtype.kind == "i" else np.nan
        )

    classes = None if given.classes is None else Classes(given.classes)
    scores = outcome.verdict.scores[0], outcome.status[0], tuple(named)
    return CrossValidation(*scores, own("score"), own("expected"), classes, fold)
