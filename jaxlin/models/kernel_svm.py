"""The kernel machines: each is one choice of the dual's target and constraints."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.module import number
from jaxlin.data.dataset import Data
from jaxlin.data.target import Target
from jaxlin.kernels import Kernel, as_kernel
from jaxlin.linalg.robust import Bulk
from jaxlin.models.kernel_machine import Dual, KernelMachine, Terms, scalar
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Witness


def ceiling(C: Any, data: Data) -> Array:
    """`C * weights`, in which an infinite `C` has no derivative and leaves weight 0 at 0."""
    hard = jnp.isinf(scalar("C", C))
    return jnp.where(hard & (data.counts > 0), jnp.inf, jnp.where(hard, 0, C) * data.counts)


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
        return Terms(
            data.y, jnp.where(data.y < 0, -edge, 0), jnp.where(data.y > 0, edge, 0), sign=data.y
        )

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
