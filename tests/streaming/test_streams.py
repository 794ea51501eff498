"""`fit_stream` against `fit`, and `partial_fit` against its optimum."""

import itertools

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests.helpers import counting_compiles, problem, variants

EDGES = [0, 100, 101, 101, 340, 400]


def raw(kind, rows=400):
    X, y = problem(kind, rows)
    return X * [1, 1e3, 1e-3, 1] + [1e6, 0, 0, 0], y


def batches(*arrays):
    return [tuple(array[a:b] for array in arrays) for a, b in itertools.pairwise(EDGES)]


STREAMED = {
    "least squares": (jl.least_squares(), "targets"),
    "lasso": (jl.pipeline(jl.min_max(), jl.lasso(0.01)), "real"),
    "LDA": (jl.pipeline(jl.standardize(), jl.pca(3), jl.lda()), 3),
    "softmax": (jl.logistic(l2=1e-3, class_weight="balanced"), 3),
    "sparse Huber": (
        jl.pipeline(jl.standardize(), jl.linear_model(jl.losses.huber(), jl.penalties.l1(0.1))),
        "real",
    ),
}


@pytest.mark.parametrize("name", variants(*STREAMED))
def test_a_stream_gives_the_fit_to_all_its_rows(name):
    model, kind = STREAMED[name]
    X, y = raw(kind)
    if isinstance(kind, int):  # Sorted, so that most batches lack a class.
        X, y = X[np.argsort(y)], np.array(["c", "a", "b"])[np.sort(y)]
    weights = np.arange(400) % 3
    source = batches(np.where(weights[:, None] == 0, np.nan, X), y, weights)
    fit = jl.fit_stream(
        model, iter(source) if name in ("least squares", "lasso", "LDA") else source
    )
    whole = jl.fit(model, X, y, weights=weights)
    assert fit.converged and fit.steps <= 6
    assert_allclose(fit.objective, whole.objective, rtol=1e-8)
    assert_allclose(fit.decision_function(X), whole.decision_function(X), atol=1e-5)


@pytest.mark.slow
def test_a_wide_sparse_stream_converges():
    X, y = problem(2, 400)
    X = scipy.sparse.hstack([X, scipy.sparse.random_array((400, 2100), density=0.01, rng=0)], "csr")
    model = jl.logistic(l2=0.01)
    fit = jl.fit_stream(model, [(X[:200], y[:200]), (X[200:], y[200:])])
    assert_allclose(fit.objective, jl.fit(model, X, y).objective, rtol=1e-7)


def test_a_bad_batch_is_named_and_the_fit_before_it_goes_on(tmp_path):
    X, y = raw("targets")
    good = batches(X, y)
    bad = (np.where(good[3][0] == X[110, 2], np.inf, good[3][0]), good[3][1])
    with pytest.raises(jl.BatchError, match=r"batch 3: .*row 9, column 2") as caught:
        jl.fit_stream(jl.least_squares(), [*good[:3], bad, good[4]])
    jl.save(caught.value.fit, tmp_path / "fit")
    resumed = jl.fit_stream(jl.load(tmp_path / "fit"), good[3:])
    with counting_compiles() as compiles:
        whole = jl.fit_stream(jl.least_squares(), [(X[:77], y[:77]), (X[77:], y[77:])])
    assert not compiles
    assert_allclose(resumed.params.w, whole.params.w, rtol=1e-8)


def test_a_stream_refuses_what_it_cannot_fit():
    source = batches(*raw(2))
    with pytest.raises(TypeError, match="several passes"):
        jl.fit_stream(jl.logistic(), iter(source))
    with pytest.raises(TypeError, match="partial_fit"):
        jl.fit_stream(jl.linear_svm(), source)
    with pytest.raises(ValueError, match="no rows"):
        jl.fit_stream(jl.ridge(1), [])
    with pytest.raises(jl.BatchError, match="batch 1: X has 3 columns"):
        jl.fit_stream(jl.standardize(), [np.eye(4), np.eye(3)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "kind"),
    variants(
        (jl.linear_svm(), 2), (jl.one_vs_one(jl.logistic(l2=1e-3)), 3), (jl.lasso(1.0), "real")
    ),
    ids=repr,
)
def test_one_online_pass_over_raw_rows_nears_the_optimum(model, kind):
    X, y = raw(kind, 20_000)
    y = 1e4 * y + 1e6 if kind == "real" else y
    fit = jl.partial_fit(model, X[:1000], y[:1000])
    with counting_compiles() as compiles:
        for a, b in itertools.pairwise([1000, 2000, 2001, 9000, 20_000]):
            fit = jl.partial_fit(fit, X[a:b], y[a:b])
    assert len(compiles) <= 1
    assert model(fit.params, X, y) < 1.02 * jl.fit(model, X, y).objective


def test_online_state_is_saved_and_classes_may_be_missing(tmp_path):
    X, y = raw(3)
    labels, adam = np.array(["a", "b", "c"])[y], optax.adam(0.05)
    first = jl.partial_fit(
        jl.logistic(), X[y == 0], labels[y == 0], classes=["c", "b", "a"], solver=adam, batch_size=8
    )
    jl.save(first, tmp_path / "fit")
    loaded = jl.load(tmp_path / "fit")
    with pytest.raises(ValueError, match="solver="):
        jl.partial_fit(loaded, X, labels)
    with pytest.raises(ValueError, match="label 'd'"):
        jl.partial_fit(first, X[:1], ["d"])
    with pytest.raises(ValueError, match="row 1, column 0"):
        jl.partial_fit(first, [[0] * 4, [np.nan] * 4], ["a", "b"])
    second = jl.partial_fit(first, X, labels)
    assert_array_equal(jl.partial_fit(loaded, X, labels, solver=adam).params.w, second.params.w)
    assert (second.predict(X) == labels).mean() > 0.7


@pytest.mark.slow
def test_online_learning_scans_under_jit_and_takes_sparse_rows():
    X, y = problem(2, 512)
    X, model = X.astype(np.float32), jl.linear_svm()
    direct = model
    for rows in np.split(np.arange(512), 4):
        direct = jl.partial_fit(direct, scipy.sparse.csr_array(X[rows]), y[rows])

    @jax.jit
    def scanned(X, y):
        first = jl.partial_fit(model, X[0], y[0])
        return jax.lax.scan(
            lambda fit, batch: (jl.partial_fit(fit, *batch), None), first, (X[1:], y[1:])
        )[0]

    assert_allclose(
        scanned(X.reshape(4, 128, 4), y.reshape(4, 128)).params.w, direct.params.w, rtol=1e-3
    )


def test_a_resumed_stream_may_bring_a_new_class():
    X, y = raw(3)
    fit = jl.fit_stream(jl.fit_stream(jl.lda(), [(X[y < 2], y[y < 2])]), [(X[y == 2], y[y == 2])])
    assert_allclose(fit.predict_proba(X), jl.fit(jl.lda(), X, y).predict_proba(X), atol=1e-7)
