"""Smooth problems as Newton and L-BFGS see them, and the line search that both use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._base.pytree import PyTree, masked, select
from jaxlin.solvers.base import Problem, Solution, Status, ratio
from jaxlin.solvers.cholesky import Flat, factorise
from jaxlin.solvers.implicit import Optimum
from jaxlin.solvers.loop import Outcome

_MOST_TRIALS = 50
_MOST_NEWTON_PARAMETERS = 512


class Point(NamedTuple):
    theta: Array
    scores: Array
    value: Array
    slopes: Array
    """The derivative of the value with respect to the scores."""
    gradient: Array


class SmoothProblem(Problem):
    """Minimise `value(theta, image(theta))` over an array, where `image` is linear.

    The image is the part that reads the data. A line search moves a cached image, so it is cheap.
    """

    start: Array
    smooth = True
    cost = 2**40
    """Multiplications in an `image`, if that is known."""

    @property
    def hessian_is_cheap(self) -> bool:
        return self.start.size <= _MOST_NEWTON_PARAMETERS

    def params(self, theta: Array) -> PyTree:
        raise NotImplementedError

    def value(self, theta: Array, scores: Array) -> Array:
        raise NotImplementedError

    def image(self, theta: Array) -> Array:
        raise NotImplementedError

    def pull(self, slopes: Array) -> Array:
        """The transpose of `image`."""
        raise NotImplementedError

    def hessian(self, point: Point) -> Array:
        """The second derivative with respect to the flattened `theta`."""
        raise NotImplementedError

    def early_hessian(self, point: Point, early: Array) -> Array:
        """The Hessian or, if `early`, perhaps a cheaper estimate."""
        return self.hessian(point)

    def preconditioner(self, point: Point) -> Any:
        """A cheap stand-in for the Hessian: a pytree with `solve` and `is_singular`."""
        raise NotImplementedError

    def optimality(self, point: Point, tol: Array) -> Array:
        """The relative size of the gradient."""
        raise NotImplementedError

    def separates(self, point: Point) -> Array:
        """Whether the value keeps falling along `theta` without reaching a minimum."""
        return jnp.array(False)

    def is_kinked(self, point: Point) -> Array:
        """Whether the objective, which claims to be smooth, has a kink near the point."""
        return jnp.array(False)

    def evaluate(self, theta: Array, scores: Array) -> Point:
        value, (direct, slopes) = jax.value_and_grad(self.value, (0, 1))(theta, scores)
        return Point(theta, scores, value, slopes, direct + self.pull(slopes))

    @property
    def nudge(self) -> float:
        """Losses written with abs or maximum have the wrong derivative at a score of exactly 0."""
        return float(jnp.finfo(self.start.dtype).tiny) ** 0.5

    def first_point(self) -> Point:
        return self.evaluate(self.start, self.image(self.start) + self.nudge)

    def worth(self, point: Point) -> Array:
        """The size of the value, against which a decrease is judged."""
        return abs(point.value)

    def estimate(self, point: Point, newton_step: Array) -> Array:
        """The relative Newton decrement; 0 for separated classes, where stepping should stop."""
        decrement = jnp.abs(jnp.vdot(point.gradient, newton_step))
        return jnp.where(self.separates(point), 0, jnp.sqrt(ratio(decrement, self.worth(point))))

    def prover(self, tol: Array) -> Callable[[Any], tuple[Any, Array]]:
        def prove(state: Any) -> tuple[Any, Array]:
            point = self.evaluate(state.point.theta, self.image(state.point.theta))
            return state._replace(point=point), self.optimality(point, tol)

        return prove

    def certify(self, theta: Array, tol: Array) -> tuple[PyTree, Array, Any, Array]:
        point = self.evaluate(theta, self.image(theta))
        return self.params(theta), point.value, None, self.optimality(point, tol)

    def inverse_hessian(self, point: Point, free: Array) -> Any:
        """Exact if that is cheap, and otherwise the preconditioner."""
        if not self.hessian_is_cheap:
            return self.preconditioner(point)
        both = free.ravel()[:, None] & free.ravel()[None, :]
        return Flat(factorise(jnp.where(both, self.hessian(point), 0)))

    def optimum(self, solution: Solution) -> Optimum:
        point = self.evaluate(self.start, self.image(self.start))
        return Optimum(
            self.start, None, self.inverse_hessian(point, jnp.ones(self.start.shape, bool))
        )

    def condition(self, point: Array, held: PyTree) -> tuple[Array, tuple[PyTree, Array, Any]]:
        at = self.evaluate(point, self.image(point))
        return at.gradient, (self.params(point), at.value, None)

    def solution(self, outcome: Outcome, fragile: Array) -> Solution:
        point = outcome.state.point
        failed = (outcome.status != Status.CONVERGED) & (outcome.steps > 0)
        kinked = lax.cond(failed, self.is_kinked, lambda _: jnp.array(False), point)
        status = jnp.where(kinked, Status.NOT_SMOOTH, outcome.status)
        status = jnp.where(self.separates(point), Status.SEPARATED, status)
        params = self.params(point.theta)
        return Solution(params, point.value, outcome.error, outcome.steps, status, fragile)


class _Trial(NamedTuple):
    length: Array
    slope: Array
    value: Array


class _Search(NamedTuple):
    low: _Trial
    high: _Trial
    length: Array
    is_last: Array
    done: Array
    trials: Array
    direct: Array
    slopes: Array


def line_search(problem: SmoothProblem, point: Point, direction: Array, flatness: float) -> Point:
    """Move along `direction` until the slope has shrunk to `flatness` times its first value.

    The slope decides, and the value only guards against climbing, because near the optimum the
    value changes by less than its rounding (Hager and Zhang 2005, approximate Wolfe conditions).
    """
    moved = problem.image(direction)
    first_slope = jnp.vdot(point.gradient, direction)
    size = jnp.abs(point.value) + jnp.abs(point.slopes * point.scores).sum()
    ceiling = point.value + 256 * jnp.finfo(moved.dtype).eps * size

    # Under vmap, a fit that is done would otherwise search its rounding errors while others wait.
    noise = jnp.finfo(moved.dtype).eps * jnp.abs(point.slopes * moved).sum()
    flat = jnp.maximum(-flatness * first_slope, 4 * noise)

    def reached(length: Array) -> tuple[Array, Array]:
        ahead = point.theta + length * direction, point.scores + length * moved
        return select(length > 0, ahead, (point.theta, point.scores))

    def attempt(search: _Search) -> _Search:
        low, high, length = search.low, search.high, search.length
        value, (direct, slopes) = jax.value_and_grad(problem.value, (0, 1))(*reached(length))
        slope = jnp.vdot(direct, direction) + jnp.vdot(slopes, moved)
        trial = _Trial(length, slope, value)
        descended = (value <= ceiling) & jnp.isfinite(slope)
        done = search.is_last | (descended & (jnp.abs(slope) <= flat))
        short = descended & (slope < 0)
        low, high = select(short | done, trial, low), select(short, high, trial)
        width = high.length - low.length
        between = low.length + width * jnp.fmin(
            jnp.fmax(low.slope / (low.slope - high.slope), 0.1), 0.9
        )
        between = jnp.where(high.slope > 0, between, low.length + width / 4)
        beyond = length * jnp.clip(first_slope / jnp.minimum(first_slope - slope, -1e-30), 2, 8)
        # The search ends on the point that it returns, so that its derivatives are at hand.
        is_last = done | (width < 1e-3 * low.length) | (search.trials >= _MOST_TRIALS)
        length = jnp.where(is_last, low.length, jnp.where(high.length < jnp.inf, between, beyond))
        return _Search(low, high, length, is_last, done, search.trials + 1, direct, slopes)

    one, uphill = jnp.ones_like(first_slope), ~(first_slope < 0)
    low, high = _Trial(0 * one, first_slope, point.value), _Trial(jnp.inf * one, one, one)
    unknown = jnp.zeros_like(direction), jnp.zeros_like(moved)
    start = _Search(
        low, high, masked(~uphill, one), uphill, jnp.array(False), jnp.int32(0), *unknown
    )
    end = lax.while_loop(lambda search: ~search.done, attempt, start)
    gradient = end.direct + problem.pull(end.slopes)
    return Point(*reached(end.length), end.low.value, end.slopes, gradient)
