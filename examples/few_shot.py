"""A small network trained end to end through an SVM head, on vmapped few-shot tasks."""

import jax
import jax.numpy as jnp
import optax

import jaxlin as jl

SHOTS, QUERIES, SIGNAL, NOISE = 3, 15, 4, 20
MIXING = jax.random.orthogonal(jax.random.key(0), SIGNAL + NOISE)
LABELS = jnp.arange(2 * (SHOTS + QUERIES)) % 2


def task(key):
    """Two new classes, which differ in a few directions that louder noise hides."""
    centres, spread, noise = jax.random.split(key, 3)
    signal = jax.random.normal(centres, (2, SIGNAL))[LABELS]
    signal += 0.4 * jax.random.normal(spread, signal.shape)
    return jnp.hstack([signal, 2 * jax.random.normal(noise, (len(LABELS), NOISE))]) @ MIXING


def query_margins(extract, key):
    X = extract(task(key))
    fit = jl.fit(jl.linear_svm(C=0.1), X[: 2 * SHOTS], LABELS[: 2 * SHOTS])
    return (2 * LABELS[2 * SHOTS :] - 1) * fit.decision_function(X[2 * SHOTS :]), fit.converged


def network(params):
    return lambda X: jnp.tanh(X @ params["hidden"]) @ params["output"]


def loss(params, key):
    tasks = jax.random.split(key, 32)
    margins, converged = jax.vmap(lambda key: query_margins(network(params), key))(tasks)
    return jax.nn.softplus(-3 * margins).mean(), (~converged).sum()


def accuracy(extract):
    tasks = jax.random.split(jax.random.key(1), 500)
    return (jax.jit(jax.vmap(lambda key: query_margins(extract, key)[0]))(tasks) > 0).mean()


@jax.jit
def step(params, state, key):
    gradient, failed = jax.grad(loss, has_aux=True)(params, key)
    updates, state = adam.update(gradient, state)
    return optax.apply_updates(params, updates), state, failed


first, second = jax.random.split(jax.random.key(2))
params = {
    "hidden": jax.random.normal(first, (SIGNAL + NOISE, 32)) / 10,
    "output": jax.random.normal(second, (32, 8)) / 5,
}
adam = optax.adam(1e-2)
state, failures = adam.init(params), 0
for key in jax.random.split(jax.random.key(3), 300):
    params, state, failed = step(params, state, key)
    failures += failed
plain, learnt = accuracy(lambda X: X), accuracy(network(params))
print(f"accuracy on new tasks: plain {plain:.3f}, by gradient {learnt:.3f}")
print(f"{failures} of {300 * 32} heads did not converge")
