"""A primal-dual interior point method for piecewise-linear losses (Mehrotra 1992).

Each piece of each row, `max(0, offset - slope * score)`, has a `loss` that bounds it from above, a
`slack = loss - (offset - slope * score)`, and multipliers `active + idle = 1`. At the optimum
`active * slack = idle * loss = 0`. A row's mass weights its products as a whole, so weight k
takes the very steps of k copies. Eliminating the rows leaves one system in the weights a step.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import PyTree, ratio, select
from jaxlin.linalg.cholesky import factorise, is_lost
from jaxlin.problems.base import Problem
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.pieces import Multipliers, Pieces, Support
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import Solver
from jaxlin.solvers.loop import iterate

_MOST_SHARPENING_STEPS, _SHARP_GAP = 30, 1e-14
_FAR = 1000
"""A piece that starts this many typical shortfalls from its kink starts with its side decided."""


class _Iterate(NamedTuple):
    theta: Array
    scores: Array
    active: Array
    idle: Array
    slack: Array
    loss: Array

    @property
    def give(self) -> Array:
        """How far a piece's shortfall moves for each unit of its multiplier."""
        return self.slack / self.active + self.loss / self.idle


class _State(NamedTuple):
    now: _Iterate
    estimate: Array
    objective: Array
    """With the losses of outliers capped."""
    best: Array
    """The `theta` of that objective: in float32 the last steps can make things worse."""
    infeasibility: Array
    first_pivot: Array
    least_give: Array
    last_give: Array
    left: Array


class Barrier:
    def __init__(self, problem: LinearProblem, tol: Array) -> None:
        self.problem, self.pieces, self.tol = problem, Pieces(problem), tol

    def gap(self, at: _Iterate) -> Array:
        return self.pieces.total(at.active * at.slack + at.idle * at.loss)

    def objective(self, at: _Iterate) -> Array:
        return self.pieces.capped_loss(at.scores) + self.problem.penalty(at.theta)

    def worth(self, at: _Iterate, objective: Array) -> Array:
        """What the gap is relative to."""
        if self.problem.terms:
            return objective
        # Without a penalty the loss can reach 0, and then only to the rounding of its terms.
        return objective + 8 * self.problem.eps / self.tol * self.pieces.size

    def start(self) -> _State:
        theta, pieces = self.problem.start, self.pieces
        scores = self.problem.matvec(theta)
        short = pieces.shortfall(scores)
        unit = pieces.typical_shortfall(scores)
        loss, slack = jnp.maximum(short, 0) + unit, jnp.maximum(-short, 0) + unit
        least = jnp.minimum(0.5, _FAR * unit / jnp.maximum(loss, slack))
        active = jnp.where(short > 0, 1 - least, least)
        idle = jnp.where(short > 0, least, 1 - least)
        now, one = _Iterate(theta, scores, active, idle, slack, loss), jnp.ones_like(unit)
        return _State(now, jnp.inf * one, jnp.inf * one, theta, one, one, 0 * one, active, 0 * one)

    def step(self, state: _State) -> _State:
        problem, pieces, at = self.problem, self.pieces, state.now
        mass, slope, used, eps = problem.mass, pieces.slope, pieces.used, problem.eps
        # Pieces on a kink stiffen without bound, until rounding hides the penalty beside them.
        # Held to a least give, they leave a residual for the next steps, as in a proximal method.
        give = jnp.maximum(at.give, state.least_give)
        curvature = mass * (slope**2 / give).sum(0)
        factor = factorise(problem.design.gram(curvature) + problem.penalty_hessian(at.theta))
        residual = at.loss - pieces.shortfall(at.scores) - at.slack
        penalty_slope = problem.penalty_slope(at.theta)

        def moved(by: _Iterate, length: Array) -> _Iterate:
            return jax.tree.map(lambda x, dx: x + length * dx, at, by)

        def toward(slack_change: Array, loss_change: Array) -> tuple[_Iterate, Array]:
            """The step that changes the two products by that much, and how far it may go."""
            push = slack_change / at.active - loss_change / at.idle - residual
            force = mass * (slope * (at.active + push / give)).sum(0)
            theta = factor.solve(problem.rmatvec(force) - penalty_slope)
            scores = problem.matvec(theta)
            active = jnp.where(used, (push - slope * scores[None, :]) / give, 0)
            slack = jnp.where(used, (slack_change - at.slack * active) / at.active, 0)
            loss = jnp.where(used, (loss_change + at.loss * active) / at.idle, 0)
            fastest = jnp.maximum(
                jnp.maximum(-active / at.active, active / at.idle),
                jnp.maximum(-slack / at.slack, -loss / at.loss),
            ).max()
            return _Iterate(theta, scores, active, -active, slack, loss), fastest

        guess, fastest = toward(-at.active * at.slack, -at.idle * at.loss)
        shrink = self.gap(moved(guess, 1 / jnp.maximum(fastest, 1))) / self.gap(at)
        # A gap far under that residual would fix the pieces' sides before they are known.
        floor = jnp.minimum(state.left / 10, self.gap(at) / 2)
        aim = jnp.maximum(shrink**3 * self.gap(at), floor) / (2 * len(slope) * mass.sum())
        direction, fastest = toward(
            aim - at.active * at.slack - guess.active * guess.slack,
            aim - at.idle * at.loss - guess.idle * guess.loss,
        )
        length = 0.99 / jnp.maximum(fastest, 0.99)
        now = moved(direction, length)
        objective = self.objective(now)
        better = objective <= state.objective * (1 + 4 * eps)
        objective, best = select(better, (objective, now.theta), (state.objective, state.best))
        infeasibility = state.infeasibility * (1 - length)
        left = pieces.total((give - at.give) * abs(direction.active))
        estimate = jnp.maximum((self.gap(now) + left) / self.worth(now, objective), infeasibility)
        # Later systems are ill-conditioned by design; the first shows the features' own.
        first_pivot = jnp.where(state.infeasibility == 1, factor.least_pivot, state.first_pivot)
        room = factor.least_pivot / jnp.minimum(eps**0.55, first_pivot / 300)
        least_give = jnp.where(used, give, jnp.inf).min() / room.clip(0.1)
        least_give *= int(not problem.may_turn_flat)
        now, last_give = select(jnp.isfinite(estimate), (now, at.give), (at, state.last_give))
        return _State(
            now, estimate, objective, best, infeasibility, first_pivot, least_give, last_give, left
        )

    def snapped(self, at: _Iterate) -> Array:
        return self.problem.snapped(at.theta, at.active, self.pieces.typical_shortfall(at.scores))

    def prove(self, state: _State) -> tuple[_State, Array]:
        problem, pieces = self.problem, self.pieces
        theta = self.snapped(state.now)
        at = state.now._replace(theta=theta, scores=problem.matvec(theta))
        short, value = pieces.beyond_rounding(at.scores), self.objective(at)
        unpaid = pieces.total(jnp.where(short > 0, at.idle * short, -at.active * short))
        force = problem.mass[None, :] * pieces.slope * at.active
        gradient = problem.penalty_slope(at.theta) - problem.rmatvec(force.sum(0))
        imbalance = problem.imbalance(at.theta, gradient, problem.term_sizes(abs(force).sum(0)))
        error = jnp.maximum(ratio(unpaid, self.worth(at, value)), imbalance)
        objective, best = select(
            error <= self.tol, (value, at.theta), (state.objective, state.best)
        )
        at = select((theta == state.now.theta).all(), at, state.now)
        return state._replace(now=at, objective=objective, best=best), error

    def support(self, state: _State, border: Array) -> Support:
        """The pieces on a kink are those whose give is under the `border`."""
        at, total = state.now, self.pieces.total
        on_kink = at.give < border
        # A free intercept wanders, and may near a kink although every multiplier is 0 or 1.
        undecided = total(jnp.minimum(at.active, at.idle))
        on_kink &= undecided > self.problem.eps**0.75 * total(at.active)
        active = jnp.where(on_kink, at.active, jnp.round(at.active))
        return Support(active, on_kink, 1 / at.give, 1 / state.least_give)

    def concluded(self, state: _State) -> tuple[Array, Array, Multipliers]:
        """The best `theta`, with its objective and its witness."""
        # As the barrier falls, pieces on a kink stiffen and the others loosen (Tapia's indicator).
        support = self.support(state, state.last_give)
        theta, scores = self.pieces.centred(state.best)
        witness = Multipliers(support.active, self.pieces.shortfall(scores))
        return theta, self.problem.value(theta, scores), witness

    def sharpened(self, state: _State) -> _State:
        """Further steps, which tell the pieces on a kink from those that are only near one."""

        least = max(self.problem.eps / 100, _SHARP_GAP)

        def advance(carry: tuple[_State, Array]) -> tuple[_State, Array]:
            ahead = self.step(carry[0])
            return select(jnp.isfinite(ahead.estimate), ahead, carry[0]), carry[1] + 1

        def is_blunt(carry: tuple[_State, Array]) -> Array:
            at = carry[0].now
            blunt = self.gap(at) > least * self.worth(at, carry[0].objective)
            return blunt & (carry[1] < _MOST_SHARPENING_STEPS)

        return lax.while_loop(is_blunt, advance, (state, jnp.int32(0)))[0]


