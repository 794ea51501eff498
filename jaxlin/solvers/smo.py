"""Sequential minimal optimisation on nested working sets.

A large working set turns kernel evaluations into matrix products. Its block is solved by small
working sets, and those by pair steps, whose arrays are short enough to stay in the L1 cache.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Variables
from jaxlin.problems.kernel_matrix import Computed, Whole
from jaxlin.solvers.working_sets import Plan, Work, WorkingSets

SMALL_SET, LARGE_SET = 64, 1024
_REDUCTION = 0.1
"""A working set is solved until its violation has fallen to this share."""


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


def worst_rows(at: Variables, taken: Array, count: int) -> Array:
    """The rows most pressed to rise and most pressed to fall, other than those taken."""
    chosen = [taken]
    rising, falling = at.pressures()
    for pressure in (rising, -falling):
        # XLA has a fast top_k for float32 only, in which small differences must stay visible.
        pressure = (pressure - pressure.max()).astype(jnp.float32)
        pressure = jnp.fmax(pressure, jnp.finfo(jnp.float32).min)
        chosen.append(lax.top_k(pressure.at[jnp.concatenate(chosen)].set(-jnp.inf), count // 2)[1])
    return jnp.concatenate(chosen[1:])


def _first_kept(size: int, at: Variables) -> Array:
    none = jnp.zeros(0, jnp.int32)
    return none if len(at.beta) <= size else worst_rows(at, none, size // 2)


def solved_set(K: Array, at: Variables, floor: Array, size: int = SMALL_SET) -> Array:
    """The coefficients of a working set of at most `size` rows, whose block is `K`."""
    aim = jnp.maximum(_REDUCTION * at.violation(), floor)
    return (_pair_steps if size <= SMALL_SET else small_sets)(K, at, aim)


def _improve(matrix: Whole | Computed, size: int, work: Work, floor: Array) -> Work:
    """The newer half of each working set stays for the next (Wen and others 2018)."""
    at, kept, n = work.at, work.carried, len(work.at.beta)
    fresh = kept if n <= size else worst_rows(at, kept, size // 2)
    rows = jnp.arange(n) if n <= size else jnp.concatenate([kept, fresh])
    part: Variables = jax.tree.map(lambda array: array[rows], at)
    beta = solved_set(matrix.block(rows), part, floor, size)
    change, cache = matrix.combine(rows, beta - part.beta, work.cache, at.low < at.high)
    return Work(
        at._replace(beta=at.beta.at[rows].set(beta), residual=at.residual - change), fresh, cache
    )


def small_sets(K: Array, at: Variables, aim: Array) -> Array:
    """The coefficients of a dense block, improved until their violation is `aim`."""

    def unfinished(carry: tuple[Work, Array]) -> Array:
        return (carry[0].at.violation() > aim) & (carry[1] < len(K) // 4)

    def step(carry: tuple[Work, Array]) -> tuple[Work, Array]:
        return _improve(Whole(K), SMALL_SET, carry[0], aim / 2), carry[1] + 1

    start = Work(at, _first_kept(SMALL_SET, at), None)
    return lax.while_loop(unfinished, step, (start, jnp.int32(0)))[0].at.beta


class smo(WorkingSets):
    """Working-set SMO for the dual of a kernel machine.

    The default tolerance is LIBSVM's: a KKT violation of 1e-3, which for regression is relative
    to the spread of `y`.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
        >>> jl.fit(jl.linear_svm(C=10), X, y, solver=jl.solvers.smo()).params.w.round(2)
        array([2.])
    """

    def plan(self, problem: DualProblem, memory: int) -> Plan:
        matrix, n = problem.matrix, len(problem.start)
        # Blocks of a whole matrix cost more than the rows that pass a change on.
        size = LARGE_SET // 2 if isinstance(matrix, Whole) else LARGE_SET
        while size > SMALL_SET and 4 * size**2 * problem.start.dtype.itemsize > memory:
            size //= 2
        if n <= 2 * size:
            size, matrix = SMALL_SET, matrix.whole_if_it_fits()
        cache = matrix.new_cache()
        shrinks = size > SMALL_SET and isinstance(matrix, Computed) and cache is None
        begin, improve = partial(_first_kept, size), partial(_improve, matrix, size)
        return Plan(matrix, begin, improve, 2000 + 1000 * n // size, cache, shrinks)
