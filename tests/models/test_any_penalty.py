"""Penalties that couple weights, are concave, or meet a kinked loss, against general optimisers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.datasets import load_wine
from sklearn.isotonic import isotonic_regression
from sklearn.linear_model import QuantileRegressor
from sklearn.svm import LinearSVC

import jaxlin as jl
from jaxlin import losses, penalties
from tests.helpers import problem, variants

UNIT, Y = problem("real", 120, 5, seed=3)
SCALE = np.array([1, 30, 0.2, 5, 1])
X = UNIT * SCALE + [0, 900, -3, 0, 40]
DIFFERENCES, SLOPES = np.diff(np.eye(5), axis=0), np.array([0.6, 0.5, 0.3, 0.1, 0.1])
SIGNS = np.array([*itertools.product([-1, 1], repeat=5)])


@pytest.mark.parametrize("seed", range(5))
def test_the_prox_of_total_variation_and_of_slope(seed):
    random = np.random.default_rng(seed)
    v, reach = (
        random.integers(-3, 4, 40) * 1.0 + seed * random.normal(size=40),
        random.uniform(0, 2, 39),
    )
    pulls = np.sort(random.uniform(0, 3, 40))[::-1]
    with jax.enable_x64(True):
        fused, sorted_ = (
            penalties.total_variation(reach).prox(v, 1.0),
            penalties.slope(pulls).prox(v, 1.0),
        )
    D = np.diff(np.eye(40), axis=0)
    dual = optimize.lsq_linear(D.T, v, (-reach, reach), "bvls", tol=1e-14).x
    assert_allclose(fused, v - D.T @ dual, atol=1e-9)
    sizes = isotonic_regression(np.sort(abs(v))[::-1] - pulls, y_min=0, increasing=False)
    assert_allclose(np.sort(abs(np.asarray(sorted_)))[::-1], sizes, atol=1e-9)


def least_objective(planes=None, bounds=None, total=None, smooth=lambda w: 0):
    """Of least squares plus `max(planes @ w)`, by SLSQP on that term's epigraph."""
    Z, y, planes = UNIT - UNIT.mean(0), Y - Y.mean(), np.zeros((1, 5)) if planes is None else planes
    above = optimize.LinearConstraint(np.c_[-planes / SCALE, np.ones(len(planes))], 0)
    sums = [] if total is None else [optimize.LinearConstraint([*1 / SCALE, 0], total, total)]
    limits = bounds and [*np.outer(SCALE, bounds), (None, None)]
    return optimize.minimize(
        lambda v: ((Z @ v[:5] - y) ** 2).mean() / 2 + v[5] + smooth(v[:5] / SCALE),
        np.full(6, 0.01),
        method="SLSQP",
        bounds=limits,
        constraints=[above, *sums],
        options={"ftol": 1e-15, "maxiter": 1000},
    ).fun


class max_norm(penalties.NonSmooth):
    radius: float

    def __call__(self, w):
        return jnp.where(jnp.linalg.norm(w) <= self.radius, 0.0, jnp.inf)

    def prox(self, w, step):
        return w * self.radius / jnp.maximum(jnp.linalg.norm(w), self.radius)


FUSING = 0.4 * SIGNS[::2, :4] @ DIFFERENCES
PENALTIES = {
    "fused": (penalties.total_variation(0.4), {"planes": FUSING}),
    "sparse and fused": (
        penalties.l1(0.3) + penalties.total_variation(0.4),
        {"planes": (FUSING[:, None] + 0.3 * SIGNS).reshape(-1, 5)},
    ),
    "slope": (
        penalties.slope(SLOPES),
        {
            "planes": np.unique(
                [s * p for p in itertools.permutations(SLOPES) for s in SIGNS], axis=0
            )
        },
    ),
    "simplex": (penalties.simplex(), {"bounds": (0, np.inf), "total": 1}),
    "groups and bounds": (
        penalties.group_lasso(0.01, [0, 0, 1, 1, 1]) + penalties.bounds(-0.1, 0.3),
        {
            "bounds": (-0.1, 0.3),
            "smooth": lambda w: (
                0.01 * (2**0.5 * np.linalg.norm(w[:2]) + 3**0.5 * np.linalg.norm(w[2:]))
            ),
        },
    ),
}


@pytest.mark.parametrize("name", variants(*PENALTIES))
@pytest.mark.parametrize("dtype", variants("float64", "float32"))
def test_a_penalty_reaches_the_minimum_on_raw_features(name, dtype):
    model = jl.linear_model(losses.squared(), PENALTIES[name][0])
    fit = jl.fit(model, X.astype(dtype), Y.astype(dtype))
    assert fit.converged
    assert_allclose(
        fit.objective,
        least_objective(**PENALTIES[name][1]),
        rtol=1e-8 if dtype == "float64" else 1e-5,
    )


