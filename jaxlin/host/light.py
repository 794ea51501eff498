"""The driver that a direct call on a CPU tries first."""

import math
from typing import Any

import jax
import numpy as np

from jaxlin._jax.functions import is_users
from jaxlin._jax.tracing import PyTree
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.host.direct import Direct
from jaxlin.host.moments import Moments
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.trainable import Trainable, on_the_host
from jaxlin.light.outcome import require, uncentred
from jaxlin.models.linear import LinearModel
from jaxlin.penalties import NonSmooth, split_terms
from jaxlin.problems.solution import Options, Solution, Status

_LEAST_ENTRIES, _ROWS_A_COLUMN, _MOST_COLUMNS = 2**16, 8, 1024


def suits_moments(model: Component, data: Data, options: Options) -> bool:
    """Least squares on many rows, under a non-smooth penalty that has no light fit."""
    if type(model) is not LinearModel or not (model.traits.moments_suffice and model.intercept):
        return False
    if not isinstance(data.X, np.ndarray | jax.Array) or options.solver is not None:
        return False
    columns = data.X.shape[1] + math.prod(data.y.shape[1:])
    is_tall = columns <= min(len(data) // _ROWS_A_COLUMN, _MOST_COLUMNS)
    is_rough = any(isinstance(term, NonSmooth) for term in split_terms(model.penalty))
    suits = is_tall and is_rough and data.X.size >= _LEAST_ENTRIES and data.X.dtype == np.float64
    return suits and not model.has_light_fit(data, options)


class Light(Direct):
    """Gives a light fit to each part that has one. If any raises `Declined`, so does the whole."""

    def is_light(self, model: Component, data: Data, options: Options) -> bool:
        # A subclass of the user's may compute something else.
        is_plain = options.solver is None and not is_users(type(model))
        is_dense = isinstance(data.X, np.ndarray | jax.Array)
        is_readable = is_dense or (is_sparse(data.X) and model.takes_coded)
        return is_plain and is_readable and model.has_light_fit(data, options)

    def _trained(self, model: Trainable, data: Data, options: Options, start: PyTree) -> Solution:
        if suits_moments(model, data, options):
            return self._by_moments(model, data, options, start)
        if not self.is_light(model, data, options):
            return super()._trained(model, data, options, start)
        with np.errstate(all="ignore"):
            model, data, start = on_the_host(model, data, start)
            solution = model.light_fit(data, options, start)
        require(options.max_steps is None or solution.steps <= options.max_steps)
        return solution

    def _by_moments(self, model: Trainable, data: Data, options: Options, start: Any) -> Solution:
        """The whole program, on a few centred rows that it cannot tell from the many."""
        data = jax.device_get(data).less_offset()
        require(data.used.any())
        moments, width, shape = Moments.of(data, data.X.dtype), data.X.shape[1], data.y.shape[1:]
        rows, weights = moments._replace(mean=0 * moments.mean).rows()
        few = Data(rows[:, :width], rows[:, width:].reshape(-1, *shape), weights)
        solution = super()._trained(model, few, options, start and start._replace(b=0 * start.b))
        require(solution.status != Status.INVALID)
        w, level = solution.params.w, solution.params.b + moments.mean[width:].reshape(shape)
        return solution._replace(params=uncentred(w, level, moments.mean[:width]))
