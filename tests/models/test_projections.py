import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlin as jl
from tests.helpers import data_file, dataset, problem


def test_watermelon_fisher_direction():
    table = np.loadtxt(data_file("watermelon_3a.csv"), delimiter=",", skiprows=1)
    fit = jl.fit(jl.lda(), table[:, -3:-1], table[:, -1])
    direction = np.linalg.solve(
        fit.details.within_scatter, fit.details.means[0] - fit.details.means[1]
    )
    assert_allclose(direction, [-0.146510, -0.738716], atol=1e-6)
    assert_allclose(fit.params.w[0] / fit.params.w[1], direction[0] / direction[1])


def test_vowel():
    data = dataset("vowel")
    fit = jl.fit(jl.lda(), data["X"], data["y"])
    assert (fit.predict(data["X"]) != data["y"]).sum() == 167
    assert (fit.predict(data["X_test"]) != data["y_test"]).sum() == 257


def test_lda_is_scikit_learns():
    X, y = problem(4, features=6)
    fit, peer = (
        jl.fit(jl.lda(n_components=2), X, y),
        LinearDiscriminantAnalysis(solver="eigen").fit(X, y),
    )
    assert_allclose(fit.predict_proba(X), peer.predict_proba(X), atol=1e-9)
    assert_allclose(fit.details.explained_variance_ratio, peer.explained_variance_ratio_, atol=1e-9)
    assert_allclose(abs(fit.transform(X)), abs(peer.transform(X - X.mean(0))[:, :2]), atol=1e-9)
    assert_allclose(
        fit.details.within_scatter + fit.details.between_scatter, len(X) * np.cov(X.T, bias=True)
    )
    assert jl.fit(jl.logistic(l2=0.01), fit.transform(X), y).converged


@pytest.mark.parametrize("features", [6, 150])
@pytest.mark.parametrize("shrinkage", [0.3, "ledoit_wolf"])
def test_shrinkage_and_priors(features, shrinkage):
    X, y = problem(3, features=features)
    X, priors = X + X[:, :1], np.array([0.2, 0.7, 0.1])
    fit = jl.fit(jl.lda(shrinkage, priors=priors), X, y)
    means = np.array([X[y == k].mean(0) for k in range(3)])
    residuals = X - means[y]
    share = shrinkage if shrinkage == 0.3 else ledoit_wolf_shrinkage(residuals / residuals.std(0))
    covariance = (1 - share) * np.cov(residuals.T, bias=True) + share * np.diag(residuals.var(0))
    w = np.linalg.solve(covariance, means.T)
    odds = np.exp(X @ w - np.diag(means @ w) / 2) * priors
    assert_allclose(fit.details.shrinkage, share)
    assert_allclose(fit.predict_proba(X), odds / odds.sum(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_singular_scatter(dtype):
    khan, ionosphere = dataset("khan"), dataset("ionosphere")
    fit = jl.fit(jl.lda(), khan["X"].astype(dtype), khan["y"])
    assert (fit.predict(khan["X_test"]) == khan["y_test"]).mean() >= 0.9
    X, y = ionosphere["X"], ionosphere["y"]
    assert (
        jl.fit(jl.lda(), X.astype(dtype), y).predict(X)
        == LinearDiscriminantAnalysis().fit(X, y).predict(X)
    ).all()


def test_a_feature_that_is_constant_in_each_class_separates():
    X, y = problem(3)
    X = np.column_stack([X, y])
    assert (jl.fit(jl.lda(), X, y).predict(X) == y).all()


@pytest.mark.slow
def test_lda_as_a_binary_machine():
    X, y = problem(3)
    scores = jl.fit(jl.one_vs_one(jl.lda()), X, y).column_scores(X)
    assert_allclose(
        scores[:, 0], jl.fit(jl.lda(), X[y < 2], y[y < 2]).decision_function(X), atol=1e-9
    )


@pytest.mark.parametrize("features", [5, 150])
def test_pca_is_scikit_learns_with_weights_as_copies(features):
    X, counts = problem("real", features=features)[0] + 1e6, np.arange(90) % 4
    fit = jl.fit(jl.pca(3), np.where(counts[:, None] > 0, X, 1e30), weights=counts)
    peer = PCA(3, svd_solver="full").fit(X.repeat(counts, 0))
    assert_allclose(fit.transform(X), peer.transform(X), atol=1e-7)
    assert_allclose(fit.details.explained_variance_ratio, peer.explained_variance_ratio_)
    with pytest.raises(AttributeError, match="use transform"):
        fit.predict(X)


def test_pca_under_vmap_and_past_the_rank():
    X = problem("real", 5, 8)[0]
    batch = jax.vmap(lambda X: jl.fit(jl.pca(), X))(np.stack([X, X * np.nan]))
    assert batch.status.tolist() == [jl.Status.CONVERGED, jl.Status.INVALID]
    assert_allclose(batch[0].transform(X), jl.fit(jl.pca(), X).transform(X), atol=1e-4)
    with pytest.raises(ValueError, match="more than the 5"):
        jl.fit(jl.pca(6), X)


@pytest.mark.slow
@pytest.mark.parametrize("model", [jl.lda(), jl.pca(2)], ids=repr)
def test_optax_finds_the_same_projection(model):
    X, y = problem(3)
    X = X * [3, 2, 1, 0.5]
    fit = jl.fit(model, X, y, solver=optax.adam(optax.cosine_decay_schedule(0.05, 1000)))
    assert_allclose(fit.transform(X), jl.fit(model, X, y).transform(X), atol=1e-4)


@pytest.mark.parametrize("features", [4, 150])
def test_pca_keeps_small_columns_beside_a_huge_one(features):
    X = problem("real", features=features)[0]
    X = X + X[:, [3]] / 2
    X[:, :4] *= [1e-6, 1e-3, 1, 1e9]
    fit, rest = jl.fit(jl.pca(3), X), X - X.mean(0)
    huge = rest[:, 3] / np.linalg.norm(rest[:, 3])
    rest -= np.outer(huge, huge @ rest)
    expected = np.linalg.svd(np.delete(rest, 3, axis=1), compute_uv=False)[:2] ** 2 / len(X)
    assert_allclose(fit.details.explained_variance[1:], expected, rtol=1e-5)
