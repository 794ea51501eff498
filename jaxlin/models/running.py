"""Training as a direct call runs it: checked, interruptible, and with its outcome on the host."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxlin._base.data import Data
from jaxlin._base.functions import holds_users
from jaxlin._base.mesh import on_host
from jaxlin._base.programs import program
from jaxlin._base.progress import progress_bar
from jaxlin._base.pytree import PyTree, is_transforming
from jaxlin._base.resident import scalars
from jaxlin.models.predictor import Predictor
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.descent import Descent

if TYPE_CHECKING:
    from jaxlin.models.base import Model


def fetched(solution: Solution, options: Options) -> Solution:
    """On the host or, for a fit that stays in place, with only its outcome there."""
    if not options.in_place:
        return on_host(solution)
    names = "objective", "error", "steps", "status", "fragile"
    return solution._replace(**scalars({name: getattr(solution, name) for name in names}))


@program
def _train(model: "Model", data: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
    return model.train(data, options, start, state)


def trained(
    model: "Model", data: Data, options: Options, start: PyTree, progress: bool | None
) -> Solution:
    if is_transforming():
        return model.train(data.replace(X=jax.device_put(data.X)), options, start, None)
    if holds_users(model):
        model.check(data, options)
    # Inside one program, a wrapper cannot bring its machines' results to the host.
    train = _train if options.in_place else _train.body
    if not isinstance(options.solver, Descent):
        return fetched(train(model, data, options, start, None), options)
    # An optax run goes in chunks, between which it can show progress and be interrupted.
    data, done, state, total = jax.device_put(data), 0, None, options.solver.steps
    with progress_bar(total, "step", progress) as bar:
        while True:
            solution = train(model, data, options.replace(first_step=np.int32(done)), start, state)
            solution = fetched(solution, options)
            bar.set_postfix(objective=f"{solution.objective:.6g}", refresh=False)
            bar.update(int(solution.steps) - done)
            done, state = int(solution.steps), solution.state
            if done == total or solution.status == Status.INVALID:
                return solution


@program
def _conclusion(
    model: "Model", solution: Solution, given: Data, rows: Data, options: Options
) -> tuple[PyTree, Predictor]:
    if options.in_place or not is_transforming():
        solution = solution._replace(details=model.reported(solution.details, given))
    return solution.details, model.predictor(solution, rows, options)


def concluded(
    model: "Model", solution: Solution, given: Data, rows: Data, options: Options
) -> tuple[Solution, Predictor]:
    """With all its details, and its predictor. `rows` are the `given` ones, as it trained on."""
    conclude = _conclusion if options.in_place and not is_transforming() else _conclusion.body
    details, predictor = conclude(model, solution, given, rows, options)
    return solution._replace(details=details), predictor
