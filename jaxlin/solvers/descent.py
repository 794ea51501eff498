"""The optax path: a fixed number of steps of any optimizer, in one compiled loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxlin._jax.functions import Function
from jaxlin._jax.module import static
from jaxlin._jax.tracing import PyTree
from jaxlin.linalg.eigen import largest_curvature
from jaxlin.problems.base import Landscape, Outcome, Problem
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.solvers.base import Solver
from jaxlin.solvers.loop import is_halted
from jaxlin.solvers.optimizer import moving
from jaxlin.solvers.shuffle import Cursor, Shuffler

# In multiply-adds: about half a second of a CPU, and the fixed cost of a step.
_CHUNK_COST, _STEP_OVERHEAD = 2e9, 2e4


class State(NamedTuple):
    point: PyTree
    optimizer: optax.OptState
    cursor: Cursor
    history: Array


def _envelope(
    land: Landscape, value: Callable[[PyTree], Array], x: PyTree, step: Array
) -> tuple[Array, PyTree, PyTree]:
    """A value, the gradient mapping `(x - prox(x - step * grad)) / step`, and that proximal point.

    The mapping is 0 just at the optimum. The value is the forward-backward envelope (Stella,
    Themelis and Patrinos 2017), which a line search can descend.
    """
    level, gradient = jax.value_and_grad(value)(x)
    if land.prox is None:
        return level, gradient, x
    landed, non_smooth_part = land.prox(optax.tree.add_scale(x, -step, gradient), step)
    mapping = optax.tree.scale(1 / step, optax.tree.sub(x, landed))
    gain = optax.tree.vdot(gradient, mapping) - optax.tree.vdot(mapping, mapping) / 2
    return level - step * gain + non_smooth_part, mapping, landed


class Stepper(NamedTuple):
    land: Landscape
    optimizer: Function
    gain: Array
    reach: Array
    """The length of the gradient step inside a proximal map."""

    @classmethod
    def of(cls, land: Landscape, optimizer: Any, gain: Array, rows: Array | None) -> Stepper:
        """With the curvature judged on `rows`."""
        reach = jnp.ones_like(land.unit)
        if land.prox is not None:
            counted = jax.tree.map(lambda a: jnp.ones_like(a).cumsum().reshape(a.shape), land.start)
            seed = jax.tree.map(lambda leaf: 1 + jnp.cos(leaf), counted)
            curvature = largest_curvature(lambda x: land.value(x, rows, gain), land.start, seed)
            reach /= jnp.maximum(curvature, 1)
        return cls(land, optimizer, gain, reach)

    def _envelope(self, x: PyTree, rows: Array | None) -> tuple[Array, PyTree, PyTree]:
        return _envelope(self.land, lambda x: self.land.value(x, rows, self.gain), x, self.reach)

    def step(
        self, x: PyTree, state: optax.OptState, rows: Array | None
    ) -> tuple[PyTree, optax.OptState, Array]:
        """The next point and state, and the value before the step."""

        def searched(x: PyTree) -> Array:
            if self.land.prox:
                return self._envelope(x, rows)[0]
            return self.land.value(x, rows, self.gain)

        level, gradient, _ = self._envelope(x, rows)
        floor = jnp.asarray(self.land.floor, level.dtype)
        x, state = self.optimizer.call("update", gradient, state, x, level, floor, searched)
        return x, state, level

    def landed(self, x: PyTree, rows: Array | None) -> PyTree:
        return self.land.settled(x, self._envelope(x, rows)[2])


def _stepped(
    step: Callable[[Array, State], State], first: Any, last: Any, state: State, halt: Array | None
) -> State:
    if halt is None:  # Only such a loop can be differentiated.
        return lax.fori_loop(first, last, step, state)
    return lax.while_loop(
        lambda carry: (carry[0] < last) & ~is_halted(halt, carry[0]),
        lambda carry: (carry[0] + 1, step(*carry)),
        (jnp.int32(first), state),
    )[1]


class Descent(Solver[Problem]):
    optimizer: Function
    steps: int = static()
    batch_size: int | None = static()

    is_exact = False

    def refusal(self, problem: Problem) -> str | None:
        separable = self.batch_size is None or problem.sums_over_rows
        return None if separable else "an objective that sums over rows, to use batch_size"

    def _chunk(self, land: Landscape) -> int:
        """Steps between updates of the progress bar: enough to dwarf the set-up of each chunk."""
        whole_pass = len(land.used) * land.row_cost
        step = (self.batch_size or len(land.used)) * land.row_cost + _STEP_OVERHEAD
        return int(max(_CHUNK_COST, 100 * whole_pass) // step) + 1

    def solve(self, problem: Problem, options: Options, state: State | None) -> Solution:
        land: Landscape = problem.landscape(partial(moving, self.optimizer, self.steps))
        batch_size = self.batch_size if (self.batch_size or 0) < len(land.used) else None
        shuffler = Shuffler(land.used, batch_size, options.key) if batch_size else None
        gain = land.used.sum().astype(land.unit.dtype) / (batch_size or 1)

        stepper = Stepper.of(land, self.optimizer, gain, None)

        def step(index: Array, state: State) -> State:
            rows, cursor = shuffler.draw(state.cursor) if shuffler else (None, state.cursor)
            point, optimizer_state, level = stepper.step(state.point, state.optimizer, rows)
            history = state.history.at[index].set(lax.stop_gradient(land.unit * level))
            return State(point, optimizer_state, cursor, history)

        if state is None:
            cursor = Cursor(jnp.uint32(0), jnp.uint32(0))
            history = jnp.zeros(self.steps, land.unit.dtype)
            state = State(land.start, self.optimizer.call("init", land.start), cursor, history)
        first: Any = 0
        last: Any = self.steps
        if options.first_step is not None and self._chunk(land) < self.steps:
            first = options.first_step
            last = jnp.minimum(first + self._chunk(land), self.steps)
        end = _stepped(step, first, last, state, options.halt) if self.steps else state

        final = stepper.landed(self.optimizer.call("evaluated", end.optimizer, end.point), None)
        tol = options.tolerance(land.unit.dtype, 1e-3, 1e-3)
        params, objective, witness, error = problem.certify(land.theta(final), tol)
        params = land.reported(final, params)
        before = land.value(land.start, None, gain)
        before += land.prox(land.start, 0 * gain)[1] if land.prox else 0
        before *= land.unit
        status = jnp.where(error <= tol, Status.CONVERGED, Status.MAX_STEPS)
        grew = ~(objective <= before + jnp.abs(before)) & ~(error <= tol)
        status = jnp.where(grew, Status.DIVERGED, status).astype(jnp.int32)
        outcome = Outcome(end, lax.stop_gradient(error), jnp.int32(last), status)
        return outcome.solution(params, objective, history=end.history, state=end, details=witness)
