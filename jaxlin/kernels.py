"""Kernels: `kernel(A, B)` gives the matrix of `k(a, b)` over the rows of `A` and of `B`.

They add and multiply with each other, with positive numbers and with functions `k(a, b)` of two
rows.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.module import Module, as_part, as_real, number, part, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import array_module, in_any_fit, is_transforming, namespace
from jaxlin.data.blocks import map_blocks, rows_at_once
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.sparse import Sparse, densified, is_sparse
from jaxlin.linalg.design import Design

__all__ = ["Kernel", "laplacian", "linear", "polynomial", "precomputed", "rbf", "sigmoid"]

_SCRATCH_ENTRIES, _MOST_HOST_ENTRIES = 2**18, 2**22


class Kernel(Module):
    """Base class of kernels. A subclass defines `pairwise`; its fields are pytree leaves."""

    __array_ufunc__ = None
    formula = ("pairwise", "embed")
    staged = (*formula, "adapted", "diagonal")
    shortcuts = (
        "is_positive_semidefinite",
        "is_linear",
        "across",
        "for_zero_sum",
        "noise",
        "diagonal",
    )

    is_positive_semidefinite: ClassVar[bool] = False
    """Whether that is known for all values of its fields."""
    is_linear: ClassVar[bool] = False
    """Whether it is `a @ b`, so that a machine has weights."""

    def pairwise(self, A: Any, B: Any) -> Array:
        """The (len(A), len(B)) matrix between two results of `embed`."""
        raise NotImplementedError

    def embed(self, X: Array, origin: Array) -> Any:
        """Whatever is worth computing once for each row, as a pytree of row-wise arrays.

        `origin` is a typical row, which a kernel may subtract to keep its precision.
        """
        return X

    def adapted(self, data: Data) -> Self:
        """The kernel with the defaults that come from the data."""
        return self

    def arranged(self, data: Data) -> tuple[Kernel, Data]:
        """The kernel and the rows as a machine trains on them."""
        return self, data

    def embed_new(self, X: Array, origin: Array) -> Any:
        """`embed` for rows that are scored, and so only ever the second argument."""
        return self.embed(X, origin)

    def cost(self, features: int) -> int:
        """About how many multiplications an entry takes."""
        return features

    def diagonal(self, embedded: Any) -> Array:
        most = rows_at_once(32, 4096)
        return map_blocks(lambda some: jnp.diagonal(self.pairwise(some, some)), embedded, most)

    def noise(self, embedded: Any) -> Array:
        """About how many units of rounding there are in each row's entries."""
        first = jax.tree.leaves(embedded)[0]
        return jnp.ones(len(first), jnp.result_type(first, float))

    def across(self, X: Sparse, B: Array) -> Array:
        """`kernel(X, B)` for a sparse `X`."""
        origin = Data(X, None).centre()
        embedded = self.embed(B, origin)
        return map_blocks(lambda A: self.pairwise(self.embed(A, origin), embedded), X, 1024)

    def for_zero_sum(self) -> Kernel:
        """A kernel that, with its `shift`, is the same to coefficients that sum to 0."""
        return self

    def shift(self, embedded: Any, origin: Array) -> Array:
        """What each row's coefficient adds to the intercept because `embed` moved the origin."""
        return jnp.zeros(len(jax.tree.leaves(embedded)[0]), origin.dtype)

    def __call__(self, A: Array, B: Array) -> Array:
        A, B = as_real(A), as_real(B)
        kernel, origin = self.adapted(Data(B, None)), Data(B, None).centre()
        return kernel.pairwise(kernel.embed(A, origin), kernel.embed(B, origin))

    def __add__(self, other: Any) -> Kernel:
        return Combined("+", self, as_kernel(other) if callable(other) else Constant(other))

    def __mul__(self, other: Any) -> Kernel:
        return Combined("*", self, as_kernel(other) if callable(other) else Constant(other))

    __radd__, __rmul__ = __add__, __mul__


class Constant(Kernel):
    factor: Any = number("finite and non-negative")

    def pairwise(self, A: Array, B: Array) -> Array:
        return jnp.full((len(A), len(B)), self.factor, A.dtype)

    def __repr__(self) -> str:
        return str(self.factor)