def test_a_users_projection_is_a_ridge_at_its_multiplier():
    ridge = jl.fit(jl.ridge(0.5), X, Y).params.w
    fit = jl.fit(jl.linear_model(losses.squared(), max_norm(np.linalg.norm(ridge))), X, Y)
    assert_allclose(fit.params.w, ridge, rtol=1e-5)


@pytest.mark.slow
def test_many_fused_weights_meet_the_kkt_conditions():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 700))
    y = X @ np.repeat([0, 1, 0, -1], 175) / 9 + random.logistic(size=200) > 0
    w, b = jl.fit(
        jl.linear_model(losses.cross_entropy(), penalties.total_variation(0.2)), X, y
    ).params
    duals = np.cumsum((1 / (1 + np.exp(-X @ w - b)) - y) @ X / 200)
    jumps = np.diff(w) != 0
    assert 0 < jumps.sum() < 30 and abs(duals).max() < 0.2 + 1e-5 and abs(duals[-1]) < 1e-5
    assert_allclose(duals[:-1][jumps], 0.2 * np.sign(np.diff(w))[jumps], atol=1e-5)


def test_the_nuclear_norm_shrinks_the_spectrum_of_an_orthogonal_design():
    Z, y = np.linalg.qr(UNIT - UNIT.mean(0))[0] * 120**0.5, problem("targets", 120, 5, seed=3)[1]
    U, values, Vt = np.linalg.svd(Z.T @ y / 120, full_matrices=False)
    w = jl.fit(
        jl.linear_model(losses.squared(), penalties.nuclear(values[1:].mean())), Z, y
    ).params.w
    assert_allclose(w, U * np.maximum(values - values[1:].mean(), 0) @ Vt, atol=1e-7)
    assert np.linalg.matrix_rank(w, 1e-12) == 2


def test_mcp_thresholds_an_orthogonal_design_firmly():
    Z = np.linalg.qr(UNIT - UNIT.mean(0))[0] * 120**0.5
    plain = Z.T @ Y / 120
    strength = np.sort(abs(plain))[1] * 1.1
    firm = np.sign(plain) * np.minimum(1.5 * np.maximum(abs(plain) - strength, 0), abs(plain))
    w = jl.fit(jl.linear_model(losses.squared(), penalties.mcp(strength, 3)), Z, Y).params.w
    assert_allclose(w, firm, atol=1e-6)
    assert (w == 0).sum() == 2


@pytest.mark.parametrize("dtype", variants("float64", "float32"))
def test_sparse_quantile_regression_is_the_linear_programs(dtype):
    fit = jl.fit(
        jl.linear_model(losses.quantile(0.3), penalties.l1(0.12)), X.astype(dtype), Y.astype(dtype)
    )
    expected = QuantileRegressor(quantile=0.3, alpha=0.12).fit(X, Y).coef_
    assert_allclose(
        fit.params.w * SCALE, expected * SCALE, atol=1e-5 if dtype == "float64" else 1e-2
    )
    assert ((fit.params.w == 0) == (expected == 0)).all() and (expected == 0).any()


def test_the_l1_svm_is_the_linear_programs():
    signs = np.sign(Y)[:, None]
    costs = np.r_[np.full(10, 0.06), 0, 0, np.full(120, 1 / 120)]
    margins = np.c_[signs * X, -signs * X, signs, -signs, np.eye(120)]
    expected = optimize.linprog(costs, -margins, -np.ones(120))
    fit = jl.fit(jl.linear_model(losses.hinge(), penalties.l1(0.06)), X, Y > 0)
    assert_allclose(fit.objective, expected.fun, rtol=1e-7)
    assert ((fit.params.w == 0) == (expected.x[:5] == expected.x[5:10])).all()


@pytest.mark.parametrize(("rows", "features"), variants((150, 6), (20, 60)))
def test_crammer_singer_is_liblinears(rows, features):
    X, y = problem(4, rows, features)
    theirs = LinearSVC(
        C=0.3, multi_class="crammer_singer", fit_intercept=False, tol=1e-10, max_iter=10**6
    )
    fit = jl.fit(jl.crammer_singer(0.3, intercept=False), X, y)
    assert_allclose(fit.params.w, theirs.fit(X, y).coef_.T, atol=1e-5)


def squares(params, X, y):
    return jnp.mean((X @ params["w"] + params["b"] - y) ** 2) / 2


