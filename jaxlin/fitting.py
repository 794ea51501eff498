"""`fit`: the one way to train, whether called directly or under a JAX transformation."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import inputs
from jaxlin._arrays import cast, typed_data
from jaxlin._data import Data
from jaxlin._fingerprint import fingerprint
from jaxlin._float64 import computed_in
from jaxlin._labels import Classes
from jaxlin._pytree import PyTree, holds_users, is_transforming
from jaxlin.models.bare import as_model
from jaxlin.models.base import Model
from jaxlin.result import Fit
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.descent import Descent

_SECONDS_BEFORE_PROGRESS = 2


class ConvergenceWarning(UserWarning):
    """A direct call to `fit` ended without converging."""


def fit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    extras: dict[str, Any] | None = None,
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
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row, and so has
            a derivative of 0.
        extras: arrays with one entry a row, which reach the loss by keyword.
        solver: an optax optimizer, or one of `jaxlin.solvers`. By default, the exact solver that
            suits the model's structure and the shapes.
        init: parameters to start from.
        key: shuffles the mini-batches; by default `jax.random.key(0)`.
        tol: the bound on the relative optimality measure; by default the solver's own.
        max_steps: a cap for an exact solver. An optax optimizer takes exactly this many steps,
            1,000 by default.
        batch_size: rows in each step of an optax optimizer; by default all.
        memory: bytes for kernel entries, Hessians and fits that run at once; by default 1 GiB.
        progress: whether an optax run shows a bar; by default once it has taken two seconds.
    """
    model = as_model(model)
    options = inputs.settings(solver, key, tol, max_steps, batch_size, memory)
    given = inputs.read(model, X, y, weights, extras)
    classes = np.arange(model.target.size) if given.classes is None else given.classes
    model = model.bind(classes, given.data)
    start = inputs.read_start(model, init, given.data)

    def run(dtype: np.dtype, start: PyTree) -> Fit:
        return computed_in(dtype, lambda: _fit(model, given, options, start, dtype, progress))

    if is_transforming():
        given.require_finite_features()
        return run(given.dtype, start)
    result = run(given.dtype, start)
    if result.status == Status.INVALID:
        given.require_finite_features()
    if given.dtype == np.float32 and _is_unsettled(result, options):
        usable = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.params))
        result = run(np.dtype(np.float64), result.params if usable else start)
    _report(result, options)
    return result


def _fit(
    model: Model,
    given: inputs.Inputs,
    options: Options,
    start: PyTree,
    dtype: np.dtype,
    progress: bool | None,
) -> Fit:
    typed, data, options, start = cast(
        (model, typed_data(given.data, dtype, given.real_y), options, start), dtype
    )
    rows = data
    typed, data = typed.adapted(data)
    options = options.replace(
        fingerprint=fingerprint(typed, data, start, options.solver),
        differentiable=is_transforming(),
    )
    on_device = data.replace(X=jax.device_put(data.X))
    if is_transforming():
        solution = typed.train(on_device, options, start, None)
    else:
        if holds_users(typed):
            typed.check(on_device, options)
        solution = jax.device_get(_train_directly(typed, on_device, options, start, progress))
        solution = solution._replace(details=typed.reported(solution.details, rows))
    predictor = typed.predictor(solution, data, options)
    if len(jax.tree.leaves(typed)) > len(jax.tree.leaves(model)):
        model = typed
    if not is_transforming():
        model, predictor = jax.tree.map(_on_host, (model, predictor))
    classes: Any = None if given.classes is None else Classes(given.classes)
    if classes is None and model.target.has_classes:
        signed = ((data.y == -1) & (data.counts > 0)).any()
        classes = jnp.arange(model.target.size, dtype=jnp.int32).at[0].set(-signed.astype("int32"))
    return Fit(
        model,
        solution._replace(state=None),
        predictor,
        classes,
        given.columns,
        rows.X.shape[1:],
        options.fingerprint[0],
    )


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf


def _train_directly(
    model: Model, data: Data, options: Options, start: PyTree, progress: bool | None
) -> Solution:
    """An optax run goes in chunks, between which it can show progress and be interrupted."""
    if not isinstance(options.solver, Descent):
        return model.train(data, options, start, None)
    from tqdm.auto import tqdm

    done, state, total = 0, None, options.solver.steps
    delay = 0 if progress else _SECONDS_BEFORE_PROGRESS
    with tqdm(total=total, unit="step", delay=delay, disable=progress is False) as bar:
        while True:
            solution = model.train(data, options.replace(first_step=np.int32(done)), start, state)
            solution = jax.device_get(solution)
            bar.set_postfix(objective=f"{solution.objective:.6g}", refresh=False)
            bar.update(int(solution.steps) - done)
            done, state = int(solution.steps), solution.state
            if done == total or solution.status == Status.INVALID:
                return solution


def _is_unsettled(result: Fit, options: Options) -> bool:
    """Whether float64 may do better."""
    if isinstance(options.solver, Descent) or result.status == Status.SEPARATED:
        return False
    if result.status == Status.MAX_STEPS:
        return options.max_steps is None
    return bool(result._solution.fragile) or not result.converged


def _report(result: Fit, options: Options) -> None:
    status = result.status
    if status == Status.INVALID:
        raise ValueError(
            "nothing is left to fit: class_weight leaves one class, no label varies, "
            "or a class has too few rows for the folds"
        )
    if status != Status.DIVERGED and not np.isfinite(float(result.objective)):
        raise ValueError(
            f"the objective is {result.objective} at the starting parameters: "
            "check the loss's domain and the scale of the features, or pass init="
        )
    budgeted = (
        isinstance(options.solver, Descent) or options.max_steps == 0
    ) and options.tol is None
    if status != Status.CONVERGED and not (budgeted and status == Status.MAX_STEPS):
        message = (
            f"{status.message} (optimality {result.optimality:.1e} after {result.steps} steps)"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
