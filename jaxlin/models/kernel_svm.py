"""The kernel SVM, as its dual quadratic program."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._data import Data
from jaxlin._products import full_precision
from jaxlin._pytree import PyTree, is_transforming, number
from jaxlin._target import Target
from jaxlin.codes import Code
from jaxlin.kernels import Kernel, as_kernel
from jaxlin.models.base import Model
from jaxlin.models.expansion import Expansion
from jaxlin.solvers.base import DEFAULT_MEMORY, Options, Solution, Solver
from jaxlin.solvers.dual_problem import DualProblem
from jaxlin.solvers.executor import Footprint
from jaxlin.solvers.kernel_matrix import Computed, Whole
from jaxlin.solvers.smo import smo

_ONE_MACHINE = Code(np.array([[-1], [1]], np.int8))
_STIFFNESS = 100
_COPY_COST = 40
"""Copying a kernel entry out of a shared matrix costs about as much as this many features."""


class Dual(NamedTuple):
    """Scores are `sum(alpha * y * kernel(X, x)) + b`, over the training rows.

    The dual objective does not involve `b`, which `fit` derives from the KKT conditions.
    """

    alpha: Array
    b: Array


class KernelSVM(Model):
    kernel: Kernel
    C: Any = number("finite and positive")
    gram: tuple[Whole, Array] | None = None
    """The kernel matrix and shifts of all rows, while several machines are trained on them."""

    def zeros(self, data: Data) -> Dual:
        return Dual(jnp.zeros(len(data), data.X.dtype), jnp.zeros((), data.X.dtype))

    def _matrix(self, data: Data, memory: int) -> tuple[Computed, Array]:
        origin = data.centre()
        embedded = self.kernel.embed(data.X, origin)
        shift = self.kernel.shift(embedded, origin)
        return Computed(self.kernel, embedded, memory), shift

    def _ceiling(self, data: Data) -> Array:
        if jnp.ndim(self.C):
            raise ValueError(f"C must be one number, got shape {jnp.shape(self.C)}: vmap over it")
        return self.C * data.counts

    def objective(self, params: Dual, data: Data) -> Array:
        alpha, matrix = params.alpha, self._matrix(data, DEFAULT_MEMORY)[0]
        if alpha.shape != (len(data),):
            raise ValueError(f"alpha has shape {alpha.shape}, but X has {len(data)} rows")
        used = data.counts > 0
        beta = used * alpha * data.y
        outside = alpha - jnp.clip(alpha, 0, self._ceiling(data))
        stiffness = _STIFFNESS * (used * matrix.diagonal()).sum() / used.sum(dtype=alpha.dtype)
        infeasibility = (outside**2).sum() + beta.sum() ** 2 / used.sum(dtype=alpha.dtype)
        return jnp.vdot(beta, matrix.times(beta) / 2 - data.y) + stiffness * infeasibility / 2

    def exercise(self, data: Data, params: PyTree) -> PyTree:
        return self.kernel(data.X[:2], data.X[:2])

    def optimized(self, data: Data, params: PyTree) -> PyTree:
        return self.zeros(data).alpha

    def plain_problem(self, data: Data, start: Dual, options: Options) -> DualProblem:
        return self.replace(gram=None).problem(data, start, options)

    def problem(self, data: Data, start: Dual, options: Options) -> DualProblem:
        matrix: Whole | Computed
        matrix, shift = self.gram or self._matrix(data, options.memory)
        if len(shift) > len(data):
            rows = data.extras["row"]
            matrix, shift = Whole(matrix.block(rows)), shift[rows]
        edge = self._ceiling(data) * data.y

        def params(beta: Array, intercept: Array) -> Dual:
            return Dual(beta * data.y + 0.0, intercept - jnp.vdot(beta, shift))

        low, high = jnp.minimum(edge, 0), jnp.maximum(edge, 0)
        return DualProblem(matrix, data.y, low, high, start.alpha * data.y, params)

    def default_solver(self, problem: DualProblem) -> Solver:
        return smo()

    def predictor(self, solution: Solution, data: Data, options: Options) -> Expansion:
        stacked = Dual(solution.params.alpha[None], solution.params.b)
        return self.predictors(solution._replace(params=stacked), data, options, _ONE_MACHINE)

    def row_leaves(self) -> Dual:
        return Dual(True, False)  # type: ignore[arg-type]

    def footprint(self, rows: int, data: Data) -> Footprint:
        entries = 2 * rows * min(rows, 4096) + 3 * rows * data.X.shape[1]
        return Footprint(entries * data.X.dtype.itemsize, ragged=True)

    def shared(self, data: Data, options: Options, rows: int, count: int) -> tuple[Self, Data]:
        n, d = data.X.shape
        copies = 0 if rows == n else count * rows * (rows + n / 8)
        cheaper = (
            n * n * (d + _COPY_COST) + copies * _COPY_COST
            < count * rows**2 * (d + _COPY_COST) * 0.8
        )
        if not cheaper or 2 * n * n * data.X.dtype.itemsize > options.memory:
            return self, data
        numbered = data.replace(extras={"row": np.arange(n, dtype=np.int32)})
        return self.replace(gram=_whole_matrix(self, data, options)), numbered

    def predictors(self, solution: Solution, data: Data, options: Options, code: Any) -> Expansion:
        xp: Any = jnp if is_transforming() else np
        y, (alpha, b) = xp.asarray(data.y), solution.params
        group, machines = xp.zeros(len(y), "int32"), np.arange(len(alpha), dtype=np.int32)[None]
        if code is None:
            signs = xp.where(y.T > 0, 1, -1)
        else:
            index = xp.clip(y.astype("int32"), 0, len(code.matrix) - 1)
            signs = xp.asarray(np.take_along_axis(code.matrix, code.machines, 1).T)[:, index]
            group, machines = (group, machines) if code.is_dense else (index, code.machines)
        beta = alpha * signs.astype(alpha.dtype)
        return Expansion.of(self.kernel, data.X, beta, group, machines, b, options.memory)

    def __repr__(self) -> str:
        return f"kernel_svm({self.kernel!r}, C={self.C})"


@jax.jit
def _whole_matrix(model: KernelSVM, data: Data, options: Options) -> tuple[Whole, Array]:
    with full_precision():
        matrix, shift = model._matrix(data.cleaned(), options.memory)
        return matrix.whole(), shift


def kernel_svm(
    kernel: Any, C: Any = 1.0, *, n_classes: int | None = None, class_weight: Any = None
) -> KernelSVM:
    """The soft-margin SVM for two classes, over the multipliers `alpha` of the training rows.

    Minimises `(alpha * y) @ K @ (alpha * y) / 2 - sum(alpha)` for `0 <= alpha <= C * weights` and
    `alpha @ y == 0`. Called as a function, it adds a quadratic penalty on breaking those
    constraints, which is zero where they hold.

    `kernel` is one of `jaxlin.kernels`, or any function `k(a, b)` of two rows.
    """
    return KernelSVM(Target.of("sign", n_classes, class_weight), as_kernel(kernel), C)
