"""Samplers, EasyEnsemble and moved thresholds."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

import jaxlin as jl
from tests.helpers import problem

X = problem(2, 400)[0]
Y = X[:, 0] + np.random.default_rng(1).normal(size=400) > 1.8
THREE = np.where(Y, "rare", np.where(X[:, 1] > 0.7, "some", "most"))
LOGISTIC = jl.logistic()


@pytest.mark.parametrize("sampler", [jl.undersample, jl.oversample, jl.smote])
@pytest.mark.parametrize("ratio", [1, 0.5])
def test_a_sampler_reaches_its_ratio_and_ignores_rows_of_weight_zero(sampler, ratio):
    found = jl.resample(sampler(ratio=ratio), X, THREE)
    totals = [found.weights[found.y == label].sum() for label in np.unique(THREE)]
    assert abs(min(totals) - ratio * max(totals)) <= 0.5
    junk = np.insert(X, [0, 7], np.nan, 0), np.insert(THREE, [0, 7], "rare")
    padded = jl.resample(sampler(ratio=ratio), *junk, weights=np.isfinite(junk[0][:, 0]))
    assert_allclose(padded.X, found.X)
    other = jl.resample(sampler(ratio=ratio), X, THREE, key=jax.random.key(1))
    assert not np.array_equal(other.X.T @ other.weights, found.X.T @ found.weights)


@pytest.mark.parametrize("few", [1, 3, 40])
def test_smote_lies_between_near_rows_of_the_class_and_keeps_categories(few):
    rows, y = np.column_stack([X, np.eye(3)[np.arange(400) % 3] * 0.3]), np.arange(400) < few
    made = jl.resample(jl.smote(5), rows, y).X[400:]
    assert len(made) == 400 - 2 * few
    assert_array_equal(np.sort(made[:, 4:]), [[0, 0, 0.3]] * len(made))
    near = NearestNeighbors(n_neighbors=min(6, few)).fit(rows[y]).kneighbors(rows[y])[1]
    start, along = X[:few, None], X[near] - X[:few, None]
    offset = made[:, None, None, :4] - start
    share = ((offset * along).sum(-1) / ((along**2).sum(-1) + 1e-300)).clip(0, 1)
    on_segment = (np.linalg.norm(offset - share[..., None] * along, axis=-1) < 1e-9).any(2)
    assert on_segment.any(1).all() and on_segment.sum(0).min() >= len(made) // few


@pytest.mark.slow
def test_easy_ensemble_averages_fits_to_balanced_samples():
    fit = jl.fit(jl.easy_ensemble(jl.lda(), 8), X, Y)
    assert fit.converged and np.ptp(fit.params.w[:, 0, 0]) > 0
    # With equal priors, the scores of LDA are opposite at the two class means.
    middle = (X[Y].mean(0) + X[~Y].mean(0)) / 2
    assert (
        abs(fit.decision_function(middle[None]))
        < 0.2
        < abs(jl.fit(jl.lda(), X, Y).decision_function(middle[None]))
    )
    linear = jl.fit(jl.easy_ensemble(LOGISTIC, 8), X, Y)
    assert_allclose(linear.decision_function(X), (X @ linear.params.w.T + linear.params.b).mean(1))


def test_a_threshold_moves_by_the_ratio_or_by_costs_and_leaves_the_probabilities():
    chances = jl.fit(LOGISTIC, X, Y).predict_proba(X)
    for costs, threshold in [(None, Y.mean()), ({True: 4}, 1 / 5)]:
        fit = jl.fit(jl.move_threshold(LOGISTIC, costs=costs), X, Y)
        assert_array_equal(fit.predict(X), chances[:, 1] > threshold)
        assert_allclose(fit.predict_proba(X), chances)
    many = jl.fit(jl.move_threshold(jl.lda(), costs={"rare": 9}), X, THREE)
    assert_array_equal(many.predict(X), many.classes[(many.predict_proba(X) * [1, 9, 1]).argmax(1)])


@pytest.mark.slow
def test_a_tuned_threshold_is_the_best_on_the_held_out_scores():
    fit = jl.fit(jl.move_threshold(LOGISTIC, metric=jl.metrics.f1), X, Y)
    held_out = jl.cross_validate(LOGISTIC, X, Y).out_of_fold
    best = max(jl.metrics.f1(Y, held_out >= score) for score in held_out)
    assert jl.metrics.f1(Y, held_out + fit.params.shift > 0) == pytest.approx(best)
    assert best > jl.metrics.f1(Y, held_out > 0)


@pytest.mark.slow
def test_a_rebalanced_fit_does_not_pass_for_the_real_population():
    model = jl.pipeline(jl.oversample(), LOGISTIC)
    fit = jl.fit(model, X, Y)
    assert fit.predict_proba(X)[:, 1].mean() > 2 * Y.mean()
    with pytest.raises(ValueError, match="resampling"):
        _ = jl.summary(fit, X, Y).p_value
    for call in (lambda: jl.risk_scores(fit, X), lambda: jl.move_threshold(model)):
        with pytest.raises(ValueError, match="calibrated"):
            call()
    restored = jl.fit(jl.calibrated(model), X, Y)
    assert restored.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), abs=0.01)
