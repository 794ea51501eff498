"""What the estimators that choose their own penalty share: folds, paths and scorers."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import _raise_for_params, process_routing
from sklearn.utils.validation import _check_method_params

import jaxlin as jl
from jaxlin.data.room import Need
from jaxlin.sklearn._base import Rows, quietly, warn_of
from jaxlin.sklearn._linear import LinearAdapter


class Metadata(NamedTuple):
    for_splitter: dict[str, Any]
    for_scorer: dict[str, Any]


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray

    def training(self, rows: Rows) -> Rows:
        """Held-out rows get weight 0, so that every fold runs one program on one copy of `X`."""
        return rows.times(np.bincount(self.train, minlength=len(rows.y)))


class Path(NamedTuple):
    """Each field has one entry a strength."""

    w: np.ndarray
    b: np.ndarray
    steps: np.ndarray


class Searching(LinearAdapter):
    def _metadata(self, sample_weight: Any, params: dict[str, Any]) -> Metadata:
        _raise_for_params(params, self, "fit")
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if not get_config()["enable_metadata_routing"]:
            return Metadata({}, weights)
        routed = process_routing(self, "fit", **weights, **params)
        scorer = getattr(routed, "scorer", None)
        return Metadata(routed.splitter.split, {} if scorer is None else scorer.score)

    def _folds(self, X: Any, y: np.ndarray, metadata: Metadata) -> list[Fold]:
        splitter, every = check_cv(self.cv, y, classifier=is_classifier(self)), np.arange(len(y))
        splits = splitter.split(X, y, **metadata.for_splitter)
        # Groups, which some splitters need for their count, make fewer folds than rows.
        count = 1 if metadata.for_splitter else splitter.get_n_splits(X, y)
        Need(f"{count:,} folds of {len(y):,} rows", 8 * count * len(y), "use fewer").require()
        return [Fold(every[train], every[test]) for train, test in splits]

    def _path(self, model: Any, rows: Rows, strengths: np.ndarray) -> Path:
        settings = {"weights": rows.weights, **self._stopping()}
        fits = quietly(jl.path, model, rows.X, rows.y, strengths, **settings).fits
        warn_of(fits.status)
        return Path(*map(np.asarray, (*fits.params, fits.steps)))

    def _scores(
        self, scorer: Any, candidates: Any, X: Any, y: np.ndarray, fold: Fold, metadata: Metadata
    ) -> list[float]:
        """Of each fitted estimator on the rows that `fold` holds out."""
        params = _check_method_params(X, metadata.for_scorer, fold.test)
        X, y = X[fold.test], y[fold.test]
        return [scorer(candidate, X, y, **params) for candidate in candidates]
