"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks
from sklearn.utils.validation import has_fit_parameter

import jaxlin as jl
import jaxlin.sklearn as ours
from tests.helpers import variants

ESTIMATORS = [
    ours.LinearRegression(),
    ours.Ridge(),
    ours.RidgeCV(),
    ours.Lasso(),
    ours.LassoCV(),
    # With this ratio they share the lassos' programs. The agreement tests fit other ratios.
    ours.ElasticNet(l1_ratio=1.0),
    ours.ElasticNetCV(l1_ratio=1.0),
    ours.LogisticRegression(),
    # One check has three rows of each class.
    ours.LogisticRegressionCV(cv=3),
    ours.LinearDiscriminantAnalysis(),
    ours.LinearSVC(),
    # The weight checks compare to 1e-7, which the default tolerance of 1e-3 does not promise.
    ours.SVC(tol=1e-10),
    ours.SVR(tol=1e-10),
    ours.OneClassSVM(tol=1e-10),
    ours.KernelRidge(),
    ours.LinearSVR(),
    ours.PoissonRegressor(),
    ours.GammaRegressor(),
    ours.TweedieRegressor(),
    ours.QuantileRegressor(),
    ours.RidgeClassifier(),
    ours.RidgeClassifierCV(),
    ours.MultiTaskLasso(),
    ours.SGDClassifier(),
    ours.SGDRegressor(),
    ours.Classifier(jl.logistic(l2=0.01)),
    ours.Regressor(jl.ridge(0.01)),
]
SAME_CODE_AS_ANOTHER = ("ElasticNet", "ElasticNetCV", "Classifier", "SGDClassifier")


def name_of(estimator):
    return type(estimator).__name__


WEIGHTED = [
    each
    for each in ESTIMATORS
    if has_fit_parameter(each, "sample_weight") and name_of(each) not in SAME_CODE_AS_ANOTHER
]


@pytest.mark.parametrize("estimator", variants(*WEIGHTED), ids=name_of)
def test_a_weight_is_that_many_copies(estimator):
    check = estimator_checks.check_sample_weight_equivalence_on_dense_data
    check(name_of(estimator), clone(estimator))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_every_check(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    failed = [f"{r['check_name']}: {r['exception']!r}" for r in results if r["status"] == "failed"]
    assert not failed, "\n".join(failed)
