"""What every solver is."""

from typing import ClassVar

from jaxlin._jax.module import Module
from jaxlin._jax.tracing import PyTree, select
from jaxlin.problems.base import Problem
from jaxlin.problems.smooth import SmoothProblem
from jaxlin.problems.solution import Options, Solution


class Solver[P](Module):
    """An algorithm. Its fields are static, so that equal solvers share a compiled program."""

    is_exact: ClassVar[bool] = True
    """Whether it runs until it has a proof, so that the optimality condition gives derivatives."""

    def refusal(self, problem: Problem) -> str | None:
        """What the solver needs that `problem` lacks, if anything."""
        raise NotImplementedError

    def solve(self, problem: P, options: Options, state: PyTree) -> Solution:
        raise NotImplementedError

    def sharpened(self, problem: P, options: Options, solution: Solution) -> Solution:
        """The solution at which to take derivatives.

        Within its tolerance, a non-smooth fit may have another support than the optimum, and so
        quite another derivative. XLA drops this work from a program that takes none.
        """
        return solution

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))


class SmoothSolver(Solver[SmoothProblem]):
    def refusal(self, problem: Problem) -> str | None:
        suits = isinstance(problem, SmoothProblem) and problem.smooth
        return None if suits else "a smooth objective"


def better(one: Solution, other: Solution) -> Solution:
    return select(other.error < one.error, other, one)
