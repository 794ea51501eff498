"""The light fits that read `X` once, against NumPy and scikit-learn in float64."""

import jax
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlin as jl
from tests.helpers import counting_compiles

pytestmark = pytest.mark.usefixtures("light_only")
DTYPES = pytest.mark.parametrize(("dtype", "tol"), [("float32", 2e-4), ("float64", 1e-9)])


def raw_rows(seed, rows, features, dtype):
    """Correlated columns of unrelated scales and offsets, and weights of which some are 0."""
    generator = np.random.default_rng(seed)
    Z = generator.normal(size=(rows, features)) + generator.normal(size=(rows, 1))
    X = (Z + 5 * generator.normal(size=features)) * np.geomspace(1e-2, 1e2, features)
    y = Z @ generator.normal(size=(features, 2)) + generator.normal(size=(rows, 2)) + 3
    return X.astype(dtype), y.astype(dtype), generator.integers(0, 4, rows)


def ridge_scores(X, y, weights, l2, intercept):
    X, y, mass = np.float64(X), np.float64(y), weights / weights.sum()
    centre, level = mass @ X * intercept, mass @ y * intercept
    roots = np.sqrt(mass)[:, None]
    stacked = np.vstack([(X - centre) * roots, np.diag(np.sqrt(l2 * np.ones(X.shape[1])))])
    wanted = np.vstack([(y - level) * roots, np.zeros((X.shape[1], y.shape[1]))])
    return (X - centre) @ np.linalg.lstsq(stacked, wanted)[0] + level


def scores_of(fit, X):
    return np.float64(X) @ fit.params.w + fit.params.b


@DTYPES
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "features"), [(40, 3), (30_000, 40), (30, 90)])
def test_ridge_agrees_with_a_stacked_least_squares_solve(rows, features, intercept, dtype, tol):
    X, y, weights = raw_rows(rows, rows, features, dtype)
    l2 = 50.0 if features > rows else np.linspace(0, 0.1, features)
    spoilt = np.where(weights[:, None] == 0, np.nan, X).astype(dtype)
    fit = jl.fit(jl.ridge(l2, intercept=intercept), spoilt, y, weights=weights)
    expected = ridge_scores(X, y, weights, l2, intercept)
    assert fit.converged and fit.params.w.dtype == dtype
    assert_allclose(scores_of(fit, X), expected, atol=tol * abs(expected).max())
    misfit = weights @ ((scores_of(fit, X) - y) ** 2).sum(1) / weights.sum()
    assert_allclose(fit.objective, (misfit + np.sum(l2 * fit.params.w.T**2)) / 2, rtol=tol)


