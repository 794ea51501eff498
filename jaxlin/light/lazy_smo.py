"""An RBF SVM by SMO that computes only the kernel rows of its working sets, in float32.

The proof recomputes the residuals in float64, and where it fails they start another round.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.float64 import x64
from jaxlin._jax.programs import program
from jaxlin._jax.resident import power_of_two
from jaxlin._jax.tracing import Numbers, masked
from jaxlin.data.products import matmul
from jaxlin.data.sizes import aligned, padded
from jaxlin.kernels import Kernel, rbf_from_products
from jaxlin.light.outcome import Declined, require
from jaxlin.problems.dual import DualProblem
from jaxlin.problems.dual_variables import Variables
from jaxlin.problems.kernel_matrix import Computed
from jaxlin.problems.solution import Options
from jaxlin.solvers.smo import SMALL_SET, smo, solved_set, worst_rows

_FRESH = SMALL_SET // 2
_TILE_ROWS = 1024
_ENTRIES_A_CALL = 2**29
"""Between calls, the host hears Ctrl-C."""
_MOST_ROUNDS = 100
MOST_LAZY_ROWS, _TRIAL_STEPS = 6144, 48
"""A larger machine that so many working sets do not solve has many support vectors."""
_EPS = float(np.finfo(np.float32).eps)


_tile = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def _kernel(A: Array, B: Array) -> Array:
    """Between rows and columns that end with their norms."""
    is_feature = jnp.arange(len(B), dtype="int32") < len(B) - 1
    return rbf_from_products(matmul(masked(is_feature[None], A), B), A[:, -1], B[-1])


def _improved(machine: Any, most: Array) -> Array:
    """The change in the coefficients, their residuals, the sum of all moves, and the steps.

    Args:
        machine: three arrays. The tiles, (tiles, features + 1, rows), hold the embedded rows. Then
            come the residuals and the box, whose last few rows take no part. The last has the
            violation, its aim, and how many tiles are live, so that all sizes share the program.
    """
    tiles, (residual, low, high), (violation, aim, live) = machine
    size, index = tiles.shape[2], jnp.arange(len(low), dtype="int32")

    def step(carry: Any) -> Any:
        beta, residual, kept, old, (_, travel, steps) = carry
        at = Variables(beta, residual, low, high)
        rows = jnp.concatenate([kept, worst_rows(at, kept, _FRESH)])
        A, part = tiles[rows // size, :, rows % size], jax.tree.map(lambda a: a[rows], at)
        solved = solved_set(_kernel(A, A.T), part, aim / 2)
        change = solved - part.beta

        def pass_on(tile: Array, both: tuple[Array, Array]) -> tuple[Array, Array]:
            residual, old = both
            new = _kernel(A[_FRESH:], _tile(tiles, tile))
            moved = matmul(change[:_FRESH], _tile(old, tile)) + matmul(change[_FRESH:], new)
            both = _tile(residual, tile) - moved, new
            return jax.tree.map(
                partial(lax.dynamic_update_index_in_dim, index=tile, axis=0), (residual, old), both
            )

        residual, old = lax.fori_loop(
            0, jnp.int32(live), pass_on, (residual.reshape(-1, size), old)
        )
        at = Variables(beta.at[rows].set(solved), residual.ravel(), low, high)
        numbers = jnp.stack([at.violation(), travel + abs(change).sum(), steps + 1])
        return at.beta, at.residual, rows[_FRESH:], old, numbers

    blank, first = (
        jnp.zeros((len(tiles), _FRESH, size), "float32"),
        jnp.pad(violation[None], (0, 2)),
    )
    start = jnp.zeros_like(low), residual, index[-_FRESH:], blank, first
    end = lax.while_loop(lambda c: (c[4][0] > aim) & (c[4][2] < most), step, start)
    return jnp.concatenate([end[0], end[1], end[4][1:]])


@program
def _each_improved(machines: tuple[Numbers, ...], most: Any) -> Array:
    return lax.map(partial(_improved, most=most), machines)


class _Embedded(Kernel):
    is_positive_semidefinite = True

    def pairwise(self, A: Any, B: Any) -> Array:
        return rbf_from_products(matmul(A[0], B[0].T), A[1], B[1])


@program
def _nested(tiles: Array, given: Array, options: Options) -> Array:
    """What `_improved` gives, by the large working sets and the shrinking of `smo`."""
    rows = lax.collapse(tiles.mT, 0, 2)
    matrix = Computed(_Embedded(), (rows[:, :-1], rows[:, -1]), options.memory)
    target, low, high = given
    problem = DualProblem(matrix, 0 * low, lambda found: (None, found.objective), target, low, high)
    found = smo().solve(problem, options, None)
    residual, travel = found.details.at.residual + found.details.intercept, abs(found.state).sum()
    return jnp.concatenate([found.state, residual, jnp.stack([travel, jnp.float32(found.steps)])])


@program
def _tile_products(A: Array, B: Array, beta: Array) -> Array:
    return lax.map(lambda own: matmul(_kernel(*own[:2]), own[2]), (A, B, beta))


def _landed(at: Variables, change: np.ndarray, low: np.ndarray, high: np.ndarray) -> Any:
    """The coefficients after a change in float32: on their bounds exactly, and with a sum of 0."""
    beta: Any = np.where(change >= high, at.high, np.where(change <= low, at.low, at.beta + change))
    room = np.minimum(beta - at.low, at.high - beta)
    share = beta.sum(1, keepdims=True) / np.maximum(room.sum(1, keepdims=True), _EPS**4)
    return beta - room * share.clip(-1, 1)


class Batch:
    """A few machines, each on its own rows. Those that take part come first."""

    def __init__(self, embedded: np.ndarray, rows: np.ndarray, at: Variables) -> None:
        """`embedded` has the rows as `rbf.embed` gives them, and last their norms, in float64."""
        self.embedded, self.rows, self.at, self.target = embedded, rows, at, at.residual
        count, self.capacity = rows.shape
        length = -(-(self.capacity + _FRESH) // _TILE_ROWS)
        size = padded(max(-(-(self.capacity + _FRESH) // length), 2 * SMALL_SET))
        self.sizes = (at.low < at.high).sum(1)
        self.live = -(-self.sizes // size)
        self.tiles = aligned((count, length, embedded.shape[1], size), np.float32)
        self.tiles[:] = 0
        for tile in range(self.live.max()):
            own = embedded.take(rows[:, tile * size :][:, :size], 0)
            self.tiles[:, tile, :, : own.shape[1]] = own.mT
        self.given = np.zeros((count, 3, length * size), np.float32)
        self.blur = np.zeros(rows.shape)
        """A bound on how far float32 has moved each residual from the truth."""

    def _improve(self, aim: np.ndarray, most: Any, options: Options | None) -> np.ndarray:
        """By `_nested` if there are options. It gives each machine's steps."""
        at, given = self.at, self.given[:, :, : self.capacity]
        level = np.nan_to_num(at.intercept())[:, None]
        given[:, 0], given[:, 1], given[:, 2] = (
            at.residual - level,
            at.low - at.beta,
            at.high - at.beta,
        )
        if options is None:
            numbers = np.column_stack([at.violation(), aim, self.live]).astype(np.float32)
            found = np.asarray(_each_improved((self.tiles, self.given, numbers), np.float32(most)))
        else:
            options = options.replace(tol=np.float32(aim[0]))
            found = np.asarray(_nested(self.tiles[0], self.given[0], options))[None]
        require(np.isfinite(found).all())
        change, residual = (
            found[:, :-2].reshape(len(found), 2, -1)[..., : self.capacity].swapaxes(0, 1)
        )
        beta = _landed(at, change, given[:, 1], given[:, 2])
        self.at, (travel, steps) = (
            at._replace(beta=beta, residual=residual + level),
            found[:, -2:].T,
        )
        reach = 8 * travel[:, None] * (1 + self.embedded[:, -1][self.rows])
        self.blur += _EPS * (reach + steps[:, None] * (2 + abs(residual)))
        return steps.astype(int)

    def _recompute(self, spare: np.ndarray) -> None:
        """In float64, the residuals of all rows but those that clear the margin beyond doubt."""
        at, power = self.at, power_of_two(self.capacity)
        size = 64 if power <= 128 else min(max(power // 8, 128), 512)
        clears = (at.residual - at.intercept()[:, None]) * self.target < -self.blur - spare[:, None]
        rank = np.where(at.beta != 0, np.int8(0), np.int8(1) + (clears | (at.low == at.high)))
        supports, near = (-(-(rank <= k).sum(1).max() // size) * size for k in (0, 1))
        order = np.zeros((len(rank), near), int)
        order[:, : self.capacity] = np.argsort(rank, 1, stable=True)[:, :near]
        chosen = np.arange(len(rank))[:, None], order
        A, beta = self.embedded.take(self.rows[chosen], 0), at.beta[chosen]
        beta[:, self.capacity :] = 0
        parts = [slice(first, first + size) for first in range(0, near, size)]
        sources = [(A[:, part].mT.copy(), beta[:, part]) for part in parts[: supports // size]]
        with x64():
            run = _tile_products.partial((), A[:, :size], *sources[0])
            sums = [[run(A[:, part], *each) for each in sources] for part in parts]
        scores = np.hstack([sum(map(np.asarray, each)) for each in sums])
        at.residual[chosen], self.blur[chosen] = self.target[chosen] - scores, 0

    def _rounding(self) -> float:
        """A generous estimate of float32's error in a residual that is computed in one go."""
        sizes = self.at.beta * (1 + self.embedded[:, -1][self.rows])
        return 4 * _EPS * np.linalg.norm(sizes, axis=1).max()

    def minimised(self, tolerance: np.ndarray, options: Options) -> tuple[Variables, np.ndarray]:
        """From coefficients of 0, with each machine's number of working sets."""
        tol, first = float(tolerance), self.at if tolerance.dtype == np.float32 else None
        is_large, steps = self.sizes.max() > MOST_LAZY_ROWS, np.zeros(len(self.rows), int)
        limit = 2000 + 4 * self.capacity
        most = min(
            _TRIAL_STEPS if is_large else _ENTRIES_A_CALL // _FRESH // self.sizes.sum(), limit
        )
        for _ in range(_MOST_ROUNDS):
            aim = np.maximum(0.9 * tol, 1e-4 * self.at.violation())
            is_nested = is_large and steps.max() >= most
            # From 0, the proof of `smo` itself serves float32, and spares many entries in float64.
            if is_afresh := is_nested and first is not None:
                self.at, first = first, None
            taken = self._improve(aim, most, options if is_nested else None)
            steps += taken
            require(taken.any() and self.at.beta.any() and steps.max() < limit)
            if is_afresh and self.at.violation().max() + self._rounding() <= tol:
                return self.at, steps
            if is_nested or taken.max() < most:
                self._recompute(2 * aim + 0.01)
                worst = self.at._replace(residual=self.at.residual + self.blur * self.target)
                if worst.violation().max() <= tol:
                    return self.at, steps
        raise Declined
