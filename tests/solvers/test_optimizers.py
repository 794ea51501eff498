"""Any optax optimizer works, by its own rules, or says why it cannot."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optax import contrib

import jaxlin as jl
from tests.helpers import problem, variants

X, Y = problem("real")
X = X + 5
PERTURBATION = optax.chain(contrib.normalize(), optax.sgd(0.01))
OPTIMIZERS = {
    "lookahead": optax.lookahead(optax.adam(0.05), 5, 0.5),
    "noisy": optax.noisy_sgd(0.1, key=0),
    "accumulating": optax.MultiSteps(optax.adam(0.05), 4),
    "SM3": optax.sm3(0.1),
    "SAM": contrib.sam(optax.adam(0.02), PERTURBATION),
    "opaque SAM": contrib.sam(optax.adam(0.02), PERTURBATION, opaque_mode=True),
    "Polyak": optax.polyak_sgd(),
    "Sophia": contrib.sophia(0.02, weight_decay=0),
}


@pytest.mark.parametrize("name", variants(*OPTIMIZERS))
@pytest.mark.parametrize(
    "model", variants(jl.linear_svm(), jl.kernel_svm(jl.kernels.rbf()), jl.lasso(0.05)), ids=repr
)
def test_an_unusual_optimizer_nears_the_optimum(model, name):
    y = Y > 0 if model.target.has_classes else Y
    found = jl.fit(model, X, y, solver=OPTIMIZERS[name], max_steps=2001)
    assert_allclose(found.objective, jl.fit(model, X, y).objective, rtol=0.05)


def test_an_optimizer_that_needs_what_a_fit_lacks_says_so():
    with pytest.raises(ValueError, match=r"optimizer cannot train here.*batch dimension"):
        jl.fit(jl.ridge(0.1), X, Y, solver=contrib.dpsgd(0.1, 1.0, 0.01, 0))


def freezing(name, optimizer):
    labels = jl.Linear(*("frozen" if field == name else "free" for field in "wb"))
    return optax.multi_transform({"frozen": optax.set_to_zero(), "free": optimizer}, labels)


def test_a_frozen_intercept_stays_and_the_weights_make_up_for_it():
    start, adam = jl.Linear(np.zeros(4), 0.3), optax.adam(optax.cosine_decay_schedule(0.3, 3000))
    fit = jl.fit(jl.ridge(0.1), X, Y, init=start, solver=freezing("b", adam), max_steps=3000)
    assert fit.params.b == 0.3
    assert_allclose(
        fit.params.w, jl.fit(jl.ridge(0.1, intercept=False), X, Y - 0.3).params.w, atol=1e-3
    )


def test_frozen_weights_stay_under_a_penalty():
    start = jl.Linear(np.array([0.3, -1.1, 0, 0.01]), 0.0)
    fit = jl.fit(jl.lasso(0.5), X, Y, init=start, solver=freezing("w", optax.sgd(0.5)))
    assert_array_equal(fit.params.w, start.w)
    assert_allclose(fit.params.b, np.mean(Y - X @ start.w))


@pytest.mark.slow
def test_frozen_stays_frozen_in_softmax_and_online():
    start, solver = jl.Linear(np.zeros((4, 3)), np.arange(3.0)), freezing("b", optax.adam(0.05))
    fit = jl.fit(jl.logistic(), X, problem(3)[1], init=start, solver=solver, batch_size=30)
    assert_array_equal(fit.params.b, start.b)
    online = jl.partial_fit(jl.partial_fit(jl.ridge(0.1), X, Y, solver=solver), X, Y)
    assert online.params.b == 0 and online.params.w.all()


@pytest.mark.usefixtures("for_optax")
def test_a_schedule_free_run_ends_at_its_evaluation_point():
    def loss(w, X, y):
        return ((X @ w - y) ** 2).mean()

    A, y, optimizer = np.float32(X - 5), np.float32(Y), contrib.schedule_free_sgd(0.1)
    state = optimizer.init(w := np.zeros(4, np.float32))
    for _ in range(5):
        updates, state = optimizer.update(2 * A.T @ (A @ w - y) / len(y), state, w)
        w = optax.apply_updates(w, updates)
    found = jl.fit(loss, A, y, init=0 * w, solver=optimizer, max_steps=5).params
    assert_allclose(found, contrib.schedule_free_eval_params(state, w), rtol=1e-5)
    assert abs(found - w).max() > 1e-3


@pytest.mark.slow
def test_an_intercept_stays_frozen_while_the_weights_wait():
    solver = freezing("b", optax.adam(lambda step: jnp.where(step > 200, 0.05, 0)))
    fit = jl.fit(jl.ridge(0.1), X, Y, init=jl.Linear(np.zeros(4), 0.3), solver=solver)
    assert fit.params.b == 0.3 and fit.params.w.all()
