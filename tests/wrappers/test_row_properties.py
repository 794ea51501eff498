"""What belongs to a row, be it weight, group or extra, follows it into every fold and metric."""

from functools import partial

import jax
import numpy as np
import pytest
import sklearn.metrics
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from tests.helpers import problem, variants


def counts_with_exposure(seed, slope):
    random = np.random.default_rng(seed)
    x = random.normal(size=400)
    exposure = 3 * np.exp(-slope * x)
    return x[:, None], random.poisson(exposure * np.exp(slope * x)), exposure


def poisson(l2):
    return jl.linear_model(losses.poisson(), penalties.l2(l2))


def deviance_loss(y, rate, exposure):
    return sklearn.metrics.mean_poisson_deviance(y, rate * exposure)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "metric", "slope"),
    variants(
        (poisson, None, 1),
        (lambda l2: jl.pipeline(jl.standardize(), poisson(l2)), deviance_loss, -1.5),
        (poisson, sklearn.metrics.mean_poisson_deviance, 2),
    ),
)
def test_a_search_scores_counts_at_their_exposure(build, metric, slope):
    X, y, exposure = counts_with_exposure(0, slope)
    grid, extras = {"l2": np.geomspace(100, 1e-4, 7)}, {"exposure": exposure}
    best = jl.grid_search(build, X, y, grid, metric=metric, extras=extras).best
    assert np.diff(np.log(best.predict([[0], [1]]))) == pytest.approx(slope, abs=0.1)
    assert_allclose(best.predict(X, extras=extras), best.predict(X) * exposure)


def test_an_extra_may_be_for_the_metric_alone_but_not_for_nobody():
    (X, y), cost = problem(2), np.arange(90.0)

    def cost_loss(y, prediction, cost):
        return np.mean(cost * (y != prediction))

    model, folds = jl.logistic(l2=0.01), np.arange(90) % 3
    found = jl.cross_validate(model, X, y, folds, cost_loss, extras={"cost": cost})
    assert_allclose(found.mean, np.mean(cost * (y != found.predictions)))
    for other in (model, jl.kernel_svm(kernels.rbf())):
        with pytest.raises(TypeError, match="'cost', but no loss or metric"):
            jl.fit(other, X, y, extras={"cost": cost})


@pytest.mark.parametrize(
    ("samplers", "expected"),
    variants(
        ((jl.oversample(0.5), jl.undersample(1.0)), (500, 500)),
        ((jl.undersample(0.5), jl.oversample(1.0)), (200, 200)),
        ((jl.oversample(0.3), jl.smote(ratio=0.6), jl.undersample(0.8)), (750, 600)),
    ),
)
def test_a_sampler_sees_what_the_one_before_it_made(samplers, expected):
    X, y = np.random.default_rng(0).normal(size=(1100, 2)), np.arange(1100) < 100
    fit = jl.fit(jl.pipeline(*samplers, jl.lda()), X, y)
    assert_allclose(fit.details.counts, expected)


def test_each_sampler_has_its_own_key():
    X, y = np.arange(1100.0)[:, None], np.arange(1100) < 100
    once, twice = (
        jl.fit(jl.pipeline(*samplers, jl.lda()), X, y).details.means[0]
        for samplers in ([jl.undersample(1.0)], [jl.undersample(0.2), jl.undersample(1.0)])
    )
    assert once != twice


@pytest.mark.parametrize("sampler", [jl.undersample(), jl.oversample(), jl.smote()], ids=repr)
def test_a_sampler_balances_weights_as_it_does_copies(sampler):
    X, y = problem(2)
    weights = np.where(y == 1, 7, np.arange(90) % 3)
    weighted = jl.resample(sampler, X, y, weights=weights)
    repeated = jl.resample(sampler, X.repeat(weights, 0), y.repeat(weights))
    assert_allclose(*(np.bincount(each.y, each.weights) for each in (weighted, repeated)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "sizes", "scale"),
    variants(
        (jl.linear_svm(), (51, 51), 0.01),
        (jl.kernel_svm(kernels.rbf(1e-4)), (43, 43), 1),
        (jl.one_vs_one(jl.linear_svm(1e-4)), (32, 32, 32), 1),
    ),
)
def test_calibration_does_not_reverse_a_weak_model(model, sizes, scale):
    y = np.arange(len(sizes)).repeat(sizes)
    for seed in range(8):
        X = scale * (np.random.default_rng(seed).normal(size=(len(y), 3)) + 2 * y[:, None])
        assert np.mean(jl.fit(jl.calibrated(model), X, y).predict(X) == y) > 0.87


def subjects(count, copies, seed=0):
    """Near-copies of each subject, whose label the features do not tell."""
    random, groups = np.random.default_rng(seed), np.arange(count).repeat(copies)
    X = random.normal(size=(count, 10))[groups] + 0.01 * random.normal(size=(len(groups), 10))
    return X, (np.arange(count) % 2)[groups], groups


