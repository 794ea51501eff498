"""What every problem offers to solvers, and to the derivative rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.problems.solution import Solution


class Outcome[State](NamedTuple):
    """How a solver's loop ended."""

    state: State
    error: Array
    steps: Array
    status: Array

    def solution(self, params: PyTree, objective: Array, **optional: PyTree) -> Solution:
        return Solution(params, objective, self.error, self.steps, self.status, **optional)


class Optimum(NamedTuple):
    """What a problem knows at its solution, all constant to autodiff."""

    point: Array
    held: PyTree
    """What stays fixed while the inputs move, such as which weights are zero."""
    preconditioner: PyTree
    """A pytree whose `solve` roughly inverts the condition's derivative.

    If that is not positive semi-definite, it has `solve_system(apply, rhs)` instead, which gives
    the solution and its relative error.
    """


class Landscape(NamedTuple):
    """A problem in the coordinates, and on the scale, in which an optimizer meets it."""

    start: PyTree
    value: Callable[..., Array]
    """Of the point, the batch's rows (`None` for all), and rows in use per row of the batch."""
    theta: Callable[[PyTree], Array]
    unit: Array
    """The objective is `unit * value`."""
    used: Array
    row_cost: int
    prox: Callable[[PyTree, Array], tuple[PyTree, Array]] | None = None
    """For a step length, the proximal map of what `value` leaves out, and its value there."""
    floor: Array | float = 0
    """A value that the objective does not go under."""
    settled: Callable[[PyTree, PyTree], PyTree] = lambda point, landed: landed
    """The last point, from the optimizer's and the proximal one after it."""
    reported: Callable[[PyTree, PyTree], PyTree] = lambda point, params: params
    """The parameters, from the last point and the problem's own reading of it."""
    is_random: bool = False
    """Whether `value` also takes a key, last."""


class Problem:
    """What a model poses. Each solver says what more it needs."""

    sums_over_rows = True
    has_delicate_support = False
    """Whether float32 may not tell which rows lie on a kink, on which its derivative depends."""
    given: PyTree = None
    """The parameters to start from, if a solution is no better a start."""

    def is_well_posed(self) -> Array | bool:
        """Whether the user's parts of it are what its solvers take them for."""
        return True

    def params(self, theta: Array) -> PyTree:
        """The model's parameters, if `theta` alone tells them."""
        raise NotImplementedError

    def details(self, params: PyTree, witness: Any) -> PyTree:
        """What `Fit.details` holds."""
        return None

    def concluded(self, solution: Solution) -> Solution:
        """A solver's result with its details, and any status that only the problem can tell."""
        return solution._replace(details=self.details(solution.params, solution.details))

    def landscape(self, moving: Callable[[PyTree], PyTree]) -> Landscape:
        """The problem as an optax optimizer meets it. `moving` tells which entries that changes."""
        raise NotImplementedError

    def certify(self, theta: Array, tol: Array) -> tuple[PyTree, Array, Any, Array]:
        """The parameters, the objective, the witness and the optimality measure at `theta`."""
        raise NotImplementedError

    def optimum(self, solution: Solution) -> Optimum:
        """What the derivative rule needs, of a problem that starts at the solution."""
        raise NotImplementedError

    def condition(self, point: Array, held: PyTree) -> tuple[Array, tuple[PyTree, Array, Any]]:
        """What is 0 at the optimum; and the parameters, objective and witness at `point`."""
        raise NotImplementedError
