"""The augmented Lagrangian method for the multiclass hinge.

Each round solves a smooth problem, by whichever smooth solver suits its size, and then moves the
multipliers. Those land exactly on their simplex's faces, which tells the derivative the support.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.problems.base import Problem
from jaxlin.problems.joint_hinge import JointHinge
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.base import Solver, better
from jaxlin.solvers.joint_barrier import near_minimum
from jaxlin.solvers.lbfgs import lbfgs
from jaxlin.solvers.loop import iterate
from jaxlin.solvers.newton import newton

_STIFFENING = 3


class _State(NamedTuple):
    theta: Array
    multipliers: Array
    stiffness: Array
    estimate: Array
    objective: Array


class augmented_lagrangian(Solver[JointHinge]):
    """The method of multipliers for `crammer_singer`, around `newton` or `lbfgs`.

    Where the Hessian is cheap, interior-point steps come first, and seldom leave it a round. The
    default tolerance is 1e-4 in float32 and 1e-7 in float64, within 100 steps. Around `lbfgs` it is
    1e-3 and 1e-5.

    Example:
        >>> X, y, solver = [[0], [1], [2]], [0, 1, 2], jl.solvers.augmented_lagrangian()
        >>> jl.fit(jl.crammer_singer(C=100), X, y, solver=solver).params.w.round(2) + 0
        array([[-2.,  0.,  2.]])
    """

    TOLERANCES: ClassVar = {"float32": 1e-4, "float64": 1e-7}

    def refusal(self, problem: Problem) -> str | None:
        return None if isinstance(problem, JointHinge) else "the multiclass hinge"

    def solve(self, problem: JointHinge, options: Options, state: PyTree) -> Solution:
        inner = newton() if problem.hessian_is_cheap else lbfgs()
        tolerances = self.TOLERANCES if problem.hessian_is_cheap else lbfgs.TOLERANCES
        stop = options.stop(problem.mass.dtype, **tolerances, max_steps=100)

        def step(state: _State) -> _State:
            smooth = problem.smoothed(state.theta, state.multipliers, state.stiffness)
            tol = jnp.clip(state.estimate / 30, stop.tol / 3, 0.03)
            found = inner.solve(smooth, options.replace(tol=tol, max_steps=None), None)
            theta = smooth.design.to_theta(found.params)
            multipliers = problem.moved(theta, state.multipliers, state.stiffness)
            objective, error = problem.proof(theta, multipliers)
            stiffer = jnp.minimum(_STIFFENING * state.stiffness, problem.eps**-0.4)
            stiffness = jnp.where(error < state.estimate / 10, state.stiffness, stiffer)
            return _State(theta, multipliers, stiffness, error, objective)

        one, theta, taken = jnp.ones_like(stop.tol), problem.start, jnp.int32(0)
        multipliers, stiffness = (problem.own_class(), one) if state is None else (state, 100 * one)
        if state is None and problem.hessian_is_cheap:
            (theta, multipliers, taken), stiffness = near_minimum(problem, stop), 30 * one
        objective, error = problem.proof(theta, multipliers)
        start = _State(theta, multipliers, stiffness, error, objective)
        rest = stop._replace(max_steps=stop.max_steps - taken)
        outcome = iterate(start, step, lambda state: (state, state.estimate), rest, patience=8)
        outcome = outcome._replace(steps=outcome.steps + taken)
        end = outcome.state
        return outcome.solution(problem.params(end.theta), end.objective, state=end.multipliers)

    def sharpened(self, problem: JointHinge, options: Options, solution: Solution) -> Solution:
        warm, tighter = (
            problem.starting_at(solution.params),
            options.tightened(solution, 1e-5, 1e-10),
        )
        return better(solution, self.solve(warm, tighter, solution.state))
