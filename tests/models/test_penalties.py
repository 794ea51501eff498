"""Non-smooth penalties, the further losses, and paths."""

import jax
import numpy as np
import optax
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import linear_model as sk
from sklearn.svm import SVR, LinearSVC

import jaxlin as jl
from jaxlin import losses, penalties
from tests.helpers import dataset, problem, standardised, variants


def regression(name):
    data = dataset(name)
    return data["X"], np.unique(data["y"], return_inverse=True)[
        1
    ] * 1.0 if name == "khan" else data["y"]


@pytest.mark.parametrize(
    ("name", "l1", "l2"), variants(("california", 0.02, 0), ("khan", 0.02, 0), ("khan", 1e-3, 0.1))
)
def test_elastic_net_is_scikit_learns(name, l1, l2):
    X, y = regression(name)
    w, b = jl.fit(jl.least_squares(l1=l1, l2=l2), X, y).params
    peer = sk.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-12, max_iter=10**6).fit(X, y)
    assert_allclose([*w, b], [*peer.coef_, peer.intercept_], atol=1e-5)
    assert_array_equal(w == 0, peer.coef_ == 0)


@pytest.mark.parametrize("name", variants("credit_default", "khan"))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_logistic_and_softmax_meet_the_kkt_conditions(name, dtype):
    data = dataset(name)
    X, y = data["X"], np.unique(data["y"], return_inverse=True)[1]
    w, b = jl.fit(jl.logistic(l1=0.01), X.astype(dtype), y).params
    scores = X @ w + b
    scores = scores if w.ndim == 2 else np.stack([0 * scores, scores], axis=1)
    residuals = softmax(scores, axis=1) - np.eye(y.max() + 1)[y]
    gradient = (X.T @ residuals / len(X))[:, -np.size(b) :].reshape(w.shape)
    violation = np.where(w != 0, abs(gradient + 0.01 * np.sign(w)), abs(gradient) - 0.01)
    assert (violation.T / X.std(0)).max() < 1e-4 and 0 < (w != 0).sum() < w.size


def test_strengths_by_feature_and_sums():
    X, y = problem("real")
    strengths = np.array([0, 0.1, 10, 0.3])
    added = penalties.l1(strengths / 2) + 0.5 * penalties.l1(strengths)
    w = jl.fit(jl.linear_model(losses.squared(), added), X, y).params.w
    peer = sk.Lasso(1, tol=1e-14, max_iter=10**6).fit(X / np.maximum(strengths, 1e-9), y)
    assert_allclose(w, peer.coef_ / np.maximum(strengths, 1e-9), atol=1e-6)
    assert w[2] == 0
    assert_allclose(penalties.elastic_net(2, 0.25)(w), 0.5 * abs(w).sum() + 0.75 * w @ w, rtol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "limits"),
    [
        (penalties.non_negative(), (0, np.inf)),
        (penalties.bounds(-0.3, [1, 1, 0.1, 0.2]), (-0.3, [1, 1, 0.1, 0.2])),
    ],
)
def test_bounds(penalty, limits):
    X, y = problem("real")
    w = jl.fit(jl.linear_model(losses.squared(), penalty), X, y).params.w
    peer = scipy.optimize.lsq_linear(X - X.mean(0), y - y.mean(), limits, method="bvls")
    assert_allclose(w, peer.x, atol=1e-7)
    assert_array_equal((w == limits[0]) | (w == limits[1]), peer.active_mask != 0)
    assert peer.active_mask.any()


@pytest.mark.slow
def test_one_group_a_feature_is_the_multi_task_lasso():
    X, y = problem("targets", 40, 300)
    w = jl.fit(
        jl.linear_model(losses.squared(), penalties.group_lasso(0.7, range(300))), X, y
    ).params.w
    assert_allclose(
        w, sk.MultiTaskLasso(0.7, tol=1e-12, max_iter=10**5).fit(X, y).coef_.T, atol=1e-4
    )


