"""Splines, steps on chosen columns, functions as steps, and categories kept as codes."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import SplineTransformer

import jaxlin as jl
from jaxlin.steps import one_hot
from tests.helpers import problem, variants
from tests.policies import policies

X, Y = problem("real")
FRAME, KNOWN = policies(regions=40)


@pytest.mark.parametrize("degree", variants(3, 1, 2))
def test_splines_are_scikit_learns_and_go_on_straight(degree):
    theirs = SplineTransformer(
        7 - degree + 1, degree, knots="quantile", extrapolation="linear"
    ).fit(X)
    new = np.vstack([X, 3 * X])
    ours = jl.fit(jl.splines(6, degree=degree), X).transform(new).reshape(180, 4, 6)
    # Its outer knots differ, which gives another basis of the same curves.
    for column, expected in enumerate(np.split(theirs.transform(new), 4, 1)):
        basis = np.c_[np.ones(180), ours[:, column]]
        assert_allclose(basis @ np.linalg.lstsq(basis, expected)[0], expected, atol=1e-9)


def test_splines_of_tied_and_constant_columns_are_finite():
    odd = np.c_[np.where(X[:, 0] > 1, X[:, 0], 0), np.ones(90)]
    found = jl.fit(jl.splines(5), odd).transform(np.vstack([odd, odd + 1]))
    assert np.linalg.matrix_rank(found[:90, :5]) == 5 and not found[:, 5:].any()


def test_columns_are_found_by_name_or_position_and_keep_their_places():
    steps = jl.one_hot(), jl.impute(), jl.on_columns(np.log, [2]), jl.splines(3, "age")
    fit = jl.fit(jl.pipeline(*steps), FRAME)
    names = fit.transformed_names
    assert names[:4] == ["age spline 1", "age spline 2", "age spline 3", "region=r000"]
    assert names[-3:] == ["log(value)", "cover=full", "cover=basic"]
    assert_allclose(fit.transform(FRAME)[1:17, -3], np.log(FRAME.value[1:17]))


def test_a_model_can_act_on_chosen_columns():
    found = jl.fit(jl.on_columns(jl.pca(1), [1, 3]), X).transform(X)
    inner = jl.fit(jl.pca(1), X[:, 1::2]).transform(X[:, 1::2])
    assert_allclose(found, np.c_[X[:, 0], inner, X[:, 2]], atol=1e-9)


def test_a_function_is_a_step():
    fit = jl.fit(jl.pipeline(lambda X: jnp.tanh(X[:, :2]), jl.ridge(0.1)), X, Y)
    plain = jl.fit(jl.ridge(0.1), np.tanh(X[:, :2]), Y)
    assert_allclose(fit.predict(X), plain.predict(np.tanh(X[:, :2])), atol=1e-9)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (jl.splines(3, "height"), "no column 'height'"),
        (jl.on_columns(jnp.log, [1]), r"result of on_columns.* row 0, column 'log.x1.'"),
        (lambda X: X - X.mean(0, keepdims=True), "depends on other rows"),
        (lambda X: X.sum(), "a row for each row"),
    ],
)
def test_a_bad_step_is_named(step, words):
    with pytest.raises(ValueError, match=words):
        jl.fit(jl.pipeline(step, jl.ridge(0.1)), X, Y)


@pytest.mark.parametrize(
    "read", [pl.from_pandas, pa.table, lambda frame: frame.astype({"region": object})]
)
def test_any_frame_gives_the_same_columns(read):
    frame = FRAME.assign(region=FRAME.region.where(FRAME.age < 70), cover=FRAME.cover.astype(str))
    frame["cars"] = pd.array(np.where(FRAME.age < 20, None, KNOWN["trials"]), "Int64")
    model = jl.pipeline(jl.one_hot(), jl.impute())
    found = jl.fit(model, read(frame)).transform(read(frame))
    assert_allclose(found, jl.fit(model, frame).transform(frame))
    assert_allclose(found[:, 41], frame.region.isna())


PENALTIES = {
    "net": jl.penalties.elastic_net(0.004),
    "none": None,
    "bounds": jl.penalties.bounds(-0.05, 0.05),
}


@pytest.mark.parametrize("penalty", variants(*PENALTIES))
@pytest.mark.parametrize("is_traced", [False, True])
def test_codes_give_what_indicator_columns_give(penalty, is_traced, monkeypatch):
    last = jl.linear_model(jl.losses.poisson(), PENALTIES[penalty])
    steps = jl.one_hot(drop_first=True), jl.impute(), jl.splines(4, "age"), jl.standardize()
    y, weights = KNOWN["counts"], KNOWN["weights"] - (FRAME.age < 22).to_numpy() * KNOWN["weights"]

    def fitted(weights):
        return jl.fit(jl.pipeline(*steps, last), FRAME, y, weights=weights, tol=1e-10)

    plain = fitted(weights)
    monkeypatch.setattr(one_hot, "_ENTRIES", 0)
    with jax.enable_x64(True):
        coded = jax.jit(lambda: fitted(weights))() if is_traced else fitted(weights)
        assert coded.fitted_model.steps[0].is_compact and not plain.fitted_model.steps[0].is_compact
        assert_allclose(coded.predict(FRAME), plain.predict(FRAME), rtol=1e-6)
        assert_allclose(coded.transform(FRAME), plain.transform(FRAME), atol=1e-8)
    if penalty == "none":
        rows = {
            "weights": weights,
            "weight_kind": "counts",
            "errors": "HC3",
            "original_units": True,
        }
        assert_allclose(
            *(jl.summary(f, FRAME, y, **rows).stderr for f in (coded, plain)), rtol=1e-5
        )


def test_a_search_and_a_path_on_codes(monkeypatch):
    def build(strength):
        last = jl.linear_model(jl.losses.poisson(), jl.penalties.elastic_net(strength))
        return jl.pipeline(jl.one_hot(), jl.impute(), last)

    grid, y = [0.03, 0.003], KNOWN["counts"]
    plain = jl.grid_search(build, FRAME, y, {"strength": grid}, 3)
    monkeypatch.setattr(one_hot, "_ENTRIES", 0)
    assert_allclose(
        jl.grid_search(build, FRAME, y, {"strength": grid}, 3).scores, plain.scores, 1e-5
    )
    fits = jl.path(build(1.0), FRAME, y, grid).fits
    assert_allclose(fits.predict(FRAME)[plain.index], plain.best.predict(FRAME), rtol=1e-5)


@pytest.mark.parametrize("step", [np.log, jl.on_columns(np.log, 0)])
def test_a_row_outside_a_functions_domain_is_named(step, tmp_path):
    jl.save(jl.fit(jl.pipeline(step, jl.ridge(0.1)), abs(X), Y), path := tmp_path / "fit")
    with pytest.raises(ValueError, match=r"the result of .*log.* row 1, column 'log\(x0\)'"):
        jl.load(path, log=np.log).predict([[1, 1, 1, 1], [-1, 1, 1, 1]])


def test_a_bad_cell_after_a_step_has_its_columns_name():
    frame = pd.DataFrame({"kind": ["a", "b", "c"] * 30, "age": np.arange(90.0)})
    with pytest.raises(ValueError, match=r"row 0, column 'log\(age\)'"):
        jl.fit(jl.pipeline(jl.one_hot(), jl.on_columns(np.log, "age"), jl.ridge(0.1)), frame, Y)
    with pytest.raises(ValueError, match="splines need numbers, and column 'kind'"):
        jl.fit(jl.pipeline(jl.one_hot(), jl.splines(3, "kind"), jl.ridge(0.1)), frame, Y)
    frame.loc[2, "age"] = np.nan
    with pytest.raises(ValueError, match="row 2, column 'age'"):
        jl.fit(jl.pipeline(jl.one_hot(), jl.ridge(0.1)), frame, Y)
