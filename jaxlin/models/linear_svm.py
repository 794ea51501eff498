"""The linear SVM: a linear model whose losses are summed and multiplied by `C`."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin import kernels, losses, penalties
from jaxlin._base.data import Data
from jaxlin._base.products import matmul
from jaxlin._base.pytree import PyTree, in_any_fit, masked, number
from jaxlin._base.sparse import is_sparse
from jaxlin._base.target import Target
from jaxlin.design import Design, Linear
from jaxlin.models import support
from jaxlin.models.kernel_machine import scalar
from jaxlin.models.kernel_svm import KernelSVM
from jaxlin.models.linear import LinearModel
from jaxlin.solvers.admm import dual_solver
from jaxlin.solvers.base import Options, Solution, Solver, Status
from jaxlin.solvers.dual_problem import DualProblem, Witness
from jaxlin.solvers.dual_variables import Variables
from jaxlin.solvers.working_sets import WorkingSets

_MOST_ROWS_TO_ROTATE = 1024


class LinearSVM(LinearModel):
    C: Any = number("positive", default=1.0)

    strength_fields = ("C",)

    def _mass(self, data: Data) -> Array:
        """A hard margin is a soft one whose `C` no multiplier reaches."""
        hard = jnp.isinf(scalar("C", self.C))

        def steep(data: Data) -> Array:
            variance = Design.of(data, self.intercept).moments(data.counts)[1]
            least = jnp.where(variance > 0, variance, jnp.inf).min()
            return jnp.finfo(least.dtype).eps ** -0.5 / jnp.where(least < jnp.inf, least, 1)

        C = lax.cond(
            in_any_fit(hard),
            steep,
            lambda data: jnp.ones((), data.X.dtype),
            lax.stop_gradient(data),
        )
        return jnp.where(hard, masked(data.counts > 0, C), jnp.where(hard, 0, self.C) * data.counts)

    def _is_dual(self, data: Data, options: Options) -> bool:
        """Whether a matrix of features by features is too large, even in the span of the rows."""
        n, d = data.X.shape
        too_large = 4 * (min(n, d) + 1) ** 2 * data.X.dtype.itemsize > options.memory
        chosen = options.solver is None and (too_large or d > n > _MOST_ROWS_TO_ROTATE)
        asked = isinstance(options.solver, WorkingSets)
        return self.intercept and not is_sparse(data.X) and (chosen or asked)

    def takes_centred(self, data: Data, options: Options) -> bool:
        n, d = data.X.shape
        return self.intercept and options.solver is None and n > d and 64 * d * d < options.memory

    def _dual(self, data: Data, options: Options) -> DualProblem:
        data = data.cleaned()
        machine = KernelSVM(self.target, kernels.linear(), None, self.C)
        problem, centre = machine.problem(data, machine.zeros(data), options), data.centre()

        def report(witness: Witness) -> tuple[Linear, Array]:
            w = matmul(witness.at.beta, data.X - centre[None])
            details = support.svm_details(witness, jnp.vdot(w, w), w)
            return Linear(w, witness.intercept - jnp.vdot(centre, w)), details.primal_objective

        problem.report = report
        return problem

    def problem(self, data: Data, start: Linear, options: Options) -> Any:
        return (
            self._dual(data, options)
            if self._is_dual(data, options)
            else super().problem(data, start, options)
        )

    def plain_problem(self, data: Data, start: Linear, options: Options) -> Any:
        return (
            self._dual(data, options)
            if self._is_dual(data, options)
            else super().plain_problem(data, start, options)
        )

    def default_solver(self, problem: Any) -> Solver:
        is_dual = isinstance(problem, DualProblem)
        return dual_solver() if is_dual else super().default_solver(problem)

    def details(self, problem: Any, params: Linear, witness: Any) -> support.SVMDetails | None:
        if witness is None:
            return None
        norm = jnp.vdot(params.w, params.w)
        if not isinstance(witness, Witness):
            (active,), (shortfall,), y = witness.active, witness.shortfall, problem.data.y
            edge, alpha = problem.mass * y, problem.mass * active
            at = Variables(alpha * y, shortfall * y, jnp.minimum(edge, 0), jnp.maximum(edge, 0))
            witness = Witness(at, jnp.zeros_like(norm), norm / 2 - alpha.sum())
        return support.svm_details(witness, norm, params.w)

    def judged(self, solution: Solution) -> Solution:
        if solution.details is None:
            return solution
        crossed = (
            jnp.isinf(self.C)
            & (solution.details.slacks.max() > 0.01)
            & (solution.status != Status.MAX_STEPS)
        )
        return solution._replace(status=jnp.where(crossed, Status.INSEPARABLE, solution.status))

    def row_details(self) -> PyTree:
        return support.BY_ROW

    def reported(self, details: Any, data: Data) -> Any:
        return details and support.with_support(details, data.X)

    def __repr__(self) -> str:
        return f"linear_svm(C={self.C}{'' if self.intercept else ', intercept=False'})"


def linear_svm(
    C: Any = 1.0, *, intercept: bool = True, n_classes: int | None = None, class_weight: Any = None
) -> LinearSVM:
    """Minimises `|w|**2 / 2 + C * sum(weights * max(0, 1 - y * (X @ w + b)))`, for two classes.

    `C = inf` is the hard margin.
    """
    target = Target.of("sign", n_classes, class_weight)
    return LinearSVM(target, losses.hinge(), penalties.l2(1.0), intercept=intercept, C=C)
