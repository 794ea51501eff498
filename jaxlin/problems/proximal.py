"""A smooth problem plus a penalty that is known by its value and its proximal map alone."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.data.rows import per_row
from jaxlin.linalg.cholesky import Flat, factorise
from jaxlin.linalg.eigen import largest_curvature
from jaxlin.problems import curvature
from jaxlin.problems.base import Landscape, Optimum, Problem
from jaxlin.problems.function import Scales
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.smooth import Point, SmoothProblem
from jaxlin.problems.solution import Solution

_MOST_DENSE_PARAMETERS = 512


class _Held(NamedTuple):
    theta: Array
    step: Array


class ProximalProblem(Problem):
    """Minimise `smooth.value + penalty`, over the `theta` of `smooth`."""

    smooth: SmoothProblem
    has_delicate_support = True

    def penalty(self, theta: Array) -> Array:
        raise NotImplementedError

    def prox(self, theta: Array, step: Array) -> Array:
        """For a step in proportion to `1 / metric`."""
        raise NotImplementedError

    def pooled(self, values: Array) -> Array:
        """Each entry raised to the largest among those that must share a step."""
        raise NotImplementedError

    def diagonal(self, point: Point) -> Array:
        """About that of the smooth part's Hessian."""
        raise NotImplementedError

    def hessian(self, point: Point) -> Array:
        return self.smooth.hessian(point)

    @property
    def is_small(self) -> bool:
        """Whether the Hessian, and the prox's Jacobian, are worth forming."""
        return self.smooth.start.size <= _MOST_DENSE_PARAMETERS

    def params(self, theta: Array) -> PyTree:
        return self.smooth.params(theta)

    def at(self, theta: Array) -> Point:
        return self.smooth.evaluate(theta, self.smooth.matvec(theta))

    def landed_penalty(self, theta: Array) -> Array:
        """At a result of `prox`, which is feasible whatever rounding says."""
        value = self.penalty(theta)
        return jnp.where(value == jnp.inf, 0, value)

    def metric(self, point: Point) -> Array:
        """A diagonal that is over the Hessian, so that its inverse is a safe step."""
        sizes = self.pooled(self.diagonal(point))
        root = jnp.sqrt(jnp.where(sizes > 0, sizes, 1))

        def scaled(x: Array) -> Array:
            theta = point.theta + x / root
            return self.smooth.value(theta, self.smooth.matvec(theta) + self.smooth.nudge)

        seed = 1 + jnp.cos(jnp.arange(root.size, dtype=root.dtype)).reshape(root.shape)
        return root**2 * jnp.fmax(1.1 * largest_curvature(scaled, 0 * root, seed), 1e-3)

    def optimality(self, point: Point, tol: Array) -> Array:
        """The smooth part's measure, of the gradient mapping, which is 0 just at a fixed point."""
        metric, eps = self.metric(point), jnp.finfo(tol.dtype).eps
        mapping = (
            point.theta - self.prox(point.theta - point.gradient / metric, 1 / metric)
        ) * metric
        # A step that is lost in the rounding of a weight must not pass for none.
        unseen = eps * abs(point.theta) * metric
        # The penalty's own slopes are among the terms that the mapping sums.
        pull = self.pooled(abs(mapping - point.gradient))
        residual = jnp.maximum(abs(mapping) + unseen - tol * pull / 2, 0)
        return self.smooth.optimality(point._replace(gradient=residual), tol)

    def certify(self, theta: Array, tol: Array) -> tuple[PyTree, Array, Any, Array]:
        point = self.at(theta)
        objective = point.value + self.landed_penalty(theta)
        return self.smooth.params(theta), objective, None, self.optimality(point, tol)

    def details(self, params: PyTree, witness: Any) -> PyTree:
        return self.smooth.details(params, witness)

    def concluded(self, solution: Solution) -> Solution:
        return self.smooth.concluded(solution)

    def prox_jacobian(self, theta: Array, step: Array) -> Array:
        return jax.jacfwd(self.prox)(theta, step).reshape(theta.size, -1)

    def optimum(self, solution: Solution) -> Optimum:
        point = self.at(self.smooth.start)
        metric = self.metric(point)
        held = _Held(point.theta, 1 / metric)
        if not self.is_small:
            return Optimum(point.theta, held, Scales(metric, jnp.array(False)))
        spare = jnp.diag(metric.ravel()) - self.smooth.hessian(point)
        jacobian = self.prox_jacobian(point.theta - point.gradient / metric, held.step)
        whole = spare - spare @ (jacobian * held.step.ravel()[None]) @ spare
        return Optimum(point.theta, held, Flat(factorise((whole + whole.T) / 2)))

    def condition(self, point: Array, held: _Held) -> tuple[Array, tuple[PyTree, Array, Any]]:
        """The gradient of the forward-backward envelope, whose derivative is symmetric."""
        landed = self.prox(point - held.step * self.at(point).gradient, held.step)
        bent = jax.jvp(lambda theta: self.at(theta).gradient, (held.theta,), (point - landed,))[1]
        value = self.smooth.value(landed, self.smooth.matvec(landed)) + self.landed_penalty(landed)
        return (point - landed) / held.step - bent, (self.smooth.params(landed), value, None)


class LinearProximal(ProximalProblem):
    smooth: LinearProblem

    def __init__(self, whole: LinearProblem) -> None:
        assert whole.non_smooth is not None
        self.whole, self.terms, self.given = whole, whole.non_smooth, whole.given
        self.smooth, self.features = copy.copy(whole), len(whole.design.weights(whole.start))
        self.smooth.non_smooth, self.smooth.is_held = None, True

    def _on_weights(self, change: Callable[..., Array], *arrays: Array) -> Array:
        return arrays[0].at[: self.features].set(change(*(a[: self.features] for a in arrays)))

    def penalty(self, theta: Array) -> Array:
        return self.whole.non_smooth_value(theta)

    def prox(self, theta: Array, step: Array) -> Array:
        return self._on_weights(self.terms.prox, theta, step)

    def pooled(self, values: Array) -> Array:
        return self._on_weights(self.terms.pooled, values)

    def diagonal(self, point: Point) -> Array:
        smooth, own = self.smooth, self.whole.spread**2 * self.whole.mass.sum()
        if not smooth.is_quadratic:
            bends = curvature.own_curvatures(smooth, point, each=False)[:, 0]
            own = smooth.design.rmatvec(bends, jnp.square)
        own = per_row(own + smooth.penalty_diagonal(point.theta), point.theta)
        return jnp.broadcast_to(own, point.theta.shape)

    def hessian(self, point: Point) -> Array:
        return self.smooth.hessian(point, convex=True)

    @property
    def is_small(self) -> bool:
        return super().is_small and (self.smooth.is_quadratic or self.smooth.hessian_is_cheap)

    def is_well_posed(self) -> Array | bool:
        return self.whole.is_well_posed()

    def landscape(self, moving: Callable[[PyTree], PyTree]) -> Landscape:
        return self.whole.landscape(moving)
