"""Smooth problems as Newton and L-BFGS see them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import PyTree, ratio
from jaxlin.linalg.cholesky import Flat, factorise
from jaxlin.linalg.conjugate_gradient import Preconditioner
from jaxlin.problems.base import Optimum, Outcome, Problem
from jaxlin.problems.solution import Solution, Status

_MOST_NEWTON_PARAMETERS = 512


class Point(NamedTuple):
    theta: Array
    scores: Array
    value: Array
    slopes: Array
    """The derivative of the value with respect to the scores."""
    gradient: Array


class Conditioned(Preconditioner, Protocol):
    @property
    def is_singular(self) -> Array: ...


class SmoothProblem(Problem):
    """Minimise `value(theta, matvec(theta))` over an array, where `matvec` is linear.

    Only `matvec` reads the data. A line search moves the scores that it gave, so it is cheap.
    """

    start: Array
    smooth = True
    cost = 2**40
    """Multiplications in a `matvec`, if that is known."""

    @property
    def hessian_is_cheap(self) -> bool:
        return self.start.size <= _MOST_NEWTON_PARAMETERS

    def value(self, theta: Array, scores: Array) -> Array:
        raise NotImplementedError

    def matvec(self, theta: Array) -> Array:
        raise NotImplementedError

    def rmatvec(self, slopes: Array) -> Array:
        """The transpose of `matvec`."""
        raise NotImplementedError

    def hessian(self, point: Point) -> Array:
        """The second derivative with respect to the flattened `theta`."""
        raise NotImplementedError

    def early_hessian(self, point: Point, steps: Array) -> Array:
        """The Hessian or, in the first few `steps`, perhaps a cheaper estimate."""
        return self.hessian(point)

    def preconditioner(self, point: Point) -> Conditioned:
        """A cheap stand-in for the Hessian."""
        raise NotImplementedError

    def optimality(self, point: Point, tol: Array) -> Array:
        """The relative size of the gradient."""
        raise NotImplementedError

    def separates(self, point: Point) -> Array:
        """Whether the value keeps falling along `theta` without reaching a minimum."""
        return jnp.array(False)

    def has_kink_near(self, point: Point) -> Array:
        """Whether the objective, which claims to be smooth, has a kink near the point."""
        return jnp.array(False)

    def evaluate(self, theta: Array, scores: Array) -> Point:
        value, (direct, slopes) = jax.value_and_grad(self.value, (0, 1))(theta, scores)
        return Point(theta, scores, value, slopes, direct + self.rmatvec(slopes))

    @property
    def nudge(self) -> float:
        """Losses written with abs or maximum have the wrong derivative at a score of exactly 0."""
        return float(jnp.finfo(self.start.dtype).tiny) ** 0.5

    def first_point(self) -> Point:
        return self.evaluate(self.start, self.matvec(self.start) + self.nudge)

    def worth(self, point: Point) -> Array:
        """The size of the value, against which a decrease is judged."""
        return abs(point.value)

    def estimate(self, point: Point, newton_step: Array) -> Array:
        """The relative Newton decrement; 0 for separated classes, where stepping should stop."""
        decrement = jnp.abs(jnp.vdot(point.gradient, newton_step))
        return jnp.where(self.separates(point), 0, jnp.sqrt(ratio(decrement, self.worth(point))))

    def prover(self, tol: Array) -> Callable[[Any], tuple[Any, Array]]:
        def prove(state: Any) -> tuple[Any, Array]:
            point = self.evaluate(state.point.theta, self.matvec(state.point.theta))
            return state._replace(point=point), self.optimality(point, tol)

        return prove

    def certify(self, theta: Array, tol: Array) -> tuple[PyTree, Array, Any, Array]:
        point = self.evaluate(theta, self.matvec(theta))
        return self.params(theta), point.value, None, self.optimality(point, tol)

    def inverse_hessian(self, point: Point, free: Array) -> Any:
        """Exact if that is cheap, and otherwise the preconditioner."""
        if not self.hessian_is_cheap:
            return self.preconditioner(point)
        both = free.ravel()[:, None] & free.ravel()[None, :]
        return Flat(factorise(jnp.where(both, self.hessian(point), 0)))

    def optimum(self, solution: Solution) -> Optimum:
        point = self.evaluate(self.start, self.matvec(self.start))
        return Optimum(
            self.start, None, self.inverse_hessian(point, jnp.ones(self.start.shape, bool))
        )

    def condition(self, point: Array, held: PyTree) -> tuple[Array, tuple[PyTree, Array, Any]]:
        at = self.evaluate(point, self.matvec(point))
        return at.gradient, (self.params(point), at.value, None)

    def solution(self, outcome: Outcome[Any], **optional: PyTree) -> Solution:
        point = outcome.state.point
        failed = (outcome.status != Status.CONVERGED) & (outcome.steps > 0)
        kinked = lax.cond(failed, self.has_kink_near, lambda _: jnp.array(False), point)
        status = jnp.where(kinked, Status.NOT_SMOOTH, outcome.status)
        status = jnp.where(self.separates(point), Status.SEPARATED, status)
        outcome = outcome._replace(status=status)
        return outcome.solution(self.params(point.theta), point.value, **optional)
