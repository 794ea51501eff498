"""The arguments of `fit` that only an optax run has: validation rows, and a run to resume."""

import inspect
from typing import Any

import jax
import numpy as np

from jaxlin._jax.functions import is_users
from jaxlin._jax.module import Static, as_count
from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.host import inputs
from jaxlin.host.result import Fit
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.model import Model
from jaxlin.interfaces.trainable import Composite
from jaxlin.models.bare import Bare
from jaxlin.models.linear import LinearModel
from jaxlin.problems.solution import Options
from jaxlin.solvers.runs import Run, another_optimizer


def with_validation(
    options: Options, model: Component, given: inputs.Inputs, validation: Any, patience: Any
) -> Options:
    if validation is None:
        if patience is not None:
            raise ValueError("patience needs rows to judge by: pass validation=(X, y)")
        return options
    last = model.parts[-1]
    is_plain = isinstance(last, LinearModel | Bare) or (
        isinstance(last, Model) and is_users(type(last))
    )
    if not options.is_descent or not is_plain or isinstance(last, Composite):
        raise ValueError(
            "validation is for an optax solver, on a linear model or one of your own; "
            "for others, use cross_validate"
        )
    if not isinstance(validation, tuple | list) or not 2 <= len(validation) <= 4:
        raise TypeError("validation is (X, y), (X, y, weights) or (X, y, weights, extras)")
    X, y, weights, extras = (*validation, None, None)[:4]
    try:
        held = inputs.read(model, X, y, weights, extras, given.columns, given.classes, whole=False)
        held.require_finite_features()
    except (ValueError, TypeError) as error:
        raise type(error)(f"in the validation rows, {error}") from None
    if held.data.X.shape[1:] != given.data.X.shape[1:]:
        raise ValueError(
            f"the validation rows have shape {held.data.X.shape}, but X has {given.data.X.shape}"
        )
    if (held.data.offset is None) != (given.data.offset is None):
        raise ValueError("the validation rows need an offset just if the training rows have one")
    return options.replace(
        validation=held.data, patience=as_count("patience", patience, or_none=True)
    )


def run_of(earlier: Fit | None) -> Run | None:
    """The state in which a fit's optax run ended, if it had one."""
    if earlier is not None and np.ndim(earlier.status):
        raise ValueError("init is a batch of fits: resume one of them, or vmap over them")
    state = None if earlier is None else earlier.uncut()._solution.state
    return state if isinstance(state, Run) else None


def _rules(part: Any, depth: int = 12) -> tuple[str, ...]:
    """The names of optax's update rules in an optimizer, which its functions close over."""
    if isinstance(part, tuple | list):
        return tuple(name for each in part for name in _rules(each, depth))
    if not depth or not inspect.isfunction(part) or not part.__module__.startswith("optax"):
        return ()
    maker = part.__qualname__.partition(".")[0]
    if maker.startswith("scale_by") or maker == "add_decayed_weights":
        return (maker,) * (part.__name__ != "init_fn" and maker != "scale_by_schedule")
    return _rules([*inspect.getclosurevars(part).nonlocals.values()], depth - 1)


def require_same_rules(run: Run, optimizer: Any) -> None:
    """Adam and Adamax, for one, keep states of the same kind."""
    for before in run.recipe.value[2:]:
        if before != (now := _rules(optimizer)):
            was, has = (", ".join(names) or "plain steps" for names in (before, now))
            raise another_optimizer(was, has)


def with_rules(solution: Any, optimizer: Any) -> Any:
    if not isinstance(run := solution.state, Run):
        return solution
    recipe = Static((*run.recipe.value[:2], _rules(optimizer)))
    return solution._replace(state=run._replace(recipe=recipe))


def settings_of(run: Run, key: Any, batch_size: int | None) -> tuple[Any, int | None]:
    """Those that were given, or else the run's."""
    own = (
        jax.random.wrap_key_data(run.key.reshape(-1, run.key.shape[-1])[0]) if key is None else key
    )
    return own, batch_size or run.recipe.value[1]


def with_histories(solution: Any, earlier: Fit | None, resumed: Run | None) -> Any:
    """With the run's histories after those of the run that it resumed, and as long as its steps."""
    run = solution.state
    if not isinstance(run, Run):
        return solution._replace(state=None)
    history, validation = solution.history, run.validation
    if earlier is not None and resumed is not None:
        before: Any = earlier.uncut()._solution.history
        xp = namespace(before, history)

        def joined(first: Any, second: Any) -> Any:
            parts = [
                np.nan * like if a is None else a
                for a, like in ((first, before), (second, history))
            ]
            return xp.concatenate([xp.asarray(a).astype(history.dtype) for a in parts])

        if validation is not None or resumed.validation is not None:
            validation = joined(resumed.validation, validation)
        history = joined(before, history)
    if not is_traced(solution.steps):
        history, validation = jax.tree.map(
            lambda a: a[: int(solution.steps)], (history, validation)
        )
    return solution._replace(
        history=history, state=run._replace(history=None, validation=validation)
    )
