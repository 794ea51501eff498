"""The inverse of `design.gram(weights) + diag(ridge)`, by the fastest route that is stable."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlin._jax.tracing import masked
from jaxlin.data.products import matmul
from jaxlin.linalg.cholesky import Inverse, factorise
from jaxlin.linalg.design import Design


def _pseudo_inverse(design: Design, weights: Array, ridge: Array) -> Inverse:
    """From the SVD of a QR factor, with its range kept to the weights of least norm."""
    eps = jnp.finfo(weights.dtype).eps
    stacked = jnp.concatenate([design.triangle(weights), jnp.diag(jnp.sqrt(ridge))])
    scale = jnp.linalg.norm(stacked, axis=0)
    scale = jnp.where(scale > 0, scale, 1)
    _, values, vectors = jnp.linalg.svd(stacked / scale[None, :], full_matrices=False)
    null = values <= 32 * eps * values[0]
    root = vectors / scale[None, :] * jnp.where(null, 0, 1 / values)[:, None]
    # Rounding in a null vector, on a column of tiny scale, would pass for a way to shrink the norm.
    idle = jnp.where(null[:, None] & (jnp.abs(vectors) > eps**0.5), vectors, 0) / scale[None, :]
    # The unit rows stand in for the vectors that are not null, so that no rank need be guessed.
    spanning = jnp.concatenate([design.weights(idle.T), jnp.diag(~idle.any(1)).astype(idle.dtype)])
    order = jnp.argsort(-abs(spanning).max(1))
    Q, R = jnp.linalg.qr(spanning[order])
    target = jnp.pad(design.weights(root.T), ((0, len(idle)), (0, 0)))[order]
    excess = solve_triangular(
        R + jnp.diag((jnp.diagonal(R) == 0).astype(R.dtype)), matmul(Q.T, target)
    )
    return Inverse(root - matmul(excess.T, idle), null.any())


def inverse_gram(design: Design, weights: Array, ridge: Array) -> Inverse:
    """From the Gram matrix when its conditioning lets refinement converge, and by QR when not."""
    factor = factorise(design.gram(weights) + jnp.diag(ridge))
    inverse = factor.inverse()
    condition = jnp.vdot((inverse.root**2).sum(0), factor.scale**2)

    def by_qr(carry: tuple[Inverse, Array]) -> tuple[Inverse, Array]:
        # XLA would hoist a body that ignored its carry, and so always run it beside the above.
        return _pseudo_inverse(design, masked(carry[1], weights), ridge), jnp.array(False)

    # Unlike cond, a loop of at most one turn stays lazy under vmap.
    is_unstable = condition * jnp.finfo(weights.dtype).eps > 0.01
    return lax.while_loop(lambda carry: carry[1], by_qr, (inverse, is_unstable))[0]
