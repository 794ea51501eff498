"""scikit-learn's own checks of an estimator."""

import jax
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks
from sklearn.utils.validation import has_fit_parameter

import jaxlin as jl
import jaxlin.sklearn as ours

ESTIMATORS = [
    ours.LinearRegression(),
    ours.Ridge(),
    ours.RidgeCV(),
    ours.Lasso(),
    ours.LassoCV(),
    ours.ElasticNet(),
    ours.ElasticNetCV(),
    ours.LogisticRegression(),
    ours.LogisticRegressionCV(),
    ours.LinearDiscriminantAnalysis(),
    ours.LinearSVC(),
    ours.SVC(),
    ours.SVR(),
    ours.Classifier(jl.logistic(l2=0.01)),
    ours.Regressor(jl.ridge(0.01)),
]


def name_of(estimator):
    return type(estimator).__name__


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_every_check(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    jax.clear_caches()
    failed = {
        r["check_name"]: repr(r["exception"])[:600] for r in results if r["status"] == "failed"
    }
    assert not failed, "\n".join(f"{k}: {v}" for k, v in failed.items())
