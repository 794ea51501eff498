"""Both light Newton methods, judged by gradients that are written out in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.datasets import load_iris

import jaxlin as jl
from jaxlin.light.factor_model import FactorModel
from jaxlin.light.flat_newton import FlatNewton

L2 = 1e-3
FAMILIES = {
    "logistic": (jl.losses.cross_entropy(), lambda scores, y: expit(scores) - y),
    "softmax": (jl.losses.cross_entropy(), lambda scores, y: softmax(scores, 1) - np.eye(3)[y]),
    "Poisson": (jl.losses.poisson(), lambda scores, y: np.exp(scores) - y),
    "Gamma": (jl.losses.gamma(), lambda scores, y: 1 - y * np.exp(-scores)),
}


def sample(family, rows, features, dtype="float64", seed=0):
    generator = np.random.default_rng(seed)
    Z = generator.normal(size=(rows, features)) + generator.normal(size=(rows, 1))
    scores = Z @ generator.normal(size=(features, 3)) / features**0.5
    noisy = scores + generator.gumbel(size=scores.shape)
    y = {
        "logistic": noisy[:, :2].argmax(1),
        "softmax": noisy.argmax(1),
        "Poisson": generator.poisson(1000 * np.exp(scores[:, 0])).astype(dtype),
        "Gamma": generator.gamma(2, 1e-4 * np.exp(scores[:, 0])).astype(dtype),
    }[family]
    return ((Z + 4) * np.geomspace(0.1, 100, features)).astype(dtype), y


def imbalance(family, X, y, weights, fit):
    X, (w, b) = np.float64(X), map(np.float64, fit.params)
    slopes = (FAMILIES[family][1](X @ w + b, y).T * weights / weights.sum()).T
    Z = np.column_stack([X - X.mean(0), np.ones(len(X))])
    gradient = Z.T @ slopes + L2 * np.concatenate([w, 0 * w[:1]])
    return (abs(gradient) / (abs(Z).T @ abs(slopes))).max()


@pytest.fixture(params=["flat", "host"])
def method(request, monkeypatch, light_only):
    if request.param == "host":
        monkeypatch.setattr(FlatNewton, "suits", lambda glm: False)
    else:
        monkeypatch.setattr("jaxlin.light.smooth.HostNewton", lambda *_: pytest.fail("not flat"))


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize(
    ("family", "dtype", "tol"),
    [*((name, "float64", 3e-8) for name in FAMILIES), ("logistic", "float32", 3e-4)],
)
def test_the_gradient_vanishes(family, dtype, tol):
    model = jl.linear_model(FAMILIES[family][0], jl.penalties.l2(L2))
    for seed in range(4):
        X, y = sample(family, 6000, 6, dtype, seed)
        weights = np.random.default_rng(seed).integers(1, 4, len(X))
        fit = jl.fit(model, X, y, weights=weights)
        assert fit.converged and fit.params.w.dtype == dtype
        assert imbalance(family, X, y, weights, fit) < tol


@pytest.mark.usefixtures("light_only")
@pytest.mark.parametrize("kind", ["correlated", "uncorrelated", "rare", "collinear"])
def test_large_data_whose_hessian_a_sample_may_not_tell(kind, monkeypatch):
    monkeypatch.setattr(FlatNewton, "suits", lambda glm: False)
    X, y = sample("logistic", 12_000, 120)
    if kind == "uncorrelated":
        X = np.random.default_rng(1).normal(size=X.shape) + 0.1 * y[:, None]
    elif kind == "rare":
        X[:, :40] = np.arange(len(X))[:, None] % 2000 == np.arange(40)
    elif kind == "collinear":
        X[:, -2] = X[:, -1]
    fit = jl.fit(jl.logistic(l2=L2), X, y)
    assert imbalance("logistic", X, y, np.ones(len(X)), fit) < 1e-6


@pytest.mark.usefixtures("light_only")
def test_a_search_and_one_vs_rest_are_their_single_fits():
    X, y = sample("softmax", 6000, 6)
    each = [jl.fit(jl.logistic(l2=L2), X, y == k).params.w for k in range(3)]
    assert_allclose(jl.fit(jl.one_vs_rest(jl.logistic(l2=L2)), X, y).params.w, each, rtol=1e-6)

    def build(l2):
        return jl.pipeline(jl.standardize(), jl.logistic(l2=l2))

    folds = np.arange(len(X)) % 3
    search = jl.grid_search(build, X, y == 0, {"l2": [L2, 1.0]}, folds=folds)
    fit = jl.fit(build(L2), X, y == 0, weights=folds != 1)
    right = fit.predict(X[folds == 1]) == (y[folds == 1] == 0)
    assert_allclose(search.scores[0, 1], right.mean())


def test_what_a_light_fit_declines_is_left_to_the_whole_program():
    X = np.linspace(-1, 1, 20)[:, None]
    with pytest.warns(jl.ConvergenceWarning, match="separate"):
        assert jl.fit(jl.logistic(), X, X[:, 0] > 0).status == jl.Status.SEPARATED
    assert_allclose(jl.fit(jl.least_squares(), np.hstack([X, X]), 2 * X[:, 0]).params.w, [1, 1])


@pytest.mark.parametrize("machine", [jl.lda(), jl.logistic(l2=L2, class_weight="balanced")])
def test_each_machine_is_the_binary_fit_with_all_its_settings(machine):
    X, y = sample("softmax", 60, 6)
    each = [jl.fit(machine, X, y == k).decision_function(X) for k in range(3)]
    assert_allclose(jl.fit(jl.one_vs_rest(machine), X, y).column_scores(X).T, each, atol=1e-6)


@pytest.mark.usefixtures("light_only")
def test_a_softmax_keeps_its_common_shift_at_zero_and_so_ends_quickly():
    fit = jl.fit(jl.logistic(l2=1 / 150), *load_iris(return_X_y=True))
    assert fit.steps < 15 and abs(fit.params.w.sum(1)).max() < 1e-13


@pytest.mark.parametrize(("factors", "holds"), [(0, True), (3, True), (40, False)])
def test_a_factor_model_stands_for_the_hessian_only_where_it_holds(factors, holds):
    generator = np.random.default_rng(1)
    loadings = generator.normal(size=(factors, 200))
    X = generator.normal(size=(5000, 200)) + generator.normal(size=(5000, factors)) @ loadings + 3
    model = FactorModel.of(X[:256], X.mean(0))
    assert (model is not None) == holds
    if holds:
        Z = np.column_stack([X, np.ones(len(X))])
        inverse = model.inverse(1.0, np.zeros(201))
        values = np.linalg.eigvals([inverse.solve(row) for row in Z.T @ Z / len(Z)]).real
        assert values.max() < 8 * np.median(values)


def test_a_softmax_of_many_classes_is_light(light_only):
    generator = np.random.default_rng(2)
    X, y = generator.normal(size=(2000, 8)), np.arange(2000) % 50
    X += generator.normal(size=(50, 8))[y]
    w, b = jl.fit(jl.logistic(l2=L2), X, y, tol=1e-8).params
    slopes = softmax(X @ w + b, 1) - np.eye(50)[y]
    assert_allclose(X.T @ slopes / len(X), -L2 * w, atol=1e-8)
