"""The estimators among scikit-learn's tools, and what they refuse."""

import pickle
import subprocess
import sys

import numpy as np
import optax
import pandas as pd
import pytest
import sklearn
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.covariance import OAS
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
import jaxlin.sklearn as ours
from tests.helpers import counting_compiles, problem

X, LABELS = problem(2)
VALUES = problem("real")[1]
WEIGHTS = np.arange(len(X)) % 3 + 1.0
PRECISE = {"tol": 1e-10, "solver": "newton-cg"}


def test_jaxlin_does_not_import_scikit_learn():
    code = "import sys, jaxlin; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.slow
def test_a_parallel_search_over_a_pipeline(monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

    def scores(ridge, jobs):
        pipeline, grid = make_pipeline(StandardScaler(), ridge), {"ridge__alpha": [1, 100]}
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=jobs, refit=False)
        return search.fit(X, VALUES).cv_results_["mean_test_score"]

    assert_allclose(scores(ours.Ridge(), 2), scores(linear_model.Ridge(), None))


def test_a_search_compiles_nothing_for_new_values():
    def search(C, gamma):
        return GridSearchCV(ours.SVC(), {"C": C, "gamma": gamma}, cv=2, refit=False).fit(X, LABELS)

    search([1], [0.1])
    with counting_compiles() as compiles:
        assert search([0.5, 3], [0.2, "scale"]).best_score_ > 0.7
    assert not compiles


@pytest.mark.parametrize(
    "estimator", [ours.SVC(C=2), ours.LogisticRegression(), ours.Classifier(jl.logistic(l2=0.1))]
)
def test_clone_and_pickle_with_frames_and_text_labels(estimator):
    frame, labels = (
        pd.DataFrame(X, columns=list("abcd")),
        pd.Series(LABELS).map(["no", "yes"].__getitem__),
    )
    fitted = clone(estimator).fit(frame, labels)
    restored = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(restored.decision_function(frame), fitted.decision_function(frame))
    assert restored.classes_.tolist() == ["no", "yes"] and restored.score(frame, labels) > 0.75
    with pytest.raises(ValueError, match="feature names"):
        restored.predict(frame[list("dcba")])


def test_weights_are_routed_through_a_pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, ours.Ridge().set_fit_request(sample_weight=True))
        pipeline.fit(X, VALUES, sample_weight=WEIGHTS)
    expected = linear_model.Ridge().fit(scaler.transform(X), VALUES, WEIGHTS)
    assert_allclose(pipeline[-1].coef_, expected.coef_)


@pytest.mark.parametrize("weighted", [True, False])
def test_groups_reach_the_splitter_and_weights_the_scorer_that_asks(weighted):
    groups = np.arange(len(X)) % 7
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        ours.RidgeCV(cv=GroupKFold(3)).fit(X, VALUES, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("r2").set_score_request(sample_weight=weighted)
        found, expected = (
            module.RidgeCV(cv=GroupKFold(3), scoring=scorer).fit(X, VALUES, WEIGHTS, groups=groups)
            for module in (ours, linear_model)
        )
    assert found.best_score_ == pytest.approx(expected.best_score_, abs=1e-10)


def test_imbalanced_learns_pipeline():
    found, expected = (
        make_sampling_pipeline(RandomUnderSampler(random_state=0), classifier).fit(X, X[:, 0] > 0.7)
        for classifier in (ours.LogisticRegression(), linear_model.LogisticRegression(**PRECISE))
    )
    assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (ours.LinearRegression(tol=0.1), "tol"),
        (ours.LogisticRegressionCV(solver="liblinear"), "solver"),
        (ours.LinearDiscriminantAnalysis(tol=0.1), "tol"),
        (
            ours.LinearDiscriminantAnalysis("lsqr", covariance_estimator=OAS()),
            "covariance_estimator",
        ),
        (ours.SGDClassifier(loss="perceptron"), "loss"),
        (ours.SGDClassifier(average=True), "average"),
        (ours.SGDRegressor(early_stopping=True), "early_stopping"),
        (ours.SGDRegressor(learning_rate="adaptive"), "learning_rate"),
        (ours.Classifier(jl.ridge(1.0)), "model"),
        (ours.Regressor(jl.logistic()), "model"),
    ],
)
def test_an_unsupported_setting_is_an_error(estimator, name):
    with pytest.raises(ValueError, match=f"does not support {name}="):
        estimator.fit(X, LABELS)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ours.SVC(C=-1), "'C' parameter"),
        (ours.Ridge(alpha=np.ones(3)), "number of penalties"),
        (ours.RidgeCV(alphas=[0, 1]), "alphas must be positive"),
        (ours.RidgeCV(cv=3, store_cv_results=True), "incompatible"),
        (ours.LassoCV(alphas=[1, -1]), "non-negative"),
    ],
)
def test_a_bad_setting_is_an_error(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, LABELS)


