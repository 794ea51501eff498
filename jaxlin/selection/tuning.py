"""Hyperparameters by gradient descent on a cross-validated loss."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import x64
from jaxlin._jax.functions import interface
from jaxlin._jax.mesh import on_host
from jaxlin._jax.module import Module, part
from jaxlin._jax.programs import compile_interruptibly
from jaxlin._jax.tracing import PyTree, masked
from jaxlin.batch.folds import Folds
from jaxlin.data.dataset import Data
from jaxlin.host import inputs
from jaxlin.host.fitting import ConvergenceWarning, fit_inputs, fitted_to
from jaxlin.host.interrupts import halting
from jaxlin.host.progress import progress_bar
from jaxlin.host.result import Fit
from jaxlin.host.settings import read_options
from jaxlin.interfaces.predictor import Predictor
from jaxlin.models.bare import as_model
from jaxlin.problems.linear_objective import total_loss
from jaxlin.problems.solution import Options, Status
from jaxlin.reading.dtypes import as_floats, cast, typed_data
from jaxlin.selection.leave_one_out import left_out_scores, require_leavable
from jaxlin.selection.splitting import read_with_folds
from jaxlin.selection.validation import validate
from jaxlin.solvers.optimizer import Optimizer

_MOST_RETREATS = 8
"""A step to where a fit fails is halved, at most this often."""


class Tuned(NamedTuple):
    best: Fit
    """Fitted to all rows with `values`."""
    values: dict[str, Any]
    """The hyperparameters of least cross-validated loss."""
    losses: np.ndarray
    """That loss at each step whose fits succeeded."""
    history: dict[str, np.ndarray]
    """The hyperparameters at those steps."""


class _Loss(Module):
    """A judge: the summed loss on a fold's test rows."""

    loss: Callable[[Array, Array], Array] | None = part()
    measure: Any
    """For a real target the model at the start, or Huber's loss would move with its delta."""

    def takes(self, extra: str) -> bool:
        return self.loss is not None and interface(self.loss).takes(extra)

    def __call__(self, model: Any, predictor: Predictor, data: Data, fold: Folds) -> Array:
        held = data.counts * fold.test.astype(data.counts.dtype)
        if self.loss is None:
            return (self.measure or model).parts[-1]._held_out_loss(predictor, data, held)
        return total_loss(self.loss, predictor(data.X), data, held)


class _Known(Predictor):
    scores: Array

    def __call__(self, X: Array) -> Array:
        return self.scores


def _left_out_loss(model: Any, given: inputs.Inputs, judge: _Loss, options: Options) -> Array:
    bound, solution, predictor = fitted_to(given.bound(model), given, options, None, False)
    data = jax.tree.map(jnp.asarray, typed_data(given.data, given.dtype, given.real_y))
    typed, predictor, params = cast((bound, predictor, solution.params), given.dtype)
    scores = left_out_scores(typed, predictor, params, data)
    every = jnp.ones(len(data), bool)
    mean = judge(bound, _Known(scores), data.cleaned(), Folds(every, every)) / data.counts.sum()
    return jnp.where(solution.status == Status.CONVERGED, mean, jnp.nan)