MEMORISING = jl.kernel_svm(kernels.rbf(0.2), 10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "shape"),
    variants(
        (jl.calibrated(MEMORISING), (100, 5)),
        (jl.pipeline(jl.standardize(), jl.calibrated(MEMORISING, 3)), (60, 8)),
        (jl.easy_ensemble(jl.calibrated(MEMORISING, 3), 2), (80, 3)),
    ),
)
def test_inner_folds_keep_the_groups_of_a_search(model, shape):
    X, y, groups = subjects(*shape)
    assert jl.cross_validate(model, X, y, metric="log_loss", groups=groups).mean < 0.76


@pytest.mark.slow
def test_inner_folds_take_groups_when_fitted_alone():
    X, y, groups = subjects(100, 5)
    names, model = np.char.add("subject ", groups.astype(str)), jl.calibrated(MEMORISING)
    grouped = jl.fit(model, X, y, groups=names).params.slope
    assert 0 <= grouped < 1 < 3 < jl.fit(model, X, y).params.slope
    traced = jax.jit(lambda groups: jl.fit(model, X, y, groups=groups).params.slope)(groups)
    assert 0 <= traced < 1
    # Scores that say nothing make F1 best where every row is called positive.
    moved = jl.move_threshold(MEMORISING, metric="f1")
    assert (
        jl.fit(moved, X, y, groups=names).params.shift > 0.3 > abs(jl.fit(moved, X, y).params.shift)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "labels"),
    variants(
        ([3] * 20, np.arange(20) < 6),
        (np.arange(30) % 7 + 1, np.arange(30) % 6 == 0),
        ([4] * 25, np.minimum(np.arange(25) // 5, 2)),
    ),
)
def test_grouped_folds_are_stratified_too(sizes, labels):
    groups = np.arange(len(sizes)).repeat(sizes)
    X, y = np.random.default_rng(0).normal(size=(len(groups), 2)), labels[groups]
    for key in map(jax.random.key, range(10)):
        found = jl.cross_validate(jl.logistic(l2=1.0), X, y, 5, "auc", groups, key=key)
        assert len({*zip(found.folds, y, strict=True)}) == 5 * len(set(y))
        assert len({*zip(found.folds, groups, strict=True)}) == len(sizes)
        assert np.isfinite(found.scores).all()


@pytest.mark.parametrize(
    ("labels", "options", "positive"),
    [
        (["churn", "stay"], {"pos_label": "churn"}, "churn"),
        (["churn", "stay"], {"pos_label": "stay"}, "stay"),
        ([1, 2], {}, 1),
    ],
)
def test_a_peers_metric_gets_the_score_of_its_positive_class(labels, options, positive):
    (X, y), folds = problem(2), np.arange(90) % 3
    y, metric = np.array(labels)[y], partial(sklearn.metrics.average_precision_score, **options)
    found = jl.cross_validate(jl.logistic(l2=0.01), X, y, folds, metric)
    scores = found.out_of_fold * (1 if positive == labels[1] else -1)
    assert_allclose(found.scores, [metric(y[folds == k], scores[folds == k]) for k in range(3)])
    assert found.mean > 0.8


def test_a_metric_must_give_one_number():
    for metric in (partial(jl.metrics.f1, average=None), lambda y, prediction: y == prediction):
        with pytest.raises(ValueError, match="must give one number"):
            jl.cross_validate(jl.logistic(l2=0.01), *problem(2), np.arange(90) % 3, metric)


@pytest.mark.slow
def test_the_order_of_a_grid_changes_nothing():
    (X, y), strengths = problem("real"), np.array([0.01, 1, 1e-3, 0.1])
    mixed, falling = (
        jl.grid_search(jl.lasso, X, y, {"l1": each}).scores
        for each in (strengths, -np.sort(-strengths))
    )
    assert (mixed[np.argsort(-strengths)] == falling).all()


@pytest.mark.slow
def test_a_precomputed_kernel_goes_wherever_its_formula_does():
    X, y = problem(2)
    K, given, formula = (
        X @ X.T,
        jl.kernel_svm(kernels.precomputed()),
        jl.kernel_svm(kernels.linear()),
    )
    for wrap in (partial(jl.easy_ensemble, n=3), lambda m: jl.pipeline(jl.undersample(), m)):
        own, expected = jl.fit(wrap(given), K, y, tol=1e-9), jl.fit(wrap(formula), X, y, tol=1e-9)
        assert_allclose(own.decision_function(K[:9]), expected.decision_function(X[:9]), atol=1e-5)
    scores = [
        cross_val_score(jl.sklearn.Classifier(m), A, y) for m, A in ((given, K), (formula, X))
    ]
    assert_allclose(*scores)
    with pytest.raises(ValueError, match="needs features"):
        jl.pipeline(jl.smote(), given)
