"""The rules that every model keeps. A new model adds one line to `CASES`."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from examples.own_parts import Bend, ScaledHuber
from jaxlin import kernels, losses, penalties
from tests.helpers import counting_compiles, problem


def log_cosh(scores, y):
    return jnp.logaddexp(scores - y, y - scores)


class Case(NamedTuple):
    build: Callable
    """From one positive hyperparameter."""
    kind: object
    shift_invariant: bool = True
    has_folds: bool = False
    code: dict | None = None
    """What `load` asks for, if the model has parts from outside the package."""


def rbf_svm(C):
    return jl.kernel_svm(kernels.rbf(0.3), C)


SLOPES = np.array([0.4, 0.3, 0.1, 0.05])
COUPLED = ("total_variation", "slope", "nuclear", "simplex")
CASES = {
    "ridge": Case(lambda a: jl.ridge(a / 10), "real"),
    "ridge of many targets": Case(lambda a: jl.ridge(a / 10), "targets"),
    "own loss": Case(
        lambda a: jl.linear_model(log_cosh, penalties.l2(a / 10)),
        "real",
        code={"log_cosh": log_cosh},
    ),
    "logistic": Case(lambda a: jl.logistic(l2=a / 10, class_weight="balanced"), 2),
    "softmax": Case(lambda a: jl.logistic(l2=a / 10, n_classes=3), 3),
    "lasso": Case(lambda a: jl.lasso(a / 10), "real"),
    "sparse softmax": Case(lambda a: jl.logistic(l1=a / 30, l2=0.01, n_classes=3), 3),
    "group lasso": Case(
        lambda a: jl.linear_model(losses.huber(a), penalties.group_lasso(a / 10, [0, 0, 1, 2])),
        "real",
    ),
    "bounds": Case(
        lambda a: jl.linear_model(losses.squared_hinge(), penalties.bounds(-a / 5, a / 5)), 2
    ),
    "quantile": Case(
        lambda a: jl.linear_model(losses.quantile(0.73), penalties.l2(a / 10)), "real"
    ),
    "sparse quantile": Case(
        lambda a: jl.linear_model(losses.quantile(0.73), penalties.l1(a / 30)), "real"
    ),
    "tweedie": Case(
        lambda a: jl.linear_model(losses.tweedie(1 + a / 3), penalties.l2(a / 10)), "positive"
    ),
    "negative binomial": Case(
        lambda a: jl.linear_model(losses.negative_binomial(a), penalties.l1(a / 30)), "positive"
    ),
    "binomial": Case(lambda a: jl.linear_model(losses.binomial(), penalties.l2(a / 10)), "shares"),
    "splines": Case(
        lambda a: jl.pipeline(jl.splines(4, [0, 2]), jl.ridge(a / 100)), "real", has_folds=True
    ),
    "total variation": Case(
        lambda a: jl.linear_model(
            losses.cross_entropy(), penalties.total_variation(a / 20) + penalties.l1(0.02)
        ),
        2,
    ),
    "slope": Case(lambda a: jl.linear_model(losses.squared(), penalties.slope(a * SLOPES)), "real"),
    "nuclear": Case(
        lambda a: jl.linear_model(losses.squared(), penalties.nuclear(a * 0.6)), "targets"
    ),
    "simplex": Case(lambda a: jl.linear_model(losses.huber(), penalties.simplex(a)), "real"),
    "MCP": Case(lambda a: jl.linear_model(losses.squared(), penalties.mcp(a / 5)), "real"),
    "Crammer-Singer": Case(lambda C: jl.crammer_singer(C, n_classes=3), 3),
    "LDA": Case(lambda a: jl.lda(a / 10, n_classes=3), 3),
    "linear SVM": Case(jl.linear_svm, 2),
    "RBF SVM": Case(rbf_svm, 2),
    "linear kernel": Case(lambda C: jl.kernel_svm(kernels.linear(), C), 2),
    "polynomial": Case(lambda C: jl.kernel_svm(kernels.polynomial(2, 0.2), C), 2, False),
    "SVR": Case(lambda C: jl.kernel_svr(kernels.rbf(), C, C / 5), "real"),
    "kernel ridge": Case(lambda a: jl.kernel_ridge(kernels.laplacian(0.2), a / 100), "real"),
    "one-class SVM": Case(lambda a: jl.one_class_svm(kernels.rbf(0.3), a / 3.3), "none"),
    "calibrated": Case(lambda C: jl.calibrated(rbf_svm(C), folds=3), 2, has_folds=True),
    "one-vs-rest": Case(lambda C: jl.one_vs_rest(jl.linear_svm(C), n_classes=3), 3),
    "one-vs-one": Case(
        lambda C: jl.one_vs_one(rbf_svm(C), n_classes=4, class_weight="balanced"), 4
    ),
    "ECOC": Case(lambda a: jl.ecoc(jl.logistic(l2=a / 10), "sparse", n_classes=4), 4),
    "pipeline": Case(
        lambda a: jl.pipeline(
            jl.standardize(), jl.pca(3), jl.move_threshold(jl.logistic(l2=a / 10))
        ),
        2,
    ),
    "ensemble": Case(lambda a: jl.easy_ensemble(jl.logistic(l2=a / 10), 3), 2, has_folds=True),
    "multilabel": Case(lambda C: jl.multilabel(rbf_svm(C)), "labels"),
    "own parts": Case(
        lambda a: jl.pipeline(Bend(), ScaledHuber(a / 10)),
        "real",
        code={"Bend": Bend(), "ScaledHuber": ScaledHuber(1.0)},
    ),
}
TIGHT = 1e-9
ROWS = 90


# The default run has a model for each solver, and for the commonest wrappers.
QUICK = ["ridge", "own loss", "softmax", "lasso", "linear SVM", "RBF SVM", "pipeline"]
NAMES = [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in CASES]


@pytest.fixture(params=NAMES, scope="module")
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def data(case):
    return problem("real" if case.kind == "none" else case.kind, ROWS)


def fit(model, X, y, weights=None):
    """Always with weights and a tolerance, so that the tests share compiled programs."""
    return jl.fit(model, X, y, weights=np.ones(len(X)) if weights is None else weights, tol=TIGHT)


@pytest.fixture(scope="module")
def fitted(case, data):
    return fit(case.build(1.0), *data)


def test_objective_is_the_model_at_its_minimum(case, data, fitted):
    model = case.build(1.0)
    assert fitted.converged and fitted.optimality <= TIGHT
    with jax.enable_x64(True):
        value = jax.jit(lambda params: model(params, *data))
        start = model.init(*data)
        chex.assert_trees_all_equal_shapes(start, fitted.params)
        assert_allclose(value(fitted.params), fitted.objective, rtol=1e-9)
        assert value(start) > fitted.objective


def test_gradient_in_a_users_own_loop_matches_differences(case, data, fitted):
    generator = np.random.default_rng(1)
    along = jax.tree.map(lambda leaf: generator.normal(size=leaf.shape), fitted.params)
    if "simplex" in repr(fitted):
        along = fitted.params._replace(w=0.25 - fitted.params.w)
    if "bounds" in repr(fitted):
        along = jax.tree.map(np.negative, fitted.params)
    with jax.enable_x64(True):

        @jax.jit
        @jax.value_and_grad
        def line(t, model, X, y):
            return model(jax.tree.map(lambda p, d: p + t * d, fitted.params, along), X, y)

        below, here, above = (
            line(t, case.build(1.0), *data) for t in (0.1 - 1e-7, 0.1, 0.1 + 1e-7)
        )
        assert_allclose(here[1], (above[0] - below[0]) / 2e-7, rtol=1e-5)


def test_jit_of_vmap_equals_direct_calls_and_isolates_bad_fits(case, data, fitted):
    X, y = data
    counts = np.random.default_rng(2).integers(0, 3, ROWS).astype(float)
    lanes = [(1.0, X, y, np.ones(ROWS)), (2.0, X, y, counts)]
    holed, odd = X.copy(), y.copy()
    holed[5, 1], odd[7] = np.nan, np.inf if y.dtype.kind == "f" else 9
    bad = [
        (-1.0, X, y, np.ones(ROWS)),
        (1.0, holed, y, np.ones(ROWS)),
        (1.0, holed if case.kind == "none" else X, odd, np.ones(ROWS)),
        (1.0, X, y, 0 * counts),
        (1.0, X, y, counts - 0.5),
    ]

    def run(a, X, y, weights):
        result = fit(case.build(a), X, y, weights)
        return result, result.decision_function(data[0]), result.predict(data[0])

    with jax.enable_x64(True):
        stacked = map(np.array, zip(*lanes, *bad, strict=True))
        batch, scores, labels = jax.device_get(jax.jit(jax.vmap(run))(*stacked))
    assert batch.status.tolist() == [jl.Status.CONVERGED] * 2 + [jl.Status.INVALID] * len(bad)
    for lane, direct in enumerate([fitted, fit(case.build(2.0), X, y, counts)]):
        assert_allclose(batch.objective[lane], direct.objective, rtol=1e-8)
        assert_allclose(scores[lane], direct.decision_function(X), atol=1e-6)
        decided = abs(scores[lane]) > 1e-6 if case.kind == "none" else slice(None)
        assert_allclose(labels[lane][decided], direct.predict(X)[decided], atol=1e-6)
    assert all(np.isnan(leaf[2:]).all() for leaf in jax.tree.leaves(batch.params))
    assert not (labels[2:] > -1).any()


def test_derivatives_of_the_fit_match_central_differences(case, data):
    X, y = data
    generator = np.random.default_rng(4)
    inputs = 1.0, X, y if y.dtype.kind == "f" else 0.0, generator.uniform(0.5, 2, ROWS)
    along = jax.tree.map(lambda leaf: generator.normal(size=np.shape(leaf)), inputs)

    def outcome(a, features, values, weights):
        result = fit(case.build(a), features, values if y.dtype.kind == "f" else y, weights)
        scores = (
            result.column_scores(X) if "one_vs_one" in repr(result) else result.decision_function(X)
        )
        centred = scores - scores.mean(-1, keepdims=True) * int(result.model.target.kind == "logit")
        return jnp.sin(centred).mean() + result.objective / 100

    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(outcome, range(4)))
        gradients = gradient(*inputs)
        for index, step in enumerate(along):
            ends = [
                [x + t * step if i == index else x for i, x in enumerate(inputs)]
                for t in (1e-5, -1e-5)
            ]
            difference = (outcome(*ends[0]) - outcome(*ends[1])) / 2e-5
            assert_allclose(np.vdot(gradients[index], step), difference, rtol=1e-3, atol=1e-5)
        if case.has_folds:
            return  # A new row changes the folds, so the fit jumps.
        # At weight 0 the derivative is the one-sided one, and junk in such a row spoils nothing.
        absent, features = np.arange(ROWS) < 12, np.where(np.arange(ROWS)[:, None], X, np.nan)
        at, step = (1.0, features, inputs[2]), absent * np.arange(ROWS) / 10
        weights = np.where(absent, 0, inputs[3])
        slopes = gradient(*at, weights)
        assert all(np.isfinite(each).all() for each in slopes)
        ends = [outcome(*at, weights + t * step) for t in (0, 1e-4, 2e-4)]
        difference = (4 * ends[1] - 3 * ends[0] - ends[2]) / 2e-4
        assert_allclose(np.vdot(slopes[3], step), difference, rtol=5e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ridge", "own loss", "LDA", "one-vs-one"])
def test_float64_holds_under_a_traced_hyperparameter(name):
    """One mechanism serves every model, so a model of each family is enough."""
    case = CASES[name]
    data = X, y = problem(case.kind, ROWS)
    X, fitted = X + 1.7e9, fit(case.build(1.0), X, y)
    run = jax.vmap(jax.jit(lambda a: fit(case.build(a), X, y).decision_function(X)))
    assert not jax.config.jax_enable_x64
    assert_allclose(run(jnp.ones(1))[0], fitted.decision_function(data[0]), atol=1e-4)


def test_new_values_compile_nothing(case, data, fitted):
    X, y = data
    fitted.predict(X)
    with counting_compiles() as compiles:
        other = fit(case.build(2), X + 0.1, y)
        other.predict(X)
    assert not compiles
    assert other.objective != fitted.objective


def test_a_fit_is_a_value(case, data, fitted, tmp_path):
    """Its model is the one given, its arrays refuse edits, and it passes through jit whole."""
    X, y = data
    model = case.build(1.0)
    assert fit(model, X, y).model is model
    jl.save(fitted, tmp_path / "fit")
    loaded = jl.load(tmp_path / "fit", **case.code or {})
    for leaf in jax.tree.leaves((fitted.params, loaded.params)):
        with pytest.raises((ValueError, TypeError), match=r"read-only|assignment"):
            leaf[...] = 0
    moved = X + 1.7e9 * np.eye(4)[0] * case.shift_invariant
    far = fit(model, moved, y)
    found = jax.jit(lambda fit: fit.decision_function(moved))(far)
    assert_allclose(found, far.decision_function(moved), atol=1e-3)


def test_weights_are_copies_and_weight_zero_is_no_row(case, data):
    X, y = data
    # As many copies as rows, so that both fits run one program.
    counts = np.bincount(np.random.default_rng(3).integers(1, ROWS, ROWS), minlength=ROWS)
    if case.has_folds:
        counts = np.minimum(counts, 1)
    junk = np.where(counts[:, None] == 0, 1e30, X)
    junk[0] = np.nan
    weighted = fit(case.build(1.0), junk, y, counts)
    repeated = fit(case.build(1.0), X.repeat(counts, 0), y.repeat(counts, 0))
    assert_allclose(weighted.objective, repeated.objective, rtol=1e-8)
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-5)


def test_a_large_offset_changes_no_prediction(case, data, fitted):
    if not case.shift_invariant:
        pytest.skip("the objective itself depends on the origin")
    X, y = data
    moved = X + np.array([1.7e9, 0, 0, 0])
    scores = fit(case.build(1.0), moved, y).decision_function(moved)
    assert_allclose(scores, fitted.decision_function(X), atol=1e-4)


def test_raw_columns_converge(case, data):
    X, y = data
    wild = 1 if "linear()" in repr(case.build(1.0)) or not case.shift_invariant else 1e9
    # One step serves all the weights of such a penalty, which bounds the ratio of their scales.
    wild = 1e3 if any(name in repr(case.build(1.0)) for name in COUPLED) else wild
    raw = np.stack([X[:, 0] * wild, X[:, 1] * 1e-6, np.full(ROWS, 7.0), X[:, 0] * wild], axis=1)
    result = jl.fit(case.build(1.0), raw, y, weights=np.ones(ROWS), tol=1e-7)
    assert result.converged and np.isfinite(result.decision_function(raw)).all()


def test_float32_stays_float32_and_agrees(case, data, fitted):
    X, y = (array.astype(np.float32) if array.dtype == float else array for array in data)
    single = jl.fit(case.build(1.0), X, y)
    scores = single.decision_function(X)
    assert single.converged and scores.dtype == np.float32
    assert fitted.decision_function(X).dtype == np.float64
    assert_allclose(single.objective, fitted.objective, rtol=1e-4)
    assert_allclose(scores, fitted.decision_function(data[0]), atol=2e-2)


def test_predict_is_the_best_score(case, data, fitted):
    X, y = data
    scores, predicted = fitted.decision_function(X), fitted.predict(X)
    assert predicted.shape == y.shape
    if isinstance(case.kind, int):
        assert_array_equal(predicted, scores > 0 if scores.ndim == 1 else scores.argmax(1))
        assert (predicted == y).mean() > np.bincount(y).max() / ROWS
    elif case.kind == "none":
        assert_array_equal(predicted > 0, scores >= 0)
    elif case.kind in ("positive", "shares"):
        assert_allclose(
            np.log(predicted / (1 if case.kind == "positive" else 1 - predicted)), scores
        )
    else:
        assert_array_equal(predicted, scores > 0 if case.kind == "labels" else scores)


def test_a_fit_survives_pickle_and_storage(case, data, fitted, tmp_path):
    jl.save(fitted, tmp_path / "fit")
    loaded = jl.load(tmp_path / "fit", **case.code or {})
    chex.assert_trees_all_equal(jax.tree.leaves(loaded), jax.tree.leaves(fitted), strict=True)
    assert_array_equal(loaded.decision_function(data[0]), fitted.decision_function(data[0]))
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(data[0]), fitted.predict(data[0]))


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_bad_cells_are_named(case, data, fitted, value, words):
    X, y = data[0].copy(), data[1]
    X[11, 2] = value
    for call in (lambda: fit(case.build(1.0), X, y), lambda: fitted.predict(X)):
        with pytest.raises(ValueError, match=f"{words}.* row 11, column 2"):
            call()


def test_bad_shapes_and_settings_are_named(case, data, fitted):
    X, y = data
    with pytest.raises(ValueError, match=r"90 rows but (y|weights) has 89"):
        jl.fit(case.build(1.0), X, y[1:], weights=np.ones(89) if case.kind == "none" else None)
    with pytest.raises(ValueError, match=r"shape \(rows, 4\)"):
        fitted.predict(X[:, 1:])
    with pytest.raises(ValueError, match=r"\w must (be|not exceed) "):
        case.build(-1.0)
