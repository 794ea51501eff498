"""An objective with no known structure, over any pytree of parameters."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxlin._jax.tracing import PyTree, ratio
from jaxlin.data.dataset import Data
from jaxlin.problems.base import Landscape
from jaxlin.problems.smooth import Point, SmoothProblem

_PRODUCTS_AT_ONCE = 32
_EQUILIBRATION_ROUNDS, _PROBES = 6, 4


class Scales(NamedTuple):
    curvature: Array
    is_singular: Array

    def solve(self, rhs: Array) -> Array:
        return rhs / self.curvature


class FunctionProblem(SmoothProblem):
    """Minimise `objective(params, data)`. No part of it is linear, so there are no scores."""

    is_random = False
    """Whether `objective` also takes a key, which an optimizer renews in each step."""

    def __init__(self, objective: Callable[..., Array], data: Data, start: PyTree) -> None:
        self.objective, self.data = objective, data
        self.start, self.unravel = ravel_pytree(start)

    def params(self, theta: Array) -> PyTree:
        return self.unravel(theta)

    def matvec(self, theta: Array) -> Array:
        return theta[:0]

    def rmatvec(self, slopes: Array) -> Array:
        return jnp.zeros_like(self.start)

    def value(self, theta: Array, scores: Array | None = None) -> Array:
        return self.objective(self.unravel(theta), self.data)

    def _hvp(self, theta: Array, along: Array) -> Array:
        return jax.jvp(jax.grad(self.value), (theta,), (along,))[1]

    def hessian(self, point: Point) -> Array:
        size = len(point.theta)
        width = -(-size // -(-size // _PRODUCTS_AT_ONCE))
        axes = jnp.eye(-(-size // width) * width, size, dtype=point.theta.dtype)
        products = jax.vmap(lambda axis: self._hvp(point.theta, axis))
        return lax.map(products, axes.reshape(-1, width, size)).reshape(-1, size)[:size]

    def preconditioner(self, point: Point) -> Scales:
        """Scales that equilibrate the Hessian, found from products (Bradley and Murray 2011)."""

        def equilibrate(scale: Array, key: Array) -> tuple[Array, None]:
            probes = jax.random.rademacher(key, (_PROBES, len(scale)), scale.dtype) * scale[None]
            bent = jax.vmap(lambda probe: self._hvp(point.theta, probe))(probes)
            norms = jnp.abs(bent).mean(0) * scale
            return scale / jnp.sqrt(jnp.where(norms > 0, norms, 1)), None

        keys = jax.random.split(jax.random.key(0), _EQUILIBRATION_ROUNDS)
        scale = lax.scan(equilibrate, jnp.ones_like(point.theta), keys)[0]
        return Scales(scale**-2, jnp.array(False))

    def optimality(self, point: Point, tol: Array) -> Array:
        """The root of the decrease that a scaled gradient step promises, relative to the value."""
        curvature = self.preconditioner(point).curvature
        eps = jnp.finfo(tol.dtype).eps
        # A minimum of 0 is reached only to the rounding of the parameters.
        rounding = (4 * eps / tol) ** 2 * (curvature * point.theta**2).sum()
        value = jnp.abs(point.value) + eps * jnp.abs(self.value(self.start))
        # An outlier can add any amount to the value, but not to what the parameters are worth.
        worth = jnp.minimum(value, (curvature * (1 + point.theta**2)).sum()) + rounding
        return jnp.sqrt(ratio((point.gradient**2 / curvature).max(), worth))

    def landscape(self, moving: Callable[[PyTree], PyTree]) -> Landscape:
        def value(params: PyTree, rows: Array | None, gain: Array, *key: Array) -> Array:
            return self.objective(params, self.data if rows is None else self.data.take(rows), *key)

        start, unit = self.unravel(self.start), jnp.ones((), self.start.dtype)
        used, row_cost = self.data.counts > 0, max(self.start.size, self.data.X[0].size)
        land = Landscape(start, value, lambda params: ravel_pytree(params)[0], unit, used, row_cost)
        return land._replace(is_random=self.is_random)
