"""The estimators give scikit-learn's answers, in its shapes and signs, on real data."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import discriminant_analysis, kernel_ridge, linear_model, svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import TimeSeriesSplit

import jaxlin.sklearn as ours
from tests.helpers import dataset, problem, standardised

ROWS, FEATURES = 240, 8
EXACT = {"tol": 1e-12, "max_iter": 1_000_000}
NEWTON = EXACT | {"solver": "newton-cholesky"}
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, ROWS)
slow = pytest.mark.slow


@cache
def data(kind):
    """Every kind has one shape, so that the tests share compiled programs."""
    name = {2: "spam", 3: "satimage"}.get(kind, "california")
    arrays = dataset(name)
    X, y = arrays["X"][:, :FEATURES], arrays["y"]
    rows = np.flatnonzero(np.isin(y, np.unique(y)[-3:])) if kind == 3 else np.arange(len(y))
    rows = np.random.default_rng(0).choice(rows, ROWS, replace=False)
    X, y = standardised(X[rows]) + 0.5, y[rows]
    return X, {"targets": lambda: np.c_[y, np.log(y)], "column": lambda: y[:, None]}.get(
        kind, lambda: y
    )()


def both(name, kind, settings, reference=None, weights=None):
    """Ours at `settings`, and scikit-learn's with `reference` too, which makes it precise."""
    module = next(m for m in (linear_model, svm, discriminant_analysis) if hasattr(m, name))
    keywords = {} if weights is None else {"sample_weight": weights}
    return (
        getattr(ours, name)(**settings).fit(*data(kind), **keywords),
        getattr(module, name)(**settings | (reference or {})).fit(*data(kind), **keywords),
    )


def assert_same(found, expected, atol, name):
    if isinstance(expected, dict):
        assert list(found) == list(expected), name
        found, expected = list(found.values()), list(expected.values())
    assert np.shape(found) == np.shape(expected), name
    if np.asarray(expected).dtype.kind == "f":
        assert_allclose(found, expected, rtol=0, atol=atol, err_msg=name)
    else:
        assert_array_equal(found, expected, err_msg=name)


def assert_agree(found, expected, X, atol, unlike=()):
    """Every fitted attribute, and every output. Those that count steps agree in shape."""
    for name in [name for name in vars(expected) if name.endswith("_") and name[0] != "_"]:
        if name in ("n_iter_", "dual_gap_", "solver_"):
            if getattr(expected, name) is not None:
                assert np.shape(getattr(found, name)) == np.shape(getattr(expected, name)), name
        elif name not in unlike:
            assert_same(getattr(found, name), getattr(expected, name), atol, name)
    for name in {"predict", "decision_function", "predict_proba"} - set(unlike):
        assert hasattr(found, name) == hasattr(expected, name), name
        if hasattr(expected, name):
            assert_same(getattr(found, name)(X), getattr(expected, name)(X), 10 * atol, name)


