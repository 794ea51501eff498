"""A fit is a value. The contract suite holds every model to that, and these are the edges."""

import jax
import joblib
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
import jaxlin.sklearn as ours
from tests.helpers import problem

X, Y = problem("real")


def test_a_batch_of_float64_fits_passes_through_jit_and_vmap():
    moved = X + 1.7e9 * np.eye(4)[0]
    fits = jl.path(jl.ridge(1.0), moved, Y, [1e-3, 1.0]).fits
    found = jax.jit(jax.vmap(lambda fit: fit.predict(moved)))(fits)
    assert_allclose(found, fits.predict(moved), atol=1e-4)


def test_a_refit_takes_nothing_from_the_first_data():
    model = jl.kernel_svm(jl.kernels.rbf())
    fit = jl.fit(model, X, Y > 0)
    again = jl.fit(fit.model, 100 * X, Y > 0)
    assert fit.model is model
    assert_allclose(again.fitted_model.kernel.gamma, 1 / (100 * X).var(0).sum())
    assert_array_equal(again.predict(100 * X), fit.predict(X))


@pytest.mark.slow
def test_a_refit_may_have_other_classes():
    fit = jl.fit(jl.logistic(l2=0.1), *problem(3))
    assert len(jl.fit(fit.model, *problem(2)).classes) == 2


def test_a_fit_cannot_be_given_other_parameters():
    fit = jl.fit(jl.ridge(0.1), X, Y)
    with pytest.raises(TypeError, match="no field 'params'"):
        fit.replace(params=fit.params)
    with pytest.raises(AttributeError):
        fit.params = fit.params


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, pytest.param({"loss": "huber"}, marks=pytest.mark.slow)])
def test_an_sgd_estimator_goes_on_from_assigned_coefficients(settings):
    estimator = ours.SGDRegressor(random_state=0, **settings)
    for _ in range(30):
        estimator.partial_fit(X, Y)
    estimator.coef_ = np.full(4, 50.0)
    assert estimator.partial_fit(X[:1], Y[:1]).coef_.min() > 30
    estimator.coef_ = np.ones(3)
    with pytest.raises(ValueError, match="coef_ must hold 4"):
        estimator.partial_fit(X, Y)


@pytest.mark.slow
def test_an_sgd_classifier_goes_on_from_coefficients_edited_in_place():
    X, y = problem(3)
    estimator = ours.SGDClassifier(learning_rate="constant", eta0=1e-6).partial_fit(X, y, [0, 1, 2])
    estimator.coef_[1], estimator.intercept_[2] = 7, -3
    estimator.partial_fit(X, y)
    assert_allclose([*estimator.coef_[1], estimator.intercept_[2]], [7, 7, 7, 7, -3], atol=1e-3)


def test_an_svc_refuses_assigned_attributes():
    estimator = ours.SVC().fit(X, Y > 0)
    estimator.intercept_ += 1
    with pytest.raises(ValueError, match="was changed"):
        estimator.predict(X)


@pytest.mark.slow
def test_a_fit_that_passed_through_jit_is_saved_and_goes_on_in_float64(tmp_path):
    moved = X + 1.7e9 * np.eye(4)[0]
    fit = jl.partial_fit(jl.ridge(0.1), moved, Y)
    passed = jax.jit(lambda fit: fit)(fit)
    jl.save(passed, tmp_path / "fit")
    assert_allclose(jl.load(tmp_path / "fit").predict(moved), fit.predict(moved), atol=1e-4)
    expected, found = (jl.partial_fit(each, moved, -Y).predict(moved) for each in (fit, passed))
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.slow
def test_a_warm_sgd_estimator_forgets_the_earlier_rows():
    estimator = ours.SGDRegressor(warm_start=True, random_state=0).fit(X, Y)
    before = estimator.coef_
    assert_allclose(estimator.fit(X, -Y).coef_, -before, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_kernel_estimator_survives_joblib_and_refuses_other_vectors(form, tmp_path):
    estimator = ours.SVR().fit(form(X), Y)
    joblib.dump(estimator, tmp_path / "svr")
    loaded = joblib.load(tmp_path / "svr")
    assert_array_equal(loaded.predict(form(X)), estimator.predict(form(X)))
    loaded.support_vectors_ = 2 * loaded.support_vectors_
    with pytest.raises(ValueError, match="was changed"):
        loaded.predict(form(X))
