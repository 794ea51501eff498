"""Online learning reaches the model's own objective, however the rows are cut into calls."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
import jaxlin.sklearn as ours
from jaxlin import losses, penalties
from tests.helpers import dataset, problem, variants

COSTS = {0: 1, 1: 9}


def imbalanced():
    random = np.random.default_rng(0)
    y = (random.random(1500) < 0.1).astype(int)
    return random.normal(size=(1500, 2)) + 0.7 * y[:, None], y


def by_calls(size, model=None):
    X, y = imbalanced()
    fit = model or jl.logistic(l2=1e-3, class_weight=COSTS)
    for first in range(0, len(X), size):
        fit = jl.partial_fit(fit, X[first : first + size], y[first : first + size], classes=[0, 1])
    return fit


def by_estimator(size):
    (X, y), estimator = (
        imbalanced(),
        ours.SGDClassifier("log_loss", class_weight=COSTS, random_state=0),
    )
    for first in range(0, len(X), size):
        estimator.partial_fit(X[first : first + size], y[first : first + size], [0, 1])
    return estimator


@pytest.mark.slow
@pytest.mark.parametrize("size", variants(1, 7, 500))
@pytest.mark.parametrize(
    "learn",
    variants(
        by_calls, by_estimator, lambda size: by_calls(size, jl.linear_svm(class_weight=COSTS))
    ),
)
def test_class_weights_hold_across_calls(learn, size):
    X, y = imbalanced()
    exact = jl.metrics.recall(y, jl.fit(jl.logistic(class_weight=COSTS), X, y).predict(X))
    assert jl.metrics.recall(y, learn(size).predict(X)) == pytest.approx(exact, abs=0.1)


@pytest.mark.slow
def test_row_weights_hold_across_calls():
    (X, y), fit = problem("real"), jl.ridge(0.1)
    weights = np.arange(90) % 4 * np.arange(90.0)
    for row in range(1, 90):
        fit = jl.partial_fit(fit, X[[row]], y[[row]], weights=weights[[row]])
    assert_allclose(
        fit.predict(X), jl.fit(jl.ridge(0.1), X, y, weights=weights).predict(X), atol=1e-3
    )


@pytest.mark.parametrize(
    "model",
    variants(
        jl.ridge(1e-4),
        jl.lasso(1e-3),
        jl.linear_model(losses.poisson(), penalties.l2(1e-4)),
        jl.linear_model(losses.huber(), penalties.l2(1e-4)),
    ),
    ids=repr,
)
@pytest.mark.slow
def test_one_pass_is_steady_on_rows_with_outliers(model):
    data = dataset("california")
    X, y = data["X"], data["y"].astype(float)
    best = jl.fit(model, X, y).objective
    for seed in range(12):
        shuffled, fit = np.random.default_rng(seed).permutation(len(X)), model
        for rows in np.array_split(shuffled, 20 if seed % 2 else 1):
            fit = jl.partial_fit(fit, X[rows], y[rows], key=jax.random.key(seed))
        assert model(fit.params, X, y) < 1.1 * best


@pytest.mark.slow
def test_least_squares_remembers_batches_that_are_not_shuffled():
    data, fit = dataset("california"), jl.ridge(1e-4)
    X, y = data["X"], data["y"].astype(float)
    for rows in np.array_split(np.arange(len(X)), 20):
        fit = jl.partial_fit(fit, X[rows], y[rows])
    assert_allclose(fit.objective, jl.fit(jl.ridge(1e-4), X, y).objective, rtol=1e-6)


@pytest.mark.slow
def test_a_small_first_batch_does_not_cut_later_ones_small():
    X, y = problem("real", 5000)
    first = jl.partial_fit(jl.ridge(0.1), X[:3], y[:3])
    assert jl.partial_fit(first, X, y)._solution.state.rows >= 4096
    assert jl.fit_stream(jl.ridge(0.1), [(X[:3], y[:3]), (X, y)])._solution.state.rows >= 4096
