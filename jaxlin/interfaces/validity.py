"""Bad input under a transformation, where nothing raises: the fit is marked invalid."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin import losses
from jaxlin.data.dataset import Data
from jaxlin.data.rows import without_missing
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Component
from jaxlin.problems.solution import Solution, Status


def invalidated(solution: Solution, valid: Array) -> Solution:
    """The solution, or NaN and `Status.INVALID` in its place."""
    parts = solution.params, solution.objective, solution.error
    params, objective, error = jax.tree.map(lambda leaf: jnp.where(valid, leaf, jnp.nan), parts)
    status = jnp.where(valid, solution.status, Status.INVALID).astype(jnp.int32)
    return solution._replace(params=params, objective=objective, error=error, status=status)


def validated_rows(
    target: Target, data: Data, missing: tuple[int, ...] | bool
) -> tuple[Data, Array]:
    """The data with its class weights, and whether it is fit for any such model."""
    weighted = target.weighted(data)
    known = weighted.replace(X=without_missing(weighted.X, missing))
    valid = target.labels_known(data) & (data.counts >= 0).all()
    return weighted, valid & known.is_valid() & target.is_varied(weighted)


def in_domain(model: Component, data: Data) -> tuple[Any, str]:
    """Which entries of `y` the objective is defined for, and that condition in words."""
    loss = losses.declared(model.traits.loss)
    return loss.in_domain(data.y, **data.extras), loss.domain


def validated(model: Component, data: Data) -> tuple[Data, Array]:
    """The same, and whether this model can be fitted to it."""
    weighted, valid = validated_rows(model.target, data, model.traits.missing)
    shape = len(data) if data.y is None else data.y.shape
    defined = jnp.broadcast_to(in_domain(model, data)[0], shape)
    valid &= (defined.reshape(len(data), -1).all(1) | (data.counts == 0)).all()
    return weighted, valid & model.in_range()
