"""Steps and pipelines, against scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, impute, linear_model, preprocessing
from sklearn.pipeline import make_pipeline

import jaxlin as jl
from tests.helpers import data_file, problem

X, Y = problem(2)
X = X * [1, 10, 1e-3, 5] + [0, 100, 0, -7]
HOLED = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
FRAME = pd.DataFrame(
    {
        "size": X[:, 0],
        "colour": np.array(["red", "green", None])[np.arange(90) % 3],
        "floor": pd.Categorical(np.arange(90) // 7 % 2 + 5),
    }
)
PEERS = {
    "standardize": (jl.standardize(), preprocessing.StandardScaler(), X),
    "min_max": (jl.min_max(-1, 2), preprocessing.MinMaxScaler((-1, 2)), X),
    "polynomial": (jl.polynomial(3), preprocessing.PolynomialFeatures(3, include_bias=False), X),
    "crosses": (
        jl.polynomial(5, crosses_only=True),
        preprocessing.PolynomialFeatures(5, interaction_only=True, include_bias=False),
        X,
    ),
    "mean": (jl.impute(), impute.SimpleImputer(), HOLED),
    "median": (jl.impute("median"), impute.SimpleImputer(strategy="median"), HOLED),
    "constant": (jl.impute(-1), impute.SimpleImputer(strategy="constant", fill_value=-1), HOLED),
    "one_hot": (jl.one_hot(range(4)), preprocessing.OneHotEncoder(sparse_output=False), X // 9),
}


@pytest.mark.parametrize("name", PEERS)
def test_a_weighted_step_is_scikit_learns_on_repeated_rows(name):
    step, peer, rows = PEERS[name]
    counts = np.random.default_rng(1).integers(0, 4, 90)
    junk = np.where(counts[:, None] == 0, 1e30, rows)
    found = jl.fit(step, junk, weights=counts).transform(rows[counts > 0])
    expected = peer.fit(rows.repeat(counts, 0)).transform(rows[counts > 0])
    assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tiny_spread_is_standardised_and_a_constant_becomes_zero(dtype):
    rows = np.column_stack([X[:, 0] * 1e-12, np.full(90, 0.1), X[:, :2]]).astype(dtype)
    scaler = jl.fit(jl.standardize(), rows)
    assert_allclose(scaler.transform(rows)[:, 0].std(), 1, rtol=1e-5)
    assert not scaler.transform(rows + 1)[:, 1].any()


def test_an_expansion_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"8,459,043,543,950.*GiB.*kernels.polynomial"):
        jl.fit(jl.pipeline(jl.polynomial(5), jl.ridge(1)), np.ones((3, 1000)), [1, 2, 3])


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f,
        lambda f: pl.DataFrame(f.astype(object).to_dict("list"), strict=False, nan_to_null=True),
    ],
)
def test_one_hot_states_what_unseen_and_missing_values_become(convert):
    def frame(rows):
        return convert(rows.astype(object).where(rows.notna(), None).astype({"size": float}))

    coder = jl.fit(jl.one_hot("floor"), frame(FRAME))
    names = ["size", "colour=green", "colour=red", "colour is missing", "floor=5", "floor=6"]
    assert coder.transformed_names == names
    new = pd.DataFrame({"floor": [6, 9, None], "colour": ["red", "blue", None], "size": 2.0})
    expected = [[2, 0, 1, 0, 0, 1], [2, 0, 0, 0, 0, 0], [2, 0, 0, 1, 0, 0]]
    assert_array_equal(coder.transform(frame(new)), expected)


def test_a_scaler_before_one_hot_spares_its_columns():
    features = jl.fit(jl.pipeline(jl.standardize(), jl.one_hot()), FRAME).transform(FRAME)
    assert_allclose(features[:, 0].std(), 1)
    assert set(features[:, 1:].ravel()) == {0, 1}


def test_a_pipeline_is_scikit_learns_and_a_loss_of_its_own():
    model = jl.pipeline(jl.impute(), jl.standardize(), jl.pca(3), jl.logistic(l2=1 / 90))
    peer = make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        decomposition.PCA(3),
        linear_model.LogisticRegression(tol=1e-10),
    )
    fit = jl.fit(model, HOLED, Y)
    assert_allclose(fit.predict_proba(HOLED), peer.fit(HOLED, Y).predict_proba(HOLED), atol=1e-6)
    assert fit.transformed_names == ["pca0", "pca1", "pca2"] and fit.params[-1].w.shape == (3,)
    assert_allclose(model(fit.params, HOLED, Y), fit.objective)


def test_a_pipeline_notices_that_a_users_function_changed():
    scale = [1.0]

    def loss(scores, y):
        return (scores - scale[0] * y) ** 2

    model = jl.pipeline(jl.standardize(), jl.linear_model(loss))
    before = jl.fit(model, X, Y).predict(X)
    scale[0] = 2.0
    assert_allclose(jl.fit(model, X, Y).predict(X), 2 * before, atol=1e-6)


def test_summary_in_original_units_is_that_of_the_unscaled_fit():
    model = jl.pipeline(jl.one_hot(drop_first=True), jl.standardize(), jl.logistic())
    summary = jl.summary(fit := jl.fit(model, FRAME, Y), FRAME, Y, original_units=True)
    columns = [FRAME["size"], FRAME.colour == "red", FRAME.colour.isna(), FRAME.floor == 6]
    peer = sm.Logit(Y, sm.add_constant(np.column_stack(columns).astype(float))).fit(disp=False)
    assert summary.names == ["intercept", "size", "colour=red", "colour is missing", "floor=6"]
    assert_allclose(summary.coef, peer.params, rtol=1e-6)
    assert_allclose(summary.stderr, peer.bse, rtol=1e-6)
    parts = summary.contributions(FRAME.iloc[3])["contribution"]
    assert_allclose(parts.sum(), fit.decision_function(FRAME)[3])


@pytest.mark.slow
def test_gradients_flow_through_imputation_and_expansion():
    model = jl.pipeline(jl.impute("median"), jl.min_max(), jl.polynomial(2), jl.ridge(0.1))

    def outcome(shift):
        return jnp.sin(jl.fit(model, HOLED + shift * X**2, Y * 1.0).predict(X)).sum()

    with jax.enable_x64(True):
        difference = (outcome(1e-8) - outcome(-1e-8)) / 2e-8
        assert_allclose(jax.jit(jax.grad(outcome))(0.0), difference, rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: jl.pipeline(jl.logistic(), jl.standardize()), "can only end"),
        (lambda: jl.pipeline(jl.standardize(), jl.smote()), "ends with a model"),
        (lambda: jl.pipeline(jl.smote(), jl.ridge(1)), "need classes"),
        (lambda: jl.pipeline(jl.pca(), jl.impute(), jl.ridge(1)), "must come before pca"),
        (lambda: jl.pipeline(jl.smote(), jl.one_hot(), jl.logistic()), "must come before smote"),
        (lambda: jl.pipeline(jl.smote(), jl.calibrated(jl.logistic())), "resampled rows"),
        (
            lambda: jl.pipeline(jl.impute(), jl.calibrated(jl.pipeline(jl.one_hot(), jl.lda()))),
            "outermost",
        ),
        (lambda: jl.one_vs_rest(jl.pipeline(jl.pca(), jl.logistic())), "inside it"),
        (lambda: jl.fit(jl.logistic(), FRAME, Y), r"'colour'.*one_hot"),
        (lambda: jl.fit(jl.one_hot("height"), FRAME), "'height', which X lacks"),
        (lambda: jl.fit(jl.pipeline(jl.standardize(), jl.logistic()), HOLED, Y), "NaN.* row 0"),
        (lambda: jl.fit(jl.smote(), X, Y), "resample"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


@pytest.mark.slow
def test_adult_from_a_csv_to_a_saved_model(tmp_path):
    adult = pd.read_csv(data_file("adult.csv.gz"), na_values="?")
    train, test = (adult[adult.split == part].drop(columns="split") for part in ("train", "test"))
    y, y_test = train.pop("income"), test.pop("income")

    def build(l2):
        return jl.pipeline(jl.one_hot(), jl.standardize(), jl.logistic(l2=l2))

    search = jl.grid_search(build, train, y, {"l2": [1e-2, 1e-4]}, 3, jl.metrics.auc)
    jl.save(search.best, tmp_path / "adult")
    assert jl.metrics.auc(y_test, jl.load(tmp_path / "adult").decision_function(test)) > 0.90


def test_categories_keep_their_order_and_their_kind(tmp_path):
    frame = pd.DataFrame(
        {"band": pd.cut(X[:, 1], [0, 95, 105, 200]), "share": np.arange(90) % 2 / 10}
    )
    jl.save(jl.fit(jl.one_hot("share", drop_first=True), frame), tmp_path / "fit")
    coder = jl.load(tmp_path / "fit")
    assert coder.transformed_names == ["band=(95, 105]", "band=(105, 200]", "share=0.1"]
    assert_array_equal(coder.transform(frame.astype({"share": "float32"}))[:, 2], np.arange(90) % 2)
    with pytest.raises(TypeError, match="'band' of X holds 1"):
        coder.transform(frame.assign(band=1))


def test_one_hot_passes_missing_numbers_on_to_impute():
    features = jl.fit(jl.pipeline(jl.one_hot(), jl.impute()), HOLED).transform(HOLED)
    assert_allclose(features, impute.SimpleImputer().fit_transform(HOLED))
