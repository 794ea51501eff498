"""What the kernel machines share: the dual quadratic program, and support vectors."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import masked
from jaxlin.batch.executor import Footprint
from jaxlin.codes import Code
from jaxlin.data.dataset import Data
from jaxlin.data.room import default_memory
from jaxlin.data.sparse import is_sparse
from jaxlin.interfaces.batchable import Batchable
from jaxlin.interfaces.component import Layout, Traits
from jaxlin.interfaces.model import Model
from jaxlin.interfaces.predictor import Predictor
from jaxlin.kernels import Kernel, precomputed
from jaxlin.models.expansion import Expansion
from jaxlin.models.sparse_kernel import by_index
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Witness
from jaxlin.problems.kernel_matrix import Computed, Whole
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.admm import block_entries

_ONE_MACHINE = Code(np.array([[-1], [1]], np.int8))
_ROW = "row of the shared matrix"
_STIFFNESS = 150
_COPY_COST = 40
"""Copying a kernel entry out of a shared matrix costs about as much as this many features."""


class Dual(NamedTuple):
    """Scores are `sum(alpha * kernel(X, x)) + b` over the rows, with `alpha * y` for an SVM.

    The dual objective does not involve `b`, which `fit` derives from the KKT conditions.
    """

    alpha: Array
    b: Array


_ROW_PARAMS = Dual(True, False)  # type: ignore[arg-type]


class Terms(NamedTuple):
    """A machine's own part of the `DualProblem`."""

    target: Array
    low: Array
    high: Array
    sign: Array | float = 1
    """`beta = sign * alpha`."""
    level: Array | float = 0
    """What was taken off the target, and goes back into the intercept."""
    epsilon: Array | None = None
    total: Array | None = None
    unit: Array | float = 1.0
    nugget: Array | None = None
    compliance: Array | None = None
    """The inverse of the nugget, which is finite at weight 0."""


def scalar(name: str, value: Any) -> Any:
    if jnp.ndim(value):
        raise ValueError(f"{name} must be one number, got shape {jnp.shape(value)}: vmap over it")
    return value


class _WithNugget(Kernel):
    """Adds to the diagonal. Its rows are `(embedded, index, nugget)`."""

    kernel: Kernel

    def pairwise(self, A: Any, B: Any) -> Array:
        same = A[1][:, None] == B[1][None, :]
        return self.kernel.pairwise(A[0], B[0]) + jnp.where(same, A[2][:, None], 0)


class _Scored(Predictor):
    scores: Array

    def __call__(self, X: Array) -> Array:
        return self.scores


