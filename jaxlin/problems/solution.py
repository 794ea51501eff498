"""The settings of a fit, and its result."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlin._jax.module import Module, static
from jaxlin._jax.tracing import PyTree, namespace
from jaxlin.data.room import default_memory


class Status(enum.IntEnum):
    """How a fit ended, from best to worst. A fit of several machines reports its worst."""

    CONVERGED = 0
    MAX_STEPS = 1
    SEPARATED = 2
    STALLED = 3
    NOT_SMOOTH = 4
    INSEPARABLE = 5
    DIVERGED = 6
    INVALID = 7

    @property
    def message(self) -> str:
        """What happened, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "the optimality measure is under the tolerance",
    Status.MAX_STEPS: "the steps ran out before the tolerance was met: raise max_steps",
    Status.SEPARATED: "the classes separate, so the loss has no minimum: add a penalty",
    Status.STALLED: (
        "the solver stopped making progress: loosen tol, rescale a kernel's features, or, if the "
        "objective is not smooth, pass an optax optimizer as solver"
    ),
    Status.NOT_SMOOTH: (
        "the loss is not smooth: pass an optax optimizer as solver or, for an exact fit by "
        "solvers.interior_point(), declare its kinks by subclassing losses.PiecewiseLinear"
    ),
    Status.INSEPARABLE: "no plane separates the classes, to within rounding: give a finite C",
    Status.DIVERGED: "the objective grew: lower the learning rate",
    Status.INVALID: "the data or a hyperparameter is invalid, or a label is not below n_classes",
}


class Stop(NamedTuple):
    """When a solver stops."""

    tol: Array
    max_steps: Array
    halt: Array | None


class Options(Module):
    """The settings of `fit`. `None` leaves a choice to the solver."""

    solver: Any = None
    tol: ArrayLike | None = None
    max_steps: ArrayLike | None = None
    memory: int = static(default_factory=default_memory)
    key: Any = None
    first_step: ArrayLike | None = None
    """Where a run that goes in chunks has got to; `None` runs it whole."""
    valid: Array | bool = True
    """False if the input is bad, so that the fit takes no steps."""
    differentiable: bool = static(default=False)
    """Whether derivatives may be asked for. A direct call spares itself tracing the rule."""
    for_derivatives: bool = static(default=False)
    """Whether the problem is posed for that rule, without the shortcuts that it cannot follow."""
    rows_are_split: bool = static(default=False)
    """Whether the mesh holds the rows. Otherwise it is free for a batch of fits."""
    in_place: bool = static(default=False)
    """Whether a direct call has `X` on an accelerator, and leaves its results there."""
    halt: Array | None = None
    """In a direct call, flags that are raised by Ctrl-C."""
    validation: Any = None
    """For an optax run, the rows to judge it on. The solver gets a function of the parameters."""
    patience: ArrayLike | None = None
    resumed: PyTree = None
    """The state in which an earlier optax run ended."""

    @property
    def is_descent(self) -> bool:
        """Whether the solver takes a budget of steps, which are differentiated as they are."""
        return self.solver is not None and not self.solver.is_exact

    def exact(self) -> Options:
        """For a part of a model that is solved exactly, whatever trains the rest."""
        own = "solver", "tol", "max_steps", "first_step", "validation", "patience", "resumed"
        return self.replace(**dict.fromkeys(own))

    def tightened(self, solution: Solution, float32: float, float64: float) -> Options:
        """For going on from a solution, for at most a few times the steps that it took."""
        tol = self.replace(tol=None).tolerance(solution.error.dtype, float32, float64)
        valid = solution.status == Status.CONVERGED
        return self.replace(tol=tol, max_steps=3 * solution.steps + 20, valid=valid)

    def tolerance(self, dtype: Any, float32: float, float64: float) -> Any:
        default = float64 if dtype == jnp.float64 else float32
        return namespace(self.tol).asarray(default if self.tol is None else self.tol, dtype)

    def stop(self, dtype: Any, *, float32: float, float64: float, max_steps: int) -> Stop:
        """From a solver's defaults: a tolerance for each dtype, and a cap on its steps."""
        limit = jnp.where(self.valid, max_steps if self.max_steps is None else self.max_steps, 0)
        tol = jnp.asarray(self.tolerance(dtype, float32, float64))
        return Stop(tol, limit.astype(jnp.int32), self.halt)


class Solution(NamedTuple):
    params: PyTree
    objective: Array
    error: Array
    """The relative optimality measure, recomputed from `params`."""
    steps: Array
    status: Array
    ill_conditioned: Array | np.bool_ = np.False_
    """Whether the problem is too ill-conditioned for its dtype to tell how good `params` are."""
    history: Array | None = None
    state: PyTree = None
    """What it takes to go on from the solution, or to differentiate it."""
    details: PyTree = None
    """What the model tells beyond its parameters. A solver leaves its witness for that here."""


def summed(each: Solution) -> Solution:
    """Of fits along a first axis: the sum of their objectives, and the worst of their outcomes."""
    worst = ("error", "steps", "status", "ill_conditioned")
    objective, history = jax.tree.map(lambda a: a.sum(0), (each.objective, each.history))
    outcome = {name: getattr(each, name).max() for name in worst}
    return each._replace(objective=objective, history=history, **outcome)
