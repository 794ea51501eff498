"""Preconditioned L-BFGS (Nocedal and Wright 2006, algorithm 7.4)."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlin._jax.tracing import PyTree, masked
from jaxlin.data.products import matmul
from jaxlin.linalg.conjugate_gradient import Preconditioner
from jaxlin.problems.smooth import Conditioned, Point, SmoothProblem
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import SmoothSolver
from jaxlin.solvers.line_search import line_search
from jaxlin.solvers.loop import iterate

_MOST_PAIRS = 30


class History(NamedTuple):
    """The last few moves and the gradient's changes over them, flattened, in a ring."""

    moves: Array
    changes: Array
    overlaps: Array
    """`moves @ changes.T`, where the move is not the newer of the two."""
    size: Array
    """How many were added since the memory last failed."""

    @classmethod
    def empty(cls, count: int, theta: Array) -> History:
        moves = jnp.zeros((count, theta.size), theta.dtype)
        return cls(moves, moves, jnp.zeros((count, count), theta.dtype), jnp.int32(0))

    def added(self, move: Array, change: Array) -> History:
        slot = self.size % len(self.moves)
        moves = self.moves.at[slot].set(move.ravel())
        changes = self.changes.at[slot].set(change.ravel())
        overlaps = matmul(moves, change.ravel())
        # After a failed step the memory is what misled it.
        usable = overlaps[slot] > jnp.finfo(move.dtype).tiny
        return History(
            moves, changes, self.overlaps.at[:, slot].set(overlaps), masked(usable, self.size + 1)
        )

    def direction(self, gradient: Array, preconditioner: Preconditioner) -> Array:
        """The two loops as triangular solves (Byrd, Nocedal and Schnabel 1994)."""
        count = len(self.moves)
        order = (self.size + jnp.arange(count, dtype="int32")) % count
        live = jnp.arange(count, dtype="int32") >= count - self.size
        identity = jnp.eye(count, dtype=gradient.dtype)
        R = jnp.where(live[:, None] & live[None], self.overlaps[order][:, order], identity)

        def coordinates(basis: Array, vector: Array) -> Array:
            return jnp.where(live, matmul(basis, vector.ravel())[order], 0)

        def combined(basis: Array, weights: Array) -> Array:
            return matmul(jnp.roll(weights, self.size), basis).reshape(gradient.shape)

        back = solve_triangular(R, coordinates(self.moves, gradient))
        newest = self.changes[order[-1]].reshape(gradient.shape)
        curvature = masked(live[-1], jnp.vdot(newest, preconditioner.solve(newest))) / R[-1, -1]
        plain = preconditioner.solve(gradient - combined(self.changes, back))
        plain /= jnp.where(curvature > 0, curvature, 1)
        forth = solve_triangular(
            R, jnp.diagonal(R) * back - coordinates(self.changes, plain), trans=1
        )
        return -plain - combined(self.moves, forth)


class _State(NamedTuple):
    point: Point
    estimate: Array
    direction: Array
    history: History
    preconditioner: Conditioned

    @property
    def objective(self) -> Array:
        return self.point.value


class lbfgs(SmoothSolver):
    """L-BFGS, preconditioned by the problem's curvature, for smooth objectives of any size.

    The default tolerance is 1e-3 in float32 and 1e-5 in float64, within 5,000 steps.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> jl.fit(jl.ridge(1.25), X, y, solver=jl.solvers.lbfgs()).params.w.round(2)
        array([1.])
    """

    TOLERANCES: ClassVar = {"float32": 1e-3, "float64": 1e-5}

    def solve(self, problem: SmoothProblem, options: Options, state: PyTree) -> Solution:
        theta = problem.start
        stop = options.stop(theta.dtype, **self.TOLERANCES, max_steps=5000)

        def restart(state: _State) -> _State:
            preconditioner = problem.preconditioner(state.point)
            direction = state.history.direction(state.point.gradient, preconditioner)
            return state._replace(direction=direction, preconditioner=preconditioner)

        def step(state: _State) -> _State:
            point = line_search(problem, state.point, state.direction, flatness=0.3)
            history = state.history.added(
                point.theta - state.point.theta, point.gradient - state.point.gradient
            )
            direction = history.direction(point.gradient, state.preconditioner)
            estimate = problem.estimate(point, direction)
            return _State(point, estimate, direction, history, state.preconditioner)

        # The memory should not take longer to read than the data does.
        count = max(problem.cost, 2**24) // (8 * theta.size)
        count = min(count, options.memory // (4 * theta.size * theta.dtype.itemsize))
        count = min(max(count, 1), _MOST_PAIRS)
        point = problem.first_point()
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(problem.preconditioner, point))
        unknown, history = jnp.full_like(stop.tol, jnp.inf), History.empty(count, theta)
        start = _State(point, unknown, jnp.zeros_like(theta), history, blank)
        outcome = iterate(start, step, problem.prover(stop.tol), stop, patience=20, restart=restart)
        return problem.solution(outcome, ill_conditioned=outcome.state.preconditioner.is_singular)
