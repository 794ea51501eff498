"""An Equinox network trained through a Crammer-Singer head, on vmapped five-way tasks.

It needs `pip install equinox`.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxlin as jl

WAYS, SHOTS, QUERIES, SIGNAL, NOISE = 5, 2, 6, 4, 16
MIXING = jax.random.orthogonal(jax.random.key(0), SIGNAL + NOISE)
LABELS, SUPPORT = jnp.arange(WAYS * (SHOTS + QUERIES)) % WAYS, WAYS * SHOTS


def task(key):
    """Five new classes, which differ in a few directions that louder noise hides."""
    centres, spread, noise = jax.random.split(key, 3)
    signal = jax.random.normal(centres, (WAYS, SIGNAL))[LABELS]
    signal += 0.3 * jax.random.normal(spread, signal.shape)
    return jnp.hstack([signal, 2 * jax.random.normal(noise, (len(LABELS), NOISE))]) @ MIXING


def query_scores(network, X):
    features = jax.vmap(network)(X)
    head = jl.fit(jl.crammer_singer(C=0.1, n_classes=WAYS), features[:SUPPORT], LABELS[:SUPPORT])
    return head.decision_function(features[SUPPORT:])


def loss(network, tasks, _):
    """Each row of `tasks` is a whole task. The accuracy comes along as an auxiliary value."""
    scores = jax.vmap(lambda X: query_scores(network, X))(tasks)
    labels = jnp.broadcast_to(LABELS[SUPPORT:], scores.shape[:2])
    misfit = optax.softmax_cross_entropy_with_integer_labels(4 * scores, labels)
    return misfit.mean(), (scores.argmax(-1) == labels).mean()


tasks, new_tasks = (jax.vmap(task)(jax.random.split(jax.random.key(k), 128)) for k in (1, 2))
network = eqx.nn.MLP(SIGNAL + NOISE, 12, 32, 1, jnp.tanh, key=jax.random.key(3))
fit = jl.fit(loss, tasks, init=network, solver=optax.adam(1e-2), batch_size=8, max_steps=150)
plain, learnt = (eqx.filter_jit(loss)(each, new_tasks, None)[1] for each in (network, fit.params))
print(f"accuracy on new tasks: plain {plain:.3f}, by gradient {learnt:.3f}")
