"""Metrics agree with scikit-learn, and give the same value concrete and traced."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as reference

import jaxlin as jl
from jaxlin import metrics
from tests.helpers import counting_compiles, problem

N = 60
INVALID = np.iinfo(np.int32).min
REGRESSION = {
    metrics.mse: reference.mean_squared_error,
    metrics.mae: reference.mean_absolute_error,
    metrics.r2: reference.r2_score,
}
COUNTING = {
    metrics.accuracy: reference.accuracy_score,
    metrics.balanced_accuracy: reference.balanced_accuracy_score,
    metrics.confusion_matrix: reference.confusion_matrix,
}
SHARES = {
    metrics.precision: reference.precision_score,
    metrics.recall: reference.recall_score,
    metrics.f1: reference.f1_score,
}
AREAS = {
    metrics.auc: reference.roc_auc_score,
    metrics.average_precision: reference.average_precision_score,
}
EVERY = [*REGRESSION, *COUNTING, *SHARES, *AREAS, metrics.log_loss]


def each(functions):
    return pytest.mark.parametrize("metric", functions, ids=lambda function: function.__name__)


def sample(metric, size=3, seed=0):
    """Labels, the output that the metric takes (with ties), and counts that include zeros."""
    random = np.random.default_rng(seed)
    y, counts = random.permutation(N) % size, random.integers(0, 4, N).astype(float)
    if metric in REGRESSION:
        return *random.normal(size=(2, N, size)), counts
    odds = random.integers(1, 4, (N, size)) + np.eye(size)[y]
    if metric in COUNTING or metric in SHARES:
        return y, odds.argmax(1), counts
    return y, odds / odds.sum(1, keepdims=True), counts


def sized(metric, size):
    return metric if metric in REGRESSION else partial(metric, n_classes=size)


@each(EVERY)
@pytest.mark.parametrize("size", [2, 3])
def test_agrees_with_scikit_learn(metric, size):
    y, output, counts = sample(metric, size)
    theirs = {**REGRESSION, **COUNTING, **SHARES, **AREAS}.get(metric, reference.log_loss)
    options = {"average": "macro"} if metric in SHARES and size > 2 else {}
    options |= {"multi_class": "ovr"} if metric is metrics.auc else {}
    narrow = output[:, 1] if size == 2 and metric in [*AREAS, metrics.log_loss] else output
    for weights in (None, counts * 0.37):
        expected = theirs(y, narrow, sample_weight=weights, **options)
        with counting_compiles() as compiles:
            found = metric(y, output, weights)
        assert found.dtype == np.float64 and not compiles
        assert_allclose([found, metric(y, narrow, weights)], [expected] * 2, rtol=1e-12)


@each([*SHARES, *AREAS])
@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
def test_averages_over_classes_and_labels(metric, average):
    y, output, counts = sample(metric)
    theirs = partial({**SHARES, **AREAS}[metric], average=average, sample_weight=counts)
    ours = partial(metric, weights=counts, average=average)
    assert_allclose(ours(y, output), theirs(np.eye(3)[y] if metric in AREAS else y, output))
    labels, guesses = np.random.default_rng(1).integers(0, 2, (2, N, 3))
    output = output if metric in AREAS else guesses
    assert_allclose(ours(labels, output), theirs(labels, output))
    if metric in (metrics.f1, metrics.auc):
        assert_allclose(jax.jit(ours)(labels, output), theirs(labels, output), rtol=1e-5)


def test_other_multilabel_metrics():
    y, guess = np.random.default_rng(0).integers(0, 2, (2, N, 3))
    p = 0.2 + 0.7 * guess
    assert metrics.accuracy(y, guess) == reference.accuracy_score(y, guess)
    confusion = reference.multilabel_confusion_matrix(y, guess)
    assert_array_equal(metrics.confusion_matrix(y, guess), confusion)
    balanced = np.mean([*map(reference.balanced_accuracy_score, y.T, guess.T, strict=True)])
    assert_allclose(metrics.balanced_accuracy(y, guess), balanced)
    assert_allclose(metrics.log_loss(y, p), reference.log_loss(y.ravel(), p.ravel()))
    assert np.isnan(metrics.f1(y, 0 * guess - 1))


@each([metrics.roc_curve, metrics.precision_recall_curve])
def test_curves(metric):
    y, p, counts = sample(metric)
    theirs = partial(getattr(reference, metric.__name__), drop_intermediate=False)
    expected = theirs(y == 2, p[:, 2], sample_weight=counts)
    traced = jax.jit(partial(metric, positive=2))(y, p, counts)
    assert traced[0].shape == (N + 1,)
    distinct = np.append(True, np.diff(traced[0]) ** 2 + np.diff(traced[1]) ** 2 > 0)
    for found, wanted in zip(metric(y, p, counts, positive=2), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-12)
    assert_allclose(np.array(traced[:2])[:, distinct], expected[:2], rtol=1e-5)
    assert_allclose(np.unique(traced[2]), np.unique(expected[2]), rtol=1e-6)


@each(EVERY)
@pytest.mark.parametrize("size", [2, 3])
def test_weights_are_copies_whatever_unused_rows_hold(metric, size):
    batch, expected = [], []
    for seed, junk in enumerate([np.nan, 1e30, -1, np.inf]):
        y, output, counts = sample(metric, size, seed)
        copies = np.repeat(np.arange(N), counts.astype(int))
        expected.append(metric(y[copies], output[copies]))
        y, output = y.astype(float), output.astype(float)
        y[counts == 0] = output[counts == 0] = junk
        assert_allclose(metric(y, output, counts), expected[-1], rtol=1e-12)
        batch.append((y, output, counts))
    batch += [(y, output * np.nan, counts), (y, output, -counts), (y, output, 0 * counts)]
    arrays = [jnp.asarray(np.stack(column)) for column in zip(*batch, strict=True)]
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jax.jit(jax.vmap(sized(metric, size)))(*arrays)
    assert_allclose(found[:4], expected, rtol=1e-5)
    assert np.isnan(found[4:]).all()


@each([*REGRESSION, metrics.log_loss])
def test_gradients_ignore_unused_rows(metric):
    y, output, counts = sample(metric)
    used = counts > 0
    step = np.random.default_rng(2).normal(size=output.shape) * 1e-7
    change = metric(y, output + step, counts) - metric(y, output - step, counts)
    output[~used] = np.nan
    gradient = np.array(jax.jit(jax.grad(lambda output: metric(y, output, counts)))(output))
    assert not gradient[~used].any()
    assert_allclose(2 * np.vdot(gradient, step), change, rtol=1e-4)


@each([metrics.r2, metrics.f1, metrics.auc, metrics.log_loss])
def test_traced_float64_stays_whole(metric):
    arguments = sample(metric)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(sized(metric, 3))(*arguments), metric(*arguments), rtol=1e-12)


def test_many_classes():
    y, guess = np.random.default_rng(0).integers(0, 40, (2, 400))
    for metric in (metrics.f1, metrics.confusion_matrix):
        assert_allclose(jax.jit(sized(metric, 40))(y, guess), metric(y, guess), rtol=1e-5)
    assert_allclose(metrics.f1(y, guess), reference.f1_score(y, guess, average="macro"))


@pytest.mark.parametrize("names", [["no", "yes"], [-1, 1], [False, True], [3, 7], [2.0, 5.0]])
def test_any_labels_in_any_container(names):
    y, guess, counts = sample(metrics.f1, 2)
    expected, names = metrics.f1(y, guess, counts), np.array(names)
    truth, predicted = names[y], names[guess]
    for box in (np.ndarray.tolist, pd.Series, pl.Series, pd.DataFrame, lambda a: a[:, None]):
        assert metrics.f1(box(truth), predicted, box(counts)) == expected
    assert metrics.accuracy(truth, predicted, counts) == metrics.accuracy(y, guess, counts)
    assert metrics.f1(truth, predicted, positive=names[0]) == metrics.f1(1 - y, 1 - guess)
    assert_allclose(jax.jit(partial(metrics.f1, truth, predicted))(counts), expected, rtol=1e-6)
    traced = guess if names.dtype.kind == "U" else predicted
    for metric in (metrics.f1, metrics.accuracy):
        found = jax.jit(partial(metric, truth))(traced)
        assert_allclose(found, metric(y, guess), rtol=1e-6)
    found = jax.jit(partial(metrics.f1, classes=names))(y if traced is guess else truth, traced)
    assert_allclose(found, metrics.f1(y, guess), rtol=1e-6)


@each([metrics.accuracy, metrics.f1])
def test_traced_signs_and_invalid_predictions(metric):
    y, guess, _ = sample(metric, 2)
    traced = jax.jit(metric)
    assert_allclose(traced(2 * y - 1, 2 * guess - 1), metric(y, guess), rtol=1e-6)
    assert_allclose(traced(0 * y + 1, 2 * guess - 1), metric(0 * y + 1, guess), rtol=1e-6)
    assert jax.jit(partial(metric, classes=[-1, 1]))(0 * y + 1, 0 * y - 1) == 0
    for mark in (-1, INVALID):
        assert np.isnan([traced(y, 0 * y + mark), metric(y, 0 * y + mark)]).all()
    assert np.isnan([traced(0 * y + 1, 0 * y - 1), traced(2 * y - 1, 0 * y + INVALID)]).all()
    assert np.isnan([metric(["a", "b"], [None, None]), metric([0.0, 1.0], [np.nan, 1])]).all()
    assert np.isnan(traced(y, guess + 1)) == (metric is metrics.f1)


def test_an_invalid_fit_measures_nan():
    X, y = problem(2)
    names = np.array(["no", "yes"])[y]
    score = jax.jit(lambda l2: metrics.f1(names, jl.fit(jl.logistic(l2=l2), X, names).predict(X)))
    assert score(0.01) > 0.7 and np.isnan(score(-1.0))


def test_absent_classes_and_degenerate_data():
    p = [[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]]
    assert_allclose(metrics.log_loss(["a", "c"], p, classes=["a", "b", "c"]), -np.log(0.6))
    assert metrics.auc([0, 2], p) == metrics.f1([0, 2], [0, 2], n_classes=3) == 1
    assert metrics.precision([0, 0], [0, 0]) == 0 and np.isnan(metrics.auc([1, 1], [0.2, 0.3]))
    assert metrics.auc([0, 1, 1], [-np.inf, -np.inf, np.inf]) == 0.75
    assert metrics.auc([0, 1], [[9.0, 5.0], [0.0, 1.0]]) == 1
    assert metrics.auc([0, 1], [[1.0, 1e-30], [1.0, 1e-20]]) == 1
    constant = np.full(7, 0.1)
    assert [metrics.r2(constant, constant), metrics.r2(constant, constant + 1)] == [1, 0]
    assert np.isnan(metrics.r2(constant, constant * np.nan))
    assert metrics.mse(np.uint8([0, 1]), np.uint8([[200], [1]])) == 20000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.mse([1, 2], [1, 2, 3]), "2 rows but prediction has 3"),
        (lambda: metrics.mse([], []), "with rows"),
        (lambda: metrics.mse([1, 2], [[1, 2], [1, 2]]), "shape"),
        (lambda: metrics.r2([1, np.nan], [1, 2]), "y_true has a missing value .* row 1"),
        (lambda: metrics.mae([1, 2], [1, 2], [1, -1]), "negative value in row 1"),
        (lambda: metrics.mae([1, 2], [1, 2], [0, 0]), "all zero"),
        (lambda: metrics.mae([1, 2], [1, 2], [1, np.nan]), "weights has a missing"),
        (lambda: metrics.accuracy(["a", None], ["a", "b"]), "missing value .* row 1"),
        (lambda: metrics.accuracy(["a", "b"], [0, 1]), "both as text"),
        (lambda: metrics.accuracy([0, 1], [0.2, 0.9]), "continuous"),
        (lambda: metrics.f1(["a"], ["a"]), "only label"),
        (lambda: metrics.f1([0, 1], [0, 1], positive=2), "positive is 2"),
        (lambda: metrics.f1([0, 1], [0, 1], average="mean"), "average must"),
        (lambda: metrics.f1([0, 1], [0, 2], classes=[0, 1]), "2 is not among"),
        (lambda: metrics.f1([[0, 2]], [[0, 1]]), "only 0 and 1"),
        (lambda: metrics.log_loss([0, 1], [-2.0, 3.0]), "predict_proba"),
        (lambda: metrics.auc([0, 1, 2], [0.1, 0.2, 0.3]), "a score for each class"),
        (lambda: metrics.auc(["a", "b"], np.eye(3)[:2]), "classes="),
        (lambda: metrics.roc_curve([0, 1, 2], np.eye(3)), "positive="),
        (lambda: metrics.metric("labels"), "needs must"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_metrics_say_what_they_need():
    own = metrics.metric("score", greater_is_better=False)(metrics.mse)
    assert (own.needs, own.greater_is_better, own([1], [3])) == ("score", False, 4)
    assert [m.needs for m in (metrics.mse, metrics.auc)] == ["prediction", "score"]
    assert (metrics.log_loss.needs, metrics.log_loss.greater_is_better) == ("probability", False)
