"""The estimators that learn by mini-batches."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import jaxlin.sklearn as ours
from tests.helpers import counting_compiles, dataset, problem, standardised


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("spam", {}),
        pytest.param("spam", {"loss": "log_loss", "penalty": "l1"}, marks=pytest.mark.slow),
        pytest.param("satimage", {"loss": "log_loss"}, marks=pytest.mark.slow),
    ],
)
def test_raw_features_do_as_well_as_scikit_learns_standardised_ones(name, settings):
    arrays = dataset(name)
    X, y = arrays["X"], arrays["y"]
    found = ours.SGDClassifier(**settings, random_state=0).fit(X, y)
    expected = linear_model.SGDClassifier(**settings, random_state=0).fit(standardised(X), y)
    assert found.score(X, y) > expected.score(standardised(X), y) - 0.01
    assert found.coef_.shape == expected.coef_.shape
    assert found.intercept_.shape == expected.intercept_.shape


@pytest.mark.slow
def test_a_falling_rate_reaches_the_optimum_of_scikit_learns_objective():
    X, y = problem("real", rows=2048)
    found = ours.SGDRegressor(alpha=0.3, eta0=0.1, power_t=0.5, tol=None, max_iter=50)
    found.set_params(random_state=0).fit(X, y)
    assert_allclose(found.coef_, linear_model.Ridge(0.3 * len(X)).fit(X, y).coef_, atol=0.003)


def test_learning_goes_on_across_a_pickle_with_the_given_rate():
    X, y = problem("real", rows=64)
    X = standardised(X)
    estimator = ours.SGDRegressor(learning_rate="constant", eta0=0.1, penalty=None, random_state=0)
    first = estimator.partial_fit(X, y).coef_
    assert_allclose(first, 0.1 * X.T @ y / len(X))
    restored = pickle.loads(pickle.dumps(estimator))
    assert_array_equal(estimator.partial_fit(X, y).coef_, restored.partial_fit(X, y).coef_)
    assert_allclose(restored.coef_, first + 0.1 * X.T @ (y - X @ first) / len(X))
    with counting_compiles() as compiles, pytest.warns(ConvergenceWarning):
        assert clone(estimator).set_params(max_iter=2).fit(X, y).n_iter_ == 2
    assert not compiles
    with pytest.raises(ValueError, match="cannot change"):
        estimator.set_params(penalty="l2").partial_fit(X, y)


@pytest.mark.slow
def test_batches_may_lack_classes_but_not_add_them():
    X, y = problem(3, rows=640)
    labels, estimator = np.array(list("abc"))[y], ours.SGDClassifier(random_state=0)
    estimator.partial_fit(X[y == 0][:5], labels[y == 0][:5], classes=list("abc"))
    for _ in range(10):
        estimator.partial_fit(X, labels)
    assert estimator.score(X, labels) > ours.LinearSVC().fit(X, labels).score(X, labels) - 0.03
    with pytest.raises(ValueError, match="label d"):
        estimator.partial_fit(X[:1], ["d"])
