"""The sampling covariance of an unpenalised linear fit, from the derivatives of its loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import losses
from jaxlin._jax.programs import program
from jaxlin.data.dataset import Data
from jaxlin.data.offsets import with_offset
from jaxlin.interfaces.component import expected, prepared
from jaxlin.linalg.design import Linear
from jaxlin.models.linear import LinearModel
from jaxlin.problems.linear_objective import total_loss
from jaxlin.problems.solution import Options

MOST_COEFFICIENTS = 5000


class RowTerms(NamedTuple):
    """Of each row's loss times its weight, with an axis for the row's scores."""

    slopes: Array
    bends: Array
    """(rows, scores, scores)"""
    expected: Array | None
    """Fisher's information, (rows,), for a likelihood of one score a row."""


class Sums(NamedTuple):
    """Sums over the rows. Matrices are over the flattened `theta` of the centred design."""

    objective: Array
    loss: Array
    penalty: Array
    centre: Array
    information: Array
    pearson: Array
    gradient: Array
    rows: RowTerms


def row_terms(model: LinearModel, data: Data, scores: Array, with_bends: bool) -> RowTerms:
    """For prepared data, and scores that lack its offset."""

    def slope(rows: Data) -> Any:
        return jax.grad(lambda at: total_loss(model.loss, at, rows, data.counts))

    slopes, bend = jax.linearize(slope(data), scores)
    axes = jnp.eye(scores[0].size, dtype=scores.dtype)[: scores[0].size * with_bends]
    along = jnp.repeat(axes[:, None], len(scores), 1).reshape(len(axes), *scores.shape)
    bends = jax.vmap(bend, out_axes=1)(along)
    loss, information = losses.declared(model.loss), None
    if loss.likelihood and scores.ndim == 1:
        rows = data
        if hasattr(loss, "link") and not loss.is_log_odds:
            # The curvature is linear in y, so its expectation is the curvature at the mean.
            rate = loss.link(with_offset(scores, data.offset))
            rows = data.replace(y=expected(model, rate, data.extras))
        information = jax.jvp(slope(rows), (scores,), (jnp.ones_like(scores),))[1]
    shape = len(scores), len(axes), scores[0].size
    return RowTerms(slopes.reshape(len(scores), -1), bends.reshape(shape), information)


@program
def sums(model: LinearModel, raw: Data, params: Linear, *, errors: str) -> Sums:
    data = prepared(model, model.target.weighted(raw))
    posed = model.primal(data, params, Options())
    problem = posed.penalised(None, params)
    problem.mass, design = data.counts, posed.design
    point = problem.evaluate(problem.start, problem.matvec(problem.start))
    rows, pearson = row_terms(model, data, point.scores, errors == "HC3"), 0 * point.value
    if rows.expected is not None:
        pearson = jnp.where(rows.expected > 0, point.slopes**2 / rows.expected, 0).sum()
    fisher = rows.expected if errors == "classical" else None
    information = problem.hessian(point) if fisher is None else design.gram(fisher)
    penalty = posed.penalty(posed.start) + posed.non_smooth_value(posed.start)
    objective = posed.misfit(point.scores) + penalty
    derivatives = information, pearson, point.gradient.ravel(), rows
    return Sums(objective, point.value, penalty, design.centre, *derivatives)


class PseudoInverse(NamedTuple):
    matrix: np.ndarray
    null: np.ndarray
    """Its columns are the directions that no row decides."""

    @classmethod
    def of(cls, matrix: np.ndarray) -> PseudoInverse:
        scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
        values, vectors = np.linalg.eigh(matrix / scale[:, None] / scale)
        kept = values > 1e-13 * values[-1]
        # Entries this small are rounding, which a column of tiny scale would magnify.
        null = np.where(abs(vectors[:, ~kept]) > 1e-6, vectors[:, ~kept], 0) / scale[:, None]
        root = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
        return cls(root @ root.T, null)

    @property
    def rank(self) -> int:
        return len(self.null) - self.null.shape[1]

    def undecided(self, contrasts: Any) -> np.ndarray:
        """`contrasts @ null`, with 0 for what is only rounding."""
        along = contrasts @ self.null
        return np.where(abs(along) > 1e-6 * (abs(contrasts) @ abs(self.null)), along, 0)

    def determines(self, contrasts: Any) -> np.ndarray:
        return ~self.undecided(contrasts).any(1)
