"""A model, and the one solve that fits it: check, pose, solve, and attach derivatives."""

from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import platform
from jaxlin._jax.float64 import differentiated_in_float64
from jaxlin._jax.functions import holds_users
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, select
from jaxlin.data.dataset import Data
from jaxlin.interfaces.component import prepared, undefined
from jaxlin.interfaces.objective import Objective
from jaxlin.interfaces.predictor import Predictor, Scorer
from jaxlin.interfaces.trainable import Driver, Trainable
from jaxlin.interfaces.validity import invalidated, validated
from jaxlin.problems.base import Problem
from jaxlin.problems.function import FunctionProblem
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.solvers.base import Solver
from jaxlin.solvers.choice import default_solver
from jaxlin.solvers.implicit import differentiated


class Model(Trainable, Objective):
    """A loss over a parameter pytree, and the scores that those parameters give.

    A subclass defines `zeros`, `objective` and `decision_function`, and its fields are pytree
    leaves. `fit` then minimises `objective(params, data)` by Newton's method or L-BFGS. Defining
    `problem` too gives it a solver that uses its structure.
    """

    default_solver: ClassVar[Solver | None] = None
    """In place of the one that `fit` would choose for the problem."""

    def decision_function(self, params: PyTree, X: Array) -> Array:
        """The scores of each row."""
        raise undefined(self, "decision_function")

    def problem(self, data: Data, start: PyTree, options: Options) -> Any:
        """What the solver is given."""
        return FunctionProblem(self.objective, data, start)

    def validation_loss(self, data: Data, params: PyTree) -> Array:
        """What `fit` records for its `validation` rows: by default the objective."""
        return self.objective(params, data)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        return Scorer(self, solution.params)

    def train(
        self, data: Data, options: Options, start: PyTree, state: PyTree, driver: Driver
    ) -> Solution:
        return train(self, data, options, start, state)


def _with_derivatives(
    model: Model, raw: Data, options: Options, solution: Solution, sharp: Solution
) -> Solution:
    start, converged = sharp.params, solution.status == Status.CONVERGED

    def pose(model: Model, raw: Data) -> Any:
        data = prepared(model, model.target.weighted(raw))
        return model.problem(data, start, options.replace(for_derivatives=True))

    def condition(point: Array, held: PyTree) -> tuple[Array, PyTree]:
        problem = pose(model, raw)
        residual, (params, objective, witness) = problem.condition(point, held)
        return residual, (params, objective, problem.details(params, witness))

    optimum = pose(*lax.stop_gradient((model, raw))).optimum(sharp)
    found = solution.params, solution.objective, solution.details
    sharper = select(converged, sharp.params, solution.params), *found[1:]
    valid = solution.status != Status.INVALID
    params, objective, details = differentiated(
        condition, optimum, found, sharper, converged, valid
    )
    return solution._replace(params=params, objective=objective, details=details, state=None)


def _can_widen(model: Model, solution: Solution) -> bool:
    """The user's functions are staged for one dtype, and a TPU has no float64."""
    is_narrow = solution.objective.dtype == jnp.float32
    return is_narrow and not holds_users(model) and platform() != "tpu"


def solved(
    model: Model, raw: Data, problem: Problem, options: Options, valid: Array, state: PyTree
) -> Solution:
    """The solution of `problem`, which `model` posed for the data `raw`."""
    default = model.default_solver or default_solver(problem)
    solver = options.solver or default
    if need := solver.refusal(problem):
        other = "an optax optimizer" if solver == default else f"solver=solvers.{default!r}"
        raise ValueError(f"the solver {solver!r} needs {need}; {other} suits this model")
    valid &= problem.is_well_posed()
    found = solver.solve(problem, options.replace(valid=valid), state)
    solution = invalidated(problem.concluded(found), valid)
    if not solver.is_exact:
        return solution
    if not options.differentiable:
        return solution._replace(state=None)
    if problem.has_delicate_support and _can_widen(model, solution):
        value = lax.stop_gradient(solution._replace(state=None))
        inputs = model, raw, options, value.params if problem.given is None else problem.given, None
        anchor = valid & (solution.status >= 0)
        return differentiated_in_float64(value, lambda own: train(*own), inputs, anchor)
    sharp = solver.sharpened(problem, options, found)
    return _with_derivatives(model, raw, options, *lax.stop_gradient((solution, sharp)))


@program
def train(model: Model, raw: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
    # Optax steps are differentiated as they are; an exact solver's iterations are not.
    posing, data, start = model, raw, start
    if not options.is_descent:
        posing, data, start = lax.stop_gradient((model, raw.replace(idle=None), start))
    data, valid = validated(posing, data)
    data = prepared(posing, data)
    problem = posing.problem(data, posing.zeros(data) if start is None else start, options)
    if options.validation is not None:
        still, held = lax.stop_gradient((model, options.validation))
        held = prepared(still, still.target.weighted(still.arranged(held)[1]))
        options = options.replace(validation=partial(still.validation_loss, held))
    return solved(model, raw, problem, options, valid, state)
