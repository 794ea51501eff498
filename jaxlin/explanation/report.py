"""What `summary` gives: coefficients, and the tests and intervals of their covariance."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import losses
from jaxlin._jax.float64 import x64
from jaxlin.data.offsets import with_offset
from jaxlin.data.sparse import dense
from jaxlin.explanation.inference import PseudoInverse
from jaxlin.explanation.sandwich import design_matrix, score_covariances
from jaxlin.explanation.units import Units
from jaxlin.host.extras import NewExtras
from jaxlin.host.result import Fit
from jaxlin.reading.weights import read_weights
from jaxlin.steps.one_hot import OneHot
from jaxlin.tables import Table


class Sampling(NamedTuple):
    """The distribution of the flattened `theta`, for the design about `centre`."""

    centre: np.ndarray
    covariance: np.ndarray
    inverse: PseudoInverse
    contrasts: np.ndarray
    """From that to the flattened coefficients."""
    freedom: float
    """Of the t distribution; infinite for the normal."""
    level: float
    clusters: int
    least: float
    """As a share of `inverse`. Less variance means that each cluster's residuals must cancel."""

    @property
    def law(self) -> Any:
        from scipy import stats

        return stats.t(self.freedom) if self.freedom < np.inf else stats.norm()

    def around(self, estimate: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The lower and upper limits, along a last axis."""
        reach = self.law.isf((1 - self.level) / 2) * np.sqrt(abs(variance))
        return np.stack([estimate - reach, estimate + reach], -1)


class Wald(NamedTuple):
    statistic: float
    """Chi-squared or, where the intervals use the t distribution, F."""
    df: int
    p_value: float


@dataclass(repr=False, eq=False)
class Summary:
    """Arrays have the intercept first. Past two classes they have a column for each class but the
    first, against which it is compared. What the data cannot determine has NaN errors.
    """

    fit: Fit
    _units: Units
    names: list[str]
    coef: np.ndarray
    mean_row: np.ndarray
    statistics: dict[str, float] = field(default_factory=dict)
    """Those that apply of `rows`, `r_squared`, `deviance`, `dispersion` and `aic`."""
    refusal: str | None = None
    """Why there are no standard errors, if there are none."""
    method: str = ""
    _inference: dict[str, np.ndarray] = field(default_factory=dict)
    _found: Sampling | None = None

    @property
    def _sampling(self) -> Sampling:
        if self._found is None:
            raise ValueError(f"there are no standard errors or p-values: {self.refusal}")
        return self._found

    def _inferred(self, name: str) -> np.ndarray:
        _ = self._sampling
        return self._inference[name].reshape(self.coef.shape)

    @property
    def covariance(self) -> np.ndarray:
        """Of `coef.ravel()`."""
        contrasts, known = self._sampling.contrasts, ~np.isnan(self.stderr.ravel())
        whole = contrasts @ self._sampling.covariance @ contrasts.T
        return np.where(known & known[:, None], whole, np.nan)

    @property
    def stderr(self) -> np.ndarray:
        return self._inferred("stderr")

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided, against a coefficient of 0."""
        return self._inferred("p-value")

    @property
    def interval(self) -> np.ndarray:
        """The lower and upper confidence limits, along a last axis."""
        return np.stack([self._inferred("lower"), self._inferred("upper")], axis=-1)

    @property
    def odds_ratio(self) -> np.ndarray:
        if not losses.declared(self.fit.fitted_model.traits.loss).is_log_odds:
            raise AttributeError("only a logistic fit has odds ratios")
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    def contributions(self, row: Any) -> Table:
        """`w * (row - mean row)` by feature, after the mean row's score: they sum to the row's."""
        w, b = self._units.params
        if hasattr(row, "index") and hasattr(row, "to_frame"):
            row = row.to_frame().T
        rows = row if hasattr(row, "columns") else [np.ravel(row)]
        with x64():
            values = np.ravel(dense(jax.device_put(self._units.columns(self._units.read(rows)))))
        parts = np.concatenate([[self.mean_row @ w + b], (w.T * (values - self.mean_row)).T])
        titles = ["contribution"] if w.ndim == 1 else map(str, self.fit.classes)
        columns = dict(zip(titles, np.atleast_2d(parts.T), strict=True))
        names = ["mean row", *self.names[-len(w) :]]
        return Table("Contributions to the score", names, {"value": [np.nan, *values], **columns})

    def wald(self, *columns: Any) -> Wald:
        """Tests that the coefficients of these columns are all 0.

        Args:
            columns: names or positions. A categorical column stands for all its levels, and a
                column with splines for all of them.

        Returns:
            The `statistic`, its degrees of freedom `df`, and the `p_value`. Where columns are
            collinear, it tests those combinations of them that the data determine. It is NaN if the
            clusters are no more than the coefficients.
        """
        from scipy import linalg, stats

        sampling, naming = self._sampling, self._units.naming
        asked = [
            each for one in columns for each in (one if isinstance(one, list | tuple) else [one])
        ]
        if not asked:
            raise TypeError("name the columns to test, as in wald('region')")
        first = len(self.names) - len(naming.names)
        places = {first + j for column in asked for j in naming.find(column)}
        chosen = np.arange(self.coef.size).reshape(len(self.coef), -1)[sorted(places)].ravel()
        contrasts = sampling.contrasts[chosen]
        sizes = np.sqrt(((contrasts @ sampling.inverse.matrix) * contrasts).sum(1))
        tests = np.diag(1 / np.where(sizes > 0, sizes, np.inf))[sizes > 0]
        undecided = tests @ sampling.inverse.undecided(contrasts)
        if (undecided := undecided[:, undecided.any(0)]).size:
            tests = linalg.null_space((undecided / abs(undecided).max(0)).T, 1e-8).T @ tests
        spread = tests @ contrasts @ sampling.covariance @ (tests @ contrasts).T
        values, vectors = np.linalg.eigh(spread)
        kept = values > max(1e-11 * values.max(initial=0), sampling.least)
        if not kept.any() or (sampling.clusters and len(kept) >= sampling.clusters):
            return Wald(np.nan, 0, np.nan)
        apart = (tests @ self.coef.ravel()[chosen]) @ vectors[:, kept]
        statistic, df = float((apart**2 / values[kept]).sum()), int(kept.sum())
        if sampling.freedom == np.inf:
            return Wald(statistic, df, float(stats.chi2.sf(statistic, df)))
        return Wald(statistic / df, df, float(stats.f.sf(statistic / df, df, sampling.freedom)))

    @property
    def terms(self) -> Table:
        """A Wald test for each column of `X`, with all the coefficients that stand for it."""
        names = list(dict.fromkeys(self._units.naming.origins))
        statistic, df, p_value = map(np.array, zip(*map(self.wald, names), strict=True))
        title = "chi-squared" if self._sampling.freedom == np.inf else "F"
        return Table("Wald tests", names, {title: statistic, "df": df, "p-value": p_value})

    def _scores(self, numbers: Any, offset: Any) -> tuple[np.ndarray, np.ndarray]:
        """(rows, scores), and their covariances, which are NaN where the data cannot tell."""
        sampling, (w, b) = self._found, self._units.own_params
        intercept = len(self.names) > len(self._units.naming.names)
        centre = np.zeros(len(w)) if sampling is None else sampling.centre
        Z = design_matrix(self._units.features(numbers), centre, intercept)
        theta = np.concatenate([w, [b + centre @ w]]) if intercept else w
        scores = with_offset(Z @ theta, None if offset is None else np.asarray(offset))
        scores, count = scores.reshape(len(scores), -1), theta[0].size
        if sampling is None:
            return scores, np.full((len(scores), count, count), np.nan)
        covariances = score_covariances(Z, sampling.covariance)
        null = sampling.inverse.null.reshape(len(theta), count, sampling.inverse.null.shape[1])
        # A shift of all of a softmax's scores changes no probability.
        apart = null[:, 1:] - null[:, :1] if count > 1 else null
        apart = np.where(abs(apart) > 1e-6 * abs(null).max(1, keepdims=True), apart, 0)
        flat = apart.reshape(len(theta), apart[0].size)
        covariances[~sampling.inverse._replace(null=flat).determines(Z)] = np.nan
        return scores, covariances

    def _mean_and_limits(self, numbers: Any, offset: Any = None) -> np.ndarray:
        """The prediction, and then its limits, along a last axis. With no errors, those are NaN."""
        from scipy.special import expit, softmax

        scores, covariances = self._scores(numbers, offset)
        around = self._found.around if self._found else lambda a, _: np.full((*a.shape, 2), np.nan)
        if scores.shape[1] > 1:
            # For each class, by the delta method on its log-odds against all the others.
            own = np.eye(scores.shape[1])
            slopes = own - softmax(np.where(own, -np.inf, scores[:, None]), 2)
            variance = np.einsum("nka,nab,nkb->nk", slopes, covariances, slopes)
            chances = softmax(scores, 1)
            with np.errstate(divide="ignore"):
                odds = np.log(chances) - np.log(chances @ (1 - own))
            return np.concatenate([chances[..., None], expit(around(odds, variance))], -1)
        limits = around(scores[:, 0], covariances[:, 0, 0])
        model: Any = self.fit.fitted_model.parts[-1]
        with x64(), np.errstate(over="ignore"):
            linked = np.asarray(model.link(np.column_stack([scores, limits]).ravel()))
        linked = (linked[:, 1] if model.target.has_classes else linked).reshape(-1, 3)
        return np.column_stack([linked[:, 0], np.sort(linked[:, 1:])])

    def mean_interval(self, X: Any, *, extras: dict[str, Any] | None = None) -> np.ndarray:
        """Confidence limits for what `predict` gives or, for a classifier, `predict_proba`.

        Args:
            X: any rows, with the columns of training.
            extras: those of these rows, as for `predict`.

        Returns:
            (n, 2): the link of the score's limits. For two classes they are of the second; for
            more, (n, K, 2). They are NaN for a row that collinear columns leave undetermined.
        """
        own, _ = NewExtras.read(self.fit.fitted_model, X, extras), self._sampling
        return own.sized(self._mean_and_limits(self._units.read(X), own.offset)[..., 1:])

    def prediction_interval(
        self, X: Any, *, weights: Any = None, extras: dict[str, Any] | None = None
    ) -> np.ndarray:
        """Limits for a new `y` at each row, for least squares with normal errors.

        Args:
            X: any rows, with the columns of training.
            weights: the precisions of the new values, on the scale of those in training.
            extras: those of these rows, as for `predict`.

        Returns:
            (n, 2): the lower and the upper limit.
        """
        if not losses.declared(self.fit.fitted_model.traits.loss).is_squared:
            raise TypeError("prediction intervals are for least squares: use mean_interval")
        sampling, numbers = self._sampling, self._units.read(X)
        own = NewExtras.read(self.fit.fitted_model, X, extras)
        scores, covariances = self._scores(numbers, own.offset)
        precisions = read_weights(weights, len(scores), "X").values
        with np.errstate(divide="ignore"):
            noise = self.statistics["dispersion"] / np.asarray(1 if weights is None else precisions)
        return sampling.around(scores[:, 0], covariances[:, 0, 0] + noise)

    @property
    def baselines(self) -> list[str]:
        """The categories that `drop_first` left out, against which the others are compared."""
        first = self.fit.fitted_model.parts[0]
        return first.baselines(self._units.naming.given) if isinstance(first, OneHot) else []

    @property
    def table(self) -> Table:
        names = self.names
        columns = {"coef": self.coef, **self._inference}
        if hasattr(self, "odds_ratio"):
            unknown = False if self.refusal else np.isnan(self.stderr)
            columns["odds ratio"] = np.where(unknown, np.nan, self.odds_ratio)
        columns = {
            name: np.reshape(values, self.coef.shape).T.ravel() for name, values in columns.items()
        }
        notes = [", ".join(f"{name} {value:.7g}" for name, value in self.statistics.items())]
        notes += [
            f"No standard errors or p-values: {self.refusal}." if self.refusal else self.method
        ]
        if self.fit.classes is not None:
            first, *others = self.fit.classes
            names = (
                [f"{c}: {name}" for c in others for name in names] if self.coef.ndim > 1 else names
            )
            notes += [
                f"Scores are for {others[0] if len(others) == 1 else 'each class'} against {first}."
            ]
        if self.baselines:
            notes += [f"Baselines: {', '.join(self.baselines)}."]
        if not self.refusal and np.isnan(self.stderr).any():
            notes += ["- marks what cannot be estimated: columns are collinear, or separate rows."]
        return Table(repr(self.fit.fitted_model), names, columns, notes)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()
