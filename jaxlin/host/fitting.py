"""`fit`: the one way to train, whether called directly or under a JAX transformation."""

import contextlib
import sys
import traceback
import warnings
from itertools import takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._jax.devices import devices_of, follows_data, on_accelerator, platform
from jaxlin._jax.float64 import computed_in, require_float64
from jaxlin._jax.functions import holds_users
from jaxlin._jax.mesh import is_split, on_host, on_mesh
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident, measured, settled
from jaxlin._jax.tracing import PyTree, is_traced
from jaxlin.data.dataset import Data
from jaxlin.data.matrix import Centred
from jaxlin.data.rows import without_missing
from jaxlin.data.sizes import padded
from jaxlin.host import inputs, runs
from jaxlin.host.direct import Direct, fetched
from jaxlin.host.interrupts import halting
from jaxlin.host.light import Light, suits_moments
from jaxlin.host.padding import padded_data, resized_rows
from jaxlin.host.progress import Clock
from jaxlin.host.result import Fit
from jaxlin.host.settings import read_options, read_start
from jaxlin.interfaces.component import Component, Layout
from jaxlin.interfaces.predictor import Fitted
from jaxlin.interfaces.trainable import TRACED, Composite, Driver
from jaxlin.light.outcome import Declined
from jaxlin.losses import declared
from jaxlin.models.bare import as_model
from jaxlin.models.expansion import trimmed
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.problems.support import row_details, with_support
from jaxlin.reading.arrays import all_finite
from jaxlin.reading.dtypes import cast, typed_data
from jaxlin.reading.labels import Classes, indexed
from jaxlin.solvers.optimizer import is_optimizer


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
    validation: Any = None,
    patience: int | None = None,
    memory: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Minimises `model` on the data.

    A direct call raises on bad input and warns if it does not converge. Under `jit` or `vmap`,
    traced values never raise: each fit reports its own `status`.

    Args:
        model: a model, or any function `loss(params, X, y)`, which then needs `init`.
        X: (rows, features): an array, a list, a data frame or a SciPy sparse matrix.
        y: labels or values, one a row. For `logistic`, also probabilities, (rows, classes).
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        extras: arrays with one entry a row, which reach the loss by keyword.
        groups: each row's group, which the folds inside `calibrated` and `move_threshold` keep
            together.
        solver: an optax optimizer, or one of `jaxlin.solvers`. By default, the exact solver that
            suits the model's structure and the shapes.
        init: parameters to start from, among which may be Equinox or NNX modules; or a `Fit`. Given
            its optimizer again, a fit's optax run goes on where it ended, for `max_steps` more.
        key: shuffles the mini-batches, and seeds a loss that takes a `key`; by default
            `jax.random.key(0)`.
        tol: the bound on the relative optimality measure; by default the solver's own.
        max_steps: a cap for an exact solver. An optax optimizer takes exactly this many steps,
            1,000 by default.
        batch_size: rows in each step of an optax optimizer; by default all.
        validation: `(X, y)`, or with weights and extras too. An optax run records their loss once
            an epoch, and returns the parameters at which it was least.
        patience: stops the run after so many epochs in which that loss has not improved.
        memory: bytes for kernel entries, Hessians and fits that run at once; by default 1 GiB on a
            CPU, and up to a quarter of an accelerator's. A job that cannot be done in that much, or
            by default in 4 GiB or all of the accelerator's, is refused.
        progress: whether to show an optax run's steps, or an exact solver's time; by default once
            it has run for two seconds.

    Returns:
        A `Fit`, with the `params`, the `status`, and methods that predict.

    Raises:
        ValueError: in a direct call, if the data or a setting is invalid, or the job is too large.
        TypeError: if an argument is of the wrong kind, such as text in `X`.

    Example:
        >>> fit = jl.fit(jl.least_squares(), [[0], [1], [2], [3]], [1, 3, 5, 7])
        >>> fit.converged, fit.predict([[10]]).round(2)
        (True, array([21.]))
    """
    model = as_model(model)
    earlier = init if isinstance(init, Fit) else None
    resumed = runs.run_of(earlier) if is_optimizer(solver) else None
    if resumed is not None:
        if isinstance(model.parts[-1], Composite):
            raise TypeError(f"{model!r} is made of several runs, which cannot be resumed")
        runs.require_same_rules(resumed, solver)
        key, batch_size = runs.settings_of(resumed, key, batch_size)
    options = read_options(solver, key, tol, max_steps, batch_size, memory)
    columns = earlier._columns if earlier else None
    given = inputs.read(
        model, X, y, weights, extras, columns, groups=groups, memory=memory, in_place=True
    )
    options = runs.with_validation(options, model, given, validation, patience)
    own, start = model, None
    if init is not None:
        own, start = model.taking(earlier.uncut().params if earlier else init)
        start = read_start(given.bound(own), start, given.data)
    blank = resumed and resumed._replace(validation=None)
    options = options.replace(in_place=is_resident(given.data.X), resumed=blank)
    fitted = fitted_to(given.bound(own), given, options, start, progress)
    solution = runs.with_rules(runs.with_histories(fitted.solution, earlier, resumed), solver)
    return assembled(model, fitted._replace(solution=solution), given)


def fit_inputs(
    model: Component, given: inputs.Inputs, options: Options, start: PyTree, progress: bool | None
) -> Fit:
    """`fit`, for input that has been read."""
    options = options.replace(in_place=is_resident(given.data.X))
    fitted = fitted_to(given.bound(model), given, options, start, progress)
    solution = runs.with_histories(fitted.solution, None, None)
    return assembled(model, fitted._replace(solution=solution), given)


def fitted_to(
    model: Component,
    given: inputs.Inputs,
    options: Options,
    start: PyTree,
    progress: bool | None,
    has_bar: bool = False,
) -> Fitted:
    """Trains a model that is bound to the input. A direct call raises or warns if that fails.

    It shows a clock, unless it `has_bar` of its own.
    """

    def by(driver: Driver, dtype: np.dtype, start: PyTree) -> Fitted:
        return computed_in(dtype, lambda: _fit(model, given, options, start, dtype, driver))

    def run(dtype: np.dtype, start: PyTree) -> Fitted:
        if devices == 1 and not on_accelerator() and len(devices_of(given.data.X)) < 2:
            with contextlib.suppress(Declined):
                return by(Light(progress, given.columns.names), dtype, start)
            given.require_finite_features()  # A bad cell is not worth compiling for.
        return by(Direct(progress, given.columns.names), dtype, start)

    if not given.is_direct:
        given.require_finite_features()
        return by(TRACED, given.dtype, start)
    has_bar |= options.is_descent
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
            # Least squares would keep float32's rounding in the directions that no row decides.
            afresh = declared(model.traits.loss).is_squared and result.solution.ill_conditioned
            is_warm = not afresh and measured(all_finite, params)
            result = run(np.dtype(np.float64), params if is_warm else start)
    report(result.solution, options)
    return result


@program
def _whole(model: Component, data: Data, options: Options, start: PyTree) -> Fitted:
    """One program, between whose parts nothing can go to the host."""
    return TRACED.fit(model, data, options, start)


def _fit(
    model: Component,
    given: inputs.Inputs,
    options: Options,
    start: PyTree,
    dtype: np.dtype,
    driver: Driver,
) -> Fitted:
    options = options.replace(in_place=options.in_place and on_accelerator())
    data, direct, split = given.data, given.is_direct, is_split(given.data.X)
    # Near sizes share a program. An array that is already on a device stays as it is.
    movable = direct and not isinstance(data.X, jax.Array) and not options.in_place
    compiles = isinstance(model, Composite) and model.compiles_itself
    is_light = not compiles and driver.is_light(model, data, options)
    is_light |= isinstance(driver, Light) and suits_moments(model, data, options)
    movable &= not options.is_descent and not is_light
    layout = model.layout(data.X, options) if movable else Layout.AS_GIVEN
    if pads := layout >= Layout.PADDED:
        centred = layout == Layout.CENTRED and not on_accelerator()
        data = padded_data(data, padded(len(data)), dtype, centred)
        start = resized_rows(start, len(data), model.traits.row_params)

    def train(data: Data) -> Fitted:
        data = typed_data(data, dtype, given.real_y)
        typed, own, first = cast((model, options, start), dtype)
        if is_traced(given.data.weights):
            data = data.with_idle_rows(without_missing(data.X, given.missing))
        data = indexed(data, model.target)
        if own.validation is not None:
            held = typed_data(own.validation, dtype, given.real_y)
            own = own.replace(validation=indexed(held, model.target))
        own = own.replace(differentiable=not direct, rows_are_split=split)
        # The checks on a user's functions, and an optax run's progress, need the host in between.
        if options.in_place and not (holds_users(model) or options.is_descent):
            return _whole(typed, data, own, first)
        return driver.fit(typed, data, own, first)

    typed, solution, predictor = on_mesh(train, data)
    if len(jax.tree.leaves(typed)) > len(jax.tree.leaves(model)):
        model = typed
    if options.in_place:
        solution = fetched(solution, options)._replace(details=settled(solution.details))
        predictor = trimmed(predictor)
    elif direct:
        model, predictor, solution = on_host((model, predictor, solution))
    if pads:
        params = resized_rows(solution.params, len(given.data), model.traits.row_params)
        details = resized_rows(solution.details, len(given.data), row_details(solution.details))
        solution = solution._replace(params=params, details=details)
    if isinstance(data.X, Centred):
        solution = solution._replace(details=with_support(solution.details, given.data.X))
    return Fitted(
        model, solution if options.is_descent else solution._replace(state=None), predictor
    )


def assembled(model: Component, fitted: Fitted, given: inputs.Inputs) -> Fit:
    data = given.data
    classes: Any = None if given.classes is None else Classes(given.classes)
    if classes is None and (target := fitted.model.target).has_classes:
        signed = ((data.y.astype("int32") < 0) & data.used).any()
        classes = jnp.arange(target.size, dtype=jnp.int32).at[0].set(-signed.astype("int32"))
        classes = jnp.broadcast_to(classes, (*np.shape(fitted.solution.status), target.size))
    return Fit.of(model, fitted, classes, given.columns, data.X.shape[1:])


def _is_unsettled(solution: Solution, options: Options) -> bool:
    """Whether float64 may do better."""
    if options.is_descent or solution.status == Status.SEPARATED:
        return False
    if solution.status == Status.MAX_STEPS:
        return options.max_steps is None
    return bool(solution.ill_conditioned or solution.status != Status.CONVERGED)


def report(solution: Solution, options: Options) -> None:
    status = Status(int(solution.status))
    if status == Status.INVALID:
        raise ValueError(
            "nothing is left to fit: class_weight leaves one class, no label varies, "
            "a class has too few rows for the folds, or a penalty's prox disagrees with its value"
        )
    if status != Status.DIVERGED and not np.isfinite(float(solution.objective)):
        raise ValueError(
            f"the objective is {solution.objective} at the starting parameters: "
            "check the loss's domain and the scale of the features, or pass init="
        )
    budgeted = (options.is_descent or options.max_steps == 0) and options.tol is None
    if status != Status.CONVERGED and not (budgeted and status == Status.MAX_STEPS):
        message = f"{status.message} (optimality {solution.error:.1e} after {solution.steps} steps)"
        warnings.warn(message, ConvergenceWarning, stacklevel=_frames_to_the_user())


def _frames_to_the_user() -> int:
    caller = sys._getframe(1)
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(caller))
    return 1 + sum(1 for _ in takewhile(lambda name: name.startswith("jaxlin."), frames))
