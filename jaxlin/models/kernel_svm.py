"""The kernel machines: each is one choice of the dual's target and constraints."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import number
from jaxlin._jax.tracing import PyTree, array_module, masked
from jaxlin.batch.gathering import map_rows
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import padded
from jaxlin.data.target import Target
from jaxlin.kernels import Kernel, as_kernel, rbf
from jaxlin.light.lazy_smo import MOST_LAZY_ROWS, Batch
from jaxlin.light.many import light_fits
from jaxlin.light.outcome import proven, require
from jaxlin.light.rows import Rows
from jaxlin.linalg.robust import Bulk
from jaxlin.models.kernel_machine import Dual, KernelMachine, Terms, scalar
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Variables, Witness
from jaxlin.problems.solution import Options, Solution
from jaxlin.problems.support import row_details, svm_details
from jaxlin.reading.dtypes import cast
from jaxlin.solvers import smo

_FEW_FEATURES, _FEW_ENTRIES = 128, 2**18
_ROWS_A_BATCH, _SKEWED = 2**14, 0.2
_HARD = 1e4
"""From this C on, only the whole program's stretching of the coefficients is quick."""
_FAR = 1e5
"""Float32 cannot resolve the kernel between rows whose exponents to the origin are this large."""


def ceiling(C: Any, data: Data) -> Array:
    """`C * weights`, in which an infinite `C` has no derivative and leaves weight 0 at 0."""
    xp = array_module(C, data.counts)
    hard = xp.isinf(scalar("C", C))
    return xp.where(hard & (data.counts > 0), xp.inf, xp.where(hard, 0, C) * data.counts)


def _centred_target(data: Data) -> tuple[Array, Array, Array]:
    """`y` less its mean, that mean, and its spread; both with the outliers pulled in."""
    y = Bulk.of(data.y, data.counts).winsorised(data.y)
    mean = jnp.average(y, weights=data.counts)
    spread = jnp.average(abs(y - mean), weights=data.counts)
    return data.y - mean, mean, jnp.where(spread > 0, spread, 1)


