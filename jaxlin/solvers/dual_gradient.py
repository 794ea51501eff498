"""Accelerated gradient ascent on the dual of a piecewise-linear loss with an L2 penalty.

Each piece of each row has a multiplier in [0, 1], and the weights are the rows' sum under those.
A step is two products with `X` and no matrix is formed, so it suits wide and sparse data. It is
FISTA (Beck and Teboulle 2009), restarted as in O'Donoghue and Candes (2015).
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import PyTree, masked, ratio, select
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.pieces import Multipliers, Pieces, Support
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import Solver, better
from jaxlin.solvers.loop import iterate

_MOST_SHIFTS = 60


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
    """The `b` at which `sum(force * clip(free - rate * b, 0, 1))` is 0, by guarded Newton steps."""

    def narrow(carry: Any) -> Any:
        below, above, b, _, count = carry
        moved = free - rate * b
        pulls = force * moved.clip(0, 1)
        excess, slope = pulls.sum(), jnp.where((moved > 0) & (moved < 1), force * rate, 0).sum()
        done = abs(excess) <= 16 * jnp.finfo(b.dtype).eps * abs(pulls).sum()
        below, above = jnp.where(excess > 0, b, below), jnp.where(excess > 0, above, b)
        newton = b + excess / slope
        better = jnp.where((newton > below) & (newton < above), newton, (below + above) / 2)
        done |= (newton == b) | (better == b)
        return below, above, jnp.where(done, b, better), done, count + 1

    reach = jnp.where(rate != 0, (abs(free) + 1) / abs(rate), 0).max()
    start = -reach, reach, guess.clip(-reach, reach), jnp.array(False), jnp.int32(0)
    return lax.while_loop(lambda c: ~c[3] & (c[4] < _MOST_SHIFTS), narrow, start)[2]


class dual_gradient(Solver):
    """A first-order method for a piecewise-linear loss with an L2 penalty, on many features.

    The default tolerance, on the relative duality gap, is 1e-4 in float32 and 1e-5 in float64,
    within 20,000 steps.
    """

    def refusal(self, problem: Any) -> str | None:
        if not isinstance(problem, LinearProblem) or not problem.piecewise:
            return "a piecewise-linear loss"
        suits = (
            problem.terms
            and problem.is_ridge
            and not problem.non_smooth
            and problem.start.ndim == 1
        )
        return None if suits else "an L2 penalty and one score a row"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        design, mass = problem.design, problem.mass
        tol = options.tolerance(mass.dtype, 1e-4, 1e-5)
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
            dual = jnp.vdot((force * active).sum(0), now.scores) / 2 - pieces.total(
                active * pieces.tamed
            )
            eased = jnp.maximum(0.9 * state.stiffness, bent)
            taken = _State(now, state.now, b, masked(uphill, state.age + 1), eased, gap, dual)
            return select(bent > 1.3 * state.stiffness, state._replace(stiffness=1.2 * bent), taken)

        def prove(state: _State) -> tuple[_State, Array]:
            # Scores are computed afresh in each step. A weight with no penalty has no dual.
            return state, jnp.where(unheld, jnp.inf, abs(gap_at(state.now, state.intercept)))

        origin, zero = _Point(jnp.zeros_like(offset), jnp.zeros_like(mass)), jnp.zeros_like(tol)
        if state is not None:
            origin = _Point(state.active, problem.matvec(weights(state.active)))
        end, error, steps, status = iterate(
            _State(origin, origin, zero, jnp.int32(0), zero + 1, zero + jnp.inf, zero),
            step,
            prove,
            tol=tol,
            max_steps=options.step_limit(20_000),
            halt=options.halt,
            patience=200,
        )
        active, theta = end.now.active, weights(end.now.active)
        theta = theta.at[-1].set(end.intercept) if design.intercept else theta
        theta, scores = pieces.centred(theta)
        params, on_kink = problem.params(theta), (active > 0) & (active < 1)
        support = Support(active, on_kink, 0 * reach) if options.differentiable else None
        witness, ill_conditioned = Multipliers(active, pieces.shortfall(scores)), jnp.array(False)
        objective = problem.value(theta, scores)
        return Solution(
            params, objective, error, steps, status, ill_conditioned, None, support, witness
        )

    def sharpened(self, problem: LinearProblem, options: Options, solution: Solution) -> Solution:
        tighter = options.tightened(solution, 1e-6, 1e-10)
        return better(solution, self.solve(problem, tighter, solution.state))
