"""Input as users have it gives what a clean copy gives, or an error that names the cause."""

import datetime

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
import jaxlin.sklearn as ours
from jaxlin import kernels, losses
from tests.helpers import problem

X, Y = problem("real")
LABELS, FRAME = Y > 0, pd.DataFrame(X, columns=list("abcd"))
LOGISTIC, BIG = jl.logistic(l2=0.01), 2**60 + np.arange(3)
CATEGORIES = {
    "intervals": pd.Series(pd.cut([1, 7, 12], [0, 5, 10, 15])),
    "large integers": pd.Series(BIG, dtype="Int64"),
    "categorical integers": pd.Series(pd.Categorical(BIG)),
    "near fractions": pd.Series(0.1 + 1e-12 * np.arange(3)),
    "dates": pd.Series(pd.date_range("2020", periods=3, unit="ns")),
    "nanoseconds": pd.Series(pd.date_range("2020", periods=3, freq="ns", unit="ns")),
    "zoned times": pd.Series(pd.date_range("2020", periods=3, tz="Asia/Tokyo")),
    "categorical durations": pd.Series(pd.to_timedelta([1, 2, 3], "D"), dtype="category"),
    "durations": pd.Series(pd.to_timedelta([1, 2, 3], "D")),
}


@pytest.mark.parametrize("name", CATEGORIES)
@pytest.mark.parametrize("gap_in_training", [False, True])
def test_categories_stay_exact_beside_a_gap(name, gap_in_training):
    whole = CATEGORIES[name].to_frame("kind")
    holed = whole.reindex(range(4))
    training, new = (holed, whole) if gap_in_training else (whole, holed)
    coded = jl.fit(jl.one_hot(["kind"]), training).transform(new)
    assert_array_equal(coded, np.eye(len(new), len(training)))


def test_large_codes_in_an_array_stay_apart_or_are_refused_when_traced():
    fit = jl.fit(jl.one_hot([0]), BIG[:, None])
    assert_array_equal(fit.transform(BIG[::-1, None]), np.eye(3)[::-1])
    with pytest.raises(TypeError, match="traced array cannot hold"):
        jax.jit(fit.transform)(BIG[:, None])


@pytest.mark.parametrize(
    "classes", [BIG[:2], np.array([2.0**24, 2.0**24 + 1]), np.array([-(2**40), 5])]
)
def test_large_labels_come_back_under_jit(classes):
    y = classes[LABELS * 1]
    fit = jl.fit(LOGISTIC, X, y)
    assert_array_equal(jax.jit(fit.predict)(X), fit.predict(X))
    traced = jax.jit(lambda X: jl.metrics.f1(y, fit.predict(X)))(X)
    assert traced == pytest.approx(jl.metrics.f1(y, fit.predict(X)))


@pytest.mark.parametrize("form", [np.asarray, pd.Series, lambda y: y - y[0]])
def test_a_missing_date_is_no_label(form):
    y = np.array(["2020", "2021"], "datetime64[s]")[LABELS * 1]
    y[7] = np.datetime64("NaT", "s")
    with pytest.raises(ValueError, match=r"missing value.*row 7"):
        jl.fit(LOGISTIC, X, form(y))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"size": pd.Categorical(["mid", "low", "high"], ["low", "mid", "high"])}),
        pl.DataFrame(
            {"size": pl.Series(["mid", "low", "high"], dtype=pl.Enum(["low", "mid", "high"]))}
        ),
    ],
)
def test_the_baseline_is_the_declared_first(frame):
    assert jl.fit(jl.one_hot(drop_first=True), frame).transformed_names == ["size=mid", "size=high"]


@pytest.mark.parametrize(("known", "stray"), [(["a", "b"], "bb"), (["a", "b"], None), ([1, 2], 3)])
def test_an_unknown_value_is_not_scored_as_the_baseline(known, stray):
    training, new = pd.DataFrame({"kind": known}), pd.DataFrame({"kind": [known[1], stray]})
    with pytest.raises(ValueError, match=r"'kind' of X holds .* in row 1.*unknown='zeros'"):
        jl.fit(jl.one_hot("kind", drop_first=True), training).transform(new)
    asked = jl.fit(jl.one_hot("kind", drop_first=True, unknown="zeros"), training)
    assert asked.transform(new).tolist() == [[1], [0]]