@pytest.mark.parametrize("features", variants(12, 600))
def test_group_lasso_meets_the_kkt_conditions(features):
    X, y = problem("real", 60, features)
    groups = np.arange(features) % (features // 3 - 1)
    w, b = jl.fit(
        jl.linear_model(losses.squared(), penalties.group_lasso(0.7, groups)), X, y
    ).params
    pull, norms = X.T @ (y - X @ w - b) / len(X), []
    for group in map(groups.__eq__, set(groups)):
        limit, norm = 0.7 * group.sum() ** 0.5, np.linalg.norm(w[group])
        assert np.linalg.norm(pull[group] - (limit * w[group] / norm if norm else 0)) < (
            1e-5 if norm else limit
        )
        norms.append(norm)
    assert min(norms) == 0 < max(norms)


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty",
    variants(
        penalties.elastic_net(0.1),
        penalties.group_lasso(0.1, [0, 0, 1, 2]) + penalties.l1(0.02) + penalties.non_negative(),
        penalties.bounds(-0.3, 0.2),
    ),
    ids=repr,
)
def test_optax_reaches_the_same_optimum_and_zeros(penalty):
    X, y = problem(3)
    model, adam = (
        jl.linear_model(losses.cross_entropy(), penalty),
        optax.adam(optax.cosine_decay_schedule(0.1, 2000)),
    )
    exact, fit = jl.fit(model, 3 * X, y), jl.fit(model, 3 * X, y, solver=adam, max_steps=2000)
    assert_allclose(fit.objective, exact.objective, rtol=1e-6)
    assert_array_equal(fit.params.w == 0, exact.params.w == 0)


TIGHT = {"tol": 1e-10, "max_iter": 10**5}


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        (losses.poisson(), sk.PoissonRegressor(alpha=0.01, **TIGHT)),
        (losses.gamma(), sk.GammaRegressor(alpha=0.01, **TIGHT)),
    ],
    ids=["poisson", "gamma"],
)
def test_log_link_losses(loss, peer):
    X, y = problem("real")
    y = np.exp(y) if "gamma" in repr(loss) else np.floor(np.exp(y))
    fit = jl.fit(jl.linear_model(loss, penalties.l2(0.01)), X, y)
    assert_allclose(fit.predict(X), peer.fit(X, y).predict(X), rtol=1e-5)


def test_exposure_is_a_weight_on_the_rate():
    X, y = problem("real")
    counts, exposure, model = (
        np.floor(np.exp(y)),
        np.linspace(1, 4, len(y)),
        jl.linear_model(losses.poisson()),
    )
    exposed = jl.fit(model, X, counts, extras={"exposure": exposure})
    assert_allclose(
        exposed.predict(X),
        jl.fit(model, X, counts / exposure, weights=exposure).predict(X),
        rtol=1e-6,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_quantile(dtype):
    X, y = problem("real")
    fit = jl.fit(jl.linear_model(losses.quantile(0.8)), X.astype(dtype), (1e3 * y).astype(dtype))
    peer = sk.QuantileRegressor(quantile=0.8, alpha=0).fit(X, 1e3 * y)
    assert_allclose(fit.objective, losses.quantile(0.8)(peer.predict(X), 1e3 * y).mean(), rtol=1e-4)
    assert_allclose(
        jl.fit(jl.linear_model(losses.quantile()), X, X[:, 0]).params.w, [1, 0, 0, 0], atol=1e-6
    )


@pytest.mark.slow
def test_epsilon_insensitive_huber_and_squared_hinge():
    (X, y), ridge = problem("real"), penalties.l2(1 / 90)
    fit = jl.fit(jl.linear_model(losses.epsilon_insensitive(0.3), ridge), X, y)
    assert_allclose(
        fit.predict(X), SVR(kernel="linear", epsilon=0.3, tol=1e-9).fit(X, y).predict(X), atol=1e-4
    )
    fit = jl.fit(jl.linear_model(losses.huber(0.5), intercept=False), X, y)
    peer = scipy.optimize.least_squares(
        lambda w: X @ w - y, np.zeros(4), loss="huber", f_scale=0.5, ftol=1e-14
    )
    assert_allclose(fit.params.w, peer.x, atol=1e-6)
    fit = jl.fit(jl.linear_model(losses.squared_hinge(), ridge, intercept=False), X, y > 0)
    assert_allclose(
        fit.params.w, LinearSVC(fit_intercept=False, **TIGHT).fit(X, y > 0).coef_[0], atol=1e-6
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda X, y: jl.fit(jl.linear_model(losses.poisson()), X, y), "needs y >= 0"),
        (lambda X, y: jl.fit(jl.linear_model(losses.gamma()), X, 0 * y), "row 0 breaks"),
        (lambda X, y: losses.quantile(1), "strictly between"),
        (lambda X, y: penalties.bounds(1, 0), "lower must not exceed"),
        (
            lambda X, y: jl.fit(jl.linear_model(losses.quantile(), penalties.bounds(0)), X, y),
            "optax optimizer suits",
        ),
        (
            lambda X, y: jl.fit(
                jl.linear_model(losses.squared(), penalties.group_lasso(1, [0, 1])), X, y
            ),
            "2 entries",
        ),
        (lambda X, y: jl.path(jl.least_squares(), X, y), "with a penalty"),
        (lambda X, y: jl.path(jl.lasso(1.0), X, y, [0.1, -1]), "strengths must be"),
    ],
)
def test_bad_settings_are_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(*problem("real"))