class interior_point(Solver[LinearProblem]):
    """An interior point method for the hinge and other piecewise-linear losses.

    The default tolerance is 1e-4 in float32 and 1e-7 in float64, within 200 steps.

    Example:
        >>> X, y, solver = [[0], [1], [2], [3]], [0, 0, 1, 1], jl.solvers.interior_point()
        >>> jl.fit(jl.linear_svm(C=10), X, y, solver=solver).params.w.round(2)
        array([2.])
    """

    TOLERANCES: ClassVar = {"float32": 1e-4, "float64": 1e-7}

    def refusal(self, problem: Problem) -> str | None:
        if not isinstance(problem, LinearProblem) or not problem.piecewise:
            return "a piecewise-linear loss"
        if problem.non_smooth or problem.start.ndim > 1:
            return "one score a row, and no non-smooth penalty but L1"
        return None if problem.gram_fits else "more memory, for a matrix of features by features"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        stop = options.stop(problem.mass.dtype, **self.TOLERANCES, max_steps=200)
        method = Barrier(problem, stop.tol)
        outcome = iterate(method.start(), method.step, method.prove, stop, patience=20)
        end = outcome.state
        theta, value, witness = method.concluded(end)
        found = outcome.solution(problem.params(theta), value, state=end)
        return found._replace(ill_conditioned=is_lost(end.first_pivot), details=witness)

    def sharpened(self, problem: LinearProblem, options: Options, solution: Solution) -> Solution:
        method = Barrier(problem, options.tolerance(problem.mass.dtype, **self.TOLERANCES))
        end = method.sharpened(solution.state)
        # By now the gives lie orders of magnitude to either side of a shortfall over a multiplier.
        pieces = method.pieces
        border = pieces.total(pieces.cap) / pieces.total(end.now.active)
        support = method.support(end, border)._replace(stiffness=1 / solution.state.now.give)
        params = problem.params(method.pieces.centred(method.snapped(end.now))[0])
        return solution._replace(params=params, state=support)
