"""jaxlin inside a training run, beside the same work written by hand in JAX."""

import numpy as np

from benchmarks.tasks import Logistic, jitted


class RidgeHead:
    """The gradient, in the features, of each task's error on half its rows after a fit to the rest.

    The objective is the gradient's norm, so that its excess shows the two to agree.
    """

    def contenders(self):
        return {"jaxlin": self.ours, "JAX by hand": self.by_hand}

    def _meta_gradient(self, head, X, y):
        import jax

        def error(X, y):
            half = len(X) // 2
            w, b = head(X[:half], y[:half])
            return ((X[half:] @ w + b - y[half:]) ** 2).mean()

        return jitted(jax.grad(lambda X, y: jax.vmap(error)(X, y).mean()), X, y), np.asarray

    def ours(self, X, y):
        import jaxlin as jl

        return self._meta_gradient(lambda X, y: jl.fit(jl.ridge(0.1), X, y).params, X, y)

    def by_hand(self, X, y):
        import jax.numpy as jnp
        from jax.scipy.linalg import solve

        def head(X, y):
            Z, ridge = X - X.mean(0), 0.1 * len(X) * jnp.eye(len(X), dtype=X.dtype)
            w = Z.T @ solve(Z @ Z.T + ridge, y - y.mean(), assume_a="pos")
            return w, y.mean() - X.mean(0) @ w

        return self._meta_gradient(head, X, y)

    def objective(self, gradient, **_):
        return float(np.linalg.norm(gradient))


class AdamRun:
    """3,000 steps on shuffled batches of 128 rows, for logistic regression."""

    STEPS, BATCH, RATE = 3000, 128, 1e-2

    def contenders(self):
        return {"jaxlin": self.ours, "JAX by hand": self.by_hand}

    def ours(self, X, y):
        import optax

        import jaxlin as jl

        settings = {"max_steps": self.STEPS, "batch_size": self.BATCH, "progress": False}
        model, solver = jl.logistic(l2=1 / len(X)), optax.adam(self.RATE)
        return lambda: jl.fit(model, X, y, solver=solver, **settings), lambda fit: fit.params

    def by_hand(self, X, y):
        import jax
        import jax.numpy as jnp
        import optax

        solver, per_epoch = optax.adam(self.RATE), len(X) // self.BATCH

        def run(X, y):
            def loss(params, rows):
                scores = X[rows] @ params[0] + params[1]
                misfit = optax.sigmoid_binary_cross_entropy(scores, y[rows]).mean()
                return misfit + params[0] @ params[0] / 2 / len(X)

            def step(carry, rows):
                updates, state = solver.update(jax.grad(loss)(carry[0], rows), carry[1])
                return (optax.apply_updates(carry[0], updates), state), None

            keys = jax.random.split(jax.random.key(0), -(-self.STEPS // per_epoch))
            order = jax.vmap(lambda key: jax.random.permutation(key, len(X)))(keys)
            batches = order[:, : per_epoch * self.BATCH].reshape(-1, self.BATCH)[: self.STEPS]
            params = jnp.zeros(X.shape[1], X.dtype), jnp.zeros((), X.dtype)
            return jax.lax.scan(step, (params, solver.init(params)), batches)[0][0]

        return jitted(run, X, y), tuple

    def objective(self, answer, X, y):
        return Logistic().objective(answer, X, y)
