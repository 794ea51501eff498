"""The outer loop of the solvers that improve a kernel machine's dual a working set at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.tracing import PyTree, in_any_fit, select
from jaxlin.problems.base import Problem
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Variables
from jaxlin.problems.kernel_matrix import Cache, Computed, Whole
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.solvers.base import Solver, better
from jaxlin.solvers.loop import iterate


class Work(NamedTuple):
    at: Variables
    carried: PyTree
    """What the method carries from one working set to the next."""
    cache: Cache | None


class Plan(NamedTuple):
    """How a method goes about one problem."""

    matrix: Whole | Computed
    begin: Callable[[Variables], PyTree]
    """The first `Work.carried`."""
    improve: Callable[[Work, Array], Work]
    """Solves one working set, at best to the given violation, and updates the residuals."""
    max_steps: int
    cache: Cache | None = None
    shrinks: bool = False


class _State(NamedTuple):
    work: Work
    estimate: Array
    objective: Array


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


class WorkingSets(Solver[DualProblem]):
    TOLERANCES: ClassVar = {"float32": 1e-3, "float64": 1e-3}

    def plan(self, problem: DualProblem, memory: int) -> Plan:
        raise NotImplementedError

    def refusal(self, problem: Problem) -> str | None:
        bounded = isinstance(problem, DualProblem) and problem.nugget is None
        return None if bounded else "a support vector machine"

    def solve(self, problem: DualProblem, options: Options, state: PyTree) -> Solution:
        plan, n = self.plan(problem, options.memory), len(problem.start)
        matrix, dtype = plan.matrix, problem.start.dtype
        stop = options.stop(dtype, **self.TOLERANCES, max_steps=plan.max_steps)
        diagonal, aim = matrix.diagonal(), stop.tol * problem.unit
        hard = jnp.isinf(problem.high).any()

        def described(work: Work, objective: Array) -> _State:
            # Nothing is gained by pushing the violation under its own rounding.
            lost = problem.rounding(work.at.beta, diagonal) > 4 * work.at.violation() + aim
            lost |= problem.is_unbounded(work.at, diagonal)
            estimate = problem.violation(work.at) / problem.unit
            return _State(work, jnp.where(lost, 0, estimate), objective)

        def step(state: _State) -> _State:
            before = state.work.at
            work = plan.improve(state.work, jnp.minimum(aim, before.violation()) / 2)
            at = work.at
            if plan.shrinks:
                # Rows that did not move may have stale residuals, so the objective goes by changes.
                fall = jnp.vdot(at.beta - before.beta, at.residual + before.residual) / 2
                rise = problem.non_smooth_value(at.beta) - problem.non_smooth_value(before.beta)
                plain = _shrunk(at), state.objective - fall + rise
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
            state = described(Work(at, state.work.carried, cache), problem.objective(at))
            return state, problem.optimality(at, diagonal)

        at, cache = recomputed(problem.warm_start(), plan.cache)
        at = select(stop.max_steps > 0, problem.stretched(at), at)
        start = described(Work(at, plan.begin(at), cache), problem.objective(at))
        outcome = iterate(start, step, prove, stop, patience=50, sharpening=0.7)
        at = outcome.state.work.at
        status = jnp.where(problem.is_unbounded(at, diagonal), Status.INSEPARABLE, outcome.status)
        solution = problem.solution(outcome._replace(status=status), at)
        return solution._replace(
            ill_conditioned=(outcome.error <= stop.tol) & (at.violation() > aim)
        )

    def sharpened(self, problem: DualProblem, options: Options, solution: Solution) -> Solution:
        warm = dataclasses.replace(problem, start=solution.state)
        return better(solution, self.solve(warm, options.tightened(solution, 1e-5, 1e-7), None))
