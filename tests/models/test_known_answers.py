"""Results that are published, worked by hand, or cross-checked with other libraries."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, load_svmlight_file
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC, SVR

import jaxlin as jl
from jaxlin import kernels
from tests.helpers import data_file, dataset, standardised, variants

LIBSVM_REPEATS = {"dna": 5, "satimage": 0, "letter": 63}
"""How many of the support vectors that LIBSVM counts are copies of another."""


@pytest.fixture
def memory(name, request):
    """On a CPU, an accelerator's large working sets would take minutes on the largest data."""
    is_slow = name in ("letter", "california") and request.config.getoption("--as-accelerator")
    return 2**24 if is_slow else None


def support_count(fit):
    return (np.atleast_2d(fit.params.alpha) > 0).any(0).sum()


@pytest.mark.parametrize(
    ("kernel", "expected"),
    variants(
        (kernels.linear(), (100, 44, 24)),
        (kernels.rbf(0.2), (100, 44, 37)),
        (kernels.rbf(100), (104, 36, 76)),
    ),
    ids=repr,
)
def test_iris(kernel, expected):
    X, y = load_iris(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X[:, 2:], y, test_size=0.3, random_state=0)
    assert_allclose([X.mean(0), X.std(0)], [(3.828571, 1.227619), (1.795959, 0.776377)], atol=1e-6)
    X, X_test = standardised(X), standardised(X_test, X)
    fit = jl.fit(jl.one_vs_one(jl.kernel_svm(kernel, C=1)), X, y)
    right = (fit.predict(X) == y).sum(), (fit.predict(X_test) == y_test).sum()
    assert right == expected[:2]
    # Equal rows may share a multiplier in any way: by rounding alone LIBSVM counts 75 or 76.
    peer = SVC(kernel=type(kernel).__name__, gamma=getattr(kernel, "gamma", 1)).fit(X, y)
    rows = np.column_stack([X, y])
    assert {*map(tuple, rows[fit.details.support])} == {*map(tuple, rows[peer.support_])}
    # ADMM shares it evenly, so the count with repeats is that of SMO alone.
    by_pairs = jl.fit(fit.model, X, y, solver=jl.solvers.smo())
    assert abs(support_count(by_pairs) - expected[2]) <= 1


@pytest.mark.slow
def test_heart_scale():
    X, y = load_svmlight_file(data_file("heart_scale"))
    fit = jl.fit(jl.kernel_svm(kernels.rbf(1 / 13), C=1), X, y)
    assert_allclose(fit.objective, -100.87729, atol=1e-4)
    assert (support_count(fit), (fit.params.alpha == 1).sum()) == (132, 107)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "C", "gamma", "right", "supports"),
    [("dna", 8, 1 / 64, 1133, 952), ("satimage", 16, 1, 1828, 1610), ("letter", 16, 4, 4885, 8718)],
)
@pytest.mark.slow
def test_one_vs_one_rbf(name, C, gamma, right, supports, dtype, memory):
    data = dataset(name)
    X, X_test = data["X"], data["X_test"]
    if name != "dna":
        low, span = X.min(0), np.ptp(X, axis=0)
        X, X_test = (2 * (part - low) / span - 1 for part in (X, X_test))
    model = jl.one_vs_one(jl.kernel_svm(kernels.rbf(gamma), C))
    fit = jl.fit(model, X.astype(dtype), data["y"], memory=memory)
    assert abs((fit.predict(X_test.astype(dtype)) == data["y_test"]).sum() - right) <= 4
    # Equal rows may share a multiplier in any way, so only distinct rows have a definite count.
    distinct = len(np.unique(X[(fit.params.alpha > 0).any(0)], axis=0))
    assert abs(distinct - (supports - LIBSVM_REPEATS[name])) <= supports / 500


def test_widest_margin_of_three_points():
    X, y = [[1, 1], [3, 3], [4, 3]], [-1, 1, 1]
    primal = jl.fit(jl.linear_svm(C=1e3), X, y).params
    assert_allclose([*primal.w, primal.b], [0.5, 0.5, -2], atol=1e-6)
    dual = jl.fit(jl.kernel_svm(kernels.linear(), C=1e3), X, y).params
    assert_allclose([*dual.alpha, dual.b], [0.25, 0.25, 0, -2], atol=1e-6)


def test_watermelon_logistic():
    table = np.loadtxt(data_file("watermelon_3a.csv"), delimiter=",", skiprows=1)
    w, b = jl.fit(jl.logistic(), table[:, -3:-1], table[:, -1]).params
    assert_allclose([*w, b], [3.158330, 12.521196, -4.428865], atol=1e-6)


@pytest.mark.slow
def test_vowel_softmax():
    data = dataset("vowel")
    fit = jl.fit(jl.logistic(), data["X"], data["y"])
    assert (fit.predict(data["X"]) != data["y"]).sum() == 118
    assert (fit.predict(data["X_test"]) != data["y_test"]).sum() == 237


NIST_DIGITS = {"Norris": 11, "Pontius": 11, "NoInt1": 14, "NoInt2": 14, "Filip": 7, "Longley": 11}
NIST_DIGITS |= {f"Wampler{i}": digits for i, digits in enumerate([9, 12, 9, 7, 5], 1)}


@pytest.mark.parametrize("name", variants(*NIST_DIGITS))
def test_nist_digits(name):
    case = json.loads(data_file("nist_strd.json").read_text())[name]
    x = np.array(case["x"], float).reshape(len(case["y"]), -1)
    X = np.concatenate([x**power for power in range(1, case["degree"] + 1)], axis=1)
    w, b = jl.fit(
        jl.least_squares(intercept=case["intercept"]), X, np.array(case["y"], float)
    ).params
    found = [b, *w] if case["intercept"] else w
    assert_allclose(found, np.array(case["coef"], float), rtol=10.0 ** -NIST_DIGITS[name])


@pytest.mark.parametrize("name", ["spam", "ionosphere", "satimage", "california"])
@pytest.mark.slow
def test_decision_values_are_libsvms(name, memory):
    data = dataset(name)
    X, y = standardised(data["X"]), data["y"]
    if name == "california":
        ours, theirs = (
            jl.fit(jl.kernel_svr(kernels.rbf()), X, y, memory=memory).predict(X[::9]),
            SVR().fit(X, y).predict(X[::9]),
        )
    else:
        ours = -jl.fit(
            jl.one_vs_one(jl.kernel_svm(kernels.rbf(1 / X.shape[1]))), X, y
        ).column_scores(X)
        theirs = SVC(gamma="auto", decision_function_shape="ovo").fit(X, y).decision_function(X)
        ours = ours if theirs.ndim == 2 else -ours[:, 0]
    assert_allclose(ours, theirs, atol=3e-3)
