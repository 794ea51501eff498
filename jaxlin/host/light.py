"""The driver that a direct call on a CPU tries first."""

import jax
import numpy as np

from jaxlin._jax.functions import is_users
from jaxlin._jax.tracing import PyTree
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.host.direct import Direct
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.trainable import Trainable, on_the_host
from jaxlin.light.outcome import require
from jaxlin.problems.solution import Options, Solution


class Light(Direct):
    """Gives a light fit to each part that has one. If any raises `Declined`, so does the whole."""

    def is_light(self, model: Component, data: Data, options: Options) -> bool:
        # A subclass of the user's may compute something else.
        is_plain = options.solver is None and not is_users(type(model))
        is_dense = isinstance(data.X, np.ndarray | jax.Array)
        is_readable = is_dense or (is_sparse(data.X) and model.takes_coded)
        return is_plain and is_readable and model.has_light_fit(data, options)

    def _trained(self, model: Trainable, data: Data, options: Options, start: PyTree) -> Solution:
        if not self.is_light(model, data, options):
            return super()._trained(model, data, options, start)
        with np.errstate(all="ignore"):
            model, data, start = on_the_host(model, data, start)
            solution = model.light_fit(data, options, start)
        require(options.max_steps is None or solution.steps <= options.max_steps)
        return solution
