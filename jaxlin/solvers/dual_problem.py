"""The quadratic program that kernel machines share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._pytree import PyTree
from jaxlin.solvers.base import Problem, Solution, ratio
from jaxlin.solvers.cholesky import Factor, factorise
from jaxlin.solvers.descent import Landscape, largest_curvature
from jaxlin.solvers.implicit import Optimum
from jaxlin.solvers.kernel_matrix import Computed, Whole

_MOST_SHIFTS = 100
_MOST_FACTORISED = 1024


class Variables(NamedTuple):
    """Coefficients in their box. A row whose box is [0, 0] takes no part."""

    beta: Array
    residual: Array
    """`target - K @ beta`, the negative gradient."""
    low: Array
    high: Array

    def pressures(self) -> tuple[Array, Array]:
        """The residuals of the coefficients that can rise, and of those that can fall."""
        return (
            jnp.where(self.beta < self.high, self.residual, -jnp.inf),
            jnp.where(self.beta > self.low, self.residual, jnp.inf),
        )

    def violation(self) -> Array:
        """LIBSVM's measure: by how much the worst pair breaks the KKT conditions."""
        rising, falling = self.pressures()
        return jnp.maximum(rising.max() - falling.min(), 0)

    def intercept(self) -> Array:
        free = (self.beta > self.low) & (self.beta < self.high)
        rising, falling = self.pressures()
        mean = ratio(jnp.where(free, self.residual, 0).sum(), free.sum(dtype=self.beta.dtype))
        return jnp.where(free.any(), mean, (rising.max() + falling.min()) / 2)


def project(beta: Array, low: Array, high: Array) -> Array:
    """The nearest point in the box whose entries sum to 0: `clip(beta - shift)` for some shift."""
    fixed, floor, ceiling = lax.stop_gradient((beta, low, high))
    eps = jnp.finfo(beta.dtype).eps

    def narrow(carry: Any) -> Any:
        below, above, shift, _, count = carry
        point = jnp.clip(fixed - shift, floor, ceiling)
        excess = point.sum()
        done = jnp.abs(excess) <= 8 * eps * jnp.abs(point).sum()
        below, above = jnp.where(excess > 0, shift, below), jnp.where(excess > 0, above, shift)
        newton = shift + excess / ((point > floor) & (point < ceiling)).sum(dtype=beta.dtype)
        better = jnp.where((newton > below) & (newton < above), newton, (below + above) / 2)
        done |= (newton == shift) | (better == shift)
        return below, above, jnp.where(done, shift, better), done, count + 1

    reach = jnp.abs(fixed).max()
    start = -reach, reach, jnp.zeros_like(reach), jnp.array(False), jnp.int32(0)
    shift = lax.while_loop(lambda c: ~c[3] & (c[4] < _MOST_SHIFTS), narrow, start)[2]
    free = (beta - shift > low) & (beta - shift < high)
    point = jnp.where(free, beta - shift, jnp.where(beta - shift <= low, low, high))
    # The shift is a constant to autodiff; this last correction carries its derivative.
    excess = point.sum() - lax.stop_gradient(point.sum())
    return point - free * excess / jnp.maximum(free.sum(dtype=beta.dtype), 1)


class _Held(NamedTuple):
    free: Array
    at_high: Array
    share: Array
    """Each residual's share in the intercept."""
    needed: Array


class _FreeBlock(NamedTuple):
    """Inverts the kernel's block on the first free rows, within `sum(beta) = 0`."""

    free: Array
    rows: Array
    factor: Factor
    scale: Array

    def solve(self, rhs: Array) -> Array:
        def inverse(vector: Array) -> Array:
            inside = self.factor.solve(vector.at[self.rows].get(mode="fill", fill_value=0))
            return self.free * (vector / self.scale).at[self.rows].set(inside, mode="drop")

        solved, level = inverse(rhs), inverse(self.free.astype(rhs.dtype))
        return solved - level * ratio(solved.sum(), level.sum())


