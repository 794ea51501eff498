"""Sequential minimal optimisation on nested working sets.

A large working set turns kernel evaluations into matrix products. Its block is solved by small
working sets, and those by pair steps, whose arrays are short enough to stay in the L1 cache.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._base.pytree import PyTree, in_any_fit, select
from jaxlin.solvers.base import Options, Solution, Solver, Status, better
from jaxlin.solvers.dual_problem import DualProblem
from jaxlin.solvers.dual_variables import Variables
from jaxlin.solvers.kernel_matrix import Computed, Whole
from jaxlin.solvers.loop import iterate

SMALL_SET, LARGE_SET = 64, 1024
_REDUCTION = 0.1
"""A working set is solved until its violation has fallen to this share."""


class _Work(NamedTuple):
    at: Variables
    kept: Array
    """The newer half of the last working set, which stays for the next (Wen and others 2018)."""
    cache: Any


class _State(NamedTuple):
    work: _Work
    estimate: Array
    objective: Array


def _pair_steps(K: Array, at: Variables, aim: Array) -> Array:
    """Second-order pair selection (Fan, Chen and Lin 2005) on a dense block."""
    diagonal = jnp.diagonal(K)
    flattest = jnp.finfo(K.dtype).eps * jnp.abs(diagonal) + jnp.finfo(K.dtype).tiny ** 0.5
    curvature = jnp.maximum(diagonal[:, None] + diagonal[None, :] - 2 * K, flattest[:, None])
    index = jnp.arange(len(K), dtype=jnp.int32)

    def step(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        beta, residual, _, count = carry
        now = at._replace(beta=beta, residual=residual)
        (rising, falling), (low, high) = now.pressures(), now.limits()
        i = lax.argmax(rising, 0, jnp.int32)
        gain = jnp.maximum(rising[i] - falling, 0)
        j = lax.argmax(gain * gain / curvature[i], 0, jnp.int32)
        room_up, room_down = high[i] - beta[i], beta[j] - low[j]
        length = jnp.minimum(gain[j] / curvature[i, j], jnp.minimum(room_up, room_down))
        up = jnp.where(length == room_up, high[i], beta[i] + length)
        down = jnp.where(length == room_down, low[j], beta[j] - length)
        beta = jnp.where(index == i, up, jnp.where(index == j, down, beta))
        return beta, residual - length * (K[i] - K[j]), gain.max(), count + 1

    start = at.beta, at.residual, jnp.full_like(aim, jnp.inf), jnp.int32(0)
    beta = lax.while_loop(lambda c: (c[2] > aim) & (c[3] < 20 * len(K)), step, start)[0]
    return jnp.clip(beta, at.low, at.high)


def _worst(at: Variables, taken: Array, count: int) -> Array:
    """The rows most pressed to rise and most pressed to fall, other than those taken."""
    chosen = [taken]
    rising, falling = at.pressures()
    for pressure in (rising, -falling):
        # XLA has a fast top_k for float32 only, in which small differences must stay visible.
        pressure = (pressure - pressure.max()).astype(jnp.float32)
        pressure = jnp.fmax(pressure, jnp.finfo(jnp.float32).min)
        chosen.append(lax.top_k(pressure.at[jnp.concatenate(chosen)].set(-jnp.inf), count // 2)[1])
    return jnp.concatenate(chosen[1:])


def _shrunk(at: Variables) -> Variables:
    """Closes the box of rows that press on their bound by a clear share of the violation.

    Their residuals are not kept up until the next proof opens it again (Joachims 1999).
    """
    rising, falling = at.pressures()
    spare = at.violation() / 4
    settled = (rising < falling.min() - spare) & (falling > rising.max() + spare)
    return at._replace(
        low=jnp.where(settled, at.beta, at.low), high=jnp.where(settled, at.beta, at.high)
    )


def _begin(at: Variables, size: int, cache: Any) -> _Work:
    none = jnp.zeros(0, jnp.int32)
    return _Work(at, none if len(at.beta) <= size else _worst(at, none, size // 2), cache)


def _improve(matrix: Whole | Computed, work: _Work, size: int, floor: Array) -> _Work:
    """Solves one working set, and passes the change on to every residual."""
    at, n = work.at, len(work.at.beta)
    fresh = work.kept if n <= size else _worst(at, work.kept, size // 2)
    rows = jnp.arange(n) if n <= size else jnp.concatenate([work.kept, fresh])
    part: Variables = jax.tree.map(lambda array: array[rows], at)
    aim = jnp.maximum(_REDUCTION * part.violation(), floor)
    solve = _pair_steps if size <= SMALL_SET else _small_sets
    beta = solve(matrix.block(rows), part, aim)
    change, cache = matrix.combine(rows, beta - part.beta, work.cache, at.low < at.high)
    return _Work(
        at._replace(beta=at.beta.at[rows].set(beta), residual=at.residual - change), fresh, cache
    )


def _small_sets(K: Array, at: Variables, aim: Array) -> Array:
    def unfinished(carry: tuple[_Work, Array]) -> Array:
        return (carry[0].at.violation() > aim) & (carry[1] < len(K) // 4)

    def step(carry: tuple[_Work, Array]) -> tuple[_Work, Array]:
        return _improve(Whole(K), carry[0], SMALL_SET, aim / 2), carry[1] + 1

    return lax.while_loop(unfinished, step, (_begin(at, SMALL_SET, None), jnp.int32(0)))[0].at.beta


class smo(Solver):
    """Working-set SMO for the dual of a kernel machine.

    The default tolerance is LIBSVM's: a KKT violation of 1e-3, which for regression is relative
    to the spread of `y`.
    """

    def refusal(self, problem: Any) -> str | None:
        bounded = isinstance(problem, DualProblem) and problem.nugget is None
        return None if bounded else "a support vector machine"

    def solve(self, problem: DualProblem, options: Options, state: PyTree) -> Solution:
        matrix, n, dtype = problem.matrix, len(problem.start), problem.start.dtype
        tol = options.tolerance(dtype, 1e-3, 1e-3)
        # Blocks of a whole matrix cost more than the rows that pass a change on.
        size = LARGE_SET // 2 if isinstance(matrix, Whole) else LARGE_SET
        while size > SMALL_SET and 4 * size**2 * dtype.itemsize > options.memory:
            size //= 2
        if n <= 2 * size:
            size, matrix = SMALL_SET, matrix.whole_if_it_fits()
        diagonal, cache, aim = matrix.diagonal(), matrix.new_cache(), tol * problem.unit
        shrinks = size > SMALL_SET and isinstance(matrix, Computed) and cache is None
        hard = jnp.isinf(problem.high).any()

        def described(work: _Work, objective: Array) -> _State:
            # Nothing is gained by pushing the violation under its own rounding.
            lost = problem.rounding(work.at.beta, diagonal) > 4 * work.at.violation() + aim
            lost |= problem.is_unbounded(work.at, diagonal)
            return _State(work, jnp.where(lost, 0, work.at.violation() / problem.unit), objective)

        def step(state: _State) -> _State:
            before = state.work.at
            work = _improve(matrix, state.work, size, jnp.minimum(aim, before.violation()) / 2)
            at = work.at
            if shrinks:
                # Rows that did not move may have stale residuals, so the objective goes by changes.
                fall = jnp.vdot(at.beta - before.beta, at.residual + before.residual) / 2
                objective = (
                    state.objective - fall + problem.rough(at.beta) - problem.rough(before.beta)
                )
                plain = _shrunk(at), objective
            else:
                plain = at, problem.objective(at)

            def grown() -> tuple[Variables, Array]:
                stretched = problem.stretched(at)
                return select(hard, (stretched, problem.objective(stretched)), plain)

            at, objective = lax.cond(in_any_fit(hard), grown, lambda: plain)
            return described(work._replace(at=at), objective)

        def recomputed(beta: Array, cache: Any) -> tuple[Variables, Any]:
            # In rows sorted by class, the running sums would grow until float32 lost the result.
            mixed = np.argsort(np.arange(n) * 0.6180339887498949 % 1).astype(np.int32)
            product, cache = matrix.combine(jnp.asarray(mixed), beta[mixed], cache)
            return problem.variables(beta, product), cache

        def prove(state: _State) -> tuple[_State, Array]:
            at, cache = recomputed(state.work.at.beta, state.work.cache)
            state = described(_Work(at, state.work.kept, cache), problem.objective(at))
            return state, problem.optimality(at, diagonal)

        limit = options.step_limit(2000 + 1000 * n // size)
        at, cache = recomputed(problem.warm_start(), cache)
        at = select(limit > 0, problem.stretched(at), at)
        end, error, steps, status = iterate(
            described(_begin(at, size, cache), problem.objective(at)),
            step,
            prove,
            tol=tol,
            max_steps=limit,
            halt=options.halt,
            patience=50,
            sharpening=0.7,
        )
        at = end.work.at
        status = jnp.where(problem.is_unbounded(at, diagonal), Status.INSEPARABLE, status)
        params, objective, witness = problem.outputs(at)
        return Solution(
            params, objective, error, steps, status, jnp.array(False), None, at.beta, witness
        )

    def sharpened(self, problem: DualProblem, options: Options, solution: Solution) -> Solution:
        warm = dataclasses.replace(problem, start=solution.state)
        return better(solution, self.solve(warm, options.tightened(solution, 1e-5, 1e-7), None))
