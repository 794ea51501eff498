"""Derivatives of fits, beyond what the contract suite checks for every model."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from tests.helpers import problem, variants

X, Y = problem("real")
LABELS, CLASSES = Y > 0, problem(3)[1]
WIDE = problem("real", 90, 150)[0]
GRID = np.mgrid[:3, :3].reshape(2, 9).T * 1.0
TWICE = np.column_stack([X, X[:, 0]])


def scored(model, X=X, y=Y, **settings):
    return jnp.sin(
        jl.fit(model, X, y, **{"tol": 1e-10} | settings).decision_function(X + 0.1)
    ).mean()


def difference(function, at, step=1e-5):
    return (function(at + step) - function(at - step)) / (2 * step)


def bare(a):
    def loss(params, X, y):
        return jnp.mean((jnp.tanh(X @ params["w"]) * a - y) ** 2)

    return jl.fit(loss, X, Y, init={"w": np.zeros(4)}, tol=1e-10).params["w"].sum()


FUNCTIONS = {
    "closure in a loss": lambda a: scored(
        jl.linear_model(lambda s, y: jnp.exp(a * (s - y) / 3) - s / 3)
    ),
    "closure in a penalty": lambda a: scored(
        jl.linear_model(losses.squared(), lambda w: jnp.cosh(a * w).sum() / 9)
    ),
    "closure in a kernel": lambda a: scored(
        jl.kernel_svm(lambda u, v: 1 / (1 + a * ((u - v) ** 2).sum())), y=LABELS
    ),
    "bare function": bare,
    "many rows": lambda a: scored(
        jl.kernel_svr(kernels.rbf(a / 4)), *problem("real", 400), memory=2**20
    ),
    "widths": lambda a: scored(jl.kernel_svm(kernels.rbf(a ** jnp.arange(4.0) / 9)), y=LABELS),
    "quantile level": lambda a: scored(
        jl.linear_model(losses.quantile(a / 3.1), penalties.l2(0.5))
    ),
    "exposure": lambda a: scored(
        jl.linear_model(losses.poisson()), y=abs(Y), extras={"exposure": a ** X[:, 0]}
    ),
    "class weights": lambda a: scored(jl.logistic(class_weight={True: a}), y=LABELS),
    "duplicate columns": lambda a: scored(jl.least_squares(), TWICE, Y * a, weights=a ** X[:, 1]),
    "duplicate columns, logistic": lambda a: scored(
        jl.logistic(), TWICE, LABELS, weights=a ** X[:, 1]
    ),
    "duplicate rows, primal": lambda a: scored(
        jl.linear_svm(a / 30), X.repeat(2, 0), LABELS.repeat(2)
    ),
    "duplicate rows, dual": lambda a: scored(
        jl.kernel_svm(kernels.rbf(a / 4)), X.repeat(2, 0), LABELS.repeat(2)
    ),
    "free shift": lambda a: (
        jl.fit(jl.logistic(), X, CLASSES, weights=a ** X[:, 0]).predict_proba(X)[:9, 0].sum()
    ),
    "no free vector, dual": lambda a: scored(
        jl.kernel_svm(kernels.rbf(a / 4), a / 100), y=np.median(Y) < Y
    ),
    "no free vector, primal": lambda a: jl.fit(
        jl.linear_svm(a / 1e3), X, np.median(Y) < Y, tol=1e-10
    ).params.w.sum(),
    "wide ridge": lambda a: scored(jl.ridge(a), WIDE + a * WIDE[::-1]),
    "wide, no penalty": lambda a: scored(jl.least_squares(), WIDE, Y**2 * a + Y),
    "wide lasso": lambda a: scored(jl.lasso(a / 10), WIDE),
    "many parameters": lambda a: scored(jl.logistic(l2=a / 9), np.tile(WIDE, 2), CLASSES),
    "wide LDA": lambda a: scored(jl.lda(a / 4), WIDE + a * WIDE[::-1], LABELS),
    "PCA": lambda a: jnp.sin(jl.fit(jl.pca(2), X + a * X[::-1] ** 2).transform(X)).sum(),
    "wide PCA": lambda a: jnp.sin(
        jl.fit(jl.pca(2), WIDE + a * WIDE[::-1] ** 2).transform(WIDE)
    ).sum(),
    "repeated eigenvalues": lambda a: jnp.vdot(
        *jl.fit(jl.nystroem(kernels.rbf(jnp.array([a, 1.3])), 9), GRID).transform(X[:2, :2])
    ),
    "leave-one-out": lambda a: jl.ridge_loo(
        np.column_stack([X, np.ones((90, 2))]) * a, Y, [0.1]
    ).mse[0],
    "path": lambda a: jl.path(jl.lasso(a), X, Y, [0.3, 0.1], tol=1e-10).fits.predict(X)[:, 0].sum(),
    "optax steps": lambda a: scored(
        jl.lasso(a / 9), solver=optax.sgd(a / 20), max_steps=9, batch_size=30, tol=None
    ),
    "optax steps, dual": lambda a: scored(
        jl.kernel_svm(kernels.rbf(a / 4)), y=LABELS, solver=optax.sgd(1.0), max_steps=9, tol=None
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_reverse_mode_matches_differences(name):
    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(FUNCTIONS[name]))
        assert_allclose(both(1.3)[1], difference(lambda a: both(a)[0], 1.3), rtol=1e-4)


SMOOTH = {"logistic": lambda a: scored(jl.logistic(l2=a / 9), y=LABELS, tol=None)}
SMOOTH["LDA"] = lambda a: scored(jl.lda(a / 4), y=CLASSES, tol=None)


@pytest.mark.slow
@pytest.mark.parametrize("name", variants(*SMOOTH))
def test_second_derivatives(name):
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(SMOOTH[name]))
        for second in (jax.jacfwd(slope), jax.grad(slope)):
            assert_allclose(second(1.3), difference(slope, 1.3), rtol=1e-4)


@pytest.mark.parametrize(
    "model",
    [lambda C: jl.linear_svm(C / 20), lambda C: jl.one_vs_one(jl.kernel_svm(kernels.rbf(0.2), C))],
    ids=["primal", "dual"],
)
@pytest.mark.slow
def test_modes_and_nestings_agree_with_x64_off(model):
    def f(C):
        return scored(model(C), y=LABELS, tol=1e-12)

    grid = jnp.array([0.5, 3])
    with jax.enable_x64(True):
        expected = [difference(f, C) for C in (0.5, 3)]
    assert_allclose(jax.jit(jax.vmap(jax.jacfwd(f)))(grid), expected, rtol=1e-3)
    assert_allclose(
        jax.grad(lambda grid: jax.vmap(jax.jit(f))(grid).sum())(grid), expected, rtol=1e-3
    )


@pytest.mark.parametrize(
    "build",
    variants(
        lambda a: jl.logistic(l2=a / 9),
        lambda C: jl.linear_svm(C / 20),
        lambda a: jl.kernel_svm(kernels.rbf(a / 4)),
    ),
    ids=["smooth", "primal", "dual"],
)
def test_float32(build):
    found = jax.grad(lambda a: scored(build(a), X.astype(np.float32), LABELS, tol=None))(1.3)
    with jax.enable_x64(True):
        assert_allclose(found, difference(lambda a: scored(build(a), y=LABELS), 1.3), rtol=0.03)


@pytest.mark.parametrize(
    "build",
    variants(
        lambda a: jl.logistic(l2=a), lambda a: jl.one_vs_rest(jl.kernel_svm(kernels.rbf(a), a))
    ),
    ids=["linear", "kernel"],
)
def test_failed_fits_are_nan_unless_masked_out(build):
    features = np.stack([X, X, X * np.nan])
    tolerances = np.array([1e-6, 1e-30, 1e-6])

    @jax.jit
    @jax.grad
    def gradient(a, counted):
        def one(X, tol):
            return jnp.mean((jl.fit(build(a), X, LABELS, tol=tol).decision_function(X) - 1) ** 2)

        return jnp.where(counted, jax.vmap(one)(features, tolerances), 0).sum()

    with jax.enable_x64(True):
        alone = difference(
            lambda a: np.mean(
                (jl.fit(build(a), X, LABELS, tol=1e-10).decision_function(X) - 1) ** 2
            ),
            0.3,
        )
        assert_allclose(gradient(0.3, np.array([True, False, False])), alone, rtol=1e-3)
        assert np.isnan(gradient(0.3, np.array([True, True, False])))


def test_forward_mode_of_an_unconverged_fit_is_nan():
    tangent = jax.jacfwd(lambda a: jl.fit(jl.logistic(l2=a), X, LABELS, max_steps=1).params.w)(0.01)
    assert np.isnan(tangent).all()


@pytest.mark.slow
def test_gradient_memory_does_not_grow_with_the_steps():
    def scratch(steps):
        gradient = jax.jit(jax.grad(lambda a: scored(jl.logistic(l2=a), y=LABELS, max_steps=steps)))
        return gradient.lower(0.1).compile().memory_analysis().temp_size_in_bytes

    assert scratch(10_000) <= scratch(10) * 1.01


def test_tune_finds_the_cross_validated_optimum():
    X, y = problem("real", 60, 40)
    folds = np.arange(60) % 4

    def loss(l2):
        errors = [
            (jl.fit(jl.ridge(l2), X, y, weights=folds != k).predict(X) - y)[folds == k]
            for k in range(4)
        ]
        return np.mean(np.concatenate(errors) ** 2) / 2

    tuned = jl.tune(jl.ridge, X, y, start={"l2": 5.0}, folds=folds, steps=100)
    assert (tuned.history["l2"] > 0).all() and tuned.losses.shape == (100,)
    assert_allclose(tuned.losses.min(), loss(tuned.values["l2"]))
    assert tuned.losses.min() <= min(map(loss, np.geomspace(1e-3, 10, 30))) * 1.0001
    assert_allclose(tuned.best.params.w, jl.fit(jl.ridge(tuned.values["l2"]), X, y).params.w)


@pytest.mark.slow
def test_tune_a_multiclass_kernel_machine_on_sorted_words():
    order = np.argsort(CLASSES)
    words = np.array(["a", "b", "c"])[CLASSES[order]]

    def build(gamma, C):
        return jl.one_vs_one(jl.kernel_svm(kernels.rbf(gamma), C))

    tuned = jl.tune(build, X[order].astype(np.float32), words, start={"gamma": 5, "C": 1}, steps=20)
    assert tuned.losses.min() < 0.8 * tuned.losses[0] and tuned.values["gamma"] < 1
    assert set(tuned.best.predict(X)) == {"a", "b", "c"}


@pytest.mark.slow
def test_tune_cannot_shrink_the_loss_that_judges_it():
    tuned = jl.tune(lambda delta: jl.linear_model(losses.huber(delta)), X, Y, start={"delta": 1.0})
    assert tuned.losses.min() > 0.9 * tuned.losses[0]