def test_a_bare_function_takes_a_penalty_on_chosen_leaves():
    model, init = jl.penalised(squares, {"w": penalties.l1(0.3)}), {"w": np.zeros(5), "b": 0.0}
    for features, settings, atol in (X, {}, 1e-6), (UNIT, {"solver": optax.sgd(0.3)}, 1e-4):
        found = jl.fit(model, features, Y, init=init, **settings).params["w"]
        expected = jl.fit(jl.lasso(0.3), features, Y).params.w
        assert_allclose(found, expected, atol=atol)
        assert ((found == 0) == (expected == 0)).all() and (found == 0).any()
    with pytest.raises(ValueError, match="no leaf of the parameters is named 'v'"):
        jl.fit(jl.penalised(squares, {"v": penalties.l1(0.3)}), X, Y, init=init)


class wrong_shape(max_norm):
    def prox(self, w, step):
        return w[:2]


class wrong_value(penalties.NonSmooth):
    def __call__(self, w):
        return 5 * jnp.linalg.norm(w)

    def prox(self, w, step):
        return w * (1 - step / jnp.maximum(jnp.linalg.norm(w), step))


class stepless(penalties.NonSmooth):
    def __call__(self, w):
        return abs(w).sum()

    def prox(self, w, step):
        return w - w.clip(-1, 1)


class toward_one(penalties.NonSmooth):
    def __call__(self, w):
        return abs(w - 1).sum() / 2

    def prox(self, w, step):
        return w - (w - 1).clip(-step / 2, step / 2)

    def face(self, w):
        return jnp.where(w >= 1, 1, -jnp.inf), jnp.where(w <= 1, 1, jnp.inf)


def test_a_bare_functions_bad_prox_is_named():
    init = {"w": np.zeros(5), "b": 0.0}
    with pytest.raises(ValueError, match=r"^the penalty's prox disagrees"):
        jl.fit(jl.penalised(squares, {"w": stepless()}), X, Y, init=init)


def wide_and_raw():
    random = np.random.default_rng(1)
    X = (random.normal(size=(25, 45)) + 5) * random.permutation(np.geomspace(1, 300, 45))
    return X, X @ np.repeat([1, 0, -1], 15) + random.normal(size=25)


@pytest.mark.slow
def test_a_bare_function_on_wide_raw_features_is_the_lasso():
    model, init = jl.penalised(squares, {"w": penalties.l1(0.01)}), {"w": np.zeros(45), "b": 0.0}
    found = jl.fit(model, *wide_and_raw(), init=init).objective
    assert_allclose(found, jl.fit(jl.lasso(0.01), *wide_and_raw()).objective, rtol=1e-6)


@pytest.mark.slow
def test_fused_weights_on_wide_raw_features_are_a_lasso_of_the_jumps():
    X, y = wide_and_raw()
    fused = jl.fit(jl.linear_model(losses.squared(), penalties.total_variation(0.1)), X, y)
    jumps = jl.fit(jl.lasso(0.1 * np.sign(np.arange(45))), X[:, ::-1].cumsum(1)[:, ::-1], y)
    assert_allclose(fused.objective, jumps.objective, rtol=1e-6)


@pytest.mark.slow
def test_a_fused_softmax_on_raw_wine_has_a_conic_solvers_objective():
    model = jl.linear_model(losses.cross_entropy(), penalties.total_variation(0.01))
    assert_allclose(jl.fit(model, *load_wine(return_X_y=True)).objective, 0.12581, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (stepless, "disagrees with its value"),
        (lambda: toward_one() + penalties.l1(0.3), "no exact proximal map"),
        (lambda: wrong_shape(1.0), r"must have the shape of the weights, \(5,\)"),
        (wrong_value, "disagrees with its value"),
        (lambda: penalties.slope(SLOPES[::-1]), "must not rise"),
        (lambda: penalties.slope([2, 1]), "each of the 5 features"),
        (lambda: penalties.nuclear(1.0) + penalties.l1(1.0), "no exact proximal map"),
    ],
)
def test_a_bad_penalty_is_named(build, words):
    with pytest.raises(ValueError, match=words):
        jl.fit(jl.linear_model(losses.squared(), build()), X, Y)


@pytest.mark.slow
def test_many_rows_fit_as_their_moments_do():
    X, y = problem("targets", 9000, 8)
    X, weights = X * np.geomspace(1, 50, 8) + 1e5, np.arange(9000) % 3
    model = jl.linear_model(losses.squared(), penalties.nuclear(2.0))
    given = {"weights": weights, "extras": {"offset": np.sin(y)}}
    few, many = (jl.fit(model, X, y, solver=s, **given) for s in (None, jl.solvers.proximal()))
    assert_allclose(few.objective, many.objective, rtol=1e-9)
    assert_allclose(*((X @ w + b) for w, b in (few.params, many.params)), atol=1e-5)
    X[4, 2] = np.nan
    with pytest.raises(ValueError, match="row 4, column 2"):
        jl.fit(model, X, y, **given)
