"""Newton's method for a small GLM, as one flat loop with the rows on the last axis.

A step that climbs is shortened and goes round the same loop, so the objective is compiled once.
BFGS updates serve between Hessians, which are in float32.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import ratio
from jaxlin.data.dataset import Data
from jaxlin.data.products import in_row_order, matmul
from jaxlin.data.sizes import aligned
from jaxlin.light.glm import GLM, LEAST_FLOAT32_PIVOT, Candidate, derivatives
from jaxlin.light.outcome import require
from jaxlin.linalg.gram import triangle_places

_MOST_TRIALS, _MOST_PARAMETERS, _CACHED_ENTRIES = 100, 256, 2**15
_MOST_BYTES, _MOST_SQUARES = 2**24, 2**22
"""Past these, BLAS on the rows in place is faster."""


def _softmax_hessian(Z: Array, slopes: Array, bends: Array, rows: Data) -> Array:
    """One product of two triangles, since it is symmetric in the classes and in the features."""
    count, width = len(slopes), len(Z)
    (a, b, classes), (i, j, features) = triangle_places(count), triangle_places(width)
    own = jnp.arange(count, dtype="int32")[:, None] == rows.y[None]
    chances = (ratio(slopes, rows.weights[None]) + own.astype(Z.dtype)).astype("float32")
    Z, bends, mass = (each.astype("float32") for each in (Z, bends, rows.weights))
    pairs = jnp.where((a == b)[:, None], bends[a], -mass[None] * chances[a] * chances[b])
    packed = matmul(pairs, (Z[i] * Z[j]).T)
    # Curvature along a shift of all the scores keeps that shift at rest.
    packed += matmul(np.float32(a == b) / count**2, packed)[None] * np.float32(i == j)[None]
    places = classes[:, None, :, None] * len(i) + features[None, :, None, :]
    return packed.ravel()[places.reshape(count * width, -1)]


def _inverse(H: Array, ridge: Array) -> tuple[Array, Array]:
    """And the least pivot. A column of zeros has no gradient either, so any pivot serves it."""
    identity = jnp.eye(len(H), dtype=H.dtype)
    diagonal = (H * identity).sum(0) + ridge
    H += identity * jnp.where(diagonal == 0, 1, ridge)[None]
    lower = lax.linalg.cholesky(H, symmetrize_input=False)
    root = solve_triangular(lower, identity, lower=True)
    return matmul(root.T, root), 1 / (identity * root**2 * diagonal[None]).max()


class _State(NamedTuple):
    """Numbers share arrays, because each array is one more kernel to compile."""

    vectors: Array
    """`theta`, the gradient and the next step."""
    numbers: Array
    """The value, the estimate, the least pivot, and the counts of trials and of steps that the
    Hessian has served."""
    inverse: Array
    slopes: Array


@program
def _descended(loss: Any, Z: Any, rows: Data, start: Any, ridge: Any, settings: Any) -> Array:
    """From the first state's vectors: the last one's, the gradient's terms, and its numbers."""
    shape, (aim, cost, floor) = (len(ridge) // len(Z), len(Z)), settings
    rounding, by_row = 256 * jnp.finfo(Z.dtype).eps, in_row_order(Z.T)

    def advance(state: _State) -> _State:
        (theta, gradient, step), M = state.vectors, state.inverse
        value, estimate, pivot, trials, age = state.numbers
        ahead = theta + step
        misfit, slopes, bends = derivatives(loss, matmul(ahead.reshape(shape), Z), rows)
        new = matmul(slopes, by_row).ravel() if shape[0] > 1 else matmul(Z, slopes[0])
        new += ridge * ahead
        lower, change = misfit + (ridge * ahead**2).sum() / 2, new - gradient
        descends = lower <= value + rounding * abs(value) + 1e-4 * (gradient * step).sum()

        def estimated(M: Array) -> tuple[Array, Array]:
            direction = -(M * new[None]).sum(1)
            return direction, jnp.sqrt(abs((new * direction).sum() / lower))

        def afresh() -> tuple[Array, Array]:
            if len(slopes) > 1:
                return _inverse(_softmax_hessian(Z, slopes, bends, rows).astype(Z.dtype), ridge)
            A = (Z * jnp.sqrt(bends)).astype("float32")
            return _inverse(matmul(A, A.T).astype(Z.dtype), ridge)

        def updated() -> tuple[Array, Array]:
            overlap, pulled = (step * change).sum(), (M * change[None]).sum(1)
            side = (step * (1 + (change * pulled).sum() / overlap) / 2 - pulled) / overlap
            both = step[:, None] * side[None] + side[:, None] * step[None]
            return jnp.where(descends & (overlap > 0), M + both, M), pivot

        # At the rate of the last step, would the steps that are left cost more than a Hessian?
        plain = estimated(M)[1]
        is_slow = plain * jnp.minimum(plain / estimate, 1) ** (cost + 1) > aim
        renews = (trials == 0) | (descends & is_slow & (age > cost))
        M, pivot = lax.cond(renews, afresh, updated)
        direction, sharper = estimated(M)
        if shape[0] > 1:
            # Rounding in the Hessian would let the scores' common shift drift, and return slowly.
            direction -= jnp.tile(direction.reshape(shape).mean(0), shape[0])
        vectors = jnp.where(
            descends, jnp.stack([ahead, new, direction]), jnp.stack([theta, gradient, step / 4])
        )
        value, estimate = jnp.where(descends, lower, value), jnp.where(descends, sharper, estimate)
        numbers = jnp.stack([value, estimate, pivot, trials + 1, jnp.where(renews, 1, age + 1)])
        return _State(vectors, numbers, M, slopes)

    def goes_on(state: _State) -> Array:
        value, estimate, pivot, trials, _ = state.numbers
        is_sound = (value > floor) & (pivot > LEAST_FLOAT32_PIVOT) & (trials < _MOST_TRIALS)
        return (estimate > aim) & is_sound

    blank = jnp.zeros((shape[0], Z.shape[1]), Z.dtype)
    numbers = jnp.array([np.inf, np.inf, 1, 0, 0], Z.dtype)
    state = _State(start, numbers, jnp.zeros(2 * ridge.shape, Z.dtype), blank)
    end = lax.while_loop(goes_on, advance, state)
    terms = matmul(abs(Z), abs(end.slopes).mean(0))
    return jnp.concatenate([end.vectors.ravel(), terms, end.numbers, end.inverse[-1, -1:]])


class FlatNewton:
    @staticmethod
    def suits(glm: GLM) -> bool:
        rows, width = glm.rows, len(glm.ridge)
        is_small = rows.count * width * rows.dtype.itemsize <= _MOST_BYTES
        squares = rows.count * width**2 // 2 * (glm.scores > 1)
        return is_small and glm.scores * width <= _MOST_PARAMETERS and squares <= _MOST_SQUARES

    def __init__(self, glm: GLM, theta: np.ndarray, floor: float) -> None:
        rows, width = glm.rows, len(glm.ridge)
        self.glm, self.floor = glm, floor
        self.Z = Z = aligned((width, len(glm.data.y)), rows.dtype)
        # A transposition is several times as fast within the cache.
        for part in rows.parts(max(_CACHED_ENTRIES // width, 256)):
            Z[:-1, part] = rows.of(rows.X, part).T
        if rows.centre.any():
            Z[:-1, : rows.count] -= rows.centre[:, None]
        Z[-1], Z[:, rows.count :] = rows.intercept, 0
        self.start = np.zeros((3, theta.size), rows.dtype)
        self.start[0], self.ridge = theta.ravel(), np.tile(glm.ridge.astype(rows.dtype), glm.scores)
        hessian = width**2 / 5 * (1 if glm.scores == 1 else 1 + glm.scores**2 / 8)
        self.cost = (hessian + theta.size**3 / 2 / rows.count) / (glm.row_cost + 2e4 / rows.count)

    def descend(self, aim: float) -> Candidate:
        glm, size = self.glm, len(self.ridge)
        settings = (*np.array([aim, self.cost, self.floor], self.Z.dtype),)
        given = glm.loss, self.Z, glm.data, self.start, self.ridge, settings
        found = np.asarray(_descended(*given)).astype(np.float64)
        theta, gradient, _ = found[: 3 * size].reshape(3, glm.scores, -1)
        value, estimate, pivot, trials, _, inverse = found[-6:].tolist()
        numbers = value, estimate, 1 / inverse, pivot, trials - 1
        candidate = Candidate(theta, gradient, found[3 * size : -6], *numbers)
        require(candidate.estimate <= settings[0] and candidate.least_pivot > LEAST_FLOAT32_PIVOT)
        self.start[0] = theta.ravel()
        return candidate