def test_an_exact_fit_has_an_objective_of_rounding_errors_alone():
    X = raw_rows(0, 500, 5, "float64")[0]
    fit = jl.fit(jl.least_squares(), X, X @ np.arange(1.0, 6) + 2)
    assert_allclose(fit.params.w, np.arange(1, 6), rtol=1e-10)
    assert 0 <= fit.objective < 1e-22


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_float32_columns_whose_squares_leave_its_range(scale):
    X, y, _ = raw_rows(1, 200, 3, "float32")
    plain = jl.fit(jl.least_squares(), X, y)
    scaled = jl.fit(jl.least_squares(), X * np.float32([1, scale, 1]), y)
    assert_allclose(scaled.params.w[1] * scale, plain.params.w[1], rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_the_elastic_net_meets_its_optimality_conditions(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(120, 30)).cumsum(1) + 10
    y = X[:, ::7] @ generator.normal(size=5) + generator.normal(size=120)
    l1, l2 = 10 ** generator.uniform(-3, 1) * (np.arange(30) > 0), 0.01 * (seed % 2)
    w, b = jl.fit(jl.least_squares(l1=l1, l2=l2), X, y).params
    slope = X.T @ (y - X @ w - b) / len(y) - l2 * w
    assert_allclose(slope[w != 0], (l1 * np.sign(w))[w != 0], atol=1e-9)
    assert (abs(slope) <= l1 + 1e-9).all()


@DTYPES
def test_pca_agrees_with_the_singular_values(dtype, tol):
    X, _, weights = raw_rows(2, 5000, 80, dtype)
    repeated = np.float64(X).repeat(weights, 0)
    values = np.linalg.svdvals(repeated - repeated.mean(0))[:5] ** 2 / len(repeated)
    fit = jl.fit(jl.pca(5), X, weights=weights)
    assert_allclose(fit.details.explained_variance, values, rtol=tol)
    assert_allclose((repeated @ fit.params.w).var(0), values, rtol=tol)


@DTYPES
@pytest.mark.parametrize("apart", [1, 300])
def test_lda_keeps_the_spread_of_classes_that_lie_far_apart(apart, dtype, tol):
    generator = np.random.default_rng(3)
    y = generator.integers(0, 3, 600)
    X = (generator.normal(size=(600, 4)) + apart * generator.normal(size=(3, 4))[y]).astype(dtype)
    peer = LinearDiscriminantAnalysis(solver="eigen").fit(np.float64(X), y)
    details = jl.fit(jl.lda(), X, y).details
    assert_allclose(details.within_scatter / len(X), peer.covariance_, atol=tol / 20)
    assert_allclose(details.explained_variance_ratio, peer.explained_variance_ratio_, atol=tol)


def test_any_layout_gives_the_same_fit_and_is_left_as_it_was():
    X, y, _ = raw_rows(4, 9000, 40, "float64")
    expected = jl.fit(jl.ridge(0.1), X, y).params.w
    for same in np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], X[::-1].copy()[::-1]:
        assert_allclose(jl.fit(jl.ridge(0.1), same, y).params.w, expected, rtol=1e-9)
        assert_array_equal(same, X)


def test_nothing_is_compiled_and_blas_keeps_its_threads(caplog):
    X, y, _ = raw_rows(5, 20_011, 37, "float64")
    before = threadpoolctl.threadpool_info()
    with jax.log_compiles():
        for model in jl.ridge(0.1), jl.lasso(0.1), jl.pca(3), jl.standardize():
            assert jl.fit(model, X, y[:, 0]).converged
        assert jl.fit(jl.lda(), X, y[:, 0] > 3).converged
    assert "Compiling" not in caplog.text
    assert threadpoolctl.threadpool_info() == before


def test_a_bad_cell_is_named_without_the_whole_program():
    X, y, _ = raw_rows(6, 50, 3, "float64")
    X[7, 2] = np.inf
    for model in jl.ridge(0.1), jl.pca(2), jl.standardize():
        with pytest.raises(ValueError, match="infinite value in row 7, column 2"):
            jl.fit(model, X, y)


@DTYPES
def test_whole_groups_of_indicators_and_a_constant_column(dtype, tol):
    generator = np.random.default_rng(7)
    X = np.hstack([*(np.eye(k)[generator.integers(0, k, 400)] for k in (3, 5)), np.ones((400, 1))])
    y = X @ generator.normal(size=9) + generator.normal(size=400)
    w, b = jl.fit(jl.lasso(1e-3), X.astype(dtype), y.astype(dtype)).params
    assert abs(X.T @ (y - X @ w - b) / 400).max() <= 1e-3 + tol / 100
    variances = jl.fit(jl.pca(), X.astype(dtype)).details.explained_variance
    assert_allclose(variances, np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1], atol=tol)


def test_a_stream_compiles_nothing():
    X, y, _ = raw_rows(0, 300, 7, "float64")
    with counting_compiles() as compiles:
        fit = jl.fit_stream(jl.ridge(0.1), [(X[:100], y[:100]), (X[100:], y[100:])])
    assert not compiles
    assert_allclose(fit.params.w, jl.fit(jl.ridge(0.1), X, y).params.w, rtol=1e-8)
