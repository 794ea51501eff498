"""Whether a linear fit survives the move from centred coordinates to the user's own."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.tracing import in_any_fit, ratio
from jaxlin.data.products import matmul
from jaxlin.linalg.robust import Bulk
from jaxlin.problems.linear_objective import LinearObjective
from jaxlin.problems.solution import Solution, Status

_HARMLESS_CANCELLATION = 100
HARMLESS = 1e-6
"""The share by which rounding the parameters may raise the objective, short of float64."""


def exact_share(eps: Any) -> Any:
    """An objective under this share of the target's variance counts as an exact fit."""
    # No wider type would hold more of float64's intercept, so there only real harm counts.
    return 1e-4 if eps < 1e-10 else eps


def _variance(problem: LinearObjective) -> Any:
    """Of a real target."""
    if problem.classifier:
        return 0
    y, mass = problem.data.y, problem.mass
    y = Bulk.of(y, mass).winsorised(y)
    return matmul(mass, (y - jnp.average(y, 0, mass)[None]) ** 2).sum()


def audited(problem: LinearObjective, solution: Solution) -> Solution:
    """Far from the origin, `X @ w + b` rounds away what the centred solver could resolve."""
    w, theta = solution.params.w, problem.design.to_theta(solution.params)
    reach = matmul(abs(problem.design.centre), abs(w))
    size = (
        1 if problem.classifier else matmul(problem.mass, abs(problem.data.y)) / problem.mass.sum()
    )
    lost = jnp.where(reach > _HARMLESS_CANCELLATION * size, problem.eps * reach, 0)
    lost *= 1 - 2 * (jnp.arange(lost.size) % 2).reshape(lost.shape).astype(lost.dtype)

    def rise() -> Array:
        values = problem.shifted_value(theta, jnp.stack([0 * lost, lost, -lost]))
        share = exact_share(problem.eps)
        return ratio(values.max() - values[0], abs(solution.objective) + share * _variance(problem))

    harm = lax.cond(in_any_fit(lost.any()), rise, lambda: jnp.zeros_like(solution.objective))
    spoilt = (harm > 1e-3) & (solution.status == Status.CONVERGED)
    return solution._replace(
        ill_conditioned=solution.ill_conditioned | (harm > HARMLESS),
        status=jnp.where(spoilt, Status.STALLED, solution.status),
        error=jnp.where(spoilt, harm, solution.error),
    )
