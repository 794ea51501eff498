"""`fit`: the one way to train, whether called directly or under a JAX transformation."""

import sys
import traceback
import warnings
from itertools import takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import inputs
from jaxlin._base.arrays import all_finite, cast, typed_data, without_gaps
from jaxlin._base.data import Data
from jaxlin._base.devices import follows_data, on_accelerator, platform
from jaxlin._base.float64 import computed_in, require_float64
from jaxlin._base.functions import holds_users
from jaxlin._base.interrupts import halting
from jaxlin._base.labels import Classes
from jaxlin._base.matrix import Centred
from jaxlin._base.mesh import is_split, on_host, on_mesh
from jaxlin._base.padding import padded
from jaxlin._base.programs import program
from jaxlin._base.progress import Clock
from jaxlin._base.pytree import PyTree, is_traced, is_transforming
from jaxlin._base.resident import is_resident, measured, settled
from jaxlin.models.bare import as_model
from jaxlin.models.base import Model
from jaxlin.models.expansion import trimmed
from jaxlin.models.predictor import Fitted
from jaxlin.models.running import fetched
from jaxlin.result import Fit
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.descent import Descent
from jaxlin.solvers.executor import map_rows


class ConvergenceWarning(UserWarning):
    """A direct call to `fit` ended without converging."""


