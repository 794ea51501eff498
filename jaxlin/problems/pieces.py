"""A linear problem whose loss is a sum of pieces `max(0, offset - slope * score)`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.tracing import masked
from jaxlin.linalg.robust import Bulk
from jaxlin.problems.linear_objective import LinearObjective


class Multipliers(NamedTuple):
    """A solver's witness: for each piece, its multiplier in [0, 1] and its shortfall."""

    active: Array
    shortfall: Array


class Support(NamedTuple):
    """The solution as its derivative needs it: which pieces lie on their kink."""

    active: Array
    on_kink: Array
    stiffness: Array
    """The rate at which each multiplier changed with its shortfall, in the solver's last step."""
    most_stiffness: Array | float = jnp.inf
    """Beyond which rounding would hide the penalty."""


class Pieces:
    """Arrays are (pieces, rows).

    An outlier in `y` can make up nearly all of the objective, and so hide the other rows from any
    measure that is relative to it. The sizes here are of `y` with its outliers pulled in, and an
    outlier's loss counts up to `cap`, the shortfall that a typical deviation of `y` makes.
    """

    def __init__(self, problem: LinearObjective) -> None:
        self.problem, y, used = problem, problem.data.y, problem.mass > 0
        self.offset, self.slope = problem.pieces(y)
        self.used, self.tamed, self.cap = used[None], self.offset, abs(self.slope)
        self.is_data = (np.arange(len(used)) < len(y))[None]
        """Any further rows stand for a penalty, and have no intercept."""
        if not problem.classifier:
            # The best constant is this quantile of `y`.
            own = masked(self.is_data, self.slope)
            level = lax.stop_gradient(self.total(own.clip(0)) / self.total(abs(own)))
            bulk = Bulk.of(y, problem.mass[: len(y)], level)
            self.tamed = problem.pieces(bulk.winsorised(y))[0]
            self.cap = abs(self.slope) * bulk.deviation
        self.size = self.total(abs(self.tamed))

    def total(self, values: Array) -> Array:
        return (self.problem.mass[None] * values).sum()

    def shortfall(self, scores: Array) -> Array:
        return jnp.where(self.used, self.offset - self.slope * scores[None], 0)

    def beyond_rounding(self, scores: Array) -> Array:
        """The shortfall, less the rounding of the scores, which a large `C` would magnify."""
        short, sizes = self.shortfall(scores), abs(self.slope * scores[None])
        # A classifier's scores cancel more, and stretching its weights as much would mend that.
        rounding = (
            (16 if self.problem.classifier else 4) * self.problem.eps * (sizes + abs(self.tamed))
        )
        return short - jnp.clip(short, -rounding, rounding)

    def typical_shortfall(self, scores: Array) -> Array:
        sizes = abs(self.tamed - self.slope * scores[None])
        mean = self.total(sizes) / (len(sizes) * self.problem.mass.sum())
        return jnp.where(mean > 0, mean, 1)

    def capped_loss(self, scores: Array) -> Array:
        losses = jnp.maximum(self.shortfall(scores), 0)
        if not self.problem.classifier:
            losses = jnp.where(self.offset == self.tamed, losses, jnp.minimum(losses, self.cap))
        return self.total(losses)

    def ends(self, scores: Array, active: Array) -> tuple[Array, Array, Array]:
        """Whether the intercept is free within an interval, and the pieces at that interval's ends.

        Returns:
            The flag; the two pieces, as flat indices; and the shift that takes each to its kink.
        """
        forces = masked(self.is_data, self.problem.mass[None] * self.slope * active)
        flat = abs(forces.sum()) <= 2 * self.problem.eps * abs(forces).sum()
        counted = self.used & (self.slope != 0) & self.is_data
        shifts = (self.offset / jnp.where(counted, self.slope, 1) - scores[None]).ravel()
        above = ((active > 0) == (self.slope > 0)).ravel()
        lower = jnp.where(counted.ravel() & ~above, shifts, -jnp.inf)
        upper = jnp.where(counted.ravel() & above, shifts, jnp.inf)
        reach = jnp.stack([lower.max(), upper.min()])
        flat &= jnp.isfinite(reach).all() & self.problem.design.intercept
        return flat, jnp.stack([lower.argmax(), upper.argmin()]), reach

    def centred(self, theta: Array) -> tuple[Array, Array]:
        """With a free intercept at the middle of its interval, as in LIBSVM; and the scores."""
        scores = self.problem.matvec(theta)
        flat, _, reach = self.ends(scores, (self.shortfall(scores) > 0).astype(scores.dtype))
        shift = jnp.where(flat, reach.mean(), 0)
        return theta.at[-1].add(shift), scores + masked(self.is_data[0], shift)
