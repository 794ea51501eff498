"""A negative binomial model that estimates its dispersion, by maximum likelihood.

The mean and the dispersion are orthogonal parameters, so fitting each in turn takes few rounds.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin import deviances, losses
from jaxlin._jax.programs import program
from jaxlin._jax.resident import scalars
from jaxlin._jax.tracing import PyTree, namespace, while_on_host
from jaxlin.data.dataset import Data
from jaxlin.interfaces.component import Layout, Traits
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.trainable import Composite, Driver
from jaxlin.linalg.design import Linear
from jaxlin.models.linear import LinearModel
from jaxlin.problems.linear_objective import total_loss
from jaxlin.problems.solution import Options, Status

_MOST_ROUNDS, _MOST_NEWTON_STEPS, _MOST_LOG = 50, 60, 20


class _Round(NamedTuple):
    dispersion: Any
    params: Linear
    change: Any
    """The share by which the dispersion has just moved."""
    earlier_change: Any
    rounds: Any


class Dispersed(LinearModel, Composite):
    @property
    def traits(self) -> Traits:
        return super().traits._replace(strengths=())

    def at(self, dispersion: Any) -> LinearModel:
        loss: Any = self.loss
        return object.__new__(LinearModel).replace(
            **vars(self) | {"loss": loss.replace(dispersion=dispersion)}
        )

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.PADDED

    def has_light_path(self, data: Data, options: Options) -> bool:
        return False

    def _held_out_loss(self, predictor: Predictor, data: Data, mass: Array) -> Array:
        return total_loss(losses.poisson(), predictor(data.X), data, mass)

    def _estimated(self, data: Data, options: Options, driver: Driver) -> _Round:
        dtype, xp = data.X.dtype, np if driver.is_direct else jnp
        tol, options = 1e-9 if dtype == np.float64 else 1e-4, options.replace(differentiable=False)

        def advance(last: _Round) -> _Round:
            found = driver.fit(self.at(last.dispersion), data, options, last.params).solution
            best = driver.fetch(_best(self, found.params, data, last.dispersion))
            change = abs(best - last.dispersion) / xp.maximum(best + last.dispersion, 1e-30)
            return _Round(best, found.params, change, last.change, last.rounds + 1)

        def goes_on(last: _Round) -> Any:
            # A small change that has stopped shrinking is the fits' own tolerance.
            shrinks = (last.change < 0.9 * last.earlier_change) | (last.change > tol**0.5)
            return (last.change > tol) & shrinks & (last.rounds < _MOST_ROUNDS)

        one, params = xp.ones((), dtype), None if driver.is_direct else self.zeros(data)
        first = _Round(one, params, one, one, xp.zeros((), "int32"))  # type: ignore[arg-type]
        return (while_on_host if driver.is_direct else lax.while_loop)(goes_on, advance, first)

    def fit(self, data: Data, options: Options, start: PyTree, driver: Driver) -> Fitted:
        if driver.is_direct and not scalars(data.y[data.used].any()):
            raise ValueError("every count is 0, which leaves the dispersion unknown")
        exact = options.exact() if options.is_descent else options
        still, rows = (
            (self, data) if driver.is_direct else lax.stop_gradient((self, data.replace(idle=None)))
        )
        end = still._estimated(rows, exact, driver)
        dispersion = end.dispersion
        if options.differentiable:

            def slope(at: Array) -> Array:
                params = driver.fit(self.at(at), data, exact, end.params).solution.params
                found = jax.grad(_likelihood(self, params, data))(at)
                return jnp.where(end.dispersion > 0, found, at)

            dispersion = lax.custom_root(
                slope, dispersion, lambda _, at: at, lambda f, b: b / f(b * 0 + 1)
            )
        whole = driver.fit(
            self.at(dispersion), data, options, start if options.is_descent else end.params
        )
        status, xp = whole.solution.status, namespace(end.change, whole.solution.status)
        status = xp.where(end.change > 1e-2, xp.maximum(status, Status.STALLED), status)
        return whole._replace(solution=whole.solution._replace(status=status.astype("int32")))


def _likelihood(model: Dispersed, params: Linear, data: Data) -> Any:
    """The mean of `-log p(y)`, less a constant, as a function of the dispersion."""
    data = data.cleaned()
    scores, mass = model.decision_function(params, data.X), data.counts / data.counts.sum()

    def value(dispersion: Array) -> Array:
        spread = deviances.overdispersion(data.y, dispersion).reshape(len(mass), -1).sum(1)
        return total_loss(model.at(dispersion).loss, scores, data, mass) + (mass * spread).sum()

    return value


@program
def _best(model: Dispersed, params: Linear, data: Data, start: Array) -> Array:
    """By Newton's method on its logarithm; 0 if the counts vary no more than Poisson's."""
    value = _likelihood(model, params, data)
    slope = jax.grad(lambda log: value(jnp.exp(log)))

    def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        log, _, steps = carry
        first, second = jax.jvp(slope, (log,), (jnp.ones_like(log),))
        move = jnp.where(second > 0, -first / second, -jnp.sign(first)).clip(-1, 1)
        return jnp.clip(log + move, -_MOST_LOG, _MOST_LOG), abs(move), steps + 1

    is_inside, close = ~(jax.grad(value)(0 * start) >= 0), jnp.finfo(start.dtype).eps ** 0.4
    first = (
        jnp.log(jnp.where(start > 0, start, 0.01)),
        jnp.where(is_inside, 1, 0 * start),
        jnp.int32(0),
    )
    log = lax.while_loop(lambda c: (c[1] > close) & (c[2] < _MOST_NEWTON_STEPS), advance, first)[0]
    return jnp.where(is_inside, jnp.exp(log), 0)
