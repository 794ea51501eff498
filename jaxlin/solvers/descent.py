"""The optax path: a fixed number of steps of any optimizer, in one compiled loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxlin._jax.functions import Function
from jaxlin._jax.module import Static, static
from jaxlin._jax.tracing import PyTree, select
from jaxlin.linalg.eigen import largest_curvature
from jaxlin.problems.base import Landscape, Outcome, Problem
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.solvers.base import Solver
from jaxlin.solvers.loop import is_halted
from jaxlin.solvers.optimizer import moving
from jaxlin.solvers.runs import Run, moved_to, require_same_optimizer, state_kinds, watched
from jaxlin.solvers.shuffle import Cursor, Shuffler

# In multiply-adds: about half a second of a CPU, and the fixed cost of a step.
_CHUNK_COST, _STEP_OVERHEAD = 2e9, 2e4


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

    def keyed(self, key: Array) -> Stepper:
        value = self.land.value
        return self._replace(land=self.land._replace(value=lambda *own: value(*own, key)))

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
    step: Callable[[Array, Run], Run], first: Any, last: Any, state: Run, halt: Array | None
) -> Run:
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

    def _begun(self, stepper: Stepper, run: Run | None, key: Array, first: Any) -> tuple[Run, Any]:
        """The state before the first step, and the structure of the optimizer's."""
        start, zero = stepper.land.start, jnp.uint32(0)
        fresh, point = self.optimizer.call("init", start), jax.tree.leaves(start)
        leaves, structure = jax.tree.flatten(fresh)
        recipe = Static((state_kinds(fresh), self.batch_size))
        if run is None:
            rest = Cursor(zero, zero), jnp.int32(0), stepper.reach, key, point
            return Run(point, leaves, *rest, recipe, None, None, None), structure
        require_same_optimizer(run, fresh)
        return moved_to(run, point, first == 0)._replace(key=key, recipe=recipe), structure

    def solve(self, problem: Problem, options: Options, state: Run | None) -> Solution:
        land: Landscape = problem.landscape(partial(moving, self.optimizer, self.steps))
        batch_size = self.batch_size if (self.batch_size or 0) < len(land.used) else None
        key = jax.random.key(0) if options.key is None else options.key
        shuffler = Shuffler(land.used, batch_size, key) if batch_size else None
        gain = land.used.sum().astype(land.unit.dtype) / (batch_size or 1)
        first: Any = 0
        last: Any = self.steps
        if options.first_step is not None and self._chunk(land) < self.steps:
            first = options.first_step
            last = jnp.minimum(first + self._chunk(land), self.steps)

        stepper = Stepper.of(land, self.optimizer, gain, None)
        as_point = partial(jax.tree.unflatten, jax.tree.structure(land.start))
        run, structure = self._begun(stepper, state, jax.random.key_data(key), first)
        stepper = stepper._replace(reach=run.reach)

        def reported(run: Run) -> list[Array]:
            point = self.optimizer.call(
                "evaluated", structure.unflatten(run.optimizer), as_point(run.point)
            )
            return jax.tree.leaves(stepper.landed(point, None))

        def judge(point: list[Array]) -> Array:
            return options.validation(
                problem.params(land.theta(as_point(lax.stop_gradient(point))))
            )

        def checked(index: Array, run: Run) -> Run:
            assert run.watch is not None and run.validation is not None
            value = judge(point := reported(run))
            watch = run.watch.after(point, value, run.count, options.patience)
            return run._replace(watch=watch, validation=run.validation.at[index].set(value))

        def step(index: Array, run: Run) -> Run:
            rows, cursor = shuffler.draw(run.cursor) if shuffler else (None, run.cursor)
            own = stepper.keyed(jax.random.fold_in(key, run.count)) if land.is_random else stepper
            point, optimizer, level = own.step(
                as_point(run.point), structure.unflatten(run.optimizer), rows
            )
            assert run.history is not None
            return run._replace(
                point=jax.tree.leaves(point),
                optimizer=jax.tree.leaves(optimizer),
                cursor=cursor,
                count=run.count + 1,
                history=run.history.at[index].set(lax.stop_gradient(land.unit * level)),
            )

        def watched_step(index: Array, run: Run) -> Run:
            """The validation rows are judged once an epoch."""

            def go_on() -> Run:
                ahead = step(index, run)
                is_due = ahead.cursor.epoch != run.cursor.epoch if shuffler else True
                return lax.cond(is_due, partial(checked, index), lambda same: same, ahead)

            assert run.watch is not None
            return lax.cond(run.watch.has_stopped, lambda: run, go_on)

        watches = options.validation is not None
        run = run._replace(watch=watched(run, judge if watches else None, options.patience))
        if run.history is None:
            blank = jnp.full(self.steps, jnp.nan, land.unit.dtype)
            run = run._replace(history=blank, validation=blank if watches else None)
        if self.steps:
            run = _stepped(watched_step if watches else step, first, last, run, options.halt)
        point = reported(run)
        if run.watch:
            point = select(judge(point) < run.watch.value, point, run.watch.best)
        end, final = run._replace(final=point), as_point(point)
        tol = options.tolerance(land.unit.dtype, 1e-3, 1e-3)
        params, objective, witness, error = problem.certify(land.theta(final), tol)
        params = land.reported(final, params)
        before = land.value(land.start, None, gain)
        before += land.prox(land.start, 0 * gain)[1] if land.prox else 0
        before *= land.unit
        status = jnp.where(error <= tol, Status.CONVERGED, Status.MAX_STEPS)
        grew = ~(objective <= before + jnp.abs(before)) & ~(error <= tol)
        status = jnp.where(grew, Status.DIVERGED, status).astype(jnp.int32)
        outcome = Outcome(end, lax.stop_gradient(error), end.count, status)
        return outcome.solution(params, objective, history=end.history, state=end, details=witness)
