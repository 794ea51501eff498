"""The forms that small work takes in a batch on a CPU, against NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin.data.dataset import Data
from jaxlin.linalg.cholesky import cholesky


def test_cholesky_factors_abreast_and_one_that_fails_alone():
    roots = np.random.default_rng(0).normal(size=(20, 7, 14)).astype(np.float32)
    matrices = roots @ roots.mT
    expected = np.linalg.cholesky(matrices[1:])
    matrices[0, 3, 3] = -1
    found = np.asarray(jax.vmap(cholesky)(matrices))
    assert np.isnan(found[0].diagonal()).any()
    assert_allclose(found[1:], expected, atol=1e-5)


@pytest.mark.parametrize("count", [1, 8, 31])
def test_a_sample_is_sorted_with_nan_last(count):
    X = np.random.default_rng(count).integers(9, size=(count, 40)).astype(np.float32)
    X[X == 8], X[X == 0] = np.nan, -np.inf
    found = jax.jit(lambda X: Data(X, None).ordered_sample((np.arange(count) + 0.5) / count))(X)
    assert_array_equal(found, np.sort(X, 0))


@pytest.mark.slow
def test_a_batch_of_wide_ridge_heads_has_the_gradient_of_the_formula():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(16, 6, 11)) + 3, generator.normal(size=(16, 6, 2))

    def formula(X, y):
        Z = X - X.mean(0)[None]
        w = Z.T @ jax.numpy.linalg.solve(Z @ Z.T + 0.6 * np.eye(6), y - y.mean(0)[None])
        return w, y.mean(0) - X.mean(0) @ w

    def gradient(head):
        def total(X, y):
            return sum((each**2).sum() for each in jax.vmap(head)(X, y))

        return jax.jit(jax.grad(total, (0, 1)))(X, y)

    with jax.enable_x64(True):
        ours = gradient(lambda X, y: jl.fit(jl.ridge(0.1), X, y).params)
        for found, expected in zip(ours, gradient(formula), strict=True):
            assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
