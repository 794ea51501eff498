"""A step, a solver and a model written outside the package, and checked against scikit-learn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxlin as jl


class Bend(jl.Transform):
    """Each standardised column and its softplus, so that a linear model can bend at the mean."""

    def learn(self, data):
        mean = jnp.average(data.X, 0, data.counts)
        variance = jnp.average((data.X - mean[None]) ** 2, 0, data.counts)
        # The guard is inside the root, whose derivative at 0 is infinite.
        return mean, jnp.sqrt(jnp.where(variance > 0, variance, 1))

    def transform(self, params, X):
        mean, spread = params
        standard = (X - mean[None]) / spread[None]
        return jnp.hstack([standard, jax.nn.softplus(standard)])

    def width(self, features):
        return 2 * features

    def names(self, given):
        return [*given, *(f"softplus({name})" for name in given)]


class State(NamedTuple):
    point: object
    estimate: jax.Array
    objective: jax.Array
    inverse: jax.Array


class bfgs(jl.Solver):
    """Dense BFGS, which learns the inverse of the Hessian from how the gradient changes."""

    def refusal(self, problem):
        return None if getattr(problem, "smooth", False) else "a smooth objective"

    def solve(self, problem, options, state):
        dtype = problem.start.dtype
        stop = options.stop(dtype, float32=1e-4, float64=1e-8, max_steps=1000)
        identity = jnp.eye(problem.start.size, dtype=dtype)

        def backtrack(before, direction):
            def attempt(length):
                theta = before.theta + length * direction.reshape(before.theta.shape)
                return length, problem.evaluate(theta, problem.matvec(theta))

            def is_too_long(trial):
                length, point = trial
                promised = 1e-4 * length * direction @ before.gradient.ravel()
                # Near the minimum, rounding hides the decrease of a good step.
                rounding = 10 * jnp.finfo(dtype).eps * abs(before.value)
                return ~(point.value <= before.value + promised + rounding) & (length > 1e-12)

            full = attempt(jnp.ones((), dtype))
            return jax.lax.while_loop(is_too_long, lambda trial: attempt(trial[0] / 2), full)[1]

        def step(state):
            before = state.point
            point = backtrack(before, -state.inverse @ before.gradient.ravel())
            move = (point.theta - before.theta).ravel()
            change = (point.gradient - before.gradient).ravel()
            # A move that shows no positive curvature is ignored, to keep the inverse definite.
            scaled = jnp.where(move @ change > 0, move / (move @ change), 0)
            left = identity - jnp.outer(scaled, change)
            inverse = left @ state.inverse @ left.T + jnp.outer(scaled, move)
            return State(point, problem.optimality(point, stop.tol), point.value, inverse)

        first = problem.first_point()
        start = State(first, jnp.full_like(stop.tol, jnp.inf), first.value, identity)
        outcome = jl.solvers.iterate(start, step, problem.prover(stop.tol), stop, patience=20)
        return problem.solution(outcome)


class ScaledHuber(jl.Model):
    """Huber regression that fits the scale of its residuals too, which no loss of a score can."""

    l2: float = jl.number("finite and positive")

    default_solver = bfgs()

    def zeros(self, data):
        zero = jnp.zeros((), data.X.dtype)
        return {"w": jnp.zeros_like(data.X[0]), "b": zero, "log_scale": zero}

    def decision_function(self, params, X):
        return X @ params["w"] + params["b"]

    def objective(self, params, data):
        scale = jnp.exp(params["log_scale"])
        residuals = (data.y - self.decision_function(params, data.X)) / scale
        clipped = jnp.clip(residuals, -1.35, 1.35)
        losses = scale * (1 + clipped * (2 * residuals - clipped))
        return jnp.average(losses, weights=data.counts) + self.l2 * params["w"] @ params["w"]


def main():
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import HuberRegressor
    from sklearn.preprocessing import scale

    X, y = load_diabetes(return_X_y=True, scaled=False)
    fit = jl.fit(jl.pipeline(Bend(), ScaledHuber(1e-3)), X, y)

    # scikit-learn sums the losses, so its penalty is larger by the number of rows.
    bent = np.hstack([scale(X), np.logaddexp(0, scale(X))])
    reference = HuberRegressor(alpha=1e-3 * len(y), tol=1e-10, max_iter=10_000).fit(bent, y)
    ours, theirs = fit.predict(X), reference.predict(bent)
    print("jaxlin      ", *(f"{value:.2f}" for value in ours[:4]), fit.status.name)
    print("scikit-learn", *(f"{value:.2f}" for value in theirs[:4]))
    print(f"largest difference over the spread of y: {abs(ours - theirs).max() / y.std():.7f}")


if __name__ == "__main__":
    main()
