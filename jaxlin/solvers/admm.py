"""A kernel machine's dual in few, large steps, for a device where each turn of a loop is dear."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.precision import inner_precision
from jaxlin._jax.tracing import in_any_fit, masked, ratio
from jaxlin.data.products import matmul
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Variables, project
from jaxlin.problems.kernel_matrix import Computed, Whole
from jaxlin.solvers.smo import small_sets
from jaxlin.solvers.splitting import Rho, admm_round
from jaxlin.solvers.working_sets import Plan, Work, WorkingSets

_LEAST_SET, _MOST_SET = 2048, 4096
_BLOCK_COPIES, _INDEFINITE = 6, 0.02


class _Carried(NamedTuple):
    penalty: Rho
    rounds: Array


def _set_size(rows: int) -> int:
    return min(max(rows // 4, _LEAST_SET), _MOST_SET, rows)


def block_entries(rows: int) -> int:
    """The room for a working set of full size, in a budget that is rounded to a power of two."""
    return 4 * _BLOCK_COPIES * _set_size(rows) ** 2


def _luck(n: int, rounds: Array) -> Array:
    """The inverses of exponential numbers, from a fixed sequence so that a fit needs no key."""
    return 1 / jax.random.exponential(jax.random.key(rounds), (n,), jnp.float32)


def _drawn(at: Variables, level: Array, size: int, rounds: Array) -> Array:
    """Rows with chances in proportion to their violation: the worst lie too close together."""
    rising, falling = at.pressures()
    violation = jnp.maximum(rising - level, level - falling)
    violation = ratio(violation, violation.max()).astype(jnp.float32)
    # Free rows are what lets the others move, so they count even where they are in balance.
    urgency = violation + masked(at.free, violation.mean(where=violation > 0))
    priority = jnp.where(urgency > 0, urgency * _luck(len(urgency), rounds), urgency)
    worst_pair = jnp.stack([rising.argmax(), falling.argmin()])
    return lax.top_k(jnp.nan_to_num(priority).at[worst_pair].set(jnp.inf), size)[1]


def _round(
    K: Array, part: Variables, level: Array, total: Array, penalty: Rho
) -> tuple[Array, Rho]:
    """New coefficients for a working set, which add up to `total`."""
    old, low, high, downhill = part.beta, part.low, part.high, part.residual - level
    tube, movable = 0 * old if part.epsilon is None else part.epsilon, low < high
    rising, falling = part.pressures()
    unbalanced = jnp.maximum(rising - level, 0) + jnp.minimum(falling - level, 0)
    curvature = abs(jnp.diagonal(K)).mean(where=movable)
    rho = penalty.each(part.free, ~part.free & (unbalanced == 0))
    rho *= jnp.where(curvature > 0, curvature, 1)

    def prox(move: Array) -> Array:
        shrunk = move - jnp.clip(old + move, -tube / rho, tube / rho)
        return jnp.clip(shrunk, low - old, high - old)

    block, slope = masked(movable[:, None] & movable[None], K), masked(movable, downhill)
    found = admm_round(block, slope, prox, masked(movable, slope - unbalanced), rho, summed=movable)
    # The sum is made exact by the coefficients that are free, or press least on their bounds.
    pressed = old + found.move + found.multipliers / rho.min()
    new = project(pressed, low, high, total, None if part.epsilon is None else tube / rho.min())
    gain = jnp.vdot(downhill, new - old) - jnp.vdot(tube, abs(new) - abs(old))
    curvature = jnp.vdot(new - old, matmul(K, new - old))
    whole = 2 * gain > curvature
    new = jnp.where(whole, new, old + jnp.clip(ratio(gain, abs(curvature)), 0, 1) * (new - old))
    return new, penalty.updated(found, ~whole)


def _improve(
    problem: DualProblem, matrix: Whole | Computed, size: int, work: Work, floor: Array
) -> Work:
    at, (penalty, rounds), n = work.at, work.carried, len(work.at.beta)
    level = at.intercept()
    rows = jnp.arange(n) if n <= size else _drawn(at, level, size, rounds)
    part: Variables = jax.tree.map(lambda array: array[rows], at)
    K = matrix.entries if n <= size and isinstance(matrix, Whole) else matrix.block(rows)
    drift = at.beta.sum() - problem.goal
    new, penalty = _round(K, part, level, part.beta.sum() - drift, penalty)
    if not problem.is_convex:
        # The penalty that makes up for negative curvature would leave ADMM crawling.
        crawls, aim = penalty.floor > _INDEFINITE, jnp.maximum(part.violation() / 10, floor)
        by_pairs = lax.cond(in_any_fit(crawls), lambda: small_sets(K, part, aim), lambda: new)
        new = jnp.where(crawls, by_pairs, new)
    with inner_precision(K.dtype):
        change = matrix.combine(rows, new - part.beta, None)[0]
    at = at._replace(beta=at.beta.at[rows].set(new), residual=at.residual - change)
    return Work(at, _Carried(penalty, rounds + 1), None)


class admm(WorkingSets):
    """ADMM on working sets of thousands of rows, for the dual of a kernel machine.

    It is the default on a GPU or TPU. Each step factorises one block of the kernel matrix, and then
    takes a fixed number of matrix-vector products. The tolerance is that of `smo`, whose steps it
    takes on a kernel that turns out to be indefinite.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
        >>> jl.fit(jl.linear_svm(C=10), X, y, solver=jl.solvers.admm()).params.w.round(2)
        array([2.])
    """

    def plan(self, problem: DualProblem, memory: int) -> Plan:
        n, dtype = len(problem.start), problem.start.dtype
        size = min(_set_size(n), int((memory / 2 / _BLOCK_COPIES / dtype.itemsize) ** 0.5))
        matrix, first = problem.matrix.whole_if_it_fits(), Rho.first(size, dtype)
        improve, max_steps = partial(_improve, problem, matrix, size), 500 + 500 * n // size
        return Plan(matrix, lambda _: _Carried(first, jnp.int32(0)), improve, max_steps)
