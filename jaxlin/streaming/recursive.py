"""Online learning that remembers the earlier rows' loss as a quadratic.

A loss whose slope has no bound lets one outlying row undo any number of gradient steps. Here each
batch is instead fitted exactly, beside that quadratic: recursive least squares for the squared
loss, and Laplace's approximation for the others.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin import losses
from jaxlin._jax.tracing import PyTree
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.rows import per_row
from jaxlin.interfaces.model import train
from jaxlin.linalg.design import Design, Linear
from jaxlin.models.linear import LinearModel, for_its_solver
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.solution import Options
from jaxlin.streaming.pieces import Spread

MOST_PARAMETERS = 512


def suits(model: Any, data: Data) -> bool:
    if type(model) is not LinearModel or model.target.kind != "real":
        return False
    parameters = (data.X.shape[1] + 1) * data.y[0].size
    return parameters <= MOST_PARAMETERS and losses.declared(model.loss).is_steep


class Memory(NamedTuple):
    """The summed loss of the rows so far, expanded about the fit's parameters."""

    centre: Array
    """The row whose score stands in for the intercept."""
    value: Array
    gradient: Array
    hessian: Array

    def moved(self, change: Array) -> Memory:
        bent = matmul(self.hessian, change.ravel())
        value = self.value + jnp.vdot(change.ravel(), self.gradient + bent / 2)
        return self._replace(value=value, gradient=self.gradient + bent)


class _Problem(LinearProblem):
    """Has the memory as a part of its penalty."""

    model: _Remembering

    def change(self, theta: Array) -> Array:
        """From the last parameters, in the memory's coordinates."""
        model = self.model
        if self.design.intercept:
            apart = model.memory.centre - self.design.centre
            theta = theta.at[-1].add(matmul(apart, self.design.weights(theta)))
        return theta - model.last

    def penalty(self, theta: Array) -> Array:
        change, model = self.change(theta), self.model
        damping = (per_row(model.damping, change) * change**2).sum() / 2
        return super().penalty(theta) + (model.memory.moved(change).value + damping) / model.total


class _Remembering(LinearModel):
    memory: Any = None
    last: Any = None
    total: Any = None
    damping: Any = None

    _problem_type = _Problem

    def _mass(self, data: Data) -> Array:
        return data.counts / self.total

    def problem(self, data: Data, start: Linear, options: Options) -> Any:
        posed: Any = self.primal(data, start, options)
        posed.model, posed.is_ridge, posed.is_least_squares = self, False, False
        return for_its_solver(posed, options)


def absorbed(
    model: LinearModel,
    data: Data,
    params: Linear,
    memory: Memory | None,
    spread: Spread,
    row_weight: Array,
    options: Options,
) -> tuple[Linear, Memory, Array]:
    """The parameters, the memory and the objective on all rows so far, after these rows."""
    size, zero = params.w.size + int(model.intercept) * params.b.size, jnp.zeros_like(spread.weight)
    centre = lax.stop_gradient(spread.mean) if memory is None else memory.centre
    memory = memory or Memory(centre, zero, jnp.full(size, zero), jnp.full((size, size), zero))
    design = Design.about(data, model.intercept, centre)
    # While rows are few, this holds the step; only the squared loss has a minimum without it.
    caution = jnp.finfo(zero.dtype).eps ** 0.5 if losses.declared(model.loss).is_squared else 1
    damping = caution * row_weight * jnp.pad(spread.variance, (0, int(model.intercept)))
    damping = damping.at[len(centre) :].set(caution**2 * row_weight / 100)
    last = design.to_theta(params)
    fields: PyTree = {field.name: value for field, value in model._fields()}
    remembering = _Remembering(
        **fields, memory=memory, last=last, total=spread.weight, damping=damping
    )
    solution = train(remembering, data, options, params, None)
    own = LinearProblem(design, data, data.counts, model.loss, None, solution.params, False, 0)
    point = own.evaluate(own.start, own.matvec(own.start))
    moved = memory.moved(own.start - last)
    value, gradient = moved.value + point.value, moved.gradient + point.gradient.ravel()
    memory = Memory(centre, value, gradient, moved.hessian + own.hessian(point))
    return solution.params, memory, solution.objective
