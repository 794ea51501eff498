"""Projections that maximise a ratio of two quadratic forms, in closed form."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.linalg.cholesky import Flat, factorise
from jaxlin.problems.base import Optimum
from jaxlin.problems.function import FunctionProblem
from jaxlin.problems.solution import Solution


class EigenProblem(FunctionProblem):
    """Its optimality condition is solved for the parameters, so that is what is differentiated."""

    sums_over_rows = False

    def closed_form(self) -> tuple[PyTree, Array, Array, Array]:
        """The parameters, the objective, the relative residual, and whether rounding may rule."""
        raise NotImplementedError

    def optimum(self, solution: Solution) -> Optimum:
        nothing = jnp.zeros(1, self.start.dtype)
        return Optimum(nothing, None, Flat(factorise(jnp.ones((1, 1), nothing.dtype))))

    def condition(self, point: Array, held: PyTree) -> tuple[Array, tuple[PyTree, Array, Any]]:
        return point, (*self.closed_form()[:2], None)
