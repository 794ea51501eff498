"""The driver of a direct call: checked, threaded, interruptible, with each result on the host."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.functions import holds_users
from jaxlin._jax.mesh import count_devices, on_host
from jaxlin._jax.programs import program
from jaxlin._jax.resident import scalars
from jaxlin._jax.threads import count_threads, in_threads
from jaxlin._jax.tracing import PyTree
from jaxlin.batch.executor import Finish, Footprint, Plan, Work, spare_memory
from jaxlin.data.dataset import Data
from jaxlin.host.progress import progress_bar
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.trainable import TRACED, Composite, Driver, Trainable
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.problems.support import with_support

_BYTES_WORTH_THREADS = 2**23


def fetched(solution: Solution, options: Options) -> Solution:
    """On the host or, for a fit that stays in place, with only its outcome there."""
    if not options.in_place:
        return on_host(solution)
    names = "objective", "error", "steps", "status", "ill_conditioned"
    return solution._replace(**scalars({name: getattr(solution, name) for name in names}))


@program
def _faults(model: Trainable, data: Data) -> dict[str, Array]:
    return model.faults(data)


@program
def _train(
    model: Trainable, data: Data, options: Options, start: PyTree, state: PyTree
) -> Solution:
    return model.train(data, options, start, state, TRACED)


@program
def _conclusion(
    model: Trainable, solution: Solution, X: Any, rows: Data, options: Options
) -> tuple[PyTree, Predictor]:
    return with_support(solution.details, X), model.predictor(solution, rows, options)


class Direct(Driver):
    is_direct = True

    def __init__(self, progress: bool | None = False, names: Any = None) -> None:
        self.progress, self.names = progress, names

    def fit(self, model: Any, data: Data, options: Options, start: PyTree = None) -> Fitted:
        if isinstance(model, Composite):
            whole = model.fit(data, options, start, self)
            return whole._replace(solution=fetched(whole.solution, options))
        adapted = model.adapted(data)
        model, rows = adapted.arranged(data)
        if holds_users(model):
            for message, found in scalars(_faults(model, rows)).items():
                if found:
                    raise ValueError(message)
        solution = self._trained(model, rows, options, start)
        conclude = _conclusion if options.in_place else _conclusion.body
        details, predictor = conclude(model, solution, data.X, rows, options)
        return Fitted(adapted, solution._replace(details=details), predictor)

    def _trained(self, model: Trainable, data: Data, options: Options, start: PyTree) -> Solution:
        # Inside one program, a wrapper cannot bring its machines' results to the host.
        train: Any = (
            partial(_train, model) if options.in_place else partial(model.train, driver=self)
        )
        if not options.is_descent:
            return fetched(train(data, options, start, None), options)
        # An optax run goes in chunks, between which it can show progress and be interrupted.
        data, done, total = jax.device_put(data), 0, options.solver.steps
        state, options = options.resumed, options.replace(resumed=None)
        earlier = 0 if state is None else int(np.max(scalars(state.count)))
        with progress_bar(total, "step", self.progress) as bar:
            while True:
                solution = train(data, options.replace(first_step=np.int32(done)), start, state)
                solution = fetched(solution, options)
                bar.set_postfix(objective=f"{solution.objective:.6g}", refresh=False)
                bar.update(taken := int(solution.steps) - earlier - done)
                done, state = done + taken, solution.state
                is_over = done == total or not taken or solution.status == Status.INVALID
                if is_over or (state.watch and scalars(state.watch.has_stopped)):
                    return solution

    def map(
        self,
        work: Work,
        jobs: PyTree,
        options: Options,
        footprint: Footprint,
        finish: Finish | None = None,
    ) -> PyTree:
        count, threads = len(jax.tree.leaves(jobs)[0]), 1
        apart = (footprint.ragged or footprint.independent) and count_devices() == 1
        if apart and not on_accelerator() and count * footprint.bytes > _BYTES_WORTH_THREADS:
            threads = count_threads(count, spare_memory(work, options) // footprint.bytes)
        plan = Plan.of(work, jobs, options, footprint, threads, by_turn=finish is not None)

        def run(first: int) -> PyTree:
            result = jax.tree.map(lambda leaf: leaf[: count - first], on_host(plan.run(first)))
            return finish(result, np.arange(count)[first : first + plan.size]) if finish else result

        if plan.size >= count:
            return run(0)
        results = in_threads(run, range(0, count, plan.size), threads)
        return jax.tree.map(lambda *parts: np.concatenate(parts), *results)

    def fetch(self, tree: PyTree) -> PyTree:
        return on_host(tree)
