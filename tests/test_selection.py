"""Folds, cross-validation and grid search, against separate fits and scikit-learn."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics, model_selection, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from tests.helpers import problem, variants

X, Y = problem(2)
FOLDS = np.arange(90) % 3
SPLITS = model_selection.PredefinedSplit(FOLDS)
LOGISTIC = jl.logistic(l2=0.01)


def test_cross_validation_is_scikit_learns():
    labels = np.array(["no", "yes"])[Y]
    model = jl.pipeline(jl.standardize(), jl.logistic(l2=1 / 60))
    peer = make_pipeline(StandardScaler(), linear_model.LogisticRegression(tol=1e-10))
    asked = ["log_loss", jl.metrics.auc, metrics.balanced_accuracy_score]
    found = jl.cross_validate(model, X, labels, SPLITS, asked)
    scoring = ["neg_log_loss", "roc_auc", "balanced_accuracy"]
    expected = model_selection.cross_validate(
        peer, X, labels, cv=SPLITS, scoring=scoring, return_train_score=True
    )
    assert_allclose(found.scores, -expected["test_neg_log_loss"], rtol=1e-5)
    assert_allclose(found.train_scores, -expected["train_neg_log_loss"], rtol=1e-5)
    assert_allclose(found["auc"], expected["test_roc_auc"])
    assert_allclose(found["balanced_accuracy_score"], expected["test_balanced_accuracy"])
    scores = model_selection.cross_val_predict(
        peer, X, labels, cv=SPLITS, method="decision_function"
    )
    assert_allclose(found.out_of_fold, scores, atol=1e-5)
    assert_array_equal(found.predictions, np.where(scores > 0, "yes", "no"))
    assert "log_loss" in repr(found) and found.converged.all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    variants(
        jl.pipeline(jl.min_max(), jl.smote(), jl.logistic(l2=0.01)),
        jl.pipeline(jl.standardize(), jl.oversample(), jl.kernel_svm(jl.kernels.rbf())),
        jl.kernel_svm(jl.kernels.rbf()),
    ),
    ids=repr,
)
def test_nothing_from_a_validation_fold_reaches_a_scaler_or_a_sampler(model):
    y = X[:, 0] + X[:, 1] > 0.8
    changed, flipped, others = X.copy(), y.copy(), np.flatnonzero(FOLDS == 0)[1:]
    changed[others] *= 1000
    flipped[others[:2]] = ~y[others[:2]]
    plain, tampered = (
        jl.cross_validate(model, *data, FOLDS, tol=1e-8) for data in [(X, y), (changed, flipped)]
    )
    assert_allclose(tampered.out_of_fold[0], plain.out_of_fold[0], rtol=1e-6)
    assert abs(tampered.out_of_fold[1] - plain.out_of_fold[1]) > 1e-3
    alone = jl.fit(model, X[FOLDS != 0], y[FOLDS != 0], tol=1e-8)
    assert_allclose(
        plain.out_of_fold[FOLDS == 0], alone.decision_function(X[FOLDS == 0]), atol=1e-5
    )


@pytest.mark.slow
def test_weights_are_copies_in_the_scores():
    counts = np.bincount(np.random.default_rng(3).integers(0, 90, 90), minlength=90)
    junk = np.where(counts[:, None] == 0, np.nan, X)
    weighted = jl.cross_validate(LOGISTIC, junk, Y, FOLDS, "log_loss", weights=counts)
    repeated = (array.repeat(counts, 0) for array in (X, Y, FOLDS))
    assert_allclose(
        weighted.scores, jl.cross_validate(LOGISTIC, *repeated, "log_loss").scores, rtol=1e-7
    )
    assert_array_equal(np.isnan(weighted.out_of_fold), counts == 0)


@pytest.mark.slow
def test_folds_are_stratified_grouped_or_given():
    order = np.argsort(Y)
    folds = jl.cross_validate(LOGISTIC, X[order], Y[order], 3).folds
    assert np.ptp(np.bincount(folds, Y[order])) <= 1 and np.ptp(np.bincount(folds)) <= 1
    assert (
        jl.cross_validate(LOGISTIC, X[order], Y[order], 3, key=jax.random.key(1)).folds != folds
    ).any()
    groups = np.array(list("abcdefghi")).repeat(10)
    folds = jl.cross_validate(LOGISTIC, X, Y, 3, groups=groups).folds.reshape(9, 10)
    assert not np.ptp(folds, axis=1).any() and np.bincount(folds[:, 0]).tolist() == [3, 3, 3]
    in_time = jl.cross_validate(LOGISTIC, X, Y, model_selection.TimeSeriesSplit(3))
    assert_array_equal(in_time.folds, np.repeat([-1, 0, 1, 2], [24, 22, 22, 22]))
    first = jl.fit(LOGISTIC, X[:24], Y[:24]).decision_function(X[24:46])
    assert_allclose(in_time.out_of_fold[24:46], first, atol=1e-6)


@pytest.mark.slow
def test_a_kernel_grid_is_scikit_learns():
    X, y = problem(3)
    grid = {"C": [0.1, 1, 10], "gamma": [0.05, 2]}

    def build(C, gamma):
        return jl.one_vs_one(jl.kernel_svm(jl.kernels.rbf(gamma), C))

    found = jl.grid_search(build, X, y, grid, FOLDS, tol=1e-7)
    peer = svm.SVC(tol=1e-7, break_ties=True)
    expected = model_selection.GridSearchCV(peer, grid, cv=SPLITS, return_train_score=True).fit(
        X, y
    )
    assert_allclose(found.mean, expected.cv_results_["mean_test_score"])
    assert_allclose(found.train_scores.mean(1), expected.cv_results_["mean_train_score"])
    assert found.values == expected.best_params_
    assert_array_equal(found.best.predict(X), expected.predict(X))


@pytest.mark.parametrize("metric", variants("mse", "mae"))
def test_a_lasso_search_is_scikit_learns_from_moments_or_from_rows(metric):
    X, y = problem("real")
    X, strengths = X + np.array([1e6, 0, 0, 0]), np.geomspace(1, 1e-3, 7)
    found = jl.grid_search(jl.lasso, X, y, {"l1": strengths}, FOLDS, [metric, "r2"])
    scoring = {"mse": "neg_mean_squared_error", "mae": "neg_mean_absolute_error"}[metric]
    peer = model_selection.GridSearchCV(
        linear_model.Lasso(tol=1e-12), {"alpha": strengths}, scoring=scoring, cv=SPLITS
    ).fit(X, y)
    assert_allclose(found.mean, -peer.cv_results_["mean_test_score"], rtol=1e-6)
    assert_allclose(found.best.predict(X), peer.predict(X), atol=1e-6)


@pytest.mark.slow
def test_a_grid_may_change_the_structure(capsys):
    def build(l2, step):
        return jl.pipeline(step, jl.logistic(l2=l2))

    grid = {"l2": [1, 0.01], "step": [jl.pca(1), jl.polynomial(2)]}
    found = jl.grid_search(build, X, Y, grid, FOLDS, "log_loss", progress=True)
    assert "12/12" in capsys.readouterr().err and "polynomial(2)" in repr(found)
    alone = jl.fit(build(0.01, jl.pca(1)), X[FOLDS != 1], Y[FOLDS != 1]).predict_proba(
        X[FOLDS == 1]
    )
    assert_allclose(found.scores[2, 1], metrics.log_loss(Y[FOLDS == 1], alone), rtol=1e-6)
    assert found.index == found.mean.argmin()


@pytest.mark.slow
def test_selection_runs_under_jit_vmap_and_grad():
    def loss(l2, key):
        return jl.cross_validate(jl.logistic(l2=l2), X, Y, 3, "log_loss", key=key).mean

    keys = jax.random.split(jax.random.key(0), 2)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0)))(0.1, keys)
    assert_allclose(values[1], loss(0.1, keys[1]), rtol=1e-5)
    assert_allclose(slopes[1], (loss(0.1001, keys[1]) - loss(0.0999, keys[1])) / 2e-4, rtol=1e-3)

    def search(X, y, grid):
        return jl.grid_search(lambda l2: jl.logistic(l2=l2), X, y, {"l2": grid}, 3, "log_loss")

    traced, direct = jax.jit(search)(X, Y, jnp.array([1, 0.01])), search(X, Y, [1, 0.01])
    assert_allclose(traced.scores, direct.scores, rtol=1e-3)
    assert_array_equal(traced.best.predict(X), direct.best.predict(X))


def test_a_split_keeps_rows_together_and_shares_equal():
    frame = pd.DataFrame(X).assign(label=Y)
    train, test, y_train, y_test = jl.train_test_split(frame, Y.tolist(), test_size=0.3, stratify=Y)
    assert (len(train), len(test)) == (63, 27) and sorted([*train.index, *test.index]) == [
        *range(90)
    ]
    assert train.label.tolist() == y_train and abs(sum(y_test) - 0.3 * Y.sum()) <= 1
    train, test = jl.train_test_split(FOLDS, groups=FOLDS)
    assert len(test) == 30 and not set(train) & set(test)
    key = jax.random.key(2)
    assert_allclose(
        jax.jit(lambda key: jl.train_test_split(X, key=key)[1])(key),
        jl.train_test_split(X, key=key)[1],
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"folds": 1}, "from 2 to 90"),
        ({"folds": Y}, "class 0 has rows in fold 0 alone"),
        ({"y": np.append(Y[1:], 7)}, "class 7 has one row"),
        ({"folds": [([0, 1], [90])]}, "row indices"),
        ({"groups": FOLDS}, "5 folds need as many groups"),
        ({"metric": "roc_curve"}, "one number"),
        ({"X": np.where(X[4, 1] == X, np.inf, X), "folds": FOLDS}, "row 4, column 1"),
    ],
)
def test_mistakes_are_named(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        jl.cross_validate(**{"model": LOGISTIC, "X": X, "y": Y} | arguments)


@pytest.mark.slow
def test_a_ridge_search_is_separate_cross_validations():
    X, y = problem("real")
    found = jl.grid_search(jl.ridge, X, y, {"l2": [1.0, 0.1, np.full(4, 0.1)]}, FOLDS)
    expected = jl.cross_validate(jl.ridge(0.1), X, y, FOLDS, metrics.mean_squared_error).scores
    assert_allclose(found.scores[1:], [expected] * 2)
    assert (
        jl.grid_search(jl.ridge, X, y, {"l2": [1.0, 0.1]}, FOLDS, metrics.mean_squared_error).index
        == 1
    )


@pytest.mark.slow
def test_a_metrics_positive_class_is_a_label():
    asked = [
        partial(jl.metrics.recall, positive=1),
        partial(jl.metrics.average_precision, positive=1),
    ]
    found = jl.cross_validate(LOGISTIC, X, Y + 1, FOLDS, asked[:1])
    expected = jl.cross_validate(
        LOGISTIC, X, 1 - Y, FOLDS, [metrics.recall_score, metrics.average_precision_score]
    )
    assert_allclose(found.scores, expected.scores)
    assert_allclose(
        jl.cross_validate(LOGISTIC, X, Y + 1, FOLDS, asked[1]).scores,
        expected["average_precision_score"],
    )


@pytest.mark.slow
def test_a_category_that_only_a_test_fold_holds_changes_nothing():
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.array(["b", "c"])[np.arange(90) % 2]})
    frame.loc[3, "kind"] = "a"
    model = jl.pipeline(jl.one_hot(drop_first=True, unknown="zeros"), LOGISTIC)
    alone = jl.fit(model, frame[FOLDS > 0], Y[FOLDS > 0]).decision_function(frame[FOLDS == 0])
    assert_allclose(
        jl.cross_validate(model, frame, Y, FOLDS).out_of_fold[FOLDS == 0], alone, atol=1e-7
    )
    with pytest.raises(ValueError, match="agree on one_hot"):
        jl.grid_search(lambda model: model, frame, Y, {"model": [model, LOGISTIC]})