class KernelSVM(KernelMachine):
    C: Any = number("positive")

    strengths = ("C",)

    def terms(self, data: Data) -> Terms:
        edge = ceiling(self.C, data)
        return Terms(data.y, masked(data.y < 0, -edge), masked(data.y > 0, edge), sign=data.y)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        (n, d), is_fine = data.X.shape, options.tolerance(data.X.dtype, 0, 0) <= 0.01
        # Rows of many features are worth keeping, as the whole program does.
        suits = type(self.kernel) is rbf and (d <= _FEW_FEATURES or n * d <= _FEW_ENTRIES)
        return bool(suits and is_fine and np.all(self.C < _HARD) and 1024 * n <= options.memory)

    def light_fit(self, data: Data, options: Options, start: Dual | None) -> Solution:
        used = np.flatnonzero(data.counts)
        rows, signs = np.resize(used, padded(len(used))), np.zeros(padded(len(used)), np.int8)
        signs[: len(used)] = 2 * data.y[used] - 1
        each = self.light_machines(data, rows[None], signs[None], options, start)

        one = jax.tree.map(lambda leaf: leaf[0, ...], each)
        details = map_rows(row_details(one.details), Rows(data, False).scattered, one.details)
        return one._replace(params=Dual(details.multipliers, one.params.b), details=details)

    def light_machines(
        self, data: Data, rows: np.ndarray, signs: np.ndarray, options: Options, start: PyTree
    ) -> Solution:
        sizes, fewer = abs(signs).sum(1), np.minimum((signs > 0).sum(1), (signs < 0).sum(1))
        # In float32, the whole program is faster on a large machine with many support vectors.
        is_even = (sizes > MOST_LAZY_ROWS) & (fewer > _SKEWED * sizes)
        require(start is None and not (data.X.dtype == np.float32 and is_even.any()))
        tol = options.tolerance(data.X.dtype, **smo.TOLERANCES)
        X, origin = cast((data.X, Rows(data).centre), np.dtype(np.float64))
        embedded = np.column_stack(self.kernel.embed(X, origin))
        require(embedded[data.used, -1].max() < _FAR)
        count, capacity = rows.shape
        turns = -(-count // max(_ROWS_A_BATCH // capacity * (capacity <= MOST_LAZY_ROWS), 1))
        # The last batch repeats its last machine, so that all share a program.
        batches = np.minimum(np.arange(turns * -(-count // turns)), count - 1).reshape(turns, -1)

        def solved(turn: int) -> Solution:
            own, y = rows[batches[turn]], signs[batches[turn]].astype(np.float64)
            terms = self.terms(Data(X, y, data.counts[own] * abs(y)))
            at = Variables(0 * terms.target, *terms[:3])
            at, steps = Batch(embedded, own, at).minimised(tol, options)
            b, objective = at.intercept(), -np.vecdot(at.beta, y + at.residual) / 2
            witness = Witness(at._replace(residual=at.residual - b[:, None]), b, objective)
            details = svm_details(witness, 2 * (objective + np.vecdot(y, at.beta)), None)
            # Scores in float32 would blur by this much.
            blur = np.finfo(tol.dtype).eps * np.linalg.norm(at.beta, axis=1)
            error, optional = (
                details.kkt_violation,
                {"ill_conditioned": blur > tol, "details": details},
            )
            return proven(Dual(details.multipliers, b), objective, error, steps, tol, **optional)

        return jax.tree.map(lambda *a: np.concatenate(a)[:count], *light_fits(solved, turns))

    def __repr__(self) -> str:
        return f"kernel_svm({self.kernel!r}, C={self.C})"


class KernelSVR(KernelMachine):
    C: Any = number("finite and positive")
    epsilon: Any = number("finite and non-negative")

    strengths = ("C", "epsilon")

    def terms(self, data: Data) -> Terms:
        (target, mean, spread), edge = _centred_target(data), ceiling(self.C, data)
        return Terms(
            target, -edge, edge, epsilon=scalar("epsilon", self.epsilon), level=mean, unit=spread
        )

    def __repr__(self) -> str:
        return f"kernel_svr({self.kernel!r}, C={self.C}, epsilon={self.epsilon})"


class OneClassSVM(KernelMachine):
    nu: Any = number("over 0 and at most 1")

    @property
    def _kernel(self) -> Kernel:
        return self.kernel

    def terms(self, data: Data) -> Terms:
        total = scalar("nu", self.nu) * data.counts.sum()
        zero = jnp.zeros_like(data.counts)
        return Terms(zero, zero, data.counts, total=total, unit=jnp.minimum(total, 1))

    def zeros(self, data: Data) -> Dual:
        """A feasible start with as few support vectors as can be."""
        before = jnp.cumsum(data.counts) - data.counts
        alpha = jnp.clip(self.nu * data.counts.sum() - before, 0, data.counts)
        return Dual(alpha, jnp.zeros((), data.X.dtype))

    def allowance(self, problem: DualProblem, witness: Witness) -> Array:
        """Rows on the boundary are inside, so that only those at their bound can be outside."""
        at, eps = witness.at, jnp.finfo(witness.intercept.dtype).eps
        under = jnp.where(at.beta < at.high, at.residual, 0).max().clip(0, problem.unit / 10)
        rounding = problem.rounding(at.beta, problem.matrix.diagonal())
        return under + 16 * (rounding + eps * abs(witness.intercept))

    def link(self, scores: Array) -> Array:
        return jnp.where(scores == 0, 1, jnp.sign(scores))

    def __repr__(self) -> str:
        return f"one_class_svm({self.kernel!r}, nu={self.nu})"


class KernelRidge(KernelMachine):
    l2: Any = number("finite and positive")

    shares_matrix = False

    def terms(self, data: Data) -> Terms:
        (target, mean, spread), edge = _centred_target(data), ceiling(jnp.inf, data)
        counts = jnp.where(data.counts > 0, data.counts, data.counts.max())
        nugget = scalar("l2", self.l2) * data.counts.sum() / counts
        compliance = data.counts / (self.l2 * data.counts.sum())
        return Terms(
            target, -edge, edge, level=mean, unit=spread, nugget=nugget, compliance=compliance
        )

    def __repr__(self) -> str:
        return f"kernel_ridge({self.kernel!r}, l2={self.l2})"


def kernel_svm(
    kernel: Any, C: Any = 1.0, *, n_classes: int | None = None, class_weight: Any = None
) -> KernelSVM:
    """The SVM for two classes, over the multipliers `alpha` of the training rows.

    Minimises `(alpha * y) @ K @ (alpha * y) / 2 - sum(alpha)` for `0 <= alpha <= C * weights` and
    `alpha @ y == 0`. Called as a function, it adds a quadratic penalty on breaking those
    constraints, which is zero where they hold.

    Args:
        kernel: one of `jaxlin.kernels`, or any function `k(a, b)` of two rows.
        C: the cost of slack; `inf` for a hard margin.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are a `Dual`. A fit's `details` has its support vectors.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
        >>> print(jl.fit(jl.kernel_svm(jl.kernels.rbf(1.0), C=10), X, y).predict(X))
        [0 1 1 0]
    """
    return KernelSVM(as_kernel(kernel), C, target=Target.of("sign", n_classes, class_weight))


def kernel_svr(kernel: Any, C: Any = 1.0, epsilon: Any = 0.1) -> KernelSVR:
    """Regression that ignores errors within `epsilon`, over signed multipliers `alpha`.

    Minimises `alpha @ K @ alpha / 2 - y @ alpha + epsilon * sum(abs(alpha))` for
    `abs(alpha) <= C * weights` and `sum(alpha) == 0`.

    Args:
        kernel: one of `jaxlin.kernels`, or any function `k(a, b)` of two rows.
        C: the cost of each unit of error beyond `epsilon`.
        epsilon: the error that costs nothing, in the units of `y`.

    Returns:
        The model, whose parameters are a `Dual`.

    Example:
        >>> model = jl.kernel_svr(jl.kernels.rbf(1.0), C=10, epsilon=0.2)
        >>> jl.fit(model, [[0], [1]], [1, 2]).predict([[0], [1]]).round(2)
        array([1.2, 1.8])
    """
    return KernelSVR(as_kernel(kernel), C, epsilon, target=Target("real"))


def one_class_svm(kernel: Any, nu: Any = 0.5) -> OneClassSVM:
    """A boundary with at most a share `nu` of the rows beyond it, and others on it.

    Minimises `alpha @ K @ alpha / 2` for `0 <= alpha <= weights` and
    `sum(alpha) == nu * sum(weights)`. It predicts +1 inside the boundary and -1 outside.

    Args:
        kernel: one of `jaxlin.kernels`, or any function `k(a, b)` of two rows.
        nu: over 0 and at most 1. It also bounds the share of support vectors from below.

    Returns:
        The model, whose parameters are a `Dual`. It needs no `y`.

    Example:
        >>> fit = jl.fit(jl.one_class_svm(jl.kernels.rbf(0.1)), [[0], [1], [2], [3]])
        >>> print(fit.predict([[1.5], [9]]))
        [ 1. -1.]
    """
    return OneClassSVM(as_kernel(kernel), nu, target=Target("none"))


def kernel_ridge(kernel: Any, l2: Any) -> KernelRidge:
    """Ridge regression in the kernel's feature space, with an unpenalised intercept.

    Minimises the dual, `alpha @ (K + diag(l2 * sum(weights) / weights)) @ alpha / 2 - y @ alpha`
    for `sum(alpha) == 0`. With a linear kernel it predicts as `ridge(l2)` does.

    Args:
        kernel: one of `jaxlin.kernels`, or any function `k(a, b)` of two rows.
        l2: the strength of the penalty on the squared norm in feature space.

    Returns:
        The model, whose parameters are a `Dual`.

    Example:
        >>> model = jl.kernel_ridge(jl.kernels.linear(), l2=1.25)
        >>> jl.fit(model, [[0], [1], [2], [3]], [1, 3, 5, 7]).predict([[0], [1]]).round(2)
        array([2.5, 3.5])
    """
    return KernelRidge(as_kernel(kernel), l2, target=Target("real"))