class Combined(Kernel):
    symbol: str = static()
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        if isinstance(self.left, precomputed) or isinstance(self.right, precomputed):
            raise TypeError("a precomputed kernel does not combine: combine the matrices instead")

    def adapted(self, data: Data) -> Self:
        return self.replace(left=self.left.adapted(data), right=self.right.adapted(data))

    def embed(self, X: Array, origin: Array) -> Any:
        return self.left.embed(X, origin), self.right.embed(X, origin)

    def pairwise(self, A: Any, B: Any) -> Array:
        left, right = self.left.pairwise(A[0], B[0]), self.right.pairwise(A[1], B[1])
        return left + right if self.symbol == "+" else left * right

    def across(self, X: Sparse, B: Array) -> Array:
        left, right = self.left.across(X, B), self.right.across(X, B)
        return left + right if self.symbol == "+" else left * right

    def __repr__(self) -> str:
        return f"({self.left!r} {self.symbol} {self.right!r})"


def _over_pairs(function: Callable[[Array, Array], Array], A: Array, B: Array) -> Array:
    """A function of two rows on every pair; in blocks if it holds a vector for each pair."""
    pairs = jax.vmap(jax.vmap(function, (None, 0)), (0, None))
    equations = jax.make_jaxpr(pairs)(A, B).eqns
    widest = max(getattr(var.aval, "size", 0) for equation in equations for var in equation.outvars)
    if widest <= max(len(A) * len(B), A.size, B.size):
        return pairs(A, B)
    most = rows_at_once(_SCRATCH_ENTRIES * len(A) // widest, widest // len(A))
    return map_blocks(lambda some: pairs(some, B), A, most)


class Pairwise(Kernel):
    function: Callable[[Array, Array], Array] = part()

    def pairwise(self, A: Array, B: Array) -> Array:
        matrix = _over_pairs(self.function, A, B)
        if matrix.ndim != 2:
            raise ValueError(
                f"a kernel k(a, b) must return one number, got shape {matrix.shape[2:]}"
            )
        return matrix.astype(A.dtype)

    def __repr__(self) -> str:
        return repr(self.function)


def as_kernel(kernel: Any) -> Kernel:
    return kernel if isinstance(kernel, Kernel) else Pairwise(as_part("kernel", kernel))


def _by_products(kernel: Kernel, X: Any, B: Array) -> Array:
    """`across` for a `pairwise` that reads `A` only through a product, as sparse rows allow."""
    return kernel.pairwise(X, B)


class linear(Kernel):
    """`a @ b`.

    Example:
        >>> print(jl.kernels.linear()(jnp.array([[1.0, 2.0]]), jnp.array([[3.0, 4.0]])))
        [[11.]]
    """

    is_positive_semidefinite = is_linear = True
    across = _by_products

    def pairwise(self, A: Array, B: Array) -> Array:
        return matmul(A, B.T)

    def for_zero_sum(self) -> Kernel:
        return CentredLinear()


class CentredLinear(linear):
    def embed(self, X: Array, origin: Array) -> Array:
        return X - origin[None]

    def shift(self, embedded: Array, origin: Array) -> Array:
        return matmul(embedded, origin)


class polynomial(Kernel):
    """`(gamma * a @ b + coef0) ** degree`.

    Args:
        degree: a positive integer. Each is a program of its own.
        gamma: a positive number.
        coef0: any number.

    Example:
        >>> print(jl.kernels.polynomial(2)(jnp.array([[1.0, 2.0]]), jnp.array([[3.0, 4.0]])))
        [[144.]]
    """

    degree: int = static(default=3)
    gamma: Any = number("finite and positive", default=1.0)
    coef0: Any = number("finite", default=1.0)
    across = _by_products

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.degree != int(self.degree) or self.degree < 1:
            raise ValueError(f"degree must be a positive integer, got {self.degree}")

    def pairwise(self, A: Array, B: Array) -> Array:
        return (self.gamma * matmul(A, B.T) + self.coef0) ** int(self.degree)


class sigmoid(Kernel):
    """`tanh(gamma * a @ b + coef0)`. It is indefinite, so a fit is a local optimum.

    Args:
        gamma: a positive number.
        coef0: any number.

    Example:
        >>> print(jl.kernels.sigmoid(coef0=-11)(jnp.array([[1.0, 2.0]]), jnp.array([[3.0, 4.0]])))
        [[0.]]
    """

    gamma: Any = number("finite and positive", default=1.0)
    coef0: Any = number("finite", default=0.0)
    across = _by_products

    def pairwise(self, A: Array, B: Array) -> Array:
        return jnp.tanh(self.gamma * matmul(A, B.T) + self.coef0)


class precomputed(Kernel):
    """`X` is the kernel matrix: (n, n) in training, and (new rows, n) in prediction.

    Example:
        >>> X, model = np.array([[0.0], [1], [2], [3]]), jl.kernel_svm(jl.kernels.precomputed())
        >>> print(jl.fit(model, X @ X.T, [0, 0, 1, 1]).predict([[5]] @ X.T))
        [1]
    """

    def arranged(self, data: Data) -> tuple[Kernel, Data]:
        """Each row ends with its own index, which so follows it wherever it is gathered."""
        if data.X.shape[1] != len(data):
            raise ValueError(
                f"a precomputed kernel matrix must be square, got shape {data.X.shape}"
            )
        xp, X = namespace(data), densified(data.X) if is_sparse(data.X) else data.X
        numbered = xp.column_stack([X, xp.arange(len(data), dtype=data.X.dtype)])
        return Numbered(), data.replace(X=numbered)

    def pairwise(self, A: Array, B: Array) -> Array:
        raise TypeError("a precomputed kernel has no formula: X itself is its matrix")


class Numbered(Kernel):
    def pairwise(self, A: Array, B: Array) -> Array:
        return B[:, A[:, -1].astype(jnp.int32)].T


@program
def _default_gamma(kernel: _Radial, data: Data) -> Array:
    return kernel.default_gamma(Design.of(data.cleaned(), True).moments(data.counts)[1])


class _Radial(Kernel):
    gamma: Any = number("finite and positive", default=None)

    def spread(self, variances: Array) -> Array:
        raise NotImplementedError

    def adapted(self, data: Data) -> Self:
        if self.gamma is not None:
            return self
        is_small = type(data.X) is np.ndarray and data.X.size <= _MOST_HOST_ENTRIES
        if not is_small or is_transforming():
            return self.replace(gamma=_default_gamma(self, data.replace(y=None, extras={})))
        # A light fit has nothing else to compile that takes as long.
        used, mass = data.X[data.used], data.counts[data.used] / data.counts.sum(dtype=np.float64)
        with np.errstate(all="ignore"):
            apart = np.subtract(used, used[:1], dtype=np.float64)
            variances = mass @ np.square(apart - mass @ apart)
            return self.replace(gamma=np.asarray(self.default_gamma(variances), used.dtype))

    def default_gamma(self, variances: Any) -> Any:
        spread = self.spread(variances).sum()
        return 1 / array_module(spread).where(spread > 0, spread, 1)

    def _gamma(self, X: Array) -> Array:
        if jnp.shape(self.gamma) not in ((), X.shape[1:]):
            raise ValueError(
                f"gamma must be one number, or one for each of the {X.shape[1]} features; "
                f"got shape {jnp.shape(self.gamma)}"
            )
        return array_module(X, self.gamma).asarray(self.gamma, X.dtype).reshape(1, -1)


@jax.custom_jvp
def _gaps(a: Array, b: Array) -> Array:
    return abs(a - b)


@_gaps.defjvp
def _gaps_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The slope is 0 at equal entries, between which a fused multiply-add can leave rounding."""
    (a, b), gaps = primals, _gaps(*primals)
    slope = jnp.where(gaps > jnp.finfo(a.dtype).eps * abs(a), jnp.sign(a - b), 0)
    return gaps, slope * (tangents[0] - tangents[1])


class laplacian(_Radial):
    """`exp(-sum(gamma * abs(a - b)))`.

    Args:
        gamma: one number, or one a feature; by default 1 over the sum of the standard deviations.

    Example:
        >>> kernel = jl.kernels.laplacian(1.0)
        >>> print(jnp.log(kernel(jnp.array([[0.0, 0.0]]), jnp.array([[1.0, 2.0]]))).round(2))
        [[-3.]]
    """

    is_positive_semidefinite = True

    def spread(self, variances: Array) -> Array:
        xp = array_module(variances)
        return xp.where(variances > 0, xp.sqrt(xp.where(variances > 0, variances, 1)), 0)

    def embed(self, X: Array, origin: Array) -> Array:
        return (X - origin[None]) * self._gamma(X)

    def pairwise(self, A: Array, B: Array) -> Array:
        return jnp.exp(-_over_pairs(lambda a, b: _gaps(a, b).sum(), A, B))


class _Scaled(NamedTuple):
    rows: Array
    norms: Array


def rbf_from_products(products: Array, a_norms: Array, b_norms: Array) -> Array:
    """An exponent within its rounding of 0 is 0, so that equal rows have a kernel of exactly 1."""
    sizes = a_norms[:, None] + b_norms[None, :]
    exponent = products - sizes
    return jnp.exp(jnp.where(exponent > -4 * jnp.finfo(sizes.dtype).eps * sizes, 0, exponent))


def _far(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps) ** -0.5 / 8


class rbf(_Radial):
    """`exp(-sum(gamma * (a - b)**2))`.

    Args:
        gamma: one number, or one a feature; by default 1 over the sum of the features' variances.

    Example:
        >>> kernel = jl.kernels.rbf(1.0)
        >>> print(jnp.log(kernel(jnp.array([[0.0, 0.0]]), jnp.array([[1.0, 2.0]]))).round(2))
        [[-5.]]
    """

    is_positive_semidefinite = True

    def spread(self, variances: Array) -> Array:
        return variances

    def embed(self, X: Array, origin: Array) -> _Scaled:
        rows = (X - origin[None]) * array_module(X, origin).sqrt(2 * self._gamma(X))
        return _Scaled(rows, (rows * rows).sum(1) / 2)

    def diagonal(self, embedded: _Scaled) -> Array:
        return jnp.ones_like(embedded.norms)

    def noise(self, embedded: _Scaled) -> Array:
        """The exponent is a difference of the norms, but for the rows that `pairwise` mends."""
        return 1 + jnp.where(embedded.norms > _far(embedded.norms.dtype), 0, embedded.norms / 2)

    def across(self, X: Sparse, B: Array) -> Array:
        scale, origin = jnp.sqrt(2 * self._gamma(B)) + 0 * B[:1], Data(X, None).centre()
        rows, new = X.replace(shift=None) * scale, self.embed(B, origin)
        norms = rows.mapped(jnp.square) @ jnp.ones_like(origin) / 2

        def expanded() -> Array:
            return rbf_from_products(rows @ new.rows.T, norms, new.norms)

        far = jnp.minimum(norms.max(), new.norms.max()) > _far(norms.dtype)
        return lax.cond(in_any_fit(far), lambda: Kernel.across(self, X, B), expanded)

    def pairwise(self, A: _Scaled, B: _Scaled) -> Array:
        def expanded() -> Array:
            return rbf_from_products(matmul(A.rows, B.rows.T), A.norms, B.norms)

        def direct(a: Array, _: Array) -> Array:
            return jnp.exp(-((a[None] - B.rows) ** 2).sum(1) / 2)

        def mended() -> Array:
            mend = jax.checkpoint(lambda row: lax.cond(row[0], direct, lambda a, k: k, *row[1:]))
            return lax.map(mend, (far, A.rows, expanded()))

        # The expanded square loses eps * |a|**2 to cancellation. That counts only between rows
        # near each other, and so only if both sides have a row far from the origin.
        limit = _far(A.rows.dtype)
        far = in_any_fit((A.norms > limit) & (B.norms.max(initial=0) > limit))
        return lax.cond(far.any(), mended, expanded)
