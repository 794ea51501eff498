"""Each exact solver against an independent implementation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jaxlin as jl
from jaxlin import kernels, penalties, solvers
from tests.helpers import problem, variants

SHAPES = {"tall": (90, 4), "wide": (30, 70)}


@pytest.mark.parametrize("intercept", variants(True, False))
@pytest.mark.parametrize("shape", SHAPES)
def test_ridge(shape, intercept):
    X, y = problem("targets", *SHAPES[shape])
    w, b = jl.fit(jl.ridge(0.1, intercept=intercept), X + 3, y).params
    peer = Ridge(0.1 * len(X), fit_intercept=intercept).fit(X + 3, y)
    assert_allclose(w, peer.coef_.T, atol=1e-10)
    assert_allclose(b, peer.intercept_, atol=1e-10)


def test_ridge_with_a_strength_for_each_feature():
    X, y = problem("real")
    strengths, centred = np.array([0, 0.1, 1, 10]), X - X.mean(0)
    expected = np.linalg.solve(centred.T @ centred + len(X) * np.diag(strengths), centred.T @ y)
    assert_allclose(jl.fit(jl.ridge(strengths), X, y).params.w, expected, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_singular_least_squares_has_minimum_norm(shape):
    X, y = problem("real", *SHAPES[shape])
    X = np.column_stack([X, 100 * X[:, 0], X[:, 1] - X[:, 2], np.ones(len(X))])
    expected = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=1e-10)[0]
    assert_allclose(jl.fit(jl.least_squares(), X, y).params.w, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("classes", "rows", "features", "solver"),
    variants(
        (2, 90, 4, None),
        (3, 90, 4, None),
        (3, 30, 70, None),
        (2, 90, 4, solvers.lbfgs()),
        (4, 5000, 20, solvers.lbfgs()),
        (3, 400, 500, None),
    ),
)
def test_logistic(classes, rows, features, solver):
    X, y = problem(classes, rows, features)
    fit = jl.fit(jl.logistic(l2=0.01), X, y, solver=solver, tol=1e-8)
    peer = LogisticRegression(C=100 / rows, solver="newton-cg", tol=1e-12).fit(X, y)
    assert_allclose(fit.params.w, peer.coef_.T.squeeze(), atol=1e-6)
    assert_allclose(fit.predict_proba(X), peer.predict_proba(X), atol=1e-6)


@pytest.mark.slow
def test_a_small_budget_changes_the_method_and_not_the_answer():
    X, y = problem(8, 600, 150)
    roomy, tight = (
        jl.fit(jl.logistic(l2=0.01), X, y, solver=solvers.lbfgs(), memory=m) for m in (None, 2**20)
    )
    assert_allclose(tight.objective, roomy.objective, rtol=1e-8)


@pytest.mark.parametrize("solver", variants(solvers.newton(), solvers.lbfgs()), ids=repr)
def test_softmax_from_a_shifted_start(solver):
    X, y = problem(3)
    cold = jl.fit(jl.logistic(l2=0.01), X, y)
    start = jl.Linear(cold.params.w + 1, cold.params.b)
    warm = jl.fit(jl.logistic(l2=0.01), X, y, init=start, solver=solver)
    assert_allclose(warm.params.w, cold.params.w, atol=1e-3)


@pytest.mark.parametrize("C", [1e-3, 1, 100])
@pytest.mark.parametrize("shape", SHAPES)
def test_linear_svm(shape, C):
    X, y = problem(2, *SHAPES[shape])
    peer = SVC(C=C, kernel="linear", tol=1e-9).fit(X, y)
    dual = np.abs(peer.dual_coef_).sum() - (peer.coef_**2).sum() / 2
    fit = jl.fit(jl.linear_svm(C), X, y)
    assert_allclose(fit.objective, dual, rtol=1e-6)
    assert_allclose(fit.params.w, peer.coef_[0], atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "same", "rows", "features", "memory"),
    variants(
        (kernels.rbf(0.3), {"gamma": 0.3}, 20, 4, None),
        (kernels.linear(), {"kernel": "linear"}, 200, 4, None),
        (kernels.polynomial(3, 0.2, 1), {"kernel": "poly", "gamma": 0.2, "coef0": 1}, 200, 4, None),
        (kernels.rbf(0.3), {"gamma": 0.3}, 2500, 4, None),
        (kernels.rbf(0.3), {"gamma": 0.3}, 900, 4, 2**20),
        (kernels.rbf(0.01), {"gamma": 0.01}, 2500, 70, None),
    ),
    ids=["tiny", "linear", "polynomial", "recomputed rows", "small budget", "cache fills up"],
)
def test_kernel_svm(kernel, same, rows, features, memory):
    X, y = problem(2, rows, features)
    fit = jl.fit(jl.kernel_svm(kernel, C=0.5), X + 1, y, tol=1e-6, memory=memory)
    peer = SVC(C=0.5, tol=1e-7, **same).fit(X + 1, y)
    assert_allclose(fit.decision_function(X), peer.decision_function(X), atol=1e-4)


@pytest.mark.slow
def test_kernel_memory_follows_the_budget():
    rows, memory = 20_000, 2**25
    X, y = jax.ShapeDtypeStruct((rows, 64), "float32"), jax.ShapeDtypeStruct((rows,), "int32")
    model = jl.kernel_svm(kernels.rbf(0.1))
    run = jax.jit(lambda X, y: jl.fit(model, X, y, memory=memory).decision_function(X))
    scratch = run.lower(X, y).compile().memory_analysis().temp_size_in_bytes
    assert scratch < memory + 3 * X.size * 4 < rows**2 * 4 / 30


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**16), st.floats(-3, 3), st.floats(-2, 1))
def test_converged_kernel_svm_meets_the_kkt_conditions(seed, log_c, log_gamma):
    X, y = problem(2, seed=seed)
    C, gamma, signs = 10**log_c, 10**log_gamma, 2 * y - 1
    alpha, b = jl.fit(jl.kernel_svm(kernels.rbf(gamma), C), X, y).params
    margins = signs * (rbf_kernel(X, gamma=gamma) @ (alpha * signs) + b)
    assert alpha.min() >= 0 and alpha.max() <= C and abs(alpha @ signs) < 1e-9 * C
    assert (margins[alpha < C] > 1 - 1e-3).all() and (margins[alpha > 0] < 1 + 1e-3).all()


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**16), st.lists(st.floats(-8, 8), min_size=4, max_size=4))
def test_rescaling_a_feature_rescales_its_coefficient(seed, exponents):
    X, y = problem(2, seed=seed)
    y[:20] = np.arange(20) % 2
    scales = 10.0 ** np.array(exponents)
    plain, scaled = (jl.fit(jl.logistic(), features, y).params.w for features in (X, X * scales))
    assert_allclose(scaled * scales, plain, atol=1e-6)


OWN_LOSSES = {
    "huber, far from zero": (lambda s, y: optax.losses.huber_loss(s, y), lambda y: 50 * y + 1e4),
    "poisson": (lambda s, y: jnp.exp(s) - y * s, lambda y: np.round(100 * np.exp(y / 2))),
    "cauchy, not convex": (lambda s, y: jnp.log1p((s - y) ** 2), lambda y: y),
    "kinked at zero": (
        lambda s, y: jnp.maximum(s, 0) - s * y + jnp.log1p(jnp.exp(-jnp.abs(s))),
        lambda y: 1.0 * (y > 0),
    ),
}


@pytest.mark.parametrize("name", variants(*OWN_LOSSES))
def test_own_loss_and_penalty(name):
    loss, transform = OWN_LOSSES[name]
    X, y = problem("real")
    y = transform(y)

    def smoothness(w):
        return (jnp.diff(w) ** 2).sum() / 1e3

    fit = jl.fit(jl.linear_model(loss, smoothness + penalties.l2(1e-4)), X, y)
    with jax.enable_x64(True):

        @jax.jit
        @jax.value_and_grad
        def objective(theta):
            w, b = theta[:-1], theta[-1]
            return loss(X @ w + b, y).mean() + smoothness(w) + 1e-4 * w @ w / 2

        peer = scipy.optimize.minimize(objective, np.append(*fit.params) + 0.1, jac=True, tol=1e-10)
    assert_allclose(np.append(*fit.params), peer.x, atol=1e-4)


@pytest.mark.parametrize("solver", [None, solvers.lbfgs()])
def test_bare_function_over_a_pytree(solver):
    X, y = problem("real")
    X = X * [1e4, 1, 1e-4, 1]

    def loss(params, X, y):
        return jnp.mean((X @ params["layer"][0] + params["bias"] - y) ** 2)

    fit = jl.fit(loss, X, y, init={"layer": (np.zeros(4),), "bias": 0}, solver=solver)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    assert_allclose(np.append(*fit.params["layer"], fit.params["bias"]), expected, rtol=1e-3)


def test_bare_function_with_a_minimum_of_zero():
    def rosenbrock(p, X, y):
        return 100 * (p[1] - p[0] ** 2) ** 2 + (X[0] - p[0]) ** 2

    assert_allclose(jl.fit(rosenbrock, [1.1], init=np.array([-1.2, 1])).params, [1.1, 1.21])


def test_an_unsuitable_solver_names_one_that_suits():
    with pytest.raises(
        ValueError, match=r"needs a smooth objective; solver=solvers.interior_point\(\)"
    ):
        jl.fit(jl.linear_svm(), *problem(2), solver=solvers.newton())


def test_too_few_steps_warn():
    with pytest.warns(jl.ConvergenceWarning, match="raise max_steps"):
        fit = jl.fit(jl.logistic(), *problem(2), max_steps=1)
    assert (fit.status, fit.steps, fit.converged) == (jl.Status.MAX_STEPS, 1, False)


@pytest.mark.slow
def test_repeated_and_absent_rows_keep_the_minimum_norm():
    (X, y), counts = problem("real", 15, 30), np.arange(15) % 5
    used = counts > 0
    expected = np.linalg.pinv(X[used] - X[used].mean(0), rcond=1e-10) @ (y[used] - y[used].mean())
    for times in (counts, 2 * counts, counts.clip(0, 1)):
        weighted = jl.fit(jl.least_squares(), X, y, weights=times)
        repeated = jl.fit(jl.least_squares(), X.repeat(times, 0), y.repeat(times))
        assert_allclose([weighted.params.w, repeated.params.w], [expected] * 2, atol=1e-9)
