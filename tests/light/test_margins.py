"""The light SVMs, against LIBSVM and the KKT conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jaxlin as jl
from jaxlin.light import lazy_smo

pytestmark = pytest.mark.usefixtures("light_only")


def blobs(sizes, seed=0):
    generator = np.random.default_rng(seed)
    y = np.arange(len(sizes)).repeat(sizes)
    return generator.normal(size=(len(y), 4)) + generator.normal(size=(len(sizes), 4))[y] + 50, y


def violation(X, y, fit, ceiling):
    signs, alpha = 2 * y - 1, fit.params.alpha
    residuals = signs - rbf_kernel(X - 50, gamma=0.3) @ (signs * alpha)
    rises = np.where(signs > 0, alpha < ceiling, alpha > 0)
    falls = np.where(signs > 0, alpha > 0, alpha < ceiling)
    assert abs(signs @ alpha) < 1e-12 * alpha.sum() and (alpha <= ceiling).all()
    return residuals[rises].max() - residuals[falls].min()


@pytest.mark.parametrize(("C", "tol"), [(0.1, 1e-3), (30, 1e-3), (1, 1e-9)])
def test_float32_steps_meet_a_float64_tolerance(C, tol):
    X, y = blobs([700, 500])
    X[3] += 40
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    fit = jl.fit(jl.kernel_svm(jl.kernels.rbf(0.3), C), X, y, weights=weights, tol=tol)
    assert violation(X, y, fit, C * weights) <= tol
    assert_allclose(fit.optimality, violation(X, y, fit, C * weights), atol=1e-11)


@pytest.mark.slow
def test_a_large_machine_goes_on_by_large_working_sets(monkeypatch):
    monkeypatch.setattr(lazy_smo, "MOST_LAZY_ROWS", 1000)
    monkeypatch.setattr(lazy_smo, "_TRIAL_STEPS", 3)
    X, y = blobs([1500, 1000])
    assert violation(X, y, jl.fit(jl.kernel_svm(jl.kernels.rbf(0.3), 2), X, y), 2) <= 1e-3


@pytest.mark.slow
def test_a_large_skewed_machine_in_float32(monkeypatch):
    monkeypatch.setattr(lazy_smo, "MOST_LAZY_ROWS", 1000)
    monkeypatch.setattr(lazy_smo, "_TRIAL_STEPS", 3)
    X, y = blobs([2100, 400])
    fit = jl.fit(jl.kernel_svm(jl.kernels.rbf(0.3), 2), np.float32(X), y)
    peer = SVC(C=2, gamma=0.3, tol=1e-6).fit(X - 50, y)
    assert fit.objective.dtype == np.float32 and fit.converged
    assert_allclose(fit.decision_function(X), peer.decision_function(X - 50), atol=5e-3)


def test_skewed_pairs_share_a_batch_and_agree_with_libsvm():
    X, y = blobs([1100, 3, 40, 90])
    fit = jl.fit(jl.one_vs_one(jl.kernel_svm(jl.kernels.rbf(0.3), 2)), X, y, tol=1e-6)
    peer = SVC(C=2, gamma=0.3, tol=1e-6, decision_function_shape="ovo").fit(X - 50, y)
    assert_allclose(abs(fit.column_scores(X)), abs(peer.decision_function(X - 50)), atol=1e-4)


def test_linear_machines_agree_with_libsvm():
    X, y = blobs([60, 50, 40])
    weights = np.arange(len(X)) % 3
    fit = jl.fit(jl.one_vs_rest(jl.linear_svm(0.5)), X, y, weights=weights)
    for k, used in enumerate([weights > 0] * 3):
        peer = SVC(kernel="linear", C=0.5, tol=1e-8).fit(X[used] - 50, y[used] == k, weights[used])
        assert_allclose(fit.params.w[k], peer.coef_[0], atol=1e-4)
        assert_allclose(fit.details.multipliers[k].sum(), abs(peer.dual_coef_).sum(), rtol=1e-4)
        assert not fit.details.multipliers[k, ~used].any()