@pytest.mark.parametrize(
    ("name", "kind", "settings", "weights"),
    [
        ("LinearRegression", "real", {}, WEIGHTS),
        pytest.param("LinearRegression", "column", {"fit_intercept": False}, None, marks=slow),
        pytest.param("LinearRegression", "targets", {"positive": True}, None, marks=slow),
        ("Ridge", "real", {"alpha": 30}, WEIGHTS),
        ("Ridge", "targets", {"alpha": np.array([1, 300])}, WEIGHTS),
        pytest.param("Ridge", "column", {}, None, marks=slow),
        ("RidgeCV", "real", {"alphas": [0.1, 30, 3], "store_cv_results": True}, WEIGHTS),
        ("RidgeCV", "real", {"alphas": [0.1, 30, 3], "scoring": "r2"}, WEIGHTS),
        ("RidgeCV", "real", {"alphas": [0.1, 30, 3], "cv": 3}, WEIGHTS),
        *(
            pytest.param("RidgeCV", "targets", settings, None, marks=slow)
            for settings in [
                {"alpha_per_target": True, "store_cv_results": True},
                {"alpha_per_target": True, "scoring": "neg_mean_absolute_error"},
                {"fit_intercept": False},
                {"cv": 3, "alphas": [0, 1, 10]},
            ]
        ),
    ],
)
def test_least_squares(name, kind, settings, weights):
    found, expected = both(name, kind, settings, weights=weights)
    assert_agree(found, expected, data(kind)[0], 1e-7, unlike=("rank_", "singular_"))


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("Lasso", "real", {"alpha": 0.05}),
        ("ElasticNet", "real", {"alpha": 0.05, "l1_ratio": 0.3}),
        ("LassoCV", "real", {"alphas": 8, "cv": 3}),
        pytest.param("ElasticNetCV", "real", {"alphas": 8, "l1_ratio": [0.2, 0.7]}, marks=slow),
        pytest.param("ElasticNetCV", "real", {"alphas": [0.01, 1], "positive": True}, marks=slow),
        pytest.param("LassoCV", "real", {"alphas": 8, "cv": TimeSeriesSplit(3)}, marks=slow),
        pytest.param("Lasso", "targets", {"alpha": 0.02, "positive": True}, marks=slow),
        pytest.param("ElasticNet", "column", {"alpha": 0.1}, marks=slow),
    ],
)
@pytest.mark.slow
def test_sparse_penalties(name, kind, settings):
    found, expected = both(name, kind, settings, EXACT, WEIGHTS)
    assert_agree(found, expected, data(kind)[0], 1e-5)
    assert_array_equal(found.coef_ == 0, expected.coef_ == 0)


@pytest.mark.parametrize(
    ("kind", "settings", "solver"),
    [
        (2, {"C": 0.3, "class_weight": "balanced"}, "newton-cg"),
        (3, {}, "newton-cg"),
        pytest.param(2, {"C": 0.1, "l1_ratio": 1}, "saga", marks=slow),
        pytest.param(3, {"C": 0.1, "l1_ratio": 0.5, "fit_intercept": False}, "saga", marks=slow),
        pytest.param(2, {"C": np.inf}, "newton-cg", marks=slow),
    ],
)
def test_logistic(kind, settings, solver):
    found, expected = both(
        "LogisticRegression", kind, settings, EXACT | {"solver": solver}, WEIGHTS
    )
    assert_agree(found, expected, data(kind)[0], 1e-5)


@pytest.mark.parametrize(
    ("kind", "settings", "solver"),
    [
        (2, {"class_weight": "balanced"}, "newton-cg"),
        (2, {"scoring": "neg_log_loss", "use_legacy_attributes": False}, "newton-cg"),
        (2, {"refit": False, "l1_ratios": [0], "use_legacy_attributes": True}, "newton-cg"),
        pytest.param(3, {"scoring": "neg_log_loss"}, "newton-cg", marks=slow),
        pytest.param(3, {"l1_ratios": [0, 0.5], "fit_intercept": False}, "saga", marks=slow),
    ],
)
def test_logistic_cv(kind, settings, solver):
    settings = {"Cs": [0.1, 0.01, 1], "cv": 3, **settings}
    reference = {"tol": 1e-10, "max_iter": 100_000, "solver": solver}
    found, expected = both("LogisticRegressionCV", kind, settings, reference, WEIGHTS)
    # Where no ratio is given, scikit-learn 1.9 reports None for the 0 that it uses.
    unlike = () if "l1_ratios" in settings else ("l1_ratio_", "l1_ratios_")
    assert_agree(found, expected, data(kind)[0], 1e-5, unlike)
    assert_same(found.C_, expected.C_, 0, "C_")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (2, {"class_weight": "balanced"}),
        (3, {"class_weight": "balanced"}),
        (3, {"C": 0.1}),
        pytest.param(2, {"loss": "hinge"}, marks=slow),
        pytest.param(3, {"penalty": "l1", "C": 0.1}, marks=slow),
    ],
)
def test_linear_svc_without_an_intercept(kind, settings):
    settings = {"fit_intercept": False, **settings}
    found, expected = both("LinearSVC", kind, settings, EXACT | {"tol": 1e-9}, WEIGHTS)
    assert_allclose(found.coef_, expected.coef_, atol=1e-4)
    assert_array_equal(found.predict(data(kind)[0]), expected.predict(data(kind)[0]))