def test_a_missing_value_is_named():
    spoilt = X.copy()
    spoilt[5, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN\) in row 5, column 2"):
        ours.LogisticRegression().fit(spoilt, LABELS)


def test_the_warning_is_scikit_learns_and_a_warm_start_goes_on():
    estimator = ours.LogisticRegression(max_iter=1, warm_start=True)
    with pytest.warns(ConvergenceWarning) as caught:
        first = estimator.fit(X, LABELS).coef_
        second = estimator.fit(X, LABELS).coef_
    assert {warning.category for warning in caught} == {ConvergenceWarning}
    best = ours.LogisticRegression().fit(X, LABELS).coef_
    assert abs(second - best).max() < abs(first - best).max() / 2


def test_float32_stays_float32():
    assert ours.Ridge().fit(X.astype(np.float32), VALUES).coef_.dtype == np.float32


def test_a_class_of_no_weight_is_no_class():
    labels = np.where(np.arange(len(X)) < 5, 7, LABELS)
    svc = ours.SVC(class_weight="balanced").fit(X, labels, sample_weight=labels != 7)
    assert svc.classes_.tolist() == [0, 1] and svc.support_.min() >= 5


@pytest.mark.slow
def test_a_precomputed_kernel_is_cut_by_cross_validation():
    expected = cross_val_score(ours.SVC(gamma=0.2), X, LABELS, cv=2)
    found = cross_val_score(ours.SVC(kernel="precomputed"), rbf_kernel(X, gamma=0.2), LABELS, cv=2)
    assert_array_equal(found, expected)


@pytest.mark.slow
def test_folds_that_lack_a_class_are_scored():
    settings = {"Cs": [0.1, 1], "cv": LeaveOneOut(), "scoring": "neg_log_loss"}
    found, expected = (
        module.LogisticRegressionCV(**settings, **PRECISE).fit(X[:16], LABELS[:16])
        for module in (ours, linear_model)
    )
    assert_allclose(found.coef_, expected.coef_, atol=1e-6)


def test_the_wrappers_give_the_models_own_fit():
    regressor = ours.Regressor(jl.ridge(0.1)).fit(X, VALUES, WEIGHTS)
    expected = jl.fit(jl.ridge(0.1), X, VALUES, weights=WEIGHTS)
    assert_array_equal(regressor.predict(X), expected.predict(X))
    classifier = ours.Classifier(jl.logistic(l2=0.1)).fit(X, LABELS)
    assert_array_equal(classifier.predict_proba(X), classifier.fit_.predict_proba(X))


@pytest.mark.parametrize(
    ("model", "has_them"),
    [
        (jl.logistic(), True),
        (jl.one_vs_rest(jl.logistic()), True),
        (jl.calibrated(jl.linear_svm()), True),
        (jl.linear_svm(), False),
        (jl.one_vs_one(jl.logistic()), False),
    ],
)
def test_a_classifier_offers_probabilities_if_its_model_has_them(model, has_them):
    assert hasattr(ours.Classifier(model), "predict_proba") == has_them


@pytest.mark.slow
def test_a_wrapped_pipeline_reads_text_and_gaps():
    frame = pd.DataFrame({"sign": np.where(VALUES > 0, "+", "-"), "noise": np.r_[np.nan, X[1:, 0]]})
    model = jl.pipeline(jl.one_hot(), jl.impute(), jl.logistic(l2=0.01))
    assert ours.Classifier(model).fit(frame, VALUES > 0).score(frame, VALUES > 0) == 1


@pytest.mark.slow
def test_a_wrapped_model_may_be_multiclass_multilabel_or_trained_by_optax():
    paired = ours.Classifier(jl.one_vs_rest(jl.logistic(l2=0.1))).fit(X, LABELS)
    assert_array_equal(paired.decision_function(X) > 0, paired.predict(X))
    labels = problem("labels")[1]
    several = ours.Classifier(jl.multilabel(jl.logistic(l2=0.01))).fit(X, labels)
    assert (several.predict(X) == labels).mean() > 0.75
    stepped = ours.Regressor(jl.ridge(0.01), solver=optax.sgd(0.1), max_steps=20, batch_size=30)
    assert clone(stepped).fit(X, VALUES).score(X, VALUES) > 0.5