def test_a_traced_unknown_value_gives_nan():
    fit = jl.fit(jl.one_hot([0], drop_first=True), [[1], [2]])
    assert_array_equal(jax.jit(fit.transform)(np.array([[2], [3]])), [[1], [np.nan]])


SHUFFLED = pd.Series(LABELS).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jl.fit(LOGISTIC, FRAME, SHUFFLED),
        lambda: jl.fit(LOGISTIC, FRAME, LABELS, weights=SHUFFLED + 1),
        lambda: jl.cross_validate(LOGISTIC, FRAME, LABELS, groups=SHUFFLED),
        lambda: jl.fit_stream(jl.lda(), [(FRAME, SHUFFLED)]),
        lambda: jl.partial_fit(LOGISTIC, FRAME, SHUFFLED),
        lambda: jl.train_test_split(FRAME, SHUFFLED),
        lambda: jl.metrics.accuracy(pd.Series(LABELS), SHUFFLED),
        lambda: jl.summary(jl.fit(LOGISTIC, FRAME, LABELS), FRAME, SHUFFLED),
    ],
)
def test_the_same_index_in_another_order_is_an_error(call):
    with pytest.raises(ValueError, match="in another order"):
        call()


def test_an_unrelated_index_and_the_estimators_go_by_position():
    expected = jl.fit(LOGISTIC, X, LABELS).params.w
    y = pd.Series(LABELS, np.arange(90) + 1000)
    assert_allclose(jl.fit(LOGISTIC, FRAME, y).params.w, expected)
    y = pd.Series(LABELS, SHUFFLED.index)
    assert_allclose(ours.Classifier(LOGISTIC).fit(FRAME, y).fit_.params.w, expected)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [bool, np.int8, float])
def test_repeated_sparse_entries_mean_what_they_do_in_an_array(dtype):
    columns = np.random.default_rng(0).integers(0, 4, 270)
    A = scipy.sparse.csr_array((np.ones(270, dtype), columns, np.arange(91) * 3), (90, 4))
    fits = [jl.fit(jl.ridge(0.1), form, Y).params.w for form in (A, A.tocoo(), A.toarray())]
    assert_allclose(fits[:2], [fits[2]] * 2)
    assert A.nnz == 270


@pytest.mark.slow
def test_repeated_sparse_entries_in_an_estimators_gamma():
    columns = np.random.default_rng(0).integers(0, 4, 270)
    A = scipy.sparse.csr_array((np.ones(270), columns, np.arange(91) * 3), (90, 4))
    assert_allclose(*(ours.SVC().fit(form, LABELS)._gamma for form in (A, A.toarray())))


FORMS = {
    "Arrow table": (pa.table(FRAME), pa.array(LABELS)),
    "Arrow batch": (pa.RecordBatch.from_pandas(FRAME), pa.chunked_array([LABELS.astype(str)])),
    "lazy frame": (pl.from_pandas(FRAME).lazy(), pl.Series(LABELS)),
    "new strings": (X, LABELS.astype(np.dtypes.StringDType())),
}


@pytest.mark.parametrize("name", FORMS)
def test_other_containers(name, tmp_path):
    features, y = FORMS[name]
    jl.save(jl.fit(LOGISTIC, features, y), tmp_path / "fit")
    found = jl.load(tmp_path / "fit").decision_function(features)
    assert_allclose(found, jl.fit(LOGISTIC, X, LABELS).decision_function(X))
    assert [len(part) for part in jl.train_test_split(features, y)] == [67, 23] * 2


