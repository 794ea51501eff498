"""The quadratic program that kernel machines share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import PyTree, in_any_fit, masked, ratio
from jaxlin.data.products import matmul
from jaxlin.linalg.eigen import largest_curvature
from jaxlin.problems import kernel_inverses
from jaxlin.problems.base import Landscape, Optimum, Outcome, Problem
from jaxlin.problems.dual_variables import Variables, Witness, project
from jaxlin.problems.kernel_matrix import Computed, Whole
from jaxlin.problems.solution import Solution
from jaxlin.problems.support import SVMDetails, svm_details

_LAST_BITS = 4


class _Held(NamedTuple):
    beta: Array
    free: Array
    side: Array
    """The sign with which `epsilon` enters each row's pressure."""
    share: Array
    """Each pressure's share in the intercept."""
    push: Array
    """For an idle row, how far it would press its coefficient from 0; for the others, 0."""


@dataclass(eq=False)
class DualProblem(Problem):
    """Minimise `beta @ K @ beta / 2 - target @ beta + epsilon * sum(abs(beta))`.

    The constraints are `low <= beta <= high` and `sum(beta) = total`.
    """

    matrix: Whole | Computed
    start: Array
    report: Callable[[Witness], tuple[PyTree, Array]]
    """The model's parameters and objective."""
    target: Array
    low: Array
    high: Array
    epsilon: Array | None = None
    total: Array | None = None
    unit: Array | float = 1.0
    """The size of a score, against which a violation is judged."""
    nugget: Array | None = None
    """For a problem with no bounds, what the matrix has added to its diagonal."""
    rows: Array | None = None
    """For a linear kernel, the rows of which `w` is the sum."""
    idle: Array | None = None
    compliance: Array | None = None
    is_convex: bool = False
    """Whether that is known beforehand, from the kind of kernel."""

    sums_over_rows, has_delicate_support = False, True

    @property
    def goal(self) -> Array | int:
        """What the coefficients add up to."""
        return 0 if self.total is None else self.total

    def details(self, params: PyTree, witness: Witness) -> SVMDetails | None:
        if self.nugget is not None:
            return None
        beta = witness.at.beta
        norm = 2 * (witness.objective - self.non_smooth_value(beta) + jnp.vdot(self.target, beta))
        return svm_details(witness, norm, None if self.rows is None else matmul(beta, self.rows))

    def projected(self, beta: Array, step: Any = None) -> Array:
        threshold = None if self.epsilon is None or step is None else step * self.epsilon
        return project(beta, self.low, self.high, self.goal, threshold)

    def variables(self, beta: Array, product: Array) -> Variables:
        epsilon = None if self.epsilon is None else jnp.broadcast_to(self.epsilon, beta.shape)
        return Variables(beta, self.target - product, self.low, self.high, epsilon)

    def non_smooth_value(self, beta: Array) -> Array:
        return jnp.vdot(beta, jnp.sign(beta)) * (0 if self.epsilon is None else self.epsilon)

    def objective(self, at: Variables) -> Array:
        return self.non_smooth_value(at.beta) - jnp.vdot(at.beta, self.target + at.residual) / 2

    def stretched(self, at: Variables) -> Variables:
        """The best multiple of the coefficients that the box allows.

        It carries a solution over to another C, and speeds the growth of a hard margin's.
        """
        if self.total is not None:
            return at
        product, edge = self.target - at.residual, jnp.where(at.beta > 0, self.high, self.low)
        room = jnp.where(at.beta != 0, edge / at.beta, jnp.inf)
        gain = jnp.vdot(at.beta, self.target) - self.non_smooth_value(at.beta)
        norm = jnp.vdot(at.beta, product)
        factor = jnp.minimum(jnp.clip(jnp.where(norm > 0, gain / norm, 1), 1, 100), room.min())
        reached = room <= factor * (1 + 4 * jnp.finfo(factor.dtype).eps)
        return self.variables(jnp.where(reached, edge, factor * at.beta), factor * product)

    def warm_start(self) -> Array:
        """A solution for a larger C, shrunk into the box; anything else, projected onto it."""
        beta, edge = self.start, jnp.where(self.start > 0, self.high, self.low)
        room = jnp.where(edge != 0, edge / beta, jnp.inf)
        room = jnp.where(beta != 0, room, jnp.inf)
        at_bound = room <= room.min() * (1 + 4 * jnp.finfo(beta.dtype).eps)
        shrink = (self.total is None) & (room.min() < 1) & (at_bound.sum() > 1)
        beta = jnp.where(shrink, jnp.where(at_bound, edge, room.min() * beta), beta)
        # Rounding in the sum goes to the free coefficients, or it would free all the others.
        total, free = self.goal, self.variables(beta, beta).free
        pinned = ~free & (abs(beta.sum() - total) < 1e-4 * abs(beta).sum())
        fixed = jnp.clip(beta, self.low, self.high)
        low, high = jnp.where(pinned, fixed, self.low), jnp.where(pinned, fixed, self.high)
        return self.projected(project(beta, low, high, total))

    def rounding(self, beta: Array, diagonal: Array) -> Array:
        """About how much rounding in the kernel's entries moves a residual."""
        if self.nugget is not None:
            diagonal = abs(diagonal - self.nugget)
        largest = jnp.where(self.low < self.high, diagonal, 0).max()
        squares = (beta * self.matrix.noise) ** 2 * diagonal
        return jnp.finfo(beta.dtype).eps * jnp.sqrt(largest) * jnp.sqrt(squares.sum())

    def is_unbounded(self, at: Variables, diagonal: Array) -> Array:
        """Whether the classes' convex hulls come closer than rounding can tell from meeting."""
        if self.nugget is not None:
            return jnp.array(False)
        size = jnp.vdot(abs(at.beta), diagonal)
        return jnp.isinf(self.high).any() & (size > jnp.finfo(size.dtype).eps ** -0.7)

    def violation(self, at: Variables) -> Array:
        """Beyond the last bits of the scores, which grow with a fixed total of the coefficients."""
        if self.total is None:
            return at.violation()
        blur = _LAST_BITS * jnp.finfo(at.beta.dtype).eps * abs(at.intercept())
        return jnp.maximum(at.violation() - blur, 0)

    def optimality(self, at: Variables, diagonal: Array) -> Array:
        excess = at.beta.sum() - self.goal
        error = (self.violation(at) + self.rounding(at.beta, diagonal)) / self.unit
        return jnp.maximum(error, ratio(abs(excess), abs(at.beta).sum()))

    def outputs(
        self, at: Variables, intercept: Array | None = None
    ) -> tuple[PyTree, Array, Witness]:
        if intercept is None:
            intercept = at.intercept()
            if self.nugget is None:
                rough = at.violation() > self.unit / 100
                best = lax.cond(in_any_fit(rough), at.best_intercept, lambda: intercept)
                intercept = jnp.where(rough, best, intercept)
        witness = Witness(
            at._replace(residual=at.residual - intercept), intercept, self.objective(at)
        )
        return *self.report(witness), witness

    def solution(self, outcome: Outcome[Any], at: Variables) -> Solution:
        params, objective, witness = self.outputs(at)
        return outcome.solution(params, objective, state=at.beta, details=witness)

    def certify(self, beta: Array, tol: Array) -> tuple[PyTree, Array, Witness, Array]:
        at = self.variables(beta, self.matrix.matvec(beta))
        return *self.outputs(at), self.optimality(at, self.matrix.diagonal())

    def optimum(self, solution: Solution) -> Optimum:
        assert isinstance(self.matrix, Computed)
        beta, used = solution.state, self.low < self.high
        free = self.variables(beta, beta).free
        # With no free row, the intercept is midway between the two pressures that bound it.
        wanted = used & ~free.any() if self.idle is None else used | self.idle
        at = self.variables(beta, self.matrix.times_among(beta, beta != 0, wanted))
        rising, falling = at.pressures()
        ends = jnp.stack([rising.argmax(), falling.argmin()])
        evenly = free.astype(beta.dtype) / free.sum(dtype=beta.dtype).clip(1)
        share = jnp.where(free.any(), evenly, (0 * beta).at[ends].add(0.5))
        side = jnp.where(
            beta != 0, jnp.sign(beta), (0 * beta).at[ends].add(jnp.array([1, -1], beta.dtype))
        )
        push = jnp.zeros_like(beta)
        if self.idle is not None:
            excess, tube = at.residual - at.intercept(), 0 if self.epsilon is None else self.epsilon
            push = jnp.where(self.idle, excess - jnp.clip(excess, -tube, tube), 0)
        held = _Held(beta, free, side, share, push)
        if self.nugget is not None:
            return Optimum(beta, held, kernel_inverses.low_rank(self.matrix, self.nugget, used))
        return Optimum(beta, held, kernel_inverses.free_block(self.matrix, free))

    def condition(self, point: Array, held: _Held) -> tuple[Array, tuple[PyTree, Array, Witness]]:
        """Free coefficients keep equal pressures; the others stay at their bounds, or at 0."""
        assert isinstance(self.matrix, Computed)
        bound = jnp.where(held.beta == 0, 0, jnp.where(held.beta > 0, self.high, self.low))
        bound, enters = jnp.where(held.free, 0, bound), held.push != 0
        if self.idle is not None:
            # As its weight grows from 0, such a row's coefficient grows with it.
            edge = jnp.where(held.push > 0, self.high, self.low)
            entering = edge if self.compliance is None else self.compliance * held.push
            bound = jnp.where(enters, entering, bound)
        excess = masked(held.free, point).sum() + bound.sum() - self.goal
        moving, deciding = masked(held.free, point - held.share * excess), held.share > 0
        beta, supports = moving + bound, (held.beta != 0) | enters
        others = (supports if self.compliance is None else held.beta != 0) & ~deciding
        # In three parts, so that each derivative computes only the blocks that it needs.
        product = self.matrix.times_among(moving, held.free, deciding)
        product += self.matrix.times_among(bound, supports & ~held.free, deciding)
        at = self.variables(beta, product)
        pressure = at.residual if self.epsilon is None else at.residual - held.side * self.epsilon
        intercept = jnp.vdot(held.share, pressure)
        residual = at.residual - self.matrix.times_among(beta, supports, others)
        at = at._replace(residual=jnp.where(deciding | others, residual, intercept))
        params, objective, witness = self.outputs(at, intercept)
        if self.idle is not None and self.epsilon is not None:
            objective += self.epsilon * jnp.vdot(jnp.sign(held.push), bound)
        return jnp.where(held.free, intercept - pressure, 0), (params, objective, witness)

    def landscape(self, moving: Callable[[PyTree], PyTree]) -> Landscape:
        """The objective over the largest eigenvalue of `K`, so that a step of 1 is safe."""
        matrix, used = self.matrix.whole_if_it_fits(), self.low < self.high

        def objective(beta: Array) -> Array:
            return jnp.vdot(masked(used, beta), matrix.matvec(masked(used, beta)) / 2 - self.target)

        def prox(beta: Array, step: Array) -> tuple[Array, Array]:
            beta = self.projected(beta, step / unit)
            return beta, self.non_smooth_value(beta) / unit

        seed = masked(used, 1 + jnp.cos(jnp.cumsum(used).astype(self.start.dtype)))
        unit = largest_curvature(objective, 0 * seed, seed)

        def value(beta: Array, rows: Array | None, gain: Array) -> Array:
            return objective(beta) / unit

        start, floor = self.projected(self.start), -self._most_gain() / unit
        return Landscape(start, value, lambda beta: beta, unit, used, len(used), prox, floor)

    def _most_gain(self) -> Array:
        """A bound on how far the objective can fall below 0."""
        if self.nugget is not None:
            return jnp.where(self.low < self.high, self.target**2 / self.nugget, 0).sum() / 2
        edge = jnp.maximum(self.high, -self.low)
        return jnp.vdot(abs(self.target), jnp.minimum(edge, jnp.finfo(edge.dtype).eps ** -0.5))
