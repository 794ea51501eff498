"""Exact proximal maps, in a few passes over whole vectors, with derivatives at their ties."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import masked
from jaxlin.data.products import matmul


def onto_simplex(v: Array, total: Any = 1) -> Array:
    """The nearest non-negative array whose first axis adds up to `total` (Michelot 1986)."""
    v = v - lax.stop_gradient(v.max(0, keepdims=True))

    def less_level(v: Array, total: Any, kept: Array) -> Array:
        count = kept.sum(0, v.dtype, keepdims=True)
        return v - (masked(kept, v).sum(0, keepdims=True) - total) / count

    still = lax.stop_gradient((v, total))

    def drop(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        kept = carry[0] & (less_level(*still, carry[0]) > 0)
        return kept, (kept != carry[0]).any()

    kept = lax.while_loop(lambda carry: carry[1], drop, (still[0] > -still[1], jnp.array(True)))[0]
    return masked(kept, less_level(v, total, kept))


def taut_string(v: Array, below: Array, above: Array | None) -> Array:
    """The slopes of the shortest path that stays near the running sum of `v`.

    A stretch of the path is straight unless that leaves the tube. Where it would leave furthest,
    the path touches the tube, so each round splits all stretches there.

    Args:
        below: how far under that sum it may be, between each two entries.
        above: how far over; `None` for any distance, which gives falling slopes.
    """
    size = len(v)
    place = jnp.arange(size + 1, dtype="int32")
    tube = jnp.pad(jnp.stack([-below, 0 * below if above is None else above]), ((0, 0), (1, 1)))

    def slopes(v: Array, tube: Array, side: Array) -> tuple[Array, Array, Array]:
        """Also each entry's stretch, by its first place, and the path's height where it touches."""
        first = lax.cummax(jnp.where(side != 0, place, 0))[:-1]
        height = jnp.where(side < 0, tube[0], masked(side > 0, tube[1]))
        sums, lengths = (
            jax.ops.segment_sum(a, first, size) for a in (v + jnp.diff(height), 0 * v + 1)
        )
        return sums[first] / lengths[first], first, height

    still, walls = lax.stop_gradient((v, tube))

    def split(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, first, _ = slopes(still, walls, side := carry[0])
        height = jnp.cumsum(slope - still)
        for sign, wall in ((-1, walls[0]), (1, walls[1]))[: 1 if above is None else 2]:
            beyond = masked(carry[0][1:] == 0, sign * (height - wall[1:]))
            furthest = (beyond > 0) & (beyond == jax.ops.segment_max(beyond, first, size)[first])
            side = jnp.where(jnp.pad(furthest[:-1], 1), sign, side)
        return side, (side != carry[0]).any()

    start = jnp.zeros(size + 1, "int32"), jnp.array(True)
    return slopes(v, tube, lax.while_loop(lambda carry: carry[1], split, start)[0])[0]


@jax.custom_jvp
def shrunk_spectrum(W: Array, by: Array) -> Array:
    """A tall matrix, with each singular value lowered by so much, down to 0."""
    U, values, Vt = jnp.linalg.svd(W, full_matrices=False)
    return matmul(U * jnp.maximum(values - by, 0)[None], Vt)


@shrunk_spectrum.defjvp
def _shrunk_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """As `W` times a function of `W.T @ W`, whose divided differences hold at repeated values."""
    (W, by), (dW, d_by) = primals, tangents
    U, values, Vt = jnp.linalg.svd(W, full_matrices=False)
    kept = values > by
    safe = jnp.where(kept, values, 1)
    share, both = masked(kept, 1 - by / safe), kept[:, None] & kept[None]
    gaps = jnp.where(kept[:, None] != kept[None], values[:, None] ** 2 - values[None] ** 2, 1)
    near = by / (safe[:, None] * safe[None] * (safe[:, None] + safe[None]))
    differences = jnp.where(both, near, (share[:, None] - share[None]) / gaps)
    along = matmul(dW, Vt.T)
    half = values[:, None] * matmul(U.T, along)
    inner = values[:, None] * differences * (half + half.T) - jnp.diag(masked(kept, d_by))
    return shrunk_spectrum(W, by), matmul(along * share[None] + matmul(U, inner), Vt)
