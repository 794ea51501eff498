"""Sparse input gives what its dense copy gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from tests.helpers import problem, variants


def thinned(kind):
    X, y = problem(kind, features=6)
    X = np.where(abs(X) > 0.6, X, 0)
    X[:, 4], X[3] = 0, 0
    return X, y


MODELS = {
    "least squares": (jl.least_squares(), "real"),
    "lasso": (jl.lasso(0.05, intercept=False), "real"),
    "scaled softmax": (jl.pipeline(jl.standardize(), jl.logistic(l2=0.01)), 3),
    "scaled SVM": (jl.pipeline(jl.min_max(-1, 1), jl.linear_svm(intercept=False)), 2),
    "one-vs-one": (jl.one_vs_one(jl.logistic(l2=0.01)), 3),
    "projections": (jl.pipeline(jl.pca(4), jl.lda()), 3),
    "kernels": (jl.one_vs_rest(jl.kernel_svm(kernels.rbf() + kernels.polynomial(2))), 3),
    "any kernel": (jl.kernel_svr(kernels.laplacian(0.2)), "real"),
    "ensemble": (jl.easy_ensemble(jl.logistic(l2=0.01), 2), 2),
}


@pytest.mark.parametrize("name", variants(*MODELS))
def test_a_sparse_fit_is_the_dense_one(name):
    model, kind = MODELS[name]
    (X, y), weights = thinned(kind), np.arange(90) % 4
    junk = scipy.sparse.coo_array(np.where(weights[:, None] == 0, 1e30, X))
    fit, dense = (jl.fit(model, rows, y, weights=weights, tol=1e-8) for rows in (junk, X))
    assert_allclose(
        fit.decision_function(scipy.sparse.csr_matrix(X)), dense.decision_function(X), atol=1e-5
    )


def test_every_format_has_scipys_products():
    X = thinned(2)[0].astype(np.float32)
    X[:, 0] = 1000 + X[:, 1]
    W, R = np.cos(np.arange(18.0)).reshape(6, 3), np.sin(np.arange(180.0)).reshape(2, 90)
    coo = scipy.sparse.coo_array(X / 2)
    doubled = scipy.sparse.coo_array((np.tile(coo.data, 2), np.tile(coo.coords, 2)), X.shape)
    both = jax.jit(
        lambda A: (
            jax.vmap(A.__matmul__, 1, 1)(W),
            R @ A,
            jax.grad(lambda w: R[0] @ (A @ w))(W[:, 0]),
        )
    )
    converted = [jl.sparse(A) for A in (doubled, scipy.sparse.lil_matrix(X), BCSR.fromdense(X))]
    for A in [*converted, jax.jit(jl.sparse)(BCOO.fromdense(X, nse=600))]:
        for found, expected in zip(both(A), (X @ W, R @ X, R[0] @ X), strict=True):
            assert_allclose(found, expected, rtol=1e-4, atol=1e-2)


def test_a_large_offset_and_a_bad_cell():
    X, y = thinned("real")
    X[:, 0] += 3
    moved = scipy.sparse.csr_array(X + 1.7e9 * np.eye(6)[0])
    assert_allclose(
        jl.fit(jl.least_squares(), moved, y).predict(moved),
        jl.fit(jl.least_squares(), X, y).predict(X),
        atol=1e-5,
    )
    moved[11, 0] = np.nan
    with pytest.raises(ValueError, match=r"NaN.* row 11, column 0"):
        jl.fit(jl.least_squares(), moved, y)


@pytest.mark.slow
def test_the_converted_matrix_passes_through_transformations_and_searches():
    X, y = thinned(2)
    A = jl.sparse(scipy.sparse.csr_array(X))

    def loss(l2, X):
        return jl.cross_validate(jl.logistic(l2=l2), X, y, 3, "log_loss").mean

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))(jnp.array([0.1, 1]), A)
    assert_allclose(values[0], loss(0.1, X), rtol=1e-4)
    assert_allclose(slopes[0], (loss(0.1001, X) - loss(0.0999, X)) / 2e-4, rtol=1e-2)


@pytest.fixture(scope="module")
def wide():
    """Its dense copy would take 12 GB, and all but 40 of its columns are empty."""
    X, y = problem("real", 3000, 40)
    X = np.where(abs(X) > 1, X, 0)
    coo = scipy.sparse.coo_array(X)
    return scipy.sparse.csr_array((coo.data, (coo.row, coo.col * 12_000)), (3000, 500_000)), X, y


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    variants(
        jl.linear_svm(0.01),
        jl.linear_model(losses.quantile(0.8), penalties.l2(0.01), intercept=False),
        jl.lasso(0.1),
        jl.pipeline(jl.standardize(), jl.logistic(l2=0.01)),
    ),
    ids=repr,
)
def test_wide_data_is_never_made_dense(model, wide):
    A, X, y = wide
    y = y > 1 if model.target.has_classes else y
    fit = jl.fit(model, A, y)
    assert fit.converged
    assert_allclose(fit.objective, jl.fit(model, X, y).objective, rtol=1e-5)


@pytest.mark.slow
def test_the_folds_of_a_kernel_machine_score_what_its_steps_give():
    X, y = problem(2)
    X = X * (X > 0) * [1, 10, 100, 0.1]
    model = jl.pipeline(jl.standardize(), jl.kernel_svm(jl.kernels.rbf(0.3)))
    dense, sparse = (
        jl.cross_validate(model, rows, y, 3, tol=1e-8).out_of_fold
        for rows in (X, scipy.sparse.csr_array(X))
    )
    assert_allclose(sparse, dense, atol=1e-5)
