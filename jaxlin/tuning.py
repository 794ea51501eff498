"""Hyperparameters by gradient descent on a cross-validated loss."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxlin import inputs
from jaxlin._arrays import cast, typed_data
from jaxlin._data import Data
from jaxlin._pytree import PyTree
from jaxlin.fitting import ConvergenceWarning, fit
from jaxlin.folds import deal
from jaxlin.models.bare import as_model
from jaxlin.result import Fit
from jaxlin.solvers.linear_problem import total_loss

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


def fold_numbers(given: inputs.Inputs, folds: Any, key: Any) -> np.ndarray:
    """Each row's fold: as given, or shuffled and dealt out class by class."""
    n = len(given.data)
    if np.ndim(folds):
        numbers = np.unique(np.asarray(folds), return_inverse=True)[1].ravel()
        if len(numbers) != n or not numbers.any():
            raise ValueError(f"folds must name a fold, of two or more, for each of the {n} rows")
        return numbers
    rows = np.arange(n) if given.used is None else np.flatnonzero(given.used)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= len(rows):
        raise ValueError(f"folds must be an integer from 2 to {len(rows)}, got {folds!r}")
    if given.classes is not None and ((sizes := np.bincount(given.data.y[rows])) == 1).any():
        lonely = given.classes[sizes.tolist().index(1)]
        raise ValueError(f"class {lonely} has one row, which cannot both train and validate")
    used: Any = np.ones(n, bool) if given.used is None else given.used
    return np.asarray(
        deal(Data(used, given.data.y, used), int(folds), key, given.classes is not None)
    )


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
    weights: Any = None,
    extras: dict[str, Any] | None = None,
    key: Any = None,
    **settings: Any,
) -> Tuned:
    """Descends the cross-validated loss of `build(**hyperparameters)`, and refits the best.

    Args:
        start: the hyperparameters to start from: numbers or arrays. A positive one is tuned by its
            logarithm, and so stays positive.
        folds: how many (shuffled by `key`, and stratified for a classifier), or each row's fold.
        loss: `loss(scores, y)` for each held-out row, with labels as class indices. By default
            the cross-entropy of the scores for a classifier, and otherwise the model's own loss at
            `start` (squared error for a kernel machine).
        optimizer: by default `optax.adam(0.2)`.
        settings: passed to each `fit`, such as `tol` and `memory`.
    """
    if not start or steps < 1:
        raise ValueError("tune needs at least one hyperparameter in start, and at least one step")
    first = as_model(build(**start))
    if first.target.kind == "none" and loss is None:
        raise TypeError("a model with no target has no held-out loss of its own: pass loss=")
    given = inputs.read(first, X, y, weights, extras)
    given.require_finite_features()
    numbers, optimizer = fold_numbers(given, folds, key), optimizer or optax.adam(0.2)
    start = {name: np.asarray(value, np.float64) for name, value in start.items()}
    classes = given.classes

    def natural(free: PyTree) -> dict[str, Array]:
        return {
            name: jnp.where(start[name] > 0, jnp.exp(x * (start[name] > 0)), x)
            for name, x in free.items()
        }

    def validation_loss(free: PyTree, data: Data) -> Array:
        model = as_model(build(**natural(free)))
        # Concrete labels tell the number of classes, and which rows each machine needs.
        labels = data.y if classes is None else classes[given.data.y]

        def held_out_loss(fold: Array) -> Array:
            held = data.counts * (numbers == fold)
            trained = fit(
                model, data.X, labels, weights=data.counts - held, extras=data.extras, **settings
            )
            if loss is not None:
                return total_loss(
                    loss, trained.decision_function(data.X), data.replace(extras={}), held
                )
            # The measure must not move with what is tuned, as Huber's would with its delta.
            judge = trained.model if first.target.kind != "real" else cast(first, given.dtype)
            return judge.held_out_loss(trained, data, held)

        return lax.map(held_out_loss, jnp.arange(numbers.max() + 1)).sum() / data.counts.sum()

    @jax.jit
    def step(free: PyTree, state: optax.OptState, data: Data) -> Any:
        value, gradient = jax.value_and_grad(validation_loss)(free, data.cleaned())
        updates, state = optimizer.update(gradient, state, free)
        usable = jnp.isfinite(value + optax.tree.norm(gradient))
        return optax.apply_updates(free, updates), state, (value, natural(free), usable)

    trail: list[Any] = []
    with jax.enable_x64(given.dtype == np.float64):
        data = jax.device_put(typed_data(given.data, given.dtype, given.real_y))
        free = cast(
            {name: np.where(x > 0, np.log(np.where(x > 0, x, 1)), x) for name, x in start.items()},
            given.dtype,
        )
        state = optimizer.init(free)
        failures, last_good = 0, free
        for _ in range(steps):
            moved, moved_state, report = step(free, state, data)
            value, values, usable = jax.device_get(report)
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
    return Tuned(
        fit(build(**best), X, y, weights=weights, extras=extras, **settings), best, losses, history
    )
