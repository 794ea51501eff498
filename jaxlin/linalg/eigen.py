"""Eigendecompositions whose derivatives hold at repeated values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
from jax import Array, lax

from jaxlin._jax.threads import single_threaded_blas
from jaxlin._jax.tracing import PyTree, array_module, in_any_fit, masked
from jaxlin.data.products import matmul
from jaxlin.linalg.cholesky import factorise

_POWER_STEPS = 20


@jax.custom_jvp
def descending_eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors, which do not turn within a repeated value."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def _turns(values: Array, change: Array) -> Array:
    """How the eigenvectors mix, for a change of the matrix given in their own coordinates."""
    gaps, eps = values[None, :] - values[:, None], jnp.finfo(values.dtype).eps
    size = jnp.maximum(abs(values)[None, :], abs(values)[:, None]) + eps * abs(values[0])
    apart = abs(gaps) > 64 * eps * size
    return jnp.where(apart, change / jnp.where(apart, gaps, 1), 0)


@descending_eigh.defjvp
def _eigh_jvp(primals: Any, tangents: Any) -> Any:
    values, vectors = descending_eigh(*primals)
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    return (values, vectors), (jnp.diagonal(change), matmul(vectors, _turns(values, change)))


@jax.custom_jvp
def principal_axes(source: Array, weights: Array | None) -> tuple[Array, Array]:
    """`descending_eigh` of a covariance, or of weighted rows' products, for columns of any scales.

    An eigendecomposition loses what is under `eps` of the largest variance. An SVD of a root with
    its large columns first does not.
    """
    is_root = weights is not None
    source = source if weights is None else source * jnp.sqrt(weights)[:, None]
    variances = (source**2).sum(0) if is_root else jnp.diagonal(source)
    order = jnp.argsort(-variances)

    def by_svd() -> tuple[Array, Array]:
        root = source[:, order]
        if not is_root:
            root = factorise(root[order]).lower.T * jnp.sqrt(variances[order])[None]
        _, values, vectors = jnp.linalg.svd(root, full_matrices=False)
        return values**2, vectors.T[jnp.argsort(order)]

    if is_root:
        return by_svd()
    return jax.lax.cond(in_any_fit(are_graded(variances)), by_svd, lambda: descending_eigh(source))


def are_graded(variances: Any) -> Any:
    """Whether an eigendecomposition would lose the least of them beside the greatest."""
    least = array_module(variances).where(variances > 0, variances, np.inf).min()
    return least < 1e3 * np.finfo(least.dtype).eps ** 0.75 * variances.max()


def leading_eigh(matrix: Any, count: int) -> tuple[Any, Any]:
    """The first of `descending_eigh`, on the host."""
    size = len(matrix)
    if size < 64 or 4 * count > size:
        values, vectors = np.linalg.eigh(matrix)
    else:
        # SciPy's threads would fight those that NumPy has left spinning.
        with single_threaded_blas():
            values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - count, size - 1))
    return values[: -count - 1 : -1], vectors[:, : -count - 1 : -1]


@principal_axes.defjvp
def _axes_jvp(primals: Any, tangents: Any) -> Any:
    values, vectors = principal_axes(*primals)

    def spread(source: Array, weights: Array | None) -> Array:
        if weights is None:
            return matmul((source + source.T) / 2, vectors)
        return matmul(source.T, weights[:, None] * matmul(source, vectors))

    pushed = jax.jvp(spread, primals, tangents)[1]
    change = matmul(vectors.T, pushed)
    turned = matmul(vectors, _turns(values, change))
    if vectors.shape[0] > vectors.shape[1]:
        floor = (16 * jnp.finfo(values.dtype).eps) ** 2 * values[0]
        turned += (pushed - matmul(vectors, change)) * inverse_root(values, floor)[None] ** 2
    return (values, vectors), (jnp.diagonal(change), turned)


def whitening(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, and eigenvectors `B` scaled so that `B.T @ matrix @ B` has ones or zeros."""
    is_light = array_module(matrix) is np
    values, vectors = leading_eigh(matrix, len(matrix)) if is_light else descending_eigh(matrix)
    B = vectors * inverse_root(values, 64 * jnp.finfo(values.dtype).eps * values[0])[None]
    # A Newton-Schulz step moves nothing, but supplies the derivative within a repeated value.
    return values, (3 * B - matmul(B, matmul(B.T, matmul(matrix, B)))) / 2


def inverse_root(values: Array, floor: Array) -> Array:
    """`values ** -0.5`, or 0 for those lost in rounding."""
    safe = array_module(values, floor).where(values > floor, values, 1)
    return masked(values > floor, safe**-0.5)


def oriented(directions: Array) -> Array:
    """Each column with the sign that makes its largest entry positive."""
    xp = array_module(directions)
    largest = xp.take_along_axis(directions, abs(directions).argmax(0)[None], 0)
    return xp.where(largest < 0, -directions, directions)


def largest_curvature(value: Callable[[PyTree], Array], at: PyTree, seed: PyTree) -> Array:
    """A little over the largest eigenvalue of the Hessian, by power iteration."""

    def turn(vector: PyTree, _: None) -> tuple[PyTree, Array]:
        product = jax.jvp(jax.grad(value), (at,), (vector,))[1]
        norm = jnp.sqrt(
            optax.tree.norm(product, squared=True) + jnp.finfo(optax.tree.dtype(at)).tiny ** 0.5
        )
        return optax.tree.scale(1 / norm, product), norm

    return 1.1 * lax.scan(turn, seed, length=_POWER_STEPS)[1][-1]
