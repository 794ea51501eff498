"""Deviances, default metrics, the one-standard-error rule, folds in time, and leaving one out."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics as theirs
from sklearn.model_selection import TimeSeriesSplit

import jaxlin as jl
from jaxlin import losses, metrics, penalties
from tests.helpers import problem, variants

X, REAL = problem("real")
MEANS = np.exp(X[:, 0] / 2)
COUNTS, WEIGHTS = np.random.default_rng(0).poisson(MEANS), np.arange(90) % 3 + 0.0


@pytest.mark.parametrize(
    ("ours", "reference", "y"),
    [
        (metrics.poisson_deviance, theirs.mean_poisson_deviance, COUNTS),
        (metrics.gamma_deviance, theirs.mean_gamma_deviance, abs(REAL)),
        (partial(metrics.pinball, q=0.8), partial(theirs.mean_pinball_loss, alpha=0.8), REAL),
        *(
            (
                partial(metrics.tweedie_deviance, power=p),
                partial(theirs.mean_tweedie_deviance, power=p),
                y,
            )
            for p, y in [(1.3, COUNTS), (3, abs(REAL)), (-1, REAL), (0, REAL)]
        ),
    ],
)
def test_metrics_agree_with_scikit_learn(ours, reference, y):
    expected = reference(y, MEANS, sample_weight=WEIGHTS)
    assert_allclose(ours(y, MEANS, WEIGHTS), expected, rtol=1e-12)
    assert_allclose(jax.jit(ours)(y, MEANS, WEIGHTS), expected, rtol=1e-5)


def test_the_binomial_deviance_is_twice_a_log_likelihood_ratio():
    trials = COUNTS + 2
    saturated, own = (stats.binom.logpmf(COUNTS, trials, p) for p in (COUNTS / trials, 0.3))
    found = metrics.binomial_deviance(COUNTS, 0.3 * trials, WEIGHTS, trials=trials)
    assert_allclose(found, 2 * np.average(saturated - own, weights=WEIGHTS))


def test_a_value_outside_a_deviances_domain_is_named():
    with pytest.raises(ValueError, match="row 2"):
        metrics.poisson_deviance([-1, 1, -1], [1, 1, 1], [0, 1, 1])


@pytest.mark.parametrize(
    ("loss", "metric"),
    variants(
        (losses.poisson(), metrics.poisson_deviance),
        (losses.quantile(0.8), partial(metrics.pinball, q=0.8)),
        (losses.tweedie(1.2), partial(metrics.tweedie_deviance, power=1.2)),
        (losses.negative_binomial(), metrics.poisson_deviance),
    ),
)
def test_the_default_metric_suits_the_loss(loss, metric):
    found = jl.cross_validate(jl.linear_model(loss, penalties.l2(0.1)), X, COUNTS, 2)
    tested = found.folds == 0
    assert_allclose(found.scores[0], metric(COUNTS[tested], found.predictions[tested]))


def test_the_one_standard_error_rule_takes_the_strongest_penalty_within_reach():
    grid = np.random.default_rng(0).permutation(np.geomspace(1e-3, 3, 12))
    plain, ruled = (
        jl.grid_search(jl.ridge, X, REAL, {"l2": grid}, rule=r) for r in ("best", "one_se")
    )
    expected = grid[plain.mean <= plain.mean.min() + stats.sem(plain.scores[plain.index])].max()
    assert plain.one_se_values == ruled.values == {"l2": expected} != plain.values
    assert_allclose(ruled.best.params.w, jl.fit(jl.ridge(expected), X, REAL).params.w)


def test_folds_in_time_are_scikit_learns_and_keep_a_day_together():
    for ours, reference in zip(
        jl.time_folds(4, gap=3).split(X), TimeSeriesSplit(4, gap=3).split(X), strict=True
    ):
        assert_array_equal(np.concatenate(ours), np.concatenate(reference))
    days = pd.Series(pd.to_datetime(np.random.default_rng(0).integers(0, 12, 90), unit="D"))
    found = jl.cross_validate(jl.ridge(0.1), X, REAL, jl.time_folds(3, days))
    by_day = pd.Series(found.folds).groupby(days)
    assert (by_day.nunique() == 1).all() and by_day.first().is_monotonic_increasing
    assert set(found.folds) == {-1, 0, 1, 2}


def refitted(model, X, y, weights, rows=range(6)):
    def without(row):
        less = np.where(np.arange(len(X)) == row, np.maximum(weights - 1, 0), weights)
        return jl.fit(model, X, y, weights=less, tol=1e-10).decision_function(X[row : row + 1])[0]

    return np.array([*map(without, rows)])


EXACT = {
    "ridge": (jl.ridge(0.3), problem("targets")),
    "wide ridge": (jl.ridge(0.3), problem("real", 30, 50)),
    "kernel ridge": (jl.kernel_ridge(jl.kernels.rbf(0.2), 0.01), problem("real")),
}


@pytest.mark.parametrize("name", variants(*EXACT))
@pytest.mark.parametrize("is_weighted", [False, True])
def test_leaving_one_out_is_exact_for_ridge(name, is_weighted):
    model, (X, y) = EXACT[name]
    weights = np.resize([0.4, 1, 2.5, 0], len(X)) if is_weighted else None
    found = jl.leave_one_out(jl.fit(model, X, y, weights=weights, tol=1e-10), X, y, weights=weights)
    assert_allclose(
        found[:6], refitted(model, X, y, weights if is_weighted else np.ones(len(X))), atol=1e-7
    )


def test_leaving_one_out_is_exact_with_a_strength_for_each_feature():
    model, (X, y) = jl.ridge(np.array([0.3, 0, 2, 1])), problem("real")
    found = jl.leave_one_out(jl.fit(model, X + 50, y), X + 50, y)
    assert_allclose(found[:6], refitted(model, X, y, np.ones(len(X))), atol=1e-7)


NEAR = {
    "logistic": (jl.logistic(l2=0.02), problem(2, 200)),
    "softmax": (jl.logistic(l2=0.02), problem(3, 200)),
    "lasso": (jl.lasso(0.1), problem("real", 200, 12)),
    "wide L1": (jl.logistic(l1=0.09), problem(2, 120, 150)),
    "wide logistic": (jl.logistic(l2=0.5), problem(2, 60, 100)),
}


@pytest.mark.parametrize("name", variants(*NEAR))
def test_one_newton_step_goes_most_of_the_way(name):
    model, (X, y) = NEAR[name]
    fit, exact = jl.fit(model, X, y), refitted(model, X, y, np.ones(len(X)))
    found, plain = jl.leave_one_out(fit, X, y)[:6], fit.decision_function(X[:6])
    errors = [
        a - (a.mean(1, keepdims=True) if a.ndim > 1 else 0) for a in (found - exact, plain - exact)
    ]
    assert np.median(abs(errors[0])) < 0.1 * np.median(abs(errors[1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda a: jl.logistic(l1=a / 20, l2=a / 10),
        lambda a: jl.kernel_ridge(jl.kernels.rbf(a), a / 50),
    ],
)
def test_leaving_one_out_has_a_gradient(build):
    y = (REAL > 0) + 0.0

    def score(a):
        return (jl.leave_one_out(jl.fit(build(a), X, y, tol=1e-11), X, y) ** 2).mean()

    with jax.enable_x64(True):
        assert_allclose(jax.grad(score)(0.5), (score(0.50001) - score(0.49999)) / 2e-5, rtol=1e-5)


@pytest.mark.slow
def test_tune_descends_the_left_out_loss():
    X, y = problem("real", 40, 25)
    tuned, curve = jl.tune(jl.ridge, X, y, start={"l2": 1.0}, folds="loo"), jl.ridge_loo(X, y)
    assert_allclose(2 * tuned.losses.min(), curve.mse.min(), rtol=1e-2)


def test_times_in_another_order_than_the_rows_are_refused():
    frame, times = pd.DataFrame(MEANS), pd.Series(np.arange(90))[::-1]
    with pytest.raises(ValueError, match="times has the index of X in another order"):
        jl.cross_validate(jl.ridge(1.0), frame, REAL, folds=jl.time_folds(2, times))
