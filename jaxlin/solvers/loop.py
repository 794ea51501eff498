"""The stopping loop of the exact solvers."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxlin.problems.base import Outcome
from jaxlin.problems.solution import Status, Stop

_MOST_FAILED_PROOFS = 8
_FIRST_RESTART = 8


def is_halted(flags: Array, step: Array) -> Array:
    """Each step reads another flag, or XLA would move the read out of the loop."""
    return flags[step % len(flags)] != 0


class LoopState(Protocol):
    @property
    def estimate(self) -> Array:
        """A cheap guess at the error."""

    @property
    def objective(self) -> Array: ...


class _Progress(NamedTuple):
    steps: Array
    best_estimate: Array
    best_objective: Array
    idle: Array


class _Round[S](NamedTuple):
    state: S
    progress: _Progress
    error: Array
    aim: Array
    failed_proofs: Array


def iterate[S: LoopState](
    state: S,
    step: Callable[[S], S],
    prove: Callable[[S], tuple[S, Array]],
    stop: Stop,
    *,
    patience: int,
    restart: Callable[[S], S] | None = None,
    sharpening: float = 1e-2,
    while_loop: Callable[..., Any] = lax.while_loop,
) -> Outcome[S]:
    """Steps until the state's cheap `estimate` of its error is small, and then checks it.

    Args:
        state: the first: any pytree with an `estimate` and an `objective`.
        step: gives the next state.
        prove: recomputes the state from its parameters, and gives it with the true error.
        stop: from `options.stop`.
        patience: the solver has stalled once so many steps have improved neither the estimate nor
            the `objective`, which covers NaN.
        restart: runs first, and then after ever longer runs of steps.
        sharpening: after a failed proof, the estimate to reach is at least this share of the last.
        while_loop: drives the loop. A stream, whose steps read batches, gives one of the host's.

    Returns:
        The last state, with its error, the number of steps and a status.

    Example:
        >>> from collections import namedtuple
        >>> State = namedtuple("State", "estimate objective")
        >>> stop = jl.solvers.Options().stop("float32", float32=0.1, float64=0.1, max_steps=9)
        >>> halve = lambda state: State(state.estimate / 2, state.objective / 2)
        >>> prove = lambda state: (state, state.estimate)
        >>> print(jl.solvers.iterate(State(*jnp.ones(2)), halve, prove, stop, patience=2).steps)
        4
    """
    (tol, max_steps, halt), eps = stop, jnp.finfo(stop.tol.dtype).eps

    def can_go_on(progress: _Progress) -> Array:
        hopeful = (progress.steps < max_steps) & (progress.idle < patience)
        return hopeful if halt is None else hopeful & ~is_halted(halt, progress.steps)

    def advance(carry: tuple[S, _Progress]) -> tuple[S, _Progress]:
        state, (steps, estimate, objective, idle) = step(carry[0]), carry[1]
        sharper = state.estimate < 0.9 * estimate
        lower = state.objective + 4 * eps * jnp.abs(state.objective) < objective
        estimate = jnp.where(sharper, state.estimate, estimate)
        objective = jnp.where(lower, state.objective, objective)
        return state, _Progress(
            steps + 1, estimate, objective, jnp.where(sharper | lower, 0, idle + 1)
        )

    def run_round(now: _Round[S]) -> _Round[S]:
        first = now.progress.steps
        last = max_steps if restart is None else 3 * first + _FIRST_RESTART

        def more(carry: tuple[S, _Progress]) -> Array:
            state, progress = carry
            short = ~(state.estimate <= now.aim) | (progress.steps == first)
            return short & (progress.steps < last) & can_go_on(progress)

        state = now.state if restart is None else restart(now.state)
        state, progress = while_loop(more, advance, (state, now.progress))
        estimate = state.estimate
        state, error = prove(state)
        misled = (estimate <= now.aim) & ~(error <= tol)
        # A step that went far past its aim must not set the next one down among rounding errors.
        reached = jnp.where(estimate > 0, jnp.maximum(estimate, sharpening * now.aim), 0)
        aim = jnp.where(misled, reached * jnp.fmax(tol / error / 2, sharpening), now.aim)
        progress = progress._replace(idle=jnp.where(misled & (aim == 0), patience, progress.idle))
        # A round cut short for a restart goes on even if the proof holds: the estimate sees more.
        cut_short = ~(estimate <= now.aim) & can_go_on(progress)
        error = jnp.where(cut_short, jnp.inf, error)
        return _Round(state, progress, error, aim, now.failed_proofs + jnp.int32(misled))

    def unproven(now: _Round[S]) -> Array:
        hopeful = can_go_on(now.progress) & (now.failed_proofs < _MOST_FAILED_PROOFS)
        return (now.error == -1) | (~(now.error <= tol) & hopeful)

    zero, inf = jnp.int32(0), jnp.full_like(tol, jnp.inf)
    aim = 0.8 * tol  # Leaves room for the drift that a proof uncovers.
    start = _Round(state, _Progress(zero, inf, inf, zero), jnp.full_like(tol, -1), aim, zero)
    end = while_loop(unproven, run_round, start)
    steps = end.progress.steps
    failure = jnp.where(steps >= max_steps, Status.MAX_STEPS, Status.STALLED)
    status = jnp.where(end.error <= tol, Status.CONVERGED, failure).astype(jnp.int32)
    return Outcome(end.state, end.error, steps, status)
