"""Training as a direct call runs it: checked, interruptible, and with its results on the host."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxlin._base.data import Data
from jaxlin._base.functions import holds_users
from jaxlin._base.mesh import on_host
from jaxlin._base.progress import progress_bar
from jaxlin._base.pytree import PyTree, is_transforming
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.descent import Descent

if TYPE_CHECKING:
    from jaxlin.models.base import Model


def trained(
    model: "Model", data: Data, options: Options, start: PyTree, progress: bool | None
) -> Solution:
    if is_transforming():
        return model.train(data.replace(X=jax.device_put(data.X)), options, start, None)
    if holds_users(model):
        model.check(data, options)
    if not isinstance(options.solver, Descent):
        return on_host(model.train(data, options, start, None))
    # An optax run goes in chunks, between which it can show progress and be interrupted.
    data, done, state, total = jax.device_put(data), 0, None, options.solver.steps
    with progress_bar(total, "step", progress) as bar:
        while True:
            solution = model.train(data, options.replace(first_step=np.int32(done)), start, state)
            solution = on_host(solution)
            bar.set_postfix(objective=f"{solution.objective:.6g}", refresh=False)
            bar.update(int(solution.steps) - done)
            done, state = int(solution.steps), solution.state
            if done == total or solution.status == Status.INVALID:
                return solution
