"""Modules as parameters, keys, validation, resuming, and soft labels."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import jaxlin as jl
from tests.helpers import problem, variants

X, Y = (array.astype(np.float32) for array in problem("real"))
SCHEDULED = optax.adam(optax.cosine_decay_schedule(0.1, 40))


@pytest.mark.parametrize(
    ("model", "y"),
    variants(
        (jl.lasso(0.1), Y),
        (jl.pipeline(jl.standardize(), jl.logistic(l2=0.1)), Y > 0),
        (jl.one_vs_rest(jl.linear_svm()), problem(3)[1]),
    ),
)
def test_twenty_steps_and_twenty_more_are_forty(model, y, tmp_path):
    settings = {"solver": SCHEDULED, "batch_size": 16, "key": jax.random.key(3)}
    whole = jl.fit(model, X, y, max_steps=40, **settings)
    jl.save(jl.fit(model, X, y, max_steps=20, **settings), tmp_path / "run")
    resumed = jl.fit(model, X, y, init=jl.load(tmp_path / "run"), solver=SCHEDULED, max_steps=20)
    assert resumed.steps == 40
    assert_allclose(resumed.history, whole.history, rtol=1e-6)
    assert_allclose(resumed.decision_function(X), whole.decision_function(X), atol=1e-6)


def test_a_run_resumes_on_other_rows_from_its_parameters():
    first = jl.fit(jl.ridge(0.1), X, Y, solver=SCHEDULED, max_steps=20)
    other = jl.fit(jl.ridge(0.1), 3 * X + 1, Y, solver=SCHEDULED, max_steps=1, init=first)
    assert_allclose(other.history[20], jl.ridge(0.1)(first.params, 3 * X + 1, Y), rtol=1e-5)
    with pytest.raises(ValueError, match="needs the optimizer that it began with"):
        jl.fit(jl.ridge(0.1), X, Y, solver=optax.sgd(0.1), init=first)


def test_early_stopping_returns_the_best_parameters():
    wide, y = problem("real", 80, 30)
    y, held = y + 6 * np.cos(np.arange(80) ** 2), slice(35, None)
    settings = {"solver": optax.sgd(0.05), "validation": (wide[held], y[held]), "patience": 7}
    fit = jl.fit(jl.least_squares(), wide[:35], y[:35], **settings)
    best = fit.validation_history.argmin() + 1
    assert 1 < best == fit.steps - 7 == len(fit.history) - 7
    short = jl.fit(jl.least_squares(), wide[:35], y[:35], solver=optax.sgd(0.05), max_steps=best)
    assert_allclose(fit.params.w, short.params.w, atol=1e-10)
    assert_allclose(
        fit.validation_history.min(), jl.metrics.mse(y[held], fit.predict(wide[held])) / 2
    )
    early = jl.fit(jl.least_squares(), wide[:35], y[:35], **settings, max_steps=best + 3)
    resumed = jl.fit(jl.least_squares(), wide[:35], y[:35], **settings, init=early)
    assert_allclose(resumed.validation_history, fit.validation_history)
    assert_allclose(resumed.params.w, fit.params.w)


def test_validation_needs_an_optimizer():
    with pytest.raises(ValueError, match="validation is for an optax solver"):
        jl.fit(jl.ridge(0.1), X, Y, validation=(X, Y))


def noisy(network, X, y, key=None):
    kept = 1 if key is None else 2.0 * jax.random.bernoulli(key, 0.5, X.shape)
    errors = jax.vmap(network)(X * kept) - y
    return jnp.mean(errors**2), {"worst": abs(errors).max()}


def test_an_equinox_module_trains_with_keys_and_auxiliary_values(for_networks, tmp_path):
    network, key = eqx.nn.MLP(4, "scalar", 8, 1, jnp.tanh, key=jax.random.key(0)), jax.random.key(1)
    fit = jl.fit(noisy, X, Y, init=network, solver=optax.sgd(0.05), max_steps=5, key=key)
    for step in range(5):
        gradient = eqx.filter_grad(noisy, has_aux=True)(
            network, X, Y, jax.random.fold_in(key, step)
        )[0]
        network = eqx.apply_updates(network, jax.tree.map(lambda a: -0.05 * a, gradient))
    assert eqx.tree_equal(fit.params, network, rtol=1e-4, atol=1e-6)
    value, aux = noisy(network, X, Y)
    assert_allclose([fit.objective, fit.details["worst"]], [value, aux["worst"]], rtol=1e-5)
    jl.save(fit, tmp_path / "fit")
    assert eqx.tree_equal(jl.load(tmp_path / "fit", noisy=noisy, MLP=network).params, fit.params)


def test_an_nnx_module_trains_its_params_alone_and_renews_its_dropout(for_networks):
    nnx = pytest.importorskip("flax.nnx")
    rngs = nnx.Rngs(0)
    norm = nnx.BatchNorm(4, use_running_average=True, rngs=rngs)
    network = nnx.Sequential(norm, nnx.Dropout(0.3, rngs=rngs), nnx.Linear(4, 1, rngs=rngs))

    def loss(network, X, y):
        return jnp.mean((network(X)[:, 0] - y) ** 2)

    still = jl.fit(loss, X, Y, init=network, solver=optax.sgd(0.0), max_steps=5)
    assert len(set(still.history.tolist())) == 5
    fit = jl.fit(loss, X, Y, init=network, solver=optax.adam(0.05), max_steps=200)
    assert fit.objective < still.objective / 2
    assert_array_equal(fit.params.layers[0].var[...], 1)


@pytest.mark.parametrize("classes", variants(3, 2))
def test_soft_labels_are_weighted_copies_of_each_class(classes):
    X = problem("real")[0]
    soft = softmax(problem("targets")[1][:, :classes], 1)
    copies = np.tile(X, (classes, 1)), np.arange(classes).repeat(90)
    fit, hard = (
        jl.fit(jl.logistic(l2=0.1), X, soft),
        jl.fit(jl.logistic(l2=0.1), *copies, weights=soft.T.ravel()),
    )
    assert_allclose(fit.predict_proba(X), hard.predict_proba(X), atol=1e-7)
    assert_allclose(jl.logistic(l2=0.1)(fit.params, X, soft), hard.objective)
    student = jl.fit(jl.logistic(), X, fit.predict_proba(X))
    assert student.converged
    assert_allclose(student.predict_proba(X), fit.predict_proba(X), atol=1e-7)
    with pytest.raises(ValueError, match=r"add up to 1.* row 0"):
        jl.fit(jl.logistic(), X, soft * 2)


@pytest.mark.slow
def test_soft_labels_have_a_gradient():
    X, y = problem(3)

    def size(smoothing):
        soft = np.eye(3)[y] * (1 - smoothing) + smoothing / 3
        return (jl.fit(jl.logistic(l2=0.01), X, soft, tol=1e-12).params.w ** 2).sum()

    with jax.enable_x64(True):
        assert_allclose(jax.grad(size)(0.0), (size(1e-7) - size(0.0)) / 1e-7, rtol=1e-4)


@pytest.mark.parametrize("other", [optax.adamax, optax.adamw])
def test_an_optimizer_with_the_same_kind_of_state_is_still_another(other):
    X, y = problem("real")
    first = jl.fit(jl.ridge(0.1), X, y, solver=optax.adam(0.1), max_steps=20)
    with pytest.raises(ValueError, match="had scale_by_adam, and this is another"):
        jl.fit(jl.ridge(0.1), X, y, solver=other(0.1), init=first)
