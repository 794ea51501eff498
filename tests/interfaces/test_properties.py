"""What must hold for any data, on seeded random problems of one shape."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import softmax

import jaxlin as jl
from tests.helpers import problem, variants

MODELS = {
    "lasso": (jl.lasso(0.05), "real"),
    "softmax": (jl.logistic(l2=0.01), 3),
    "LDA": (jl.lda(), 3),
    "linear SVM": (jl.linear_svm(), 2),
    "one-vs-one": (jl.one_vs_one(jl.kernel_svm(jl.kernels.rbf(0.3))), 3),
}


def for_any_seed(test):
    seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
    return seeded(given(seed=st.integers(0, 2**31))(test))


def scores(model, X, y, weights=None, at=None):
    return jl.fit(model, X, y, weights=weights, tol=1e-9).decision_function(X if at is None else at)


@pytest.mark.parametrize("name", variants(*MODELS))
@for_any_seed
def test_order_and_repeats_change_nothing(name, seed):
    (model, kind), random = MODELS[name], np.random.default_rng(seed)
    X, y = problem(kind, seed=seed)
    y[:3] = y[:3] if kind == "real" else np.arange(3) % kind
    expected, rows, columns = scores(model, X, y), random.permutation(90), random.permutation(4)
    assert_allclose(scores(model, X[rows][:, columns], y[rows]), expected[rows], atol=1e-4)
    if kind != "real":
        renamed = scores(model, X, kind - 1 - y)
        assert_allclose(-renamed if kind == 2 else renamed[:, ::-1], expected, atol=1e-4)
    counts = np.append([1, 1, 1], np.bincount(random.integers(0, 87, 87), minlength=87))
    repeated = scores(model, X.repeat(counts, 0), y.repeat(counts), at=X)
    assert_allclose(scores(model, X, y, counts), repeated, atol=1e-4)


@pytest.mark.parametrize(
    "model", [jl.least_squares(), jl.linear_model(jl.losses.huber())], ids=repr
)
@for_any_seed
def test_rescaling_a_feature_rescales_its_coefficient(model, seed):
    (X, y), scale = problem("real", seed=seed), 10 ** np.random.default_rng(seed).uniform(-8, 8, 4)
    plain, scaled = (jl.fit(model, rows, y, tol=1e-9).params.w for rows in (X, X * scale))
    assert_allclose(scaled * scale, plain, atol=1e-6)


@pytest.mark.parametrize("dtype", variants(np.float32, np.float64))
@for_any_seed
def test_converged_agrees_with_optimality_conditions_in_float64(dtype, seed):
    random = np.random.default_rng(seed)
    X, y = problem(3, seed=seed)
    y[:3], strength = range(3), 10 ** random.uniform(-4, -1)
    rows = (X * 10 ** random.uniform(-3, 3, 4)).astype(dtype)
    X = rows.astype(float)

    fit = jl.fit(jl.logistic(l1=strength), rows, y)
    w, b = (part.astype(float) for part in fit.params)
    residuals, centred = (softmax(X @ w + b, 1) - np.eye(3)[y]) / 90, X - X.mean(0)
    gradient = centred.T @ residuals
    least = np.where(
        w == 0, np.maximum(abs(gradient) - strength, 0), abs(gradient + strength * np.sign(w))
    )
    assert fit.converged and abs(residuals.sum(0)).max() < 1e-3
    assert (least < 1e-3 * X.std(0)[:, None]).all()

    gamma, C, signs = 1 / X.var(0).sum(), 0.1 / strength, np.where(y > 0, 1, -1)
    fit = jl.fit(jl.kernel_svm(jl.kernels.rbf(gamma), C), rows, signs)
    alpha, b = (part.astype(float) for part in fit.params)
    margins = signs * (np.exp(-gamma * cdist(X, X, "sqeuclidean")) @ (alpha * signs) + b)
    assert fit.converged and (margins[alpha < C * (1 - 1e-6)] > 1 - 2e-3).all()
    assert (margins[alpha > 0] < 1 + 2e-3).all()
