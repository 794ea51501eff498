"""The coefficients of a kernel machine, their constraints, and the KKT conditions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.tracing import array_module, masked, ratio
from jaxlin.linalg.roots import falling_root

_BISECTIONS = 50


class Variables(NamedTuple):
    """Coefficients in their box. A row whose box is [0, 0] takes no part.

    In a light fit, the arrays are NumPy's and have a first axis of machines.
    """

    beta: Array
    residual: Array
    """`target - K @ beta`."""
    low: Array
    high: Array
    epsilon: Array | None = None
    """The cost of each unit of `abs(beta)`, which puts a kink at 0."""

    def limits(self) -> tuple[Array, Array]:
        """How far each coefficient can fall and rise before a bound or the kink."""
        if self.epsilon is None:
            return self.low, self.high
        return jnp.where(self.beta > 0, 0, self.low), jnp.where(self.beta < 0, 0, self.high)

    @property
    def _xp(self) -> Any:
        return array_module(self.beta, self.residual)

    def pressures(self) -> tuple[Array, Array]:
        """What a coefficient gains for each unit that it rises, and loses as it falls."""
        rising = falling = self.residual
        if self.epsilon is not None:
            rising = rising - self._xp.where(self.beta < 0, -self.epsilon, self.epsilon)
            falling = falling - self._xp.where(self.beta > 0, self.epsilon, -self.epsilon)
        return (
            self._xp.where(self.beta < self.high, rising, -np.inf),
            self._xp.where(self.beta > self.low, falling, np.inf),
        )

    @property
    def free(self) -> Array:
        inside = (self.beta > self.low) & (self.beta < self.high)
        return inside if self.epsilon is None else inside & (self.beta != 0)

    def violation(self) -> Array:
        """LIBSVM's measure: by how much the worst pair breaks the KKT conditions."""
        rising, falling = self.pressures()
        return self._xp.maximum(rising.max(-1) - falling.min(-1), 0)

    def intercept(self) -> Array:
        """At the optimum: the pressure that free coefficients share, or the middle of its range."""
        (rising, falling), free, xp = self.pressures(), self.free, self._xp
        mean = ratio(masked(free, rising).sum(-1), free.sum(-1, dtype=self.beta.dtype))
        ends = xp.stack([rising.max(-1), falling.min(-1)])
        middle = masked(xp.isfinite(ends), ends).sum(0) / xp.isfinite(ends).sum(0, dtype=ends.dtype)
        return xp.where(free.any(-1), mean, middle)

    def slacks(self, intercept: Array) -> tuple[Array, Array]:
        """How far each score falls short of its target, and overshoots it, where it may not."""
        excess, tube = self.residual - intercept, 0 if self.epsilon is None else self.epsilon
        return (
            self._xp.where((self.high > 0) & (excess > tube), excess - tube, 0),
            self._xp.where((self.low < 0) & (-excess > tube), -excess - tube, 0),
        )

    def best_intercept(self) -> Array:
        """The one of least primal objective, which does not rely on which coefficients are free."""
        high, low = (
            jnp.where(jnp.isinf(edge), jnp.sign(edge), edge) for edge in (self.high, self.low)
        )

        tube = 0 if self.epsilon is None else self.epsilon
        non_smooth = jnp.concatenate([self.residual - tube, self.residual + tube])
        used = jnp.tile(self.low < self.high, 2)

        def end(level: Array) -> Array:
            """The kink at which the primal's downward slope falls through `level`."""

            def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
                middle = (bracket[0] + bracket[1]) / 2
                short, over = self.slacks(middle)
                higher = (masked(short > 0, high) + masked(over > 0, low)).sum() > level
                return jnp.where(higher, middle, bracket[0]), jnp.where(higher, bracket[1], middle)

            found = lax.fori_loop(0, _BISECTIONS, halve, (non_smooth.min(), non_smooth.max()))[0]
            return non_smooth[jnp.where(used, abs(non_smooth - found), jnp.inf).argmin()]

        # The minimum is often a flat stretch, and this is its middle.
        doubt = 1e-3 * high.max() * jnp.array([-1, 1], high.dtype)
        return jax.vmap(end)(self.beta.sum() + doubt).mean()


def project(beta: Array, low: Array, high: Array, total: Any = 0, threshold: Any = None) -> Array:
    """The nearest point in the box with that sum, at a cost of `threshold * abs(beta)`.

    It is `beta - shift`, soft-thresholded and clipped, for the shift that a safeguarded Newton
    iteration finds.
    """

    def placed(beta: Array, low: Array, high: Array, threshold: Any) -> tuple[Array, Array]:
        moves = jnp.ones(len(beta), bool) if threshold is None else abs(beta) > threshold
        beta = beta if threshold is None else jnp.where(moves, beta - jnp.sign(beta) * threshold, 0)
        inside = (beta > low) & (beta < high)
        return jnp.where(inside, beta, jnp.where(beta <= low, low, high)), inside & moves

    total = jnp.asarray(total, beta.dtype)
    fixed, goal, *box = lax.stop_gradient((beta, total, low, high, threshold))

    def excess_at(shift: Array) -> tuple[Array, Array, Array]:
        point, free = placed(fixed - shift, *box)
        return point.sum() - goal, free.sum(dtype=beta.dtype), abs(point).sum()

    reach = abs(fixed).max() + abs(goal)
    shift = falling_root(excess_at, jnp.zeros_like(reach), reach)
    point, free = placed(beta - shift, low, high, threshold)
    # The shift is a constant to autodiff; this last correction carries its derivative.
    excess, count = point.sum() - total, free.sum(dtype=beta.dtype).clip(1)
    return point - masked(free, excess - lax.stop_gradient(excess)) / count


class Witness(NamedTuple):
    """A solution in the dual's own terms. The residuals have the intercept taken off."""

    at: Variables
    intercept: Array
    objective: Array
