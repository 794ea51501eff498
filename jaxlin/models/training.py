"""The compiled core of a fit: check the data, pose the problem, solve it, attach derivatives."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._base.arrays import without_gaps
from jaxlin._base.data import Data
from jaxlin._base.devices import platform
from jaxlin._base.float64 import differentiated_in_float64
from jaxlin._base.functions import holds_users
from jaxlin._base.precision import full_precision
from jaxlin._base.programs import program
from jaxlin._base.pytree import PyTree, select
from jaxlin._base.target import Target
from jaxlin.solvers.base import Options, Problem, Solution, Status
from jaxlin.solvers.descent import Descent
from jaxlin.solvers.implicit import differentiated

if TYPE_CHECKING:
    from jaxlin.models.base import Model


def invalidated(solution: Solution, valid: Array) -> Solution:
    """The solution, or NaN and `Status.INVALID` in its place."""
    params, objective, error = jax.tree.map(
        lambda leaf: jnp.where(valid, leaf, jnp.nan),
        (solution.params, solution.objective, solution.error),
    )
    status = jnp.where(valid, solution.status, Status.INVALID).astype(jnp.int32)
    return solution._replace(params=params, objective=objective, error=error, status=status)


def validated_rows(target: Target, data: Data, gaps: tuple[int, ...] | bool) -> tuple[Data, Array]:
    """The data with class indices and class weights, and whether it is fit for any such model."""
    data = target.indexed(data)
    weighted = target.weighted(data)
    known = weighted.replace(X=without_gaps(weighted.X, gaps))
    valid = target.labels_known(data) & (data.counts >= 0).all()
    return weighted, valid & known.is_valid() & target.is_varied(weighted)


def validated(model: "Model", data: Data) -> tuple[Data, Array]:
    """The same, and whether this model can be fitted to it."""
    weighted, valid = validated_rows(model.target, data, model.gaps)
    data = model.target.indexed(data)
    defined = jnp.broadcast_to(
        model.in_domain(data)[0], jnp.shape(data.y) if data.y is not None else len(data)
    )
    valid &= (defined.reshape(len(data), -1).all(1) | (data.counts == 0)).all()
    return weighted, valid & model.in_range()


def _with_derivatives(
    model: "Model", raw: Data, options: Options, solution: Solution, sharp: Solution
) -> Solution:
    start, converged = sharp.params, solution.status == Status.CONVERGED

    def pose(model: "Model", raw: Data) -> Any:
        data = model.prepared(model.target.weighted(model.target.indexed(raw)))
        return model.plain_problem(data, start, options)

    def condition(point: Array, held: PyTree) -> tuple[Array, PyTree]:
        problem = pose(model, raw)
        residual, (params, objective, witness) = problem.condition(point, held)
        return residual, (params, objective, model.details(problem, params, witness))

    params, objective, details = differentiated(
        condition,
        pose(*lax.stop_gradient((model, raw))).optimum(sharp),
        (solution.params, solution.objective, solution.details),
        (select(converged, sharp.params, solution.params), solution.objective, solution.details),
        converged,
        solution.status != Status.INVALID,
    )
    return solution._replace(params=params, objective=objective, details=details, state=None)


def _can_widen(model: "Model", solution: Solution) -> bool:
    """The user's functions are staged for one dtype, and a TPU has no float64."""
    is_narrow = solution.objective.dtype == jnp.float32
    return is_narrow and not holds_users(model) and platform() != "tpu"


def solved(
    model: "Model", raw: Data, problem: Problem, options: Options, valid: Array, state: PyTree
) -> Solution:
    """The solution of `problem`, which `model` posed for the data `raw`."""
    default = model.default_solver(problem)
    solver = options.solver or default
    if need := solver.refusal(problem):
        other = "an optax optimizer" if solver == default else f"solver=solvers.{default!r}"
        raise ValueError(f"the solver {solver!r} needs {need}; {other} suits this model")
    valid &= problem.is_well_posed()
    found = solver.solve(problem, options.replace(valid=valid), state)
    solution = problem.audited(found)
    solution = solution._replace(details=model.details(problem, solution.params, solution.details))
    solution = invalidated(model.judged(solution), valid)
    if isinstance(solver, Descent):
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
def train(model: "Model", raw: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
    # Optax steps are differentiated as they are; an exact solver's iterations are not.
    posing, data, start = model, raw, start
    if not isinstance(options.solver, Descent):
        posing, data, start = lax.stop_gradient((model, raw.replace(idle=None), start))
    with full_precision():
        data, valid = validated(posing, data)
        data = posing.prepared(data)
        problem = posing.problem(
            data, posing.first_params(data, options) if start is None else start, options
        )
        return solved(model, raw, problem, options, valid, state)
