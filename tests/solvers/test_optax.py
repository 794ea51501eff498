import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin import kernels
from jaxlin.solvers import descent
from jaxlin.solvers.shuffle import Cursor, Shuffler
from tests.helpers import problem, variants

RBF_SVM = jl.kernel_svm(kernels.rbf(0.3), C=2)
MODELS = {
    "squared": (jl.ridge(0.01), "targets"),
    "logistic": (jl.logistic(l2=0.01), 2),
    "softmax": (jl.logistic(l2=0.01), 3),
    "hinge": (jl.linear_svm(), 2),
    "dual": (RBF_SVM, 2),
    "one-vs-one": (jl.one_vs_one(RBF_SVM), 4),
}
ADAM = optax.adam(optax.cosine_decay_schedule(0.1, 3000))
SGD = optax.sgd(optax.linear_schedule(0.05, 0, 4000))


@pytest.mark.parametrize("name", variants(*MODELS))
def test_adam_reaches_the_exact_objective(name):
    model, kind = MODELS[name]
    X, y = problem(kind)
    X = X if "kernel" in repr(model) else X * [1e3, 1, 1e-3, 1] + [0, 1e6, 0, 0]
    exact, fit = jl.fit(model, X, y, tol=1e-8), jl.fit(model, X, y, solver=ADAM, max_steps=3000)
    assert_allclose(fit.objective, exact.objective, rtol=1e-6)
    output = jl.Fit.predict_proba if name == "softmax" else jl.Fit.decision_function
    assert_allclose(output(fit, X), output(exact, X), atol=1e-2)
    assert fit.steps == 3000 and fit.history.shape == (3000,)
    assert_allclose(fit.history[-1], fit.objective, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", variants("softmax", "dual"))
def test_optax_lbfgs(name):
    model, kind = MODELS[name]
    X, y = problem(kind)
    fit = jl.fit(model, X, y, solver=optax.lbfgs(), max_steps=300, tol=1e-4)
    assert_allclose(fit.objective, jl.fit(model, X, y, tol=1e-8).objective, rtol=1e-7)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_mini_batches_converge_and_follow_the_key(batch_size):
    X, y = problem(2)
    X, y = X[np.argsort(y)], np.sort(y)
    model = jl.logistic(l2=0.01)
    first, again, other = (
        jl.fit(
            model, X, y, solver=SGD, max_steps=4000, batch_size=batch_size, key=jax.random.key(seed)
        )
        for seed in (0, 0, 1)
    )
    assert_allclose(first.objective, jl.fit(model, X, y).objective, rtol=1e-3)
    assert_array_equal(first.history, again.history)
    assert not np.allclose(first.history, other.history)


@pytest.mark.slow
def test_mini_batches_skip_rows_of_weight_zero():
    X, y = problem(2)
    keep = np.arange(len(X)) % 3 > 0
    settings = {"solver": SGD, "max_steps": 50, "batch_size": 7}
    masked = jl.fit(jl.logistic(), np.where(keep[:, None], X, 1e30), y, weights=keep, **settings)
    assert_allclose(masked.history, jl.fit(jl.logistic(), X[keep], y[keep], **settings).history)


@pytest.mark.parametrize("rows", [1, 5, 64, 101])
def test_every_epoch_is_a_new_permutation(rows):
    shuffler = Shuffler(jnp.ones(rows, bool), 3, jax.random.key(0))
    start = Cursor(jnp.uint32(0), jnp.uint32(0))
    drawn = jax.lax.scan(lambda cursor, _: shuffler.draw(cursor)[::-1], start, length=rows)[1]
    epochs = np.asarray(drawn).reshape(3, rows)
    assert_array_equal(np.sort(epochs), np.tile(np.arange(rows), (3, 1)))
    if rows >= 64:
        assert abs(np.corrcoef([*epochs, np.arange(rows)]) - np.eye(4)).max() < 0.4


@pytest.mark.usefixtures("for_optax")
@pytest.mark.slow
def test_a_bare_function_takes_the_steps_of_a_hand_written_loop():
    X, y = problem(2)
    X, model, optimizer = X.astype(np.float32), jl.linear_svm(), optax.adam(0.01)
    params = start = model.init(X, y)
    state, history = optimizer.init(params), []
    for _ in range(20):
        value, grads = jax.value_and_grad(model)(params, X, y)
        updates, state = optimizer.update(grads, state)
        params, history = optax.apply_updates(params, updates), [*history, value]
    fit = jl.fit(lambda p, X, y: model(p, X, y), X, y, init=start, solver=optimizer, max_steps=20)
    assert_allclose(fit.history, history, rtol=1e-5)
    assert_allclose(fit.params.w, params.w, atol=1e-5)


def test_divergence_says_to_lower_the_learning_rate():
    X, y = problem("real")

    def run(rate):
        return jl.fit(jl.least_squares(), X, y, solver=optax.sgd(rate))

    with pytest.warns(jl.ConvergenceWarning, match="lower the learning rate"):
        assert run(3.0).status == jl.Status.DIVERGED
    statuses = jax.vmap(run)(jnp.array([0.5, 3.0])).status
    assert statuses.tolist() == [jl.Status.CONVERGED, jl.Status.DIVERGED]


def test_a_short_run_warns_only_if_tol_was_given():
    settings = {"solver": SGD, "max_steps": 3}
    assert not jl.fit(jl.logistic(), *problem(2), **settings).converged
    with pytest.warns(jl.ConvergenceWarning, match="raise max_steps"):
        jl.fit(jl.logistic(), *problem(2), tol=1e-6, **settings)


@pytest.mark.slow
def test_a_run_in_chunks_shows_progress_and_equals_one_run(monkeypatch, capsys):
    X, y = problem(3)
    model = jl.one_vs_one(jl.logistic(l2=0.01))
    settings = {"solver": optax.adam(0.01), "max_steps": 333, "batch_size": 8}
    monkeypatch.setattr(descent, "_CHUNK_COST", 2e6)
    chunked = jl.fit(model, X, y, progress=True, **settings)
    assert "333/333" in capsys.readouterr().err
    whole = jax.jit(lambda: jl.fit(model, X, y, **settings).history)()
    assert_allclose(chunked.history, whole, rtol=1e-6)
    jl.fit(model, X, y, progress=False, **settings)
    assert not capsys.readouterr().err


def test_the_dual_takes_no_batches():
    with pytest.raises(ValueError, match="batch_size"):
        jl.fit(RBF_SVM, *problem(2), solver=ADAM, batch_size=8)
