"""A primal-dual interior point method for piecewise-linear losses (Mehrotra 1992).

Each piece of each row, `max(0, offset - slope * score)`, has a `loss` that bounds it from above, a
`slack = loss - (offset - slope * score)`, and multipliers `active + idle = 1`. At the optimum
`active * slack = idle * loss = 0`. A row's mass weights its products as a whole, so weight k
takes the very steps of k copies. Eliminating the rows leaves one system in the weights a step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._base.pytree import PyTree, select
from jaxlin.solvers.base import Options, Solution, Solver, ratio
from jaxlin.solvers.cholesky import factorise
from jaxlin.solvers.linear_conditions import Barrier, Multipliers
from jaxlin.solvers.linear_problem import LinearProblem
from jaxlin.solvers.loop import iterate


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
    best: Array
    """The `theta` of that objective: in float32 the last steps can make things worse."""
    infeasibility: Array
    singular: Array
    last_give: Array


class interior_point(Solver):
    """An interior point method for the hinge and other piecewise-linear losses.

    The default tolerance is 1e-4 in float32 and 1e-7 in float64, within 200 steps.
    """

    def refusal(self, problem: Any) -> str | None:
        if not isinstance(problem, LinearProblem) or not problem.piecewise:
            return "a piecewise-linear loss"
        if problem.kinks or problem.start.ndim > 1:
            return "a smooth penalty and one score a row"
        return None if problem.gram_fits else "more memory, for a matrix of features by features"

    def solve(self, problem: LinearProblem, options: Options, state: PyTree) -> Solution:
        mass, eps = problem.mass, problem.eps
        tol = options.tolerance(mass.dtype, 1e-4, 1e-7)
        used = (mass > 0)[None, :]
        offset, slope = problem.loss.pieces(problem.data.y)

        def total(values: Array) -> Array:
            return (mass[None, :] * values).sum()

        def gap(at: _Iterate) -> Array:
            return total(at.active * at.slack + at.idle * at.loss)

        def moved(at: _Iterate, by: _Iterate, length: Array) -> _Iterate:
            return jax.tree.map(lambda x, dx: x + length * dx, at, by)

        def shortfall(scores: Array) -> Array:
            return jnp.where(used, offset - slope * scores[None, :], 0)

        def step(state: _State) -> _State:
            at = state.now
            give = at.give
            curvature = mass * (slope**2 / give).sum(0)
            factor = factorise(problem.design.gram(curvature) + problem.penalty_hessian(at.theta))
            residual = at.loss - shortfall(at.scores) - at.slack
            penalty_slope = problem.penalty_slope(at.theta)

            def toward(slack_change: Array, loss_change: Array) -> tuple[_Iterate, Array]:
                """The step that changes the two products by that much, and how far it may go."""
                push = slack_change / at.active - loss_change / at.idle - residual
                force = mass * (slope * (at.active + push / give)).sum(0)
                theta = factor.solve(problem.pull(force) - penalty_slope)
                scores = problem.image(theta)
                active = jnp.where(used, (push - slope * scores[None, :]) / give, 0)
                slack = jnp.where(used, (slack_change - at.slack * active) / at.active, 0)
                loss = jnp.where(used, (loss_change + at.loss * active) / at.idle, 0)
                fastest = jnp.maximum(
                    jnp.maximum(-active / at.active, active / at.idle),
                    jnp.maximum(-slack / at.slack, -loss / at.loss),
                ).max()
                return _Iterate(theta, scores, active, -active, slack, loss), fastest

            guess, fastest = toward(-at.active * at.slack, -at.idle * at.loss)
            shrink = gap(moved(at, guess, 1 / jnp.maximum(fastest, 1))) / gap(at)
            aim = shrink**3 * gap(at) / (2 * len(offset) * mass.sum())
            direction, fastest = toward(
                aim - at.active * at.slack - guess.active * guess.slack,
                aim - at.idle * at.loss - guess.idle * guess.loss,
            )
            length = 0.99 / jnp.maximum(fastest, 0.99)
            now = moved(at, direction, length)
            objective = problem.value(now.theta, now.scores)
            better = objective <= state.objective * (1 + 4 * eps)
            objective, best = select(better, (objective, now.theta), (state.objective, state.best))
            infeasibility = state.infeasibility * (1 - length)
            estimate = jnp.maximum(gap(now) / (objective + negligible), infeasibility)
            # Later systems are ill-conditioned by design; the first shows the features' own.
            singular = jnp.where(state.infeasibility == 1, factor.is_singular, state.singular)
            now = select(jnp.isfinite(estimate), now, at)
            return _State(now, estimate, objective, best, infeasibility, singular, give)

        def prove(state: _State) -> tuple[_State, Array]:
            at = state.now._replace(scores=problem.image(state.now.theta))
            short = shortfall(at.scores)
            unpaid = total(jnp.where(short > 0, at.idle * short, -at.active * short))
            force = mass[None, :] * slope * at.active
            gradient = problem.penalty_slope(at.theta) - problem.pull(force.sum(0))
            value = problem.value(at.theta, at.scores)
            error = jnp.maximum(
                ratio(unpaid, value + negligible),
                problem.imbalance(at.theta, gradient, jnp.abs(force).sum(0)),
            )
            objective, best = select(error <= tol, (value, at.theta), (state.objective, state.best))
            return state._replace(now=at, objective=objective, best=best), error

        scores = problem.image(problem.start)
        short = shortfall(scores)
        unit = total(jnp.abs(short)) / (len(offset) * mass.sum())
        unit = jnp.where(unit > 0, unit, 1)
        # Without a penalty the loss can reach 0, and then only to the rounding of its terms.
        negligible = 0 if problem.terms else 8 * eps / tol * total(jnp.abs(offset))
        half = jnp.full_like(short, 0.5)
        loss = jnp.maximum(short, 0) + unit
        start = _State(
            _Iterate(problem.start, scores, half, half, loss - short, loss),
            estimate=jnp.full_like(tol, jnp.inf),
            objective=problem.value(problem.start, scores),
            best=problem.start,
            infeasibility=jnp.ones_like(tol),
            singular=jnp.array(False),
            last_give=half,
        )
        end, error, steps, status = iterate(
            start, step, prove, tol=tol, max_steps=options.step_limit(200), patience=20
        )
        # As the barrier falls, pieces on a kink stiffen and the others loosen (Tapia's indicator).
        on_kink = end.now.give < end.last_give
        active = jnp.where(on_kink, end.now.active, jnp.round(end.now.active))
        barrier = Barrier(active, 1 / end.now.give, on_kink) if options.differentiable else None
        params, witness = problem.params(end.best), Multipliers(active, shortfall(end.now.scores))
        return Solution(
            params, end.objective, error, steps, status, end.singular, None, barrier, witness
        )