def test_linear_svc_is_liblinears_as_its_penalty_on_the_intercept_vanishes():
    reference = EXACT | {"intercept_scaling": 1000}
    assert_agree(*both("LinearSVC", 2, {}, reference, WEIGHTS), data(2)[0], 1e-4)


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("SVC", 2, {"C": 3}),
        ("SVC", 3, {}),
        ("SVC", 3, {"gamma": 0.3, "decision_function_shape": "ovo"}),
        ("SVR", "real", {"gamma": "auto", "epsilon": 0.2}),
        pytest.param("SVC", 3, {"kernel": "poly", "class_weight": "balanced"}, marks=slow),
        pytest.param("SVC", 3, {"kernel": "linear"}, marks=slow),
        pytest.param("SVC", 3, {"kernel": rbf_kernel}, marks=slow),
        pytest.param("SVR", "real", {"kernel": "linear"}, marks=slow),
    ],
)
@pytest.mark.slow
def test_kernel_machines(name, kind, settings):
    X = data(kind)[0]
    found, expected = both(name, kind, settings | {"tol": 1e-9})
    if name == "SVC" and settings.get("decision_function_shape") != "ovo":
        expected.set_params(break_ties=True)
    # Rows that repeat may share a multiplier in any way. LIBSVM keeps its kernel in float32.
    repeats = len(np.unique(X, axis=0)) < len(X)
    unlike = ("support_", "support_vectors_", "dual_coef_") if repeats else ()
    assert_agree(found, expected, X, 1e-3, unlike)
    if not repeats:
        assert_array_equal(found.n_support_, expected.n_support_)
    if settings.get("kernel") == "linear":
        assert_same(found.coef_, expected.coef_, 1e-4, "coef_")


def test_a_binary_svcs_attributes_rebuild_its_scores():
    X, y = data(2)
    svc = ours.SVC(gamma=0.1).fit(X, y)
    rebuilt = rbf_kernel(X, svc.support_vectors_, gamma=0.1) @ svc.dual_coef_[0] + svc.intercept_
    assert_allclose(svc.decision_function(X), rebuilt, atol=1e-10)
    assert_array_equal(y[svc.support_], np.repeat(svc.classes_, svc.n_support_))


@slow
@pytest.mark.parametrize("kind", [2, 3])
def test_svc_probabilities(kind):
    found, expected = both("SVC", kind, {"probability": True, "random_state": 0})
    X = data(kind)[0]
    # The two draw different folds.
    assert abs(found.predict_proba(X) - expected.predict_proba(X)).mean() < 0.03
    assert_allclose(found.probA_, expected.probA_, rtol=0.3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (2, {"store_covariance": True}),
        (3, {"n_components": 1}),
        pytest.param(3, {"priors": [0.2, 0.3, 0.5]}, marks=slow),
        pytest.param(2, {"solver": "lsqr", "priors": [0.2, 0.8]}, marks=slow),
    ],
)
def test_lda(kind, settings):
    X = data(kind)[0]
    found, expected = both("LinearDiscriminantAnalysis", kind, settings)
    assert_agree(found, expected, X, 1e-8, unlike=["scalings_"])
    if "solver" not in settings:
        assert_same(abs(found.transform(X)), abs(expected.transform(X)), 1e-8, "transform")


