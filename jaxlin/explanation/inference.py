"""The sampling covariance of an unpenalised linear fit, from the derivatives of its loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import losses
from jaxlin._jax.programs import program
from jaxlin.data.dataset import Data
from jaxlin.interfaces.component import prepared
from jaxlin.linalg.design import Linear
from jaxlin.models.linear import LinearModel
from jaxlin.problems.linear_objective import total_loss
from jaxlin.problems.solution import Options

MOST_COEFFICIENTS = 5000


class Sums(NamedTuple):
    """Sums over the rows. Matrices are over the flattened `theta` of the centred design."""

    objective: Array
    loss: Array
    penalty: Array
    centre: Array
    information: Array
    score_spread: Array | None
    pearson: Array
    gradient: Array


@program
def sums(
    model: LinearModel,
    raw: Data,
    params: Linear,
    *,
    sandwich: bool,
    precisions: bool,
) -> Sums:
    data = prepared(model, model.target.weighted(raw))
    posed = model.primal(data, params, Options())
    problem = posed.penalised(None, params)
    problem.mass, design = data.counts, posed.design
    point = problem.evaluate(problem.start, problem.matvec(problem.start))
    pearson = jnp.zeros_like(point.value)
    if losses.declared(model.loss).dispersion == "estimated":
        # Slope and curvature are linear in y, and Fisher's information is where the slope is 0.
        def derivatives(y: float) -> tuple[Array, Array]:
            flat = data.replace(y=jnp.full_like(data.y, y))
            slope = jax.grad(lambda scores: total_loss(model.loss, scores, flat, data.counts))
            return jax.jvp(slope, (point.scores,), (jnp.ones_like(point.scores),))

        (slope, curvature), (next_slope, next_curvature) = derivatives(1), derivatives(2)
        rate = jnp.where(
            next_curvature == curvature, 0, (next_curvature - curvature) / (next_slope - slope)
        )
        expected = curvature - slope * rate
        information = design.gram(expected)
        pearson = jnp.where(expected > 0, point.slopes**2 / expected, 0).sum()
    else:
        information = problem.hessian(point)
    spread = None
    if sandwich:
        slopes = point.slopes.reshape(len(data), -1)
        divisor = jnp.where(precisions | (data.counts == 0), 1, data.counts)[:, None]
        blocks = jax.lax.map(
            lambda r: jax.vmap(design.gram, 1)(r[:, None] * slopes / divisor), slopes.T
        )
        spread = blocks.transpose(2, 0, 3, 1).reshape(information.shape)
    penalty = posed.penalty(posed.start) + posed.non_smooth_value(posed.start)
    objective = posed.misfit(point.scores) + penalty
    derivatives_of_loss = information, spread, pearson, point.gradient.ravel()
    return Sums(objective, point.value, penalty, design.centre, *derivatives_of_loss)


def pseudo_inverse(matrix: np.ndarray, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """A generalised inverse, which rows of `contrasts` it determines, and the matrix's rank."""
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    values, vectors = np.linalg.eigh(matrix / scale[:, None] / scale)
    kept = values > 1e-13 * values[-1]
    # Entries this small are rounding, which a column of tiny scale would magnify.
    null = np.where(abs(vectors[:, ~kept]) > 1e-6, vectors[:, ~kept], 0) / scale[:, None]
    determined = (abs(contrasts @ null) <= 1e-6 * abs(contrasts) @ abs(null)).all(1)
    root = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
    return root @ root.T, determined, int(kept.sum())
