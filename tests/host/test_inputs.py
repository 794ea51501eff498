import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests.helpers import counting_compiles, problem, variants

MODEL = jl.logistic(l2=0.01)
X, Y = problem(2)
PIXELS = np.clip(np.round(40 * X + 128), 0, 255)
NAMES = ["a", "b", "c", "d"]
WORDS = np.array(["no", "yes"])[Y]


@pytest.mark.parametrize(
    "labels",
    [
        Y + 1,
        2 * Y - 1,
        Y > 0,
        Y * 1.0,
        WORDS,
        WORDS.tolist(),
        WORDS.astype(object),
        Y[:, None],
        pd.Series(WORDS),
        pd.Series(WORDS, dtype="category"),
        pd.Series(Y, dtype="Int64"),
        pd.DataFrame({"label": WORDS}),
        pl.Series(WORDS, dtype=pl.Categorical),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_any_labels(labels):
    fit, plain = jl.fit(MODEL, X, labels), jl.fit(MODEL, X, Y)
    assert_array_equal(fit.params.w, plain.params.w)
    assert_array_equal(fit.classes[Y], np.asarray(labels).ravel())
    assert_array_equal(fit.predict(X), fit.classes[plain.predict(X)])


@pytest.mark.parametrize(
    "convert",
    variants(
        lambda X: X.tolist(),
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(int),
        lambda X: X.astype(object),
        lambda X: X.astype(np.float16),
        lambda X: jnp.asarray(X, jnp.bfloat16),
        lambda X: X.astype(jnp.bfloat16),
        lambda X: X.astype(">f8"),
        np.asfortranarray,
        scipy.sparse.csr_array,
        pd.DataFrame,
        lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes(),
        lambda X: pl.DataFrame(X, schema=NAMES),
    ),
)
def test_any_features(convert):
    scores = jl.fit(MODEL, convert(PIXELS), Y).decision_function(convert(PIXELS))
    assert_allclose(scores, jl.fit(MODEL, PIXELS, Y).decision_function(PIXELS), atol=1e-3)


def test_read_only_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(jl.fit(MODEL, mapped, Y).params.w, jl.fit(MODEL, X, Y).params.w)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=NAMES)
    fit = jl.fit(MODEL, frame, Y)
    assert fit.feature_names == tuple(NAMES)
    shuffled = frame[NAMES[::-1]].assign(note="text")
    assert_array_equal(fit.decision_function(shuffled), fit.decision_function(X))
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        fit.predict(frame.drop(columns="c"))


def changed(array, value, dtype=float):
    array = np.array(array, dtype)
    array[3] = value
    return array


FRAME = pd.DataFrame(X, columns=NAMES)
BAD_CALLS = [
    ({"X": FRAME.assign(c="text")}, "column 'c' of X holds text"),
    ({"X": FRAME.assign(c=pd.Timestamp(0))}, "column 'c' of X must hold real numbers"),
    ({"X": FRAME.assign(c=pd.array(changed(Y, None, object), "Int64"))}, "row 3, column 'c'"),
    ({"X": pl.DataFrame({"c": changed(Y, None, object).tolist()})}, "row 3, column 'c'"),
    ({"X": np.ma.masked_greater(changed(X, 99), 50)}, "missing value .* row 3"),
    ({"X": X[:, 0]}, r"reshape\(-1, 1\)"),
    ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
    ({"X": X[:, :0]}, "X has no columns"),
    ({"X": [[1, 2], [3]]}, "not rectangular"),
    ({"X": X + 1j}, "real numbers"),
    ({"model": jl.lda(), "X": scipy.sparse.csr_array((90, 10**7))}, "dense X.* GiB"),
    ({"y": None}, "y is missing"),
    ({"y": np.ones(len(X))}, "only one class, 1.0"),
    ({"weights": Y}, "only one class, 1,"),
    ({"y": X[:, 0]}, "continuous"),
    ({"y": changed(Y, np.nan)}, "y has a missing value .* row 3"),
    ({"y": changed(WORDS, None, object)}, "y has a missing value .* row 3"),
    ({"y": changed(WORDS, pd.NA, object)}, "y has a missing value .* row 3"),
    ({"y": pd.Series(changed(WORDS, None, object))}, "y has a missing value .* row 3"),
    ({"y": changed(WORDS, 1, object)}, "mixes text with numbers"),
    ({"y": changed(WORDS, b"a", object)}, "mixes text with numbers or bytes"),
    ({"y": np.fromiter([(k, 1) for k in Y], object)}, "a label is one number or one text"),
    ({"y": [*WORDS[:3], np.nan, *WORDS[4:]]}, "y has a missing value .* row 3"),
    ({"model": jl.linear_svm(), "y": np.eye(2)[Y]}, "one label a row"),
    ({"model": jl.ridge(1), "y": changed(Y, np.inf)}, "y has an infinite value in row 3"),
    ({"model": jl.ridge(1), "y": WORDS}, "y holds text"),
    ({"model": jl.ridge([1, 2])}, "one for each of the 4 features"),
    ({"model": jl.linear_svm([1, 2])}, "C must be one number"),
    ({"model": jl.logistic}, "model must be a model"),
    ({"model": lambda p, X, y: p.sum()}, "init="),
    ({"model": lambda p, X, y: p, "init": np.ones(2)}, "must return one number"),
    ({"model": jl.logistic(class_weight={2: 1})}, "class_weight names 2"),
    ({"model": jl.logistic(class_weight=[1, 2, 3])}, "each of the 2 classes"),
    ({"model": jl.logistic(class_weight={0: 0})}, "class_weight leaves one class"),
    ({"model": jl.linear_model(lambda s, y: jnp.mean((s - y) ** 2))}, "one value a row"),
    ({"model": jl.linear_model(lambda s, y: jax.nn.logsumexp(s) - y * s)}, "bare function"),
    ({"model": jl.linear_model(lambda s, y: jnp.cumsum(s**2) - y * s)}, "bare function"),
    ({"model": jl.linear_model(lambda s, y: s - y * jnp.log(s - 1))}, "starting parameters"),
    ({"weights": changed(Y + 1, -1)}, "weights has a negative value in row 3"),
    ({"weights": changed(Y + 1, np.nan)}, "weights has a missing value"),
    ({"weights": 0 * Y}, "weights are all zero"),
    ({"weights": Y[1:]}, "90 rows but weights has 89"),
    ({"extras": {"cost": Y[1:]}}, r"extras\['cost'\] has 89"),
    ({"init": jl.Linear(np.zeros(3), 0)}, "init should have the shapes"),
    ({"tol": -1}, "tol must be"),
    ({"max_steps": 2.5}, "max_steps must be"),
    ({"memory": 100}, "memory, in bytes"),
    ({"batch_size": 8}, "batch_size needs an optax solver"),
    ({"batch_size": 0, "solver": optax.sgd(1)}, "batch_size must be"),
    ({"solver": "adam"}, "solver must be"),
    ({"key": 0}, "key must be"),
]


@pytest.mark.parametrize(("arguments", "words"), BAD_CALLS, ids=[words for _, words in BAD_CALLS])
def test_bad_input_is_named(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        jl.fit(**{"model": MODEL, "X": X, "y": Y} | arguments)


def test_concrete_data_is_checked_under_a_traced_hyperparameter():
    with pytest.raises(ValueError, match="row 3, column 0"):
        jax.vmap(lambda l2: jl.fit(jl.ridge(l2), changed(X, np.nan), Y))(jnp.ones(2))


@pytest.mark.parametrize("labels", [Y, 2 * Y - 1, Y > 0])
def test_traced_labels_are_predicted_as_given(labels):
    predicted = jax.jit(lambda X, y: jl.fit(MODEL, X, y).predict(X))(X, labels)
    assert_array_equal(predicted, jl.fit(MODEL, X, labels).predict(X))


def test_a_batch_of_fits_predicts_in_the_users_labels():
    batch = jax.vmap(lambda l2: jl.fit(jl.logistic(l2=l2), X, WORDS))(jnp.array([0.01, -1]))
    predicted = batch.predict(X)
    assert_array_equal(predicted[0], jl.fit(MODEL, X, WORDS).predict(X))
    assert set(predicted[1]) == {None} and batch.params.w.dtype == np.float64


def test_class_weights_are_row_weights():
    by_class = jl.fit(jl.logistic(l2=0.01, class_weight={"yes": 3}), X, WORDS)
    assert_allclose(by_class.params.w, jl.fit(MODEL, X, Y, weights=1 + 2 * Y).params.w)


def test_extras_reach_the_loss_and_the_link_reaches_predict():
    exposure = np.linspace(1, 5, len(X))
    counts = np.random.default_rng(0).poisson(exposure * np.exp(X[:, 0]))
    model = jl.linear_model(lambda s, y, exposure: exposure * jnp.exp(s) - y * s, link=jnp.exp)
    rates = jl.fit(model, X, counts, extras={"exposure": exposure}).predict(X)
    assert_allclose((exposure * rates - counts) @ np.column_stack([X, Y * 0 + 1]), 0, atol=1e-5)


def test_a_loss_sees_the_current_value_of_what_it_closes_over():
    def loss(scores, y):
        return (scores - y - offset) ** 2

    intercepts = []
    for offset in (0.0, 1.0, np.array(2.0), np.array(3.0)):
        intercepts.append(jl.fit(jl.linear_model(loss), X, Y).params.b - offset)
    assert_allclose(intercepts, intercepts[0])
    with counting_compiles() as compiles:
        jl.fit(jl.linear_model(loss), X, 2 * Y)
    assert not compiles


@pytest.mark.slow
def test_a_loss_may_close_over_a_traced_value():
    def intercept(offset):
        return jl.fit(
            jl.linear_model(lambda s, y: (s - y - offset.astype(s.dtype)) ** 2), X, Y
        ).params.b

    assert_allclose(np.diff(jax.vmap(intercept)(jnp.arange(3.0))), 1, atol=1e-6)


def test_importing_changes_no_setting_and_loads_no_extra():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxlin
assert before.items() <= jax.config.values.items()
assert not {"sklearn", "matplotlib", "pandas", "narwhals"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_calling_a_model_keeps_float64_and_refuses_ambiguous_labels():
    fit = jl.fit(MODEL, X + 1.7e9, WORDS)
    assert_allclose(MODEL(fit.params, X + 1.7e9, WORDS), fit.objective, rtol=1e-6)
    with pytest.raises(ValueError, match="taken for class indices"):
        MODEL(fit.params, X, Y + 1)


def test_an_optimizer_sees_the_current_value_of_what_it_closes_over():
    rate = [0.1]
    sgd = optax.sgd(lambda step: rate[0])
    fast = jl.fit(MODEL, X, Y, solver=sgd, max_steps=5).objective
    rate[0] = 1e-4
    assert jl.fit(MODEL, X, Y, solver=sgd, max_steps=5).objective > 1.05 * fast


def test_near_sizes_share_a_program():
    X, y = problem(2, 1000)
    model = jl.kernel_svm(jl.kernels.rbf(0.3))
    jl.fit(model, X, y).predict(X[:200])
    with counting_compiles() as compiles:
        fit = jl.fit(model, X[:997], y[:997])
        assert len(fit.params.alpha) == len(fit.details.slacks) == 997
        assert len(fit.predict(X[:203])) == 203
    assert not compiles


@pytest.mark.slow
def test_a_large_prediction_in_pieces_is_the_product():
    X, y = problem("real", 70_001, 50)
    fit = jl.fit(jl.ridge(0.1), X[:90], y[:90])
    for rows in (X, X[1:], np.asfortranarray(X)):
        np.testing.assert_allclose(
            fit.predict(rows), rows @ fit.params.w + fit.params.b, atol=1e-12
        )
    X[-1, 3] = np.nan
    with pytest.raises(ValueError, match="row 70000, column 3"):
        fit.predict(X)


@pytest.mark.slow
def test_the_persistent_cache_spares_a_new_process_every_compilation(tmp_path):
    script = """import jax, jaxlin as jl
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jl.fit(jl.logistic(l2=1), [[0], [1]], [0, 1]).predict([[2]])"""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | settings, text=True
        )
        for _ in range(2)
    )
    assert first.count("cache_misses") == second.count("cache_hits") == 2
    assert "cache_misses" not in second
