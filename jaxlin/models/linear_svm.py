"""The linear SVM: a linear model whose losses are summed and multiplied by `C`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin import kernels, losses, penalties
from jaxlin._jax.module import number
from jaxlin._jax.tracing import array_module, in_any_fit, masked
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.sparse import is_sparse
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Layout, Traits
from jaxlin.light.hinge import hinge
from jaxlin.linalg.design import Design, Linear
from jaxlin.models.kernel_machine import scalar
from jaxlin.models.kernel_svm import KernelSVM
from jaxlin.models.linear import LinearModel
from jaxlin.problems.base import Problem
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Variables, Witness
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.pieces import Multipliers
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.problems.support import SVMDetails, svm_details
from jaxlin.solvers.working_sets import WorkingSets

_MOST_ROWS_TO_ROTATE = 1024


class _Margins(Problem):
    is_hard: Array | bool = False

    def concluded(self, solution: Solution) -> Solution:
        solution = super().concluded(solution)
        if solution.details is None:
            return solution
        crossed = self.is_hard & (solution.details.slacks.max() > 0.01)
        crossed &= solution.status != Status.MAX_STEPS
        return solution._replace(status=jnp.where(crossed, Status.INSEPARABLE, solution.status))


def _details(w: Array, found: Multipliers, y: Array, mass: Array) -> SVMDetails:
    (active,), (shortfall,), xp = found.active, found.shortfall, array_module(w)
    norm, edge, alpha = xp.vdot(w, w), mass * y, mass * active
    at = Variables(alpha * y, shortfall * y, xp.minimum(edge, 0), xp.maximum(edge, 0))
    return svm_details(Witness(at, xp.zeros_like(norm), norm / 2 - alpha.sum()), norm, w)


class _Primal(_Margins, LinearProblem):
    def details(self, params: Linear, witness: Any) -> SVMDetails | None:
        return witness and _details(params.w, witness, self.data.y, self.mass)


class _Dual(_Margins, DualProblem):
    def details(self, params: Linear, witness: Witness) -> SVMDetails:
        return svm_details(witness, jnp.vdot(params.w, params.w), params.w)


class LinearSVM(LinearModel):
    C: Any = number("positive", default=1.0)

    _problem_type, takes_coded = _Primal, False

    @property
    def traits(self) -> Traits:
        return super().traits._replace(has_support=True, strengths=("C",))

    def _mass(self, data: Data) -> Array:
        """A hard margin is a soft one whose `C` no multiplier reaches."""
        hard = jnp.isinf(scalar("C", self.C))

        def steep(data: Data) -> Array:
            variance = Design.of(data, self.intercept).moments(data.counts)[1]
            least = jnp.where(variance > 0, variance, jnp.inf).min()
            return jnp.finfo(least.dtype).eps ** -0.5 / jnp.where(least < jnp.inf, least, 1)

        one = jnp.ones((), data.X.dtype)
        C = lax.cond(in_any_fit(hard), steep, lambda _: one, lax.stop_gradient(data))
        return jnp.where(hard, masked(data.counts > 0, C), jnp.where(hard, 0, self.C) * data.counts)

    def _is_dual(self, data: Data, options: Options) -> bool:
        """Whether a matrix of features by features is too large, even in the span of the rows."""
        n, d = data.X.shape
        too_large = 4 * (min(n, d) + 1) ** 2 * data.X.dtype.itemsize > options.memory
        chosen = options.solver is None and (too_large or d > n > _MOST_ROWS_TO_ROTATE)
        asked = isinstance(options.solver, WorkingSets)
        is_plain = self.intercept and not is_sparse(data.X) and data.offset is None
        return is_plain and (chosen or asked)

    def _is_tall(self, X: Any, options: Options) -> bool:
        n, d = X.shape
        return options.solver is None and n > d and 64 * d * d < options.memory

    def layout(self, X: Any, options: Options) -> Layout:
        return super().layout(X, options) if self._is_tall(X, options) else Layout.PADDED

    def has_light_fit(self, data: Data, options: Options) -> bool:
        is_soft = not np.ndim(self.C) and bool(np.inf > self.C)
        return is_soft and not is_sparse(data.X) and self._is_tall(data.X, options)

    def light_fit(self, data: Data, options: Options, start: Linear | None) -> Solution:
        data = self.target.encoded(data)
        found = hinge(data, self.intercept, self.C, options)
        details = _details(found.params.w, found.details, data.y, self.C * data.counts)
        return found._replace(details=jax.tree.map(np.asarray, details))

    def _dual(self, data: Data, options: Options) -> DualProblem:
        data = data.cleaned()
        machine = KernelSVM(kernels.linear(), self.C, target=self.target)
        problem, centre = machine.dual(_Dual, data, machine.zeros(data), options), data.centre()

        def report(witness: Witness) -> tuple[Linear, Array]:
            w = matmul(witness.at.beta, data.X - centre[None])
            details = svm_details(witness, jnp.vdot(w, w), w)
            return Linear(w, witness.intercept - jnp.vdot(centre, w)), details.primal_objective

        problem.report = report
        return problem

    def problem(self, data: Data, start: Linear, options: Options) -> Any:
        is_dual = self._is_dual(data, options)
        problem: Any = (
            self._dual(data, options) if is_dual else super().problem(data, start, options)
        )
        problem.is_hard = jnp.isinf(self.C)
        return problem

    def __repr__(self) -> str:
        return f"linear_svm(C={self.C}{'' if self.intercept else ', intercept=False'})"


def linear_svm(
    C: Any = 1.0, *, intercept: bool = True, n_classes: int | None = None, class_weight: Any = None
) -> LinearSVM:
    """Minimises `|w|**2 / 2 + C * sum(weights * max(0, 1 - y * (X @ w + b)))`, for two classes.

    Args:
        C: the cost of slack; `inf` for a hard margin.
        intercept: whether to fit `b`, which is never penalised.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are a `Linear`. A fit's `details` has its margin and its support
        vectors.

    Example:
        >>> fit = jl.fit(jl.linear_svm(C=10), [[0], [1], [2], [3]], [0, 0, 1, 1])
        >>> print(fit.params.w.round(2), fit.details.support)
        [2.] [1 2]
    """
    target = Target.of("sign", n_classes, class_weight)
    return LinearSVM(losses.hinge(), penalties.l2(1.0), intercept=intercept, C=C, target=target)