def test_a_traced_value_outside_the_domain_is_invalid():
    fit = jax.jit(lambda X, y: jl.fit(jl.linear_model(losses.poisson()), X, y))(*problem("real"))
    assert fit.status == jl.Status.INVALID


@pytest.mark.parametrize("name", variants("california", "khan"))
def test_lasso_path_is_scikit_learns(name):
    X, y = regression(name)
    X = standardised(X)
    strengths, fits = jl.path(jl.lasso(1.0), X, y, 30)
    grid, coefficients, _ = sk.lasso_path(
        X, y - y.mean(), alphas=strengths, tol=1e-11, max_iter=10**6
    )
    assert_allclose(strengths[0], abs(X.T @ y).max() / len(X), rtol=1e-3)
    assert_allclose(fits.params.w, coefficients.T, atol=1e-4)
    assert not fits.params.w[0].any() and fits.converged.all() and len(grid) == 30


@pytest.mark.parametrize(
    ("build", "kind"),
    variants(
        (jl.ridge, "real"),
        (lambda a: jl.logistic(l1=a, l2=a / 2), 2),
        (lambda a: jl.logistic(l2=a), 3),
    ),
    ids=["ridge", "logistic", "softmax"],
)
def test_each_point_of_a_path_is_that_fit(build, kind):
    X, y = problem(kind)
    y, weights = y if kind == "real" else np.array(["a", "b", "c"])[y], 1 + np.arange(90) % 3
    strengths, fits = jl.path(build(1.0), X, y, 20, weights=weights)
    assert abs(fits.params.w[0]).max() < 0.01 * abs(fits.params.w[-1]).max()
    alone = jl.fit(build(strengths[12]), X, y, weights=weights)
    assert_allclose(fits.decision_function(X)[12], alone.decision_function(X), atol=1e-5)
    assert_allclose(fits[12].objective, alone.objective)
    if kind != "real":
        assert (fits[12].predict(X) == alone.predict(X)).all()


def test_a_path_that_shares_a_gram_matrix_reaches_each_optimum():
    generator = np.random.default_rng(0)
    Z = np.column_stack([generator.normal(size=(400, 39)), np.arange(400) < 4])
    y = (Z[:, :3].sum(1) + generator.logistic(size=400) > 0) | (Z[:, -1] > 0)
    X, strengths = Z * np.geomspace(0.1, 10, 40), np.array([1e-1, 1e-3, 1e-5])
    fits = jl.path(jl.logistic(l2=1.0), X, y, strengths).fits
    for l2, w, b in zip(strengths, *fits.params, strict=True):
        slopes = (1 / (1 + np.exp(-(X @ w + b))) - y) / 400
        assert_allclose(np.append(slopes @ X + l2 * w, slopes.sum()), 0, atol=1e-8)


@pytest.mark.parametrize("shape", variants((20, 4), ((20, 50),)))
def test_leave_one_out_is_refitting(shape):
    X, y = problem("real", *shape)
    X[:, 0] = 1e4 * X[:, 0] + 1e7
    counts = 1 + np.arange(20) % 3
    result = jl.ridge_loo(X, y, [1.0, 0.01], weights=counts)
    for predictions, l2 in zip(result.predictions, result.strengths, strict=True):
        refits = [jl.fit(jl.ridge(l2), X, y, weights=counts - out) for out in np.eye(20)]
        assert_allclose(predictions, [fit.predict(X)[i] for i, fit in enumerate(refits)], atol=1e-7)
    assert_allclose(result.mse, np.average((result.predictions - y) ** 2, 1, counts))
    default = jl.ridge_loo(X, y)
    assert default.best == default.strengths[default.mse.argmin()] and default.mse.shape == (100,)


@pytest.mark.slow
def test_a_path_starts_where_the_first_penalised_weight_does():
    X, y = problem("real")
    model = jl.lasso(np.array([0, 1, 1, 1.0]))
    strengths, fits = jl.path(model, X + X[:, :1], y, 5)
    assert fits.params.w[0, 0] and not fits.params.w[0, 1:].any()
    assert jl.path(model, X + X[:, :1], y, strengths * 0.99).fits.params.w[0, 1:].any()