class KernelMachine(Model, Batchable):
    kernel: Kernel
    gram: tuple[Whole, Array] | None = dataclasses.field(default=None, kw_only=True, repr=False)
    """The kernel matrix and shifts of all rows, while several machines are trained on them."""

    shares_matrix: ClassVar[bool] = True
    strengths: ClassVar[tuple[str, ...]] = ()

    @property
    def traits(self) -> Traits:
        return Traits(
            many_targets=False,
            kernel_matrix=isinstance(self.kernel, precomputed),
            row_params=_ROW_PARAMS,
            has_support=True,
            strengths=self.strengths,
        )

    def terms(self, data: Data) -> Terms:
        raise NotImplementedError

    @property
    def _kernel(self) -> Kernel:
        return self.kernel.for_zero_sum()

    def adapted(self, data: Data) -> Self:
        return self.replace(kernel=self.kernel.adapted(data))

    def arranged(self, data: Data) -> tuple[Self, Data]:
        kernel, data = self.kernel.arranged(data)
        if is_sparse(data.X):
            kernel, data = by_index(kernel, data)
        return self.replace(kernel=kernel), data

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.AS_GIVEN if self.traits.kernel_matrix else Layout.PADDED

    def allowance(self, problem: DualProblem, witness: Witness) -> Any:
        """What is added to the intercept for the error that the tolerance leaves in the scores."""
        return 0

    def zeros(self, data: Data) -> Dual:
        return Dual(jnp.zeros(len(data), data.X.dtype), jnp.zeros((), data.X.dtype))

    def _matrix(
        self, data: Data, memory: int, nugget: Array | None = None
    ) -> tuple[Computed, Array]:
        kernel, origin = self._kernel, data.centre()
        embedded = kernel.embed(data.X, origin)
        shift = kernel.shift(embedded, origin)
        if nugget is not None:
            kernel, embedded = _WithNugget(kernel), (embedded, jnp.arange(len(data)), nugget)
        return Computed(kernel, embedded, memory), shift

    def objective(self, params: Dual, data: Data) -> Array:
        if jnp.shape(params.alpha) != (len(data),):
            raise ValueError(f"alpha has shape {params.alpha.shape}, but X has {len(data)} rows")
        terms, used = self.terms(data), data.counts > 0
        matrix = self._matrix(data, default_memory(), terms.nugget)[0]
        rows = used.sum(dtype=data.X.dtype)
        beta = masked(used, params.alpha) * terms.sign
        outside = jnp.where(
            beta < terms.low, beta - terms.low, jnp.where(beta > terms.high, beta - terms.high, 0)
        )
        excess = beta.sum() - (0 if terms.total is None else terms.total)
        stiffness = _STIFFNESS * masked(used, matrix.diagonal()).sum() / rows
        value = jnp.vdot(beta, matrix.matvec(beta) / 2 - terms.target)
        value += 0 if terms.epsilon is None else terms.epsilon * jnp.vdot(beta, jnp.sign(beta))
        return value + stiffness * ((outside**2).sum() + excess**2 / rows**0.5) / 2

    def problem(self, data: Data, start: Dual, options: Options) -> DualProblem:
        return self.dual(DualProblem, data, start, options)

    def dual(
        self, kind: type[DualProblem], data: Data, start: Dual, options: Options
    ) -> DualProblem:
        terms, gram = self.terms(data), None if options.for_derivatives else self.gram
        matrix: Whole | Computed
        matrix, shift = gram or self._matrix(data, options.memory, terms.nugget)
        if len(shift) > len(data):
            rows = data.extras[_ROW]
            assert isinstance(matrix, Whole)
            matrix, shift = matrix.among(rows), shift[rows]

        def report(witness: Witness) -> tuple[Dual, Array]:
            beta = witness.at.beta
            b = terms.level + witness.intercept - jnp.vdot(beta, shift)
            b += lax.stop_gradient(self.allowance(problem, witness))
            return Dual(beta * terms.sign + 0.0, b), witness.objective

        own = {k: v for k, v in terms._asdict().items() if k not in ("sign", "level")}
        problem = kind(matrix, start.alpha * terms.sign, report, idle=data.idle, **own)
        problem.is_convex = self.kernel.is_positive_semidefinite
        if self.kernel.is_linear:
            problem.rows = self._kernel.embed(data.X, data.centre())
        return problem

    def predictor(self, solution: Solution, data: Data, options: Options) -> Expansion:
        code = _ONE_MACHINE if self.target.has_classes else None
        stacked = Dual(solution.params.alpha[None], solution.params.b)
        return self.predictors(solution._replace(params=stacked), data, options, code)

    def own_predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        if self.gram is None:
            return self.predictor(solution, data, options)
        (matrix, shift), (alpha, b) = self.gram, solution.params
        beta = alpha * self.terms(self.target.encoded(data)).sign
        rows = jnp.arange(len(beta))
        product = (
            matrix.matvec(beta) if options.differentiable else matrix.combine(rows, beta, None)[0]
        )
        return _Scored(product + (b + jnp.vdot(beta, shift)))

    def footprint(self, rows: int, data: Data) -> Footprint:
        entries = 2 * rows * min(rows, 4096) + 3 * rows * data.X.shape[1]
        entries = max(entries, block_entries(rows)) if on_accelerator() else entries
        return Footprint(entries * data.X.dtype.itemsize, ragged=True)

    def shared(self, data: Data, options: Options, rows: int, count: int) -> tuple[Self, Data]:
        n, d = len(data), self.kernel.cost(data.X.shape[1])
        numbered = data.replace(extras=data.extras | {_ROW: np.arange(n, dtype=np.int32)})
        if self.gram is not None:
            return self, numbered
        copies = 0 if rows == n else count * rows * (rows + n / 8)
        cost = n * n * (d + _COPY_COST) + copies * _COPY_COST
        cheaper = cost < 0.8 * count * rows**2 * (d + _COPY_COST)
        fits = 2 * n * n * data.X.dtype.itemsize <= options.memory
        if not (cheaper and fits and self.shares_matrix):
            return self, data
        return self.replace(gram=_whole_matrix(self, data, options)), numbered

    def predictors(self, solution: Solution, data: Data, options: Options, code: Any) -> Expansion:
        beta, b = solution.params
        xp = beta.__array_namespace__()
        group, machines = xp.zeros(len(data), "int32"), np.arange(len(beta), dtype=np.int32)[None]
        if code is not None:
            index = xp.clip(xp.asarray(data.y).astype("int32"), 0, len(code.matrix) - 1)
            group, machines = (group, machines) if code.is_dense else (index, code.machines)
        if self.target.has_classes and code is None:
            beta = xp.where(xp.asarray(data.y).T > 0, beta, -beta)
        elif self.target.has_classes:
            positive = xp.asarray(np.take_along_axis(code.matrix, code.machines, 1).T > 0)
            beta = xp.where(positive[:, index], beta, -beta)
        kept = (beta != 0).any(0) if data.idle is None else (beta != 0).any(0) | data.idle
        return Expansion.of(self._kernel, data.X, beta, kept, group, machines, b, options.memory)


@program
def _whole_matrix(model: KernelMachine, data: Data, options: Options) -> tuple[Whole, Array]:
    matrix, shift = model._matrix(data.cleaned(), options.memory)
    return matrix.whole(), shift
