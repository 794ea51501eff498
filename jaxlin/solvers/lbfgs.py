"""Preconditioned L-BFGS (Nocedal and Wright 2006, algorithm 7.4)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._pytree import PyTree
from jaxlin.solvers.base import Options, Solution, Solver
from jaxlin.solvers.loop import iterate
from jaxlin.solvers.smooth import Point, SmoothProblem, line_search

_MOST_PAIRS = 30


class Pair(NamedTuple):
    move: Array
    change: Array
    """The change in the gradient over that move."""
    weight: Array
    """1 / (move . change), or 0 for a pair to ignore."""


class _State(NamedTuple):
    point: Point
    estimate: Array
    direction: Array
    pairs: Pair
    """Newest first."""
    preconditioner: Any

    @property
    def objective(self) -> Array:
        return self.point.value


def search_direction(gradient: Array, pairs: Pair, preconditioner: Any) -> Array:
    def backward(q: Array, pair: Pair) -> tuple[Array, Array]:
        along = pair.weight * jnp.vdot(pair.move, q)
        return q - along * pair.change, along

    def forward(r: Array, entry: tuple[Pair, Array]) -> tuple[Array, None]:
        pair, along = entry
        return r + (along - pair.weight * jnp.vdot(pair.change, r)) * pair.move, None

    q, alongs = lax.scan(backward, gradient, pairs)
    curvature = pairs.weight[0] * jnp.vdot(pairs.change[0], preconditioner.solve(pairs.change[0]))
    r = preconditioner.solve(q) / jnp.where(curvature > 0, curvature, 1)
    return -lax.scan(forward, r, (pairs, alongs), reverse=True)[0]


def remembered(pairs: Pair, move: Array, change: Array) -> Pair:
    curvature = jnp.vdot(move, change)
    usable = curvature > jnp.finfo(move.dtype).tiny
    newest = Pair(move, change, jnp.where(usable, 1 / curvature, 0))
    pairs = jax.tree.map(lambda new, old: jnp.concatenate([new[None], old[:-1]]), newest, pairs)
    # After a failed step the memory is what misled it.
    return pairs._replace(weight=pairs.weight * usable)


class lbfgs(Solver):
    """L-BFGS, preconditioned by the problem's curvature, for smooth objectives of any size.

    The default tolerance is 1e-3 in float32 and 1e-5 in float64, within 5,000 steps.
    """

    def refusal(self, problem: Any) -> str | None:
        return (
            None if isinstance(problem, SmoothProblem) and problem.smooth else "a smooth objective"
        )

    def solve(self, problem: SmoothProblem, options: Options, state: PyTree) -> Solution:
        theta = problem.start
        tol = options.tolerance(theta.dtype, 1e-3, 1e-5)

        def restart(state: _State) -> _State:
            preconditioner = problem.preconditioner(state.point)
            direction = search_direction(state.point.gradient, state.pairs, preconditioner)
            return state._replace(direction=direction, preconditioner=preconditioner)

        def step(state: _State) -> _State:
            point = line_search(problem, state.point, state.direction, flatness=0.3)
            pairs = remembered(
                state.pairs, point.theta - state.point.theta, point.gradient - state.point.gradient
            )
            direction = search_direction(point.gradient, pairs, state.preconditioner)
            estimate = problem.estimate(point, direction)
            return _State(point, estimate, direction, pairs, state.preconditioner)

        count = min(max(options.memory // (4 * theta.size * theta.dtype.itemsize), 3), _MOST_PAIRS)
        empty = jnp.zeros((count, *theta.shape), theta.dtype)
        point = problem.first_point()
        start = _State(
            point,
            jnp.full_like(tol, jnp.inf),
            jnp.zeros_like(theta),
            Pair(empty, empty, jnp.zeros(count, theta.dtype)),
            jax.tree.map(jnp.zeros_like, jax.eval_shape(problem.preconditioner, point)),
        )
        outcome = iterate(
            start,
            step,
            problem.prover(tol),
            tol=tol,
            max_steps=options.step_limit(5000),
            patience=20,
            restart=restart,
        )
        return problem.solution(outcome, fragile=outcome.state.preconditioner.is_singular)
