"""Accelerated gradient ascent on the dual of a piecewise-linear loss with an L2 penalty.

Each piece of each row has a multiplier in [0, 1], and the weights are the rows' sum under those.
A step is two products with `X` and no matrix is formed, so it suits wide and sparse data. It is
FISTA (Beck and Teboulle 2009), restarted as in O'Donoghue and Candes (2015).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree, masked, ratio, select
from jaxlin.linalg.roots import falling_root
from jaxlin.problems.base import Problem
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.pieces import Multipliers, Pieces, Support
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import Solver, better
from jaxlin.solvers.loop import iterate


class _Point(NamedTuple):
    active: Array
    scores: Array
    """Of the weights that `active` gives, with no intercept."""


class _State(NamedTuple):
    now: _Point
    before: _Point
    intercept: Array
    age: Array
    """Steps since the momentum was last dropped."""
    stiffness: Array
    """The dual's curvature along the recent steps, in units of its diagonal."""
    estimate: Array
    objective: Array


def _balancing(free: Array, rate: Array, force: Array, guess: Array) -> Array:
    """The `b` at which `sum(force * clip(free - rate * b, 0, 1))` is 0."""

    def excess(b: Array) -> tuple[Array, Array, Array]:
        moved = free - rate * b
        pulls, fall = force * moved.clip(0, 1), masked((moved > 0) & (moved < 1), force * rate)
        return pulls.sum(), fall.sum(), 2 * abs(pulls).sum()

    reach = jnp.where(rate != 0, (abs(free) + 1) / abs(rate), 0).max()
    return falling_root(excess, guess.clip(-reach, reach), reach)


class dual_gradient(Solver[LinearProblem]):
    """A first-order method for a piecewise-linear loss with an L2 penalty, on many features.

    The default tolerance, on the relative duality gap, is 1e-4 in float32 and 1e-5 in float64,
    within 20,000 steps.

    Example:
        >>> X, y, solver = [[0], [1], [2], [3]], [0, 0, 1, 1], jl.solvers.dual_gradient()
        >>> jl.fit(jl.linear_svm(C=10), X, y, solver=solver).params.w.round(2)
        array([2.])
    """

    def refusal(self, problem: Problem) -> str | None:
        if not isinstance(problem, LinearProblem) or not problem.piecewise:
            return "a piecewise-linear loss"
        is_ridge = problem.terms and problem.is_ridge and not problem.non_smooth
        suits = is_ridge and problem.start.ndim == 1
        return None if suits else "an L2 penalty and one score a row"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        design, mass = problem.design, problem.mass
        stop = options.stop(mass.dtype, float32=1e-4, float64=1e-5, max_steps=20_000)
        pieces = Pieces(problem)
        offset, slope = pieces.offset, pieces.slope
        force, ridge = mass[None] * slope, problem.penalty_diagonal(problem.start)
        ease = jnp.where(ridge > 0, 1 / ridge, 0)
        unheld = design.weights(ridge == 0).any()
        lengths = design.matvec(ease, jnp.square)
        lengths = jnp.maximum(lengths, jnp.vdot(mass, lengths) / mass.sum() / 100)
        diagonal = force * slope * jnp.where(lengths > 0, lengths, 1)[None]
        reach = jnp.where(diagonal > 0, 1 / diagonal, 0)

        def weights(active: Array) -> Array:
            return ease * problem.rmatvec((force * active).sum(0))

        def shortfall(at: _Point, intercept: Array) -> Array:
            return offset - slope * (at.scores + intercept)[None]

        def gap_at(at: _Point, intercept: Array) -> Array:
            """The duality gap, relative to the primal objective."""
            short = shortfall(at, intercept)
            unpaid = pieces.total(jnp.where(short > 0, 1 - at.active, -at.active) * short)
            penalty = jnp.vdot((force * at.active).sum(0), at.scores) / 2
            return ratio(unpaid, pieces.capped_loss(at.scores + intercept) + penalty)

        def step(state: _State) -> _State:
            carry = 1 - 3 / (state.age + 3).astype(mass.dtype)
            ahead = _Point(*(a + carry * (a - b) for a, b in zip(*state[:2], strict=True)))
            rate, b = reach / state.stiffness, state.intercept
            free = ahead.active + rate * shortfall(ahead, 0 * b)
            b = _balancing(free, rate * slope, force, b) if design.intercept else b
            active = (free - rate * slope * b).clip(0, 1)
            now, move = _Point(active, problem.matvec(weights(active))), active - ahead.active
            metric = mass[None] * diagonal * move
            bent = ratio(
                jnp.vdot((force * move).sum(0), now.scores - ahead.scores), (metric * move).sum()
            )
            uphill = (metric * (active - state.now.active)).sum() >= 0
            gap = gap_at(now, b)
            norm = jnp.vdot((force * active).sum(0), now.scores)
            dual = norm / 2 - pieces.total(active * pieces.tamed)
            eased = jnp.maximum(0.9 * state.stiffness, bent)
            taken = _State(now, state.now, b, masked(uphill, state.age + 1), eased, gap, dual)
            return select(bent > 1.3 * state.stiffness, state._replace(stiffness=1.2 * bent), taken)

        def prove(state: _State) -> tuple[_State, Array]:
            # Scores are computed afresh in each step. A weight with no penalty has no dual.
            return state, jnp.where(unheld, jnp.inf, abs(gap_at(state.now, state.intercept)))

        origin = _Point(jnp.zeros_like(offset), jnp.zeros_like(mass))
        zero = jnp.zeros_like(stop.tol)
        if state is not None:
            origin = _Point(state.active, problem.matvec(weights(state.active)))
        start = _State(origin, origin, zero, jnp.int32(0), zero + 1, zero + jnp.inf, zero)
        outcome = iterate(start, step, prove, stop, patience=200)
        active, theta = outcome.state.now.active, weights(outcome.state.now.active)
        theta = theta.at[-1].set(outcome.state.intercept) if design.intercept else theta
        theta, scores = pieces.centred(theta)
        params, on_kink = problem.params(theta), (active > 0) & (active < 1)
        support = Support(active, on_kink, 0 * reach) if options.differentiable else None
        objective, short = problem.value(theta, scores), pieces.shortfall(scores)
        return outcome.solution(
            params, objective, state=support, details=Multipliers(active, short)
        )

    def sharpened(self, problem: LinearProblem, options: Options, solution: Solution) -> Solution:
        tighter = options.tightened(solution, 1e-6, 1e-10)
        return better(solution, self.solve(problem, tighter, solution.state))
