"""Inputs of kinds that break solvers."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.datasets import load_iris

import jaxlin as jl
from jaxlin import kernels, losses
from tests.helpers import data_file, dataset, problem, standardised, variants

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def binary(name):
    if name == "adult":
        frame = pd.read_csv(data_file("adult.csv.gz")).iloc[:8000]
        y = frame.pop("income")
        return pd.get_dummies(frame).to_numpy(float), (y == y.max()).to_numpy() * 1
    data = dataset("spam" if name == "sentinel" else name)
    X, y = data["X"][:8000], np.unique(data["y"][:8000], return_inverse=True)[1]
    if name == "sentinel":
        X[np.flatnonzero(y == 1)[0], 15] = 9_999_999
    return X, y


RAW = pytest.mark.parametrize("name", ["credit_default", "adult", "sentinel"])


@RAW
@DTYPES
@pytest.mark.slow
def test_logistic_on_raw_features(name, dtype):
    X, y = binary(name)
    w, b = jl.fit(jl.logistic(l2=1e-4), X.astype(dtype), y).params
    residuals = expit(X.astype(dtype).astype(float) @ w + b) - y
    gradient = X.T @ residuals / len(X) + 1e-4 * w
    typical = np.array(
        [np.median(abs(column[column != 0])) if column.any() else 1 for column in X.T]
    )
    assert abs(gradient / typical).max() < 1e-4 and abs(residuals.mean()) < 1e-5


@RAW
@pytest.mark.slow
def test_linear_svm_on_raw_features(name):
    X, y = binary(name)
    single, double = (jl.fit(jl.linear_svm(), X.astype(dtype), y) for dtype in (np.float32, float))

    def objective(w, b):
        return w @ w / 2 + np.maximum(0, 1 - (2 * y - 1) * (X @ w + b)).sum()

    assert_allclose(objective(*single.params), double.objective, rtol=1e-4)
    nudges = np.diag(1e-3 / np.maximum(np.quantile(abs(X), 0.99, axis=0), 1))
    w, b = double.params
    assert min(objective(w + nudge, b) for nudge in (*nudges, *-nudges)) > double.objective * (
        1 - 1e-8
    )


def test_quasi_separation_converges():
    X, y = binary("adult")
    assert jl.fit(jl.logistic(), X, y).converged


@DTYPES
def test_separation_is_reported(dtype):
    X, y = np.array([[0], [0.5], [2], [3]], dtype), [1, 1, 0, 0]
    with pytest.warns(jl.ConvergenceWarning, match="classes separate.*add a penalty"):
        fit = jl.fit(jl.logistic(), X, y)
    assert fit.status == jl.Status.SEPARATED and np.isfinite(fit.params.w).all()
    assert_array_equal(fit.predict(X), y)


@pytest.mark.slow
@pytest.mark.parametrize("model", variants(jl.least_squares(), jl.logistic()), ids=repr)
def test_near_collinear_float32_finishes_in_float64(model):
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 1, 2000)
    X = np.vander(x, 9)[:, :-1].astype(np.float32)
    y = (np.sin(20 * x) + generator.normal(size=len(x)) > 0).astype(np.float32)
    basis = np.linalg.qr(X - X.mean(0, dtype=float))[0]
    assert_allclose(jl.fit(model, X, y).objective, jl.fit(model, basis, y).objective, rtol=1e-5)


@pytest.mark.slow
def test_tall_float32():
    generator = np.random.default_rng(0)
    X = generator.integers(1000, 10_000, (10_000_000, 2)).astype(np.float32)
    y = X @ np.float32([2, -1]) + generator.integers(1000, 10_000, len(X)).astype(np.float32)
    w, b = jl.fit(jl.least_squares(), X, y).params
    Z = np.column_stack([X, np.ones(len(X))])
    assert w.dtype == np.float32
    assert_allclose([*w, b], np.linalg.solve(Z.T @ Z, Z.T @ y), rtol=1e-4)


@DTYPES
def test_exact_fit_converges(dtype):
    X = problem("real")[0].astype(dtype)
    for y, w in [(X @ np.arange(4, dtype=dtype) + 5, np.arange(4)), (0 * X[:, 0], 0)]:
        assert_allclose(jl.fit(jl.least_squares(), X, y).params.w, w, atol=1e-5)


def kkt_violation(X, y, alpha, C, gamma):
    signs, X = 2 * y - 1, X.astype(float)
    kernel = np.exp(-gamma * cdist(X, X[alpha > 0], "sqeuclidean"))
    residual = signs - kernel @ (alpha * signs)[alpha > 0]
    rising, falling = np.where(y == 1, alpha < C, alpha > 0), np.where(y == 1, alpha > 0, alpha < C)
    return residual[rising].max() - residual[falling].min()


@pytest.mark.slow
def test_no_false_success_at_large_c_in_float32():
    X, y = binary("spam")
    X, model = standardised(X).astype(np.float32), jl.kernel_svm(kernels.rbf(1e-3), C=1e5)
    assert kkt_violation(X, y, jl.fit(model, X, y).params.alpha, 1e5, 1e-3) < 1e-3
    traced = jax.jit(lambda X: jl.fit(model, X, y))(X)
    # With no float64 finish, it must say that float32 was not enough.
    assert traced.status == jl.Status.STALLED
    assert kkt_violation(X, y, np.asarray(traced.params.alpha), 1e5, 1e-3) > 1e-3


@pytest.mark.slow
def test_rbf_on_raw_features_in_float32():
    X, y = (part[:1500] for part in binary("credit_default"))
    X = X.astype(np.float32)
    fit = jl.fit(jl.kernel_svm(kernels.rbf(1e-5)), X, y)
    assert fit.params.alpha.dtype == np.float32
    assert kkt_violation(X, y, fit.params.alpha, 1, 1e-5) < 1e-3


@DTYPES
@pytest.mark.slow
def test_ill_conditioned_polynomials_end(dtype):
    X = np.array([[1, 80000], [2, 80000]], dtype)
    assert_array_equal(jl.fit(jl.kernel_svm(kernels.polynomial(2)), X, [0, 1]).predict(X), [0, 1])
    X, y = load_iris(return_X_y=True)
    with pytest.warns(jl.ConvergenceWarning, match="steps ran out"):
        fit = jl.fit(jl.kernel_svm(kernels.polynomial(7, 4000)), X.astype(dtype), y == 2)
    assert fit.status == jl.Status.MAX_STEPS and np.isfinite(fit.params.alpha).all()


def test_an_undeclared_kink_is_not_called_converged():
    model = jl.linear_model(lambda s, y: jax.nn.relu(1 - y * s), jl.penalties.l2(0.01), "sign")
    with pytest.warns(jl.ConvergenceWarning, match="not smooth"):
        assert jl.fit(model, *problem(2)).status == jl.Status.NOT_SMOOTH


@pytest.mark.parametrize(
    ("loss", "scores", "expected"),
    variants(
        (losses.cross_entropy(), [1e4, -1e4], [1e4, 1e4]),
        (losses.cross_entropy(), [[1e4, -1e4, -np.inf], [1e4, -1e4, -np.inf]], [0, 2e4]),
        (losses.cross_entropy(), [[30.0, 0, -np.inf], [0, 30, -np.inf]], [np.exp(-30)] * 2),
        (losses.hinge(), [1e4, -1e4], [1e4 + 1] * 2),
    ),
)
def test_extreme_scores(loss, scores, expected):
    scores, y = jnp.array(scores), jnp.array([0, 1])
    assert_allclose(loss(scores, y), expected, rtol=1e-5)
    assert jnp.isfinite(jax.hessian(lambda s: loss(s, y).sum())(scores)).all()


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1.7e9)])
@pytest.mark.slow
def test_fits_of_a_batch_are_not_centred_on_each_others_rows(dtype, offset):
    X, y = problem(2)
    first = np.arange(90) < 30
    X = (X + offset * np.outer(~first, [1, 0, 0, 0])).astype(dtype)
    batch = jax.vmap(lambda w: jl.fit(jl.linear_svm(), X, y, weights=w))(np.stack([first, ~first]))
    alone = [jl.fit(jl.linear_svm(), X[rows], y[rows]).objective for rows in (first, ~first)]
    assert batch.converged[0]
    assert_allclose(batch.objective, alone, rtol=1e-3)


def test_an_intercept_that_float32_cannot_hold_is_finished_in_float64():
    X = (problem("real")[0] + [1e6, 0, 0, 0]).astype(np.float32)
    y = (X[:, 0] - 1e6) * np.float32(1.37)
    assert_allclose(jl.fit(jl.least_squares(), X, y).predict(X), y, atol=1e-5)


def test_a_bounded_loss_far_from_zero():
    X, y = problem("real")
    model = jl.linear_model(lambda s, y: 1 - jnp.exp(-((s - y) ** 2) / 9))
    assert_allclose(jl.fit(model, X, y + 100).params.w, jl.fit(model, X, y).params.w, atol=1e-6)


@pytest.mark.slow
def test_an_exact_wide_fit_far_from_the_origin_converges():
    X, y = problem("real", 24, 60)
    fit = jl.fit(jl.least_squares(), X + 1000, y)
    assert fit.converged and abs(fit.predict(X + 1000) - y).max() < 1e-9


@pytest.mark.slow
def test_float32_smo_settles_on_rows_sorted_by_class():
    spam = dataset("spam")
    X, model = standardised(spam["X"]).astype(np.float32), jl.kernel_svm(jl.kernels.rbf(0.002), 10)
    fit = jl.fit(model, X, spam["y"], solver=jl.solvers.smo())
    assert fit.params.alpha.dtype == np.float32 and fit.steps < 30


def test_means_of_ten_million_rows_in_float32():
    X = np.random.default_rng(0).integers(1000, 10_000, (10**7, 2)).astype(np.float32)
    centre, scale = jl.fit(jl.standardize(), X).params
    assert_allclose([centre, scale], [X.mean(0, float), X.std(0, float)], rtol=1e-4)


def by_search(model, X, y, weights):
    search = jl.grid_search(lambda _: model, X, y, {"_": [0]}, np.arange(90) % 3, weights=weights)
    return search.best.predict


INTERFACES = {
    "search": by_search,
    "stream": lambda model, X, y, w: (
        jl.fit_stream(model, [(X[:50], y[:50], w[:50]), (X[50:], y[50:], w[50:])]).predict
    ),
    "online": lambda model, X, y, w: jl.partial_fit(model, X, y, weights=w).predict,
    "sparse": lambda model, X, y, w: jl.fit(model, scipy.sparse.csr_array(X), y, weights=w).predict,
    "estimator": lambda model, X, y, w: jl.sklearn.Regressor(model).fit(X, y, w).predict,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", variants(*INTERFACES))
def test_every_interface_bears_an_offset_a_copied_column_and_junk_at_weight_zero(name):
    (X, y), weights = problem("real"), (np.arange(90) % 7 > 0) * 1.0
    X = np.column_stack([X[:, :3], X[:, 1], np.ones(90)])
    moved = X + 1.7e9 * np.eye(5)[0]
    junk = np.where(weights[:, None] > 0, moved, 1e30)
    plain, hard = (INTERFACES[name](jl.least_squares(), rows, y, weights) for rows in (X, junk))
    assert_allclose(hard(moved), plain(X), atol=1e-4)