@follows_data
def tune(
    build: Callable[..., Any],
    X: Any,
    y: Any,
    *,
    start: dict[str, Any],
    folds: Any = 5,
    loss: Callable[[Array, Array], Array] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 50,
    groups: Any = None,
    weights: Any = None,
    extras: dict[str, Any] | None = None,
    key: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> Tuned:
    """Descends the cross-validated loss of `build(**hyperparameters)`, and refits the best.

    Args:
        build: gives a model for the hyperparameters, as `jl.ridge` does.
        X: the features, (rows, features), in any form that `fit` takes.
        y: labels or values, one a row.
        start: the hyperparameters to start from: numbers or arrays. A positive one is tuned by its
            logarithm, and so stays positive.
        folds: as for `cross_validate`; or `"loo"`, for the scores of `leave_one_out`.
        loss: `loss(scores, y, **extras)` for each held-out row, with labels as class indices. By
            default the cross-entropy of the scores for a classifier, and otherwise the model's own
            loss at `start` (squared error for a kernel machine).
        optimizer: by default `optax.adam(0.2)`.
        steps: how many steps the optimizer takes.
        groups: each row's group, which stays within one fold.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        extras: arrays with one entry a row, which reach the loss by keyword.
        key: shuffles the folds; by default `jax.random.key(0)`.
        progress: whether to show a progress bar; by default after two seconds.
        settings: passed to each `fit`, such as `tol` and `memory`.

    Returns:
        The refit as `best`, its hyperparameters as `values`, and the `losses` and the `history` of
        the steps.

    Raises:
        ValueError: if the fits at `start` are invalid or do not converge.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> print(jl.tune(jl.ridge, X, y, start={"l2": 1.0}, folds=2).values["l2"] < 0.1)
        True
    """
    if not start or steps < 1:
        raise ValueError("tune needs at least one hyperparameter in start, and at least one step")
    first = as_model(build(**start))
    if first.target.kind == "none" and loss is None:
        raise TypeError("a model with no target has no held-out loss of its own: pass loss=")
    judge = _Loss(loss, first if first.target.kind == "real" else None)
    rows, memory = (X, y, weights, extras, groups), settings.get("memory")
    leaves_one_out = isinstance(folds, str) and folds == "loo"
    if leaves_one_out:
        if groups is not None:
            raise ValueError("leave-one-out cannot keep groups together: give a number of folds")
        given = inputs.read(first, *rows[:4], memory=memory, others=[judge])
        require_leavable(given.bound(first), *given.data.X.shape)
    else:
        given, split = read_with_folds(first, rows, folds, key, True, memory=memory, others=[judge])
    given.require_finite_features()
    options, stepper = read_options(key=key, **settings), Optimizer(optimizer or optax.adam(0.2))
    start = {name: np.asarray(value, np.float64) for name, value in start.items()}

    def natural(free: PyTree) -> dict[str, Array]:
        return {
            name: jnp.where(start[name] > 0, jnp.exp(masked(start[name] > 0, x)), x)
            for name, x in free.items()
        }

    def validation_loss(free: PyTree, X: Any, halt: Any) -> Array:
        # Concrete labels tell which rows each machine or sampler needs.
        traced = given._replace(data=given.data.replace(X=X), is_direct=False)
        model = as_model(build(**natural(free)))
        if leaves_one_out:
            return _left_out_loss(model, traced, judge, options.replace(halt=halt))
        outcome = validate([model], traced, split, judge, options.replace(halt=halt), False)
        held = given.data.counts.astype(X.dtype)[None] * split.test.astype(X.dtype)
        return outcome.verdict.sum() / held.sum()

    @jax.jit
    def step(free: PyTree, state: optax.OptState, X: Any, halt: Any) -> Any:
        def objective(free: PyTree) -> Array:
            return validation_loss(free, X, halt)

        value, gradient = jax.value_and_grad(objective)(free)
        moved, state = stepper.call("update", gradient, state, free, value, 0 * value, objective)
        usable = jnp.isfinite(value + optax.tree.norm(gradient))
        return moved, state, (value, natural(free), usable)

    trail: list[Any] = []
    devices = jax.sharding.get_abstract_mesh().size
    with x64(given.dtype == np.float64), halting(devices) as halt:
        features = jax.device_put(as_floats(given.data.X, given.dtype))
        free = {
            name: np.where(x > 0, np.log(np.where(x > 0, x, 1)), x) for name, x in start.items()
        }
        free = cast(free, given.dtype)
        state = stepper.call("init", free)
        failures, last_good = 0, free
        compile_interruptibly(step.lower(free, state, features, halt))
        for _ in progress_bar(steps, "step", progress, iterable=range(steps)):
            moved, moved_state, report = step(free, state, features, halt)
            value, values, usable = on_host(report)
            failures = 0 if usable else failures + 1
            if usable:
                trail.append((value, values))
                last_good, free, state = free, moved, moved_state
            elif trail and failures < _MOST_RETREATS:
                free = jax.tree.map(lambda a, b: (a + b) / 2, last_good, free)
            else:
                problem = f"at {values}, a value is out of its range or a fit does not converge"
                if not trail:
                    raise ValueError(f"{problem}: choose another start, a looser tol, or float64")
                warnings.warn(f"tune stopped early: {problem}", ConvergenceWarning, stacklevel=2)
                break
    losses, history = jax.tree.map(lambda *leaves: np.stack(leaves), *trail)
    best = {name: values[losses.argmin()] for name, values in history.items()}
    fit = fit_inputs(as_model(build(**best)), given, options, None, progress)
    return Tuned(fit, best, losses, history)