def test_pandas_missing_values_in_an_object_array():
    holed = np.where(X > 1.5, np.nan, X)
    found = jl.fit(jl.impute(), np.where(X > 1.5, pd.NA, X.astype(object))).params
    assert_allclose(found, np.nanmean(holed, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [jl.linear_model(losses.quantile()), jl.kernel_ridge(kernels.rbf(), 0.1)], ids=repr
)
def test_one_target_as_a_column(model):
    assert_allclose(jl.fit(model, X, Y[:, None]).predict(X), jl.fit(model, X, Y).predict(X))
    with pytest.raises(ValueError, match="fits one target"):
        jl.fit(model, X, np.c_[Y, Y])


def test_exposure_as_a_column():
    model, exposure = jl.linear_model(losses.poisson()), np.linspace(1, 2, 90)
    flat, column = (
        jl.fit(model, X, abs(Y), extras={"exposure": each}).params.w
        for each in (exposure, pd.DataFrame({"years": exposure}))
    )
    assert_allclose(column, flat)


@pytest.mark.parametrize("scale", [1e-300, 1e-42, 1e200])
def test_weights_that_float32_cannot_hold(scale):
    A, weights = X.astype(np.float32), np.linspace(1, 2, 90)
    found = jl.fit(LOGISTIC, A, LABELS, weights=scale * weights).params.w
    assert_allclose(found, jl.fit(LOGISTIC, A.astype(float), LABELS, weights=weights).params.w)


@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table])
def test_days_stay_apart_beside_a_gap(frame):
    days = [datetime.date(2020, 1, day) for day in (1, 2, 3)]
    fit = jl.fit(jl.one_hot(["day"]), frame({"day": days}))
    assert_array_equal(fit.transform(frame({"day": [*days, None]})), np.eye(4, 3))


def test_an_arrow_dictionary_declares_the_baseline():
    table = pa.table({"size": pa.DictionaryArray.from_arrays([1, 0, 1], ["small", "large"])})
    assert jl.fit(jl.one_hot(drop_first=True), table).transformed_names == ["size=large"]


def test_a_baseline_with_sparse_rows_and_junk_at_weight_zero():
    codes, step = np.arange(6.0)[:, None] % 3, jl.one_hot({0: [0, 1, 2]}, drop_first=True)
    expected = np.tile(np.eye(3)[:, 1:], (2, 1))
    converted = jl.sparse(scipy.sparse.csr_array(codes))
    assert_array_equal(jl.fit(step, converted).transform(converted), expected)
    junk = np.vstack([codes, [[-1]]])
    fit = jax.jit(lambda weights: jl.fit(step, junk, weights=weights))
    assert_array_equal(fit((np.arange(7) < 6) * 1.0).transform(codes), expected)
    assert fit(np.ones(7)).status == jl.Status.INVALID


def test_folds_and_risk_bands_are_aligned_too():
    backwards = pd.Series(np.arange(len(Y)) % 2)[::-1]
    with pytest.raises(ValueError, match="folds has the index of X in another order"):
        jl.cross_validate(LOGISTIC, FRAME, LABELS, folds=backwards)
    with pytest.raises(ValueError, match="y has the index of scores in another order"):
        jl.risk_bands(pd.Series(np.arange(len(Y)) + 1), backwards)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [ours.Ridge(), ours.LogisticRegression()], ids=repr)
def test_an_estimator_predicts_repeated_flags_as_it_fitted_them(estimator):
    columns = np.random.default_rng(0).integers(0, 6, 5 * len(Y))
    flags = scipy.sparse.csr_matrix((np.ones(len(columns), bool), columns, 5 * np.arange(91)))
    estimator.fit(flags, LABELS)
    scores = getattr(estimator, "decision_function", estimator.predict)
    assert_allclose(scores(flags), scores(flags.toarray()), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_a_users_loss_keeps_the_axis_of_its_extra():
    model = jl.linear_model(lambda s, y, costs: costs.sum(1) * (s - y) ** 2)
    fit = jl.fit(model, X, Y, extras={"costs": np.ones((len(Y), 1))})
    assert_allclose(fit.params.w, np.linalg.lstsq(X - X.mean(0), Y)[0])
