"""The line search of Newton and L-BFGS."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import masked, select
from jaxlin.problems.smooth import Point, SmoothProblem

_MOST_TRIALS = 50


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
    moved = problem.matvec(direction)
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
        share = jnp.fmin(jnp.fmax(low.slope / (low.slope - high.slope), 0.1), 0.9)
        between = low.length + width * share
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
    gradient = end.direct + problem.rmatvec(end.slopes)
    return Point(*reached(end.length), end.low.value, end.slopes, gradient)