class DualProblem(Problem):
    """Minimise `beta @ K @ beta / 2 - target @ beta` for `low <= beta <= high`, `sum(beta) = 0`."""

    sums_over_rows = False

    def __init__(
        self,
        matrix: Whole | Computed,
        target: Array,
        low: Array,
        high: Array,
        start: Array,
        params: Callable[[Array, Array], PyTree],
    ) -> None:
        self.matrix, self.target, self.low, self.high = matrix, target, low, high
        self.given, self.start = start, project(start, low, high)
        self.params = params

    def variables(self, beta: Array, product: Array) -> Variables:
        return Variables(beta, self.target - product, self.low, self.high)

    def objective(self, at: Variables) -> Array:
        return -jnp.vdot(at.beta, self.target + at.residual) / 2

    def rounding(self, beta: Array, diagonal: Array) -> Array:
        """About how much rounding in the kernel's entries moves a residual."""
        largest = jnp.where(self.low < self.high, diagonal, 0).max()
        return jnp.finfo(beta.dtype).eps * jnp.sqrt(largest) * jnp.sqrt((beta**2 * diagonal).sum())

    def optimality(self, at: Variables, diagonal: Array) -> Array:
        imbalance = ratio(jnp.abs(at.beta.sum()), jnp.abs(at.beta).sum())
        return jnp.stack([at.violation(), imbalance, self.rounding(at.beta, diagonal)]).max()

    def certify(self, beta: Array, tol: Array) -> tuple[PyTree, Array, Array]:
        at = self.variables(beta, self.matrix.times(beta))
        error = self.optimality(at, self.matrix.diagonal())
        return self.params(beta, at.intercept()), self.objective(at), error

    def optimum(self, solution: Solution) -> Optimum:
        assert isinstance(self.matrix, Computed)
        beta, n = self.given, len(self.given)
        free, used = (beta > self.low) & (beta < self.high), self.low < self.high
        # With no free row, the intercept is midway between the two residuals that bound it.
        product = self.matrix.times_among(beta, beta != 0, used & ~free.any())
        rising, falling = self.variables(beta, product).pressures()
        ends = jnp.zeros_like(beta).at[jnp.stack([rising.argmax(), falling.argmin()])].add(0.5)
        share = jnp.where(
            free.any(), ratio(free.astype(beta.dtype), free.sum(dtype=beta.dtype)), ends
        )
        rows = jnp.nonzero(free, size=min(n, _MOST_FACTORISED), fill_value=n)[0]
        block = self.matrix.block(jnp.minimum(rows, n - 1))
        scale = jnp.abs(jnp.diagonal(block)).max(initial=jnp.finfo(beta.dtype).tiny)
        # A constant does not act within sum(beta) = 0, and makes a linear kernel's block regular.
        block = jnp.where((rows < n)[:, None] & (rows < n)[None, :], block + scale, 0)
        block += jnp.diag(jnp.diagonal(block)) * jnp.finfo(beta.dtype).eps ** 0.7
        held = _Held(free, beta >= self.high, share, (beta != 0) | (share > 0))
        return Optimum(beta, held, _FreeBlock(free, rows, factorise(block), scale))

    def condition(self, point: Array, held: _Held) -> tuple[Array, tuple[PyTree, Array]]:
        """Free coefficients keep equal residuals; the others stay at their bounds."""
        assert isinstance(self.matrix, Computed)
        spread = jnp.where(held.free, held.share, 0)
        beta = jnp.where(held.free, point, jnp.where(held.at_high, self.high, self.low))
        beta -= spread * beta.sum()
        at = self.variables(beta, self.matrix.times_among(beta, held.needed, held.needed))
        intercept = jnp.vdot(held.share, at.residual)
        outputs = self.params(beta, intercept), self.objective(at)
        return jnp.where(held.free, intercept - at.residual, 0), outputs

    def landscape(self) -> Landscape:
        """The objective over the largest eigenvalue of `K`, so that a step of 1 is safe."""
        matrix: Any = self.matrix
        if isinstance(matrix, Computed) and matrix.fits_whole():
            matrix = matrix.whole()
        used = self.low < self.high

        def objective(beta: Array) -> Array:
            return jnp.vdot(used * beta, matrix.times(used * beta) / 2 - self.target)

        seed = used + used * jnp.cos(jnp.cumsum(used).astype(self.start.dtype))
        unit = largest_curvature(objective, 0 * seed, seed)
        return Landscape(
            self.start,
            lambda beta, rows, gain: objective(beta) / unit,
            lambda beta: beta,
            unit,
            used,
            row_cost=len(used),
            prox=lambda beta, step: (project(beta, self.low, self.high), 0 * step),
        )