@follows_data
def fit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    extras: dict[str, Any] | None = None,
    groups: Any = None,
    solver: Any = None,
    init: PyTree = None,
    key: jax.Array | None = None,
    tol: Any = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    memory: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Minimises `model` on the data.

    A direct call raises on bad input and warns if it does not converge. Under `jit` or `vmap`,
    traced values never raise: each fit reports its own `status`.

    Args:
        model: a model, or any function `loss(params, X, y)`, which then needs `init`.
        X: (rows, features): an array, a list, a data frame or a SciPy sparse matrix.
        y: labels or values, one a row.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        extras: arrays with one entry a row, which reach the loss by keyword.
        groups: each row's group, which the folds inside `calibrated` and `move_threshold` keep
            together.
        solver: an optax optimizer, or one of `jaxlin.solvers`. By default, the exact solver that
            suits the model's structure and the shapes.
        init: parameters to start from.
        key: shuffles the mini-batches; by default `jax.random.key(0)`.
        tol: the bound on the relative optimality measure; by default the solver's own.
        max_steps: a cap for an exact solver. An optax optimizer takes exactly this many steps,
            1,000 by default.
        batch_size: rows in each step of an optax optimizer; by default all.
        memory: bytes for kernel entries, Hessians and fits that run at once; by default 1 GiB on
            a CPU, and up to a quarter of an accelerator's. A job that cannot be done in that much,
            or by default in 4 GiB or all of the accelerator's, is refused.
        progress: whether to show an optax run's steps, or an exact solver's time; by default once
            it has run for two seconds.
    """
    model = as_model(model)
    options = inputs.settings(solver, key, tol, max_steps, batch_size, memory)
    given = inputs.read(model, X, y, weights, extras, groups=groups, memory=memory, in_place=True)
    start = None if init is None else inputs.read_start(given.bound(model), init, given.data)
    return fit_inputs(model, given, options, start, progress)


def fit_inputs(
    model: Model, given: inputs.Inputs, options: Options, start: PyTree, progress: bool | None
) -> Fit:
    """`fit`, for input that has been read."""
    options = options.replace(in_place=is_resident(given.data.X))
    return assembled(model, fitted_to(given.bound(model), given, options, start, progress), given)


def fitted_to(
    model: Model, given: inputs.Inputs, options: Options, start: PyTree, progress: bool | None
) -> Fitted:
    """Trains a model that is bound to the input. A direct call raises or warns if that fails."""

    def run(dtype: np.dtype, start: PyTree) -> Fitted:
        return computed_in(dtype, lambda: _fit(model, given, options, start, dtype, progress))

    if is_transforming():
        given.require_finite_features()
        return run(given.dtype, start)
    has_bar = model.counts_progress or isinstance(options.solver, Descent)
    devices = max(jax.sharding.get_abstract_mesh().size, 1 + is_split(given.data.X))
    # Work on a mesh of TPUs cannot move to the CPU for its float64.
    widens = devices == 1 or platform() != "tpu"
    if given.dtype == np.float64 and not widens:
        require_float64()
    with halting(devices) as halt, Clock(model, False if has_bar else progress):
        options = options.replace(halt=halt)
        result = run(given.dtype, start)
        if result.solution.status == Status.INVALID:
            given.require_finite_features()
        if widens and given.dtype == np.float32 and _is_unsettled(result.solution, options):
            params = result.solution.params
            result = run(np.dtype(np.float64), params if measured(all_finite, params) else start)
    report(result.solution, options)
    return result


def _resized(params: PyTree, rows: int, by_row: PyTree) -> PyTree:
    """With what has an entry for each training row cut, or filled with zeros, to `rows`."""

    def resize(leaf: Any) -> Any:
        resized = np.zeros((*leaf.shape[:-1], rows), leaf.dtype)
        resized[..., : leaf.shape[-1]] = leaf[..., :rows]
        return resized

    if params is None or by_row is False:
        return params
    return map_rows(by_row, resize, lambda leaf: leaf, params)


@program
def _whole(model: Model, data: Data, options: Options, start: PyTree) -> Fitted:
    """One program, between whose parts nothing can go to the host."""
    return model.fitted(data, options, start)


def _fit(
    model: Model,
    given: inputs.Inputs,
    options: Options,
    start: PyTree,
    dtype: np.dtype,
    progress: bool | None,
) -> Fitted:
    options = options.replace(in_place=options.in_place and on_accelerator())
    data, direct, split = given.data, not is_transforming(), is_split(given.data.X)
    # Near sizes share a program. An array that is already on a device stays as it is.
    movable = direct and not isinstance(data.X, jax.Array) and not options.in_place
    pads = movable and not isinstance(options.solver, Descent) and model.pads(data)
    if pads:
        centred = model.takes_centred(data, options) and not on_accelerator()
        data = data.lengthened(padded(len(data)), dtype, centred)
        start = _resized(start, len(data), model.row_leaves())

    def train(data: Data) -> Fitted:
        typed, data, own, first = cast(
            (model, typed_data(data, dtype, given.real_y), options, start), dtype
        )
        if is_traced(given.data.weights):
            data = data.with_idle_rows(without_gaps(data.X, given.gaps))
        own = own.replace(differentiable=not direct, rows_are_split=split)
        # The checks on a user's functions, and an optax run's progress, need the host in between.
        if options.in_place and not (holds_users(model) or isinstance(options.solver, Descent)):
            return _whole(typed, data, own, first)
        return typed.fitted(data, own, first, progress)

    typed, solution, predictor = on_mesh(train, data)
    if len(jax.tree.leaves(typed)) > len(jax.tree.leaves(model)):
        model = typed
    if options.in_place:
        solution = fetched(solution, options)._replace(details=settled(solution.details))
        predictor = trimmed(predictor)
    elif direct:
        model, predictor, solution = on_host((model, predictor, solution))
    if pads:
        solution = solution._replace(
            params=_resized(solution.params, len(given.data), model.row_leaves()),
            details=_resized(solution.details, len(given.data), model.row_details()),
        )
    if isinstance(data.X, Centred):
        solution = solution._replace(details=model.reported(solution.details, given.data))
    return Fitted(model, solution._replace(state=None), predictor)


def assembled(model: Model, fitted: Fitted, given: inputs.Inputs) -> Fit:
    data = given.data
    classes: Any = None if given.classes is None else Classes(given.classes)
    if classes is None and (target := fitted.model.target).has_classes:
        signed = (
            (data.y.astype("int32") < 0) & (True if data.weights is None else data.weights > 0)
        ).any()
        classes = jnp.arange(target.size, dtype=jnp.int32).at[0].set(-signed.astype("int32"))
        classes = jnp.broadcast_to(classes, (*np.shape(fitted.solution.status), target.size))
    return Fit.of(model, fitted, classes, given.columns, data.X.shape[1:])


def _is_unsettled(solution: Solution, options: Options) -> bool:
    """Whether float64 may do better."""
    if isinstance(options.solver, Descent) or solution.status == Status.SEPARATED:
        return False
    if solution.status == Status.MAX_STEPS:
        return options.max_steps is None
    return bool(solution.fragile or solution.status != Status.CONVERGED)


def report(solution: Solution, options: Options) -> None:
    status = Status(int(solution.status))
    if status == Status.INVALID:
        raise ValueError(
            "nothing is left to fit: class_weight leaves one class, no label varies, "
            "a class has too few rows for the folds, or a penalty's prox is not that of a sum over "
            "the weights"
        )
    if status != Status.DIVERGED and not np.isfinite(float(solution.objective)):
        raise ValueError(
            f"the objective is {solution.objective} at the starting parameters: "
            "check the loss's domain and the scale of the features, or pass init="
        )
    budgeted = (
        isinstance(options.solver, Descent) or options.max_steps == 0
    ) and options.tol is None
    if status != Status.CONVERGED and not (budgeted and status == Status.MAX_STEPS):
        message = f"{status.message} (optimality {solution.error:.1e} after {solution.steps} steps)"
        warnings.warn(message, ConvergenceWarning, stacklevel=_frames_to_the_user())


def _frames_to_the_user() -> int:
    caller = sys._getframe(1)
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(caller))
    return 1 + sum(1 for _ in takewhile(lambda name: name.startswith("jaxlin."), frames))
