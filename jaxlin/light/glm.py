"""A convex loss of linear scores under a ridge penalty, as the light Newton methods take it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.tracing import ratio
from jaxlin.data.dataset import Data
from jaxlin.light.rows import Rows
from jaxlin.losses import declared
from jaxlin.problems.linear_objective import total_loss

LEAST_FLOAT32_PIVOT = 1e-5
"""A Hessian that is nearer to singular needs float64's products."""
SEPARATED = 1e-3
"""With no penalty, a classifier whose mean loss is under this may have no minimum."""
SCORE_COST = 16
"""A score's loss takes about as long as reading this many entries of `X`."""


def normalised(rows: Rows, data: Data) -> Data:
    """The rows in use, without `X` and padded, with weights that add up to 1."""
    own = rows.padded(data)
    return own.replace(weights=(own.weights / rows.total).astype(rows.dtype))


class GLM(NamedTuple):
    """Its `theta` is (scores, features + 1): the weights, and then the score of the centre."""

    rows: Rows
    loss: Any
    scores: int
    """For each row. More than one are those of a softmax."""
    ridge: np.ndarray
    data: Data
    """From `normalised`."""

    @classmethod
    def of(cls, rows: Rows, data: Data, loss: Any, shape: tuple[int, ...], l2: np.ndarray) -> GLM:
        return cls(rows, loss, math.prod(shape), np.pad(l2, (0, 1)), normalised(rows, data))

    @property
    def row_cost(self) -> float:
        """Of a value and a gradient, in entries of `X`."""
        return self.rows.width * (1 + self.scores / 5) + SCORE_COST * self.scores


class Candidate(NamedTuple):
    """Where a descent has stopped, for the proof to judge."""

    theta: np.ndarray
    gradient: np.ndarray
    terms: np.ndarray
    """For each column, the size of what its entries of the gradient sum."""
    value: float
    estimate: float
    """The relative Newton decrement."""
    curvature: float
    """Along the intercept."""
    least_pivot: float
    steps: float


def best_constant(loss: Any, rows: Data, shape: tuple[int, ...]) -> Any:
    """A guess at the intercept of a model with no features."""
    level = declared(loss).best_constant(rows, shape)
    return level if rows.offset is None else level - rows.weights @ rows.offset


def derivatives(loss: Any, scores: Array, rows: Data) -> tuple[Array, Array, Array]:
    """For scores of shape (K, rows): the misfit, its slopes, and its curvature in each score."""

    def misfit(scores: Array) -> Array:
        return total_loss(loss, scores[0] if len(scores) == 1 else scores.T, rows, rows.weights)

    # Losses written with abs or maximum have the wrong derivative at a score of exactly 0.
    scores += jnp.finfo(scores.dtype).tiny ** 0.5
    if len(scores) > 1:
        value, slopes = jax.value_and_grad(misfit)(scores)
        return value, slopes, softmax_curvatures(slopes, rows.weights)
    along = jnp.ones_like(scores)
    (value, slopes), (_, bends) = jax.jvp(jax.value_and_grad(misfit), (scores,), (along,))
    return value, slopes, bends


def softmax_curvatures(slopes: Any, mass: Any) -> Any:
    """`mass * p * (1 - p)`, from slopes that are `mass * p` or `mass * (p - 1)`."""
    return abs(slopes) * abs(1 - ratio(abs(slopes), mass[None]))
