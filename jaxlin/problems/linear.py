"""The problem of a linear model."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.linalg.design import Linear
from jaxlin.problems import curvature, linear_conditions, standardised
from jaxlin.problems.audit import audited
from jaxlin.problems.base import Landscape, Optimum
from jaxlin.problems.linear_objective import LinearObjective
from jaxlin.problems.smooth import Point
from jaxlin.problems.solution import Solution


class LinearProblem(LinearObjective):
    """The objective, with its curvature and its optimality conditions."""

    def hessian(self, point: Point, rows: Array | None = None, convex: bool = False) -> Array:
        """Over the given rows of `theta`; if `convex`, with each row's curvature made positive."""
        return curvature.hessian(self, point, rows, convex)

    def early_hessian(self, point: Point, early: Array) -> Array:
        return curvature.early_hessian(self, point, early)

    def preconditioner(self, point: Point) -> Any:
        return curvature.preconditioner(self, point)

    def concluded(self, solution: Solution) -> Solution:
        return super().concluded(audited(self, solution))

    def optimum(self, solution: Solution) -> Optimum:
        return linear_conditions.optimum(self, solution)

    def condition(self, point: Array, held: Any) -> tuple[Array, tuple[Linear, Array, Any]]:
        return linear_conditions.condition(self, point, held)

    def landscape(self, moving: Callable[[PyTree], PyTree]) -> Landscape:
        return standardised.landscape(self, *self.design.moments(self.mass), moving(self.given))
