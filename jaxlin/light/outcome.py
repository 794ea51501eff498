"""How a light fit ends."""

from typing import Any

import numpy as np

from jaxlin._jax.tracing import PyTree
from jaxlin.linalg.design import Linear
from jaxlin.problems.audit import HARMLESS
from jaxlin.problems.solution import Solution, Status
from jaxlin.reading.dtypes import cast


class Declined(Exception):
    """A light fit has met what only the whole program can deal with, or put a name to."""


def require(condition: Any) -> None:
    if not condition:
        raise Declined


def proven(
    params: PyTree, objective: Any, error: Any, steps: Any, tol: np.ndarray, **optional: PyTree
) -> Solution:
    """A converged solution, or a stack of them, in the dtype of `tol`."""
    require((error <= tol).all())
    status = np.full(np.shape(steps), Status.CONVERGED, np.int32)
    numbers: Any = np.asarray(objective), np.asarray(error), np.asarray(steps, np.int32), status
    solution = cast(Solution(params, *numbers, **optional), tol.dtype)
    require(np.isfinite(solution.objective).all())
    return solution


def uncentred(w: Any, level: np.ndarray, centre: np.ndarray) -> Linear:
    """From weights, and the score of the row `centre`."""
    b: Any = np.asarray(level - centre @ w)
    return Linear(w, b)


def audited(solution: Solution, centre: np.ndarray, curvature: float, worth: float) -> Solution:
    """Far from the origin, `X @ w + b` rounds away what a centred fit could resolve.

    Args:
        curvature: of the objective, along the intercept.
        worth: the size of the objective, against which a rise is judged.
    """
    w = solution.params.w
    lost = np.finfo(w.dtype).eps * (abs(centre) @ abs(w))
    if curvature * np.sum(lost**2) / 2 <= HARMLESS * worth:
        return solution
    require(w.dtype == np.float32)
    return solution._replace(ill_conditioned=np.True_)
