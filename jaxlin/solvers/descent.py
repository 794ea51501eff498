"""The optax path: a fixed number of steps of any optimizer, in one compiled loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxlin._pytree import PyTree, static
from jaxlin.solvers.base import Options, Solution, Solver, Status
from jaxlin.solvers.shuffle import Cursor, Shuffler

# In multiply-adds: about half a second of a CPU, and the fixed cost of a step.
_CHUNK_COST, _STEP_OVERHEAD = 2e9, 2e4


class Landscape(NamedTuple):
    """A problem in the coordinates, and on the scale, in which an optimizer meets it."""

    start: PyTree
    value: Callable[[PyTree, Array | None, Array], Array]
    """Of the point, the batch's rows (`None` for all), and rows in use per row of the batch."""
    theta: Callable[[PyTree], Array]
    unit: Array
    """The objective is `unit * value`."""
    used: Array
    row_cost: int
    prox: Callable[[PyTree], PyTree] | None = None
    """The projection onto the constraints. `value` must then have curvature at most 1."""


class State(NamedTuple):
    point: PyTree
    optimizer: optax.OptState
    cursor: Cursor
    history: Array


def _envelope(land: Landscape, value: Callable[[PyTree], Array], x: PyTree) -> tuple[Array, PyTree]:
    """The gradient mapping `x - prox(x - grad)`, which is 0 just at the constrained optimum.

    The value that goes with it is the forward-backward envelope (Stella, Themelis and Patrinos
    2017), which a line search can descend.
    """
    level, gradient = jax.value_and_grad(value)(x)
    if land.prox is None:
        return level, gradient
    mapping = optax.tree.sub(x, land.prox(optax.tree.sub(x, gradient)))
    return level + optax.tree.vdot(mapping, mapping) / 2 - optax.tree.vdot(
        gradient, mapping
    ), mapping


class Descent(Solver):
    optimizer: Any = static()
    steps: int = static()
    batch_size: int | None = static()

    def refusal(self, problem: Any) -> str | None:
        separable = self.batch_size is None or getattr(problem, "sums_over_rows", True)
        return None if separable else "an objective that sums over rows, to use batch_size"

    def _chunk(self, land: Landscape) -> int:
        """Steps between updates of the progress bar: enough to dwarf the set-up of each chunk."""
        whole_pass = len(land.used) * land.row_cost
        step = (self.batch_size or len(land.used)) * land.row_cost + _STEP_OVERHEAD
        return int(max(_CHUNK_COST, 100 * whole_pass) // step) + 1

    def solve(self, problem: Any, options: Options, state: State | None) -> Solution:
        land: Landscape = problem.landscape()
        optimizer = optax.with_extra_args_support(self.optimizer)
        batch_size = self.batch_size if (self.batch_size or 0) < len(land.used) else None
        shuffler = Shuffler(land.used, batch_size, options.key) if batch_size else None
        gain = land.used.sum().astype(land.unit.dtype) / (batch_size or 1)

        def step(index: Array, state: State) -> State:
            rows, cursor = shuffler.draw(state.cursor) if shuffler else (None, state.cursor)

            def value(x: PyTree) -> Array:
                return land.value(x, rows, gain)

            def searched(x: PyTree) -> Array:
                return value(x) if land.prox is None else _envelope(land, value, x)[0]

            level, gradient = _envelope(land, value, state.point)
            updates, optimizer_state = optimizer.update(
                gradient,
                state.optimizer,
                state.point,
                value=level,
                grad=gradient,
                value_fn=searched,
            )
            history = state.history.at[index].set(lax.stop_gradient(land.unit * level))
            return State(
                optax.apply_updates(state.point, updates), optimizer_state, cursor, history
            )

        if state is None:
            cursor = Cursor(jnp.uint32(0), jnp.uint32(0))
            history = jnp.zeros(self.steps, land.unit.dtype)
            state = State(land.start, optimizer.init(land.start), cursor, history)
        first: Any = 0
        last: Any = self.steps
        if options.first_step is not None and self._chunk(land) < self.steps:
            first = options.first_step
            last = jnp.minimum(first + self._chunk(land), self.steps)
        end: State = lax.fori_loop(first, last, step, state) if self.steps else state

        def whole(x: PyTree) -> Array:
            return land.value(x, None, gain)

        final = end.point
        if land.prox is not None:
            final = optax.tree.sub(final, _envelope(land, whole, final)[1])
        tol = options.tolerance(land.unit.dtype, 1e-3, 1e-3)
        params, objective, error = problem.certify(land.theta(final), tol)
        before = land.unit * whole(land.start)
        status = jnp.where(error <= tol, Status.CONVERGED, Status.MAX_STEPS)
        grew = ~(objective <= before + jnp.abs(before)) & ~(error <= tol)
        status = jnp.where(grew, Status.DIVERGED, status).astype(jnp.int32)
        error, steps, fragile = lax.stop_gradient(error), jnp.int32(last), jnp.array(False)
        return Solution(params, objective, error, steps, status, fragile, end.history, end)
