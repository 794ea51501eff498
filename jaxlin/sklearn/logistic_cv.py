"""Logistic regression that chooses its penalty."""

import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import get_scorer

from jaxlin._jax.functions import signature
from jaxlin.sklearn._base import SOLVER, Rows, validating_parameters
from jaxlin.sklearn._folds import Fold, Metadata, Searching
from jaxlin.sklearn.logistic import LogisticFitting, LogisticRegression


def _reciprocal(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.divide(1.0, values)


class _Fitted:
    """Turns a property that scikit-learn 1.10 makes read-only back into a plain attribute."""

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError("this attribute is set by fit")


class LogisticRegressionCV(LogisticFitting, Searching, linear_model.LogisticRegressionCV):
    """scikit-learn's `LogisticRegressionCV`, fitted by `jaxlin.path`."""

    C_: Any = _Fitted()
    Cs_: Any = _Fitted()
    coefs_paths_: Any
    scores_: Any

    def _grid(self) -> np.ndarray:
        """The values of `alpha` if that is the parameter in use, and otherwise of `C`."""
        given, top = (self.alphas, -4) if self._uses_alpha("alphas", "Cs") else (self.Cs, 4)
        if isinstance(given, Integral):
            return np.logspace(-top, top, int(given))
        return np.asarray(given, float)

    def _ratios(self) -> list[float] | None:
        given = None if isinstance(self.l1_ratios, str) else self.l1_ratios
        return None if given is None else [self._l1_ratio(ratio) for ratio in given]

    def _fold_scorer(self) -> Any:
        """Knows every class, which a held-out fold may lack."""
        scorer = copy.copy(get_scorer(self._chosen("scoring") or "accuracy"))
        metric = getattr(scorer, "_score_func", None)
        if metric is not None:
            known = {"labels": self.classes_, "pos_label": self.classes_[-1]}
            taken = signature(metric).parameters
            if "labels" in taken:
                names = ["labels", "pos_label"] if len(self.classes_) == 2 else ["labels"]
                scorer._kwargs = {n: known[n] for n in names if n in taken} | scorer._kwargs
        return scorer

    def _candidate(self, w: np.ndarray, b: np.ndarray) -> LogisticRegression:
        candidate = LogisticRegression()
        candidate.classes_ = self.classes_
        candidate._keep(w.T, b, w.dtype)
        return candidate

    def _search(
        self, rows: Rows, fold: Fold, l1_ratio: float, alphas: np.ndarray, metadata: Metadata
    ) -> tuple[Any, Any, Any]:
        """For each alpha: the score, the coefficients with the intercept last, and the steps."""
        training = fold.training(rows)
        path = self._path(self._logistic(1.0, l1_ratio), training, alphas / training.total)
        candidates = [self._candidate(w, b) for w, b, _ in zip(*path, strict=True)]
        labels = self.classes_[rows.y]
        scores = self._scores(self._fold_scorer(), candidates, rows.X, labels, fold, metadata)
        return scores, [np.c_[each.coef_, each.intercept_] for each in candidates], path.steps

    @validating_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Scores each penalty on held-out rows, and fits all rows with the best."""
        self._require_free_intercept()
        metadata = self._metadata(sample_weight, params)
        rows = self._class_weighted(self._read_classes(X, y, sample_weight))
        if hasattr(self, "alphas") and self._chosen("scoring") is None:
            # Since scikit-learn 1.10, the default accuracy counts the class weights too.
            metadata = metadata._replace(for_scorer={"sample_weight": rows.weights})
        grid, by_alpha = self._grid(), self._uses_alpha("alphas", "Cs")
        alphas = grid if by_alpha else _reciprocal(grid)
        ratios = np.array(self._ratios() or [self._l1_ratio(None)])
        folds = self._folds(rows.X, rows.y, metadata)
        found = [self._search(rows, f, ratio, alphas, metadata) for f in folds for ratio in ratios]
        # Each is (folds, ratios, alphas, ...).
        scores, paths, steps = (
            np.reshape(part, (len(folds), len(ratios), *np.shape(part[0])))
            for part in zip(*found, strict=True)
        )

        # A tie goes to the earlier alpha, and then to the earlier ratio.
        ranked = scores.sum(0, keepdims=True) if self.refit else scores
        alpha, ratio = np.divmod(
            ranked.swapaxes(1, 2).reshape(len(ranked), -1).argmax(1), len(ratios)
        )
        best, self.l1_ratio_ = float(grid[alpha].mean()), float(ratios[ratio].mean())
        self.alpha_, self.C_ = (best, _reciprocal(best))[:: 1 if by_alpha else -1]
        self.alphas_, self.Cs_ = alphas, _reciprocal(grid) if by_alpha else grid
        if self.refit:
            self._fit_logistic(rows, self.alpha_, self.l1_ratio_)
        else:
            mean = paths[np.arange(len(folds)), ratio, alpha].mean(0)
            self._keep(mean[:, :-1], mean[:, -1], rows.X.dtype)

        self.coefs_paths_ = paths if self.fit_intercept else paths[..., :-1]
        self.l1_ratios_, self.scores_, self.n_iter_ = ratios, scores, steps
        self.solver_ = SOLVER
        if self.use_legacy_attributes in (True, "warn"):
            self._use_legacy_layout()
        return self

    def _use_legacy_layout(self) -> None:
        """scikit-learn 1.9's default: an entry for each class, with the ratios after the Cs."""
        labels = self.classes_[-len(self.coef_) :]

        def arranged(table: np.ndarray) -> np.ndarray:
            return table[:, 0] if self._ratios() is None else table.swapaxes(1, 2)

        paths = np.moveaxis(self.coefs_paths_, 3, 0)
        self.coefs_paths_ = dict(zip(labels, map(arranged, paths), strict=True))
        self.scores_ = dict.fromkeys(labels, arranged(self.scores_))
        self.n_iter_ = arranged(self.n_iter_)[None]
        for name in ("C_", "alpha_", "l1_ratio_"):
            setattr(self, name, np.full(len(labels), getattr(self, name)))