@slow
@pytest.mark.parametrize(
    ("name", "kind"), [("Ridge", "real"), ("LogisticRegression", 3), ("SVC", 2)]
)
def test_sparse_input_gives_the_dense_answer(name, kind):
    X, y = data(kind)
    X = np.where(X > 0.5, X, 0)
    dense, thin = (getattr(ours, name)(tol=1e-10).fit(each, y) for each in (X, sparse.csr_array(X)))
    assert_allclose(thin.intercept_, dense.intercept_, atol=1e-6)
    assert thin.score(sparse.csc_array(X), y) == pytest.approx(dense.score(X, y))


def test_lda_shrinks_as_scikit_learns_does():
    X, y = problem(3)
    X, settings = X * [1, 10, 100, 1], {"solver": "eigen", "shrinkage": 0.3}
    found = ours.LinearDiscriminantAnalysis(**settings).fit(X, y)
    theirs = discriminant_analysis.LinearDiscriminantAnalysis(**settings).fit(X, y)
    assert_allclose(found.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    assert_allclose(found.covariance_, theirs.covariance_)


@pytest.mark.parametrize(
    ("name", "kind", "settings", "reference"),
    [
        ("PoissonRegressor", "real", {"alpha": 0.1}, EXACT),
        ("RidgeClassifier", 3, {"class_weight": "balanced"}, {}),
        *(
            pytest.param(*each, marks=slow)
            for each in [
                ("GammaRegressor", "real", {"alpha": 0.1, "fit_intercept": False}, EXACT),
                ("TweedieRegressor", "real", {"alpha": 0.1, "power": 1.5}, EXACT),
                ("TweedieRegressor", "real", {"power": 1.5, "link": "identity"}, NEWTON),
                ("QuantileRegressor", "real", {"alpha": 0.03, "quantile": 0.7}, {}),
                ("RidgeClassifierCV", 3, {"alphas": [0.1, 3, 100]}, {}),
                ("RidgeClassifierCV", 2, {"alphas": [0.1, 3, 100], "cv": 3}, {}),
                ("MultiTaskLasso", "targets", {"alpha": 0.1}, EXACT),
                ("LinearSVR", "real", {"epsilon": 0.1, "intercept_scaling": 2}, EXACT),
                ("LinearSVC", 3, {"multi_class": "crammer_singer", "fit_intercept": False}, EXACT),
                ("LinearSVC", 2, {"multi_class": "crammer_singer", "intercept_scaling": 2}, EXACT),
                ("LogisticRegression", 2, {"solver": "liblinear"}, EXACT),
            ]
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*liblinear.*deprecated")
def test_further_linear_estimators(name, kind, settings, reference):
    weights = None if name == "MultiTaskLasso" or "multi_class" in settings else WEIGHTS
    found, expected = both(name, kind, settings, reference, weights)
    for attribute in ("coef_", "intercept_"):
        assert_same(getattr(found, attribute), getattr(expected, attribute), 1e-4, attribute)
    assert_allclose(found.score(*data(kind)), expected.score(*data(kind)), atol=1e-4)


@slow
def test_kernel_ridge_has_no_intercept_and_one_class_has_libsvms_offset():
    (X, y), settings = data("targets"), {"kernel": "laplacian", "alpha": [0.3, 2]}
    found, expected = (m.KernelRidge(**settings).fit(X, y, WEIGHTS) for m in (ours, kernel_ridge))
    assert_allclose(found.dual_coef_, expected.dual_coef_, atol=1e-6)
    found, expected = (m.OneClassSVM(nu=0.2, tol=1e-8).fit(X) for m in (ours, svm))
    assert_allclose(found.score_samples(X), expected.score_samples(X), atol=1e-5)
    assert_allclose(found.offset_, expected.offset_, atol=1e-5)


@pytest.mark.parametrize("cv", [3, None])
def test_class_weights_count_in_a_ridge_classifiers_held_out_score(cv):
    X, y = problem(2)
    found, expected = (
        each.RidgeClassifierCV(cv=cv, class_weight={0: 20, 1: 1}).fit(X, y, np.arange(90) % 3 + 1)
        for each in (ours, linear_model)
    )
    assert_allclose([found.best_score_, found.alpha_], [expected.best_score_, expected.alpha_])
