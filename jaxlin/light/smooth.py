"""The light fit of a GLM: a start, a descent and the proof."""

import contextlib
from typing import Any

import numpy as np

from jaxlin._jax.tracing import ratio
from jaxlin.data.dataset import Data
from jaxlin.light.flat_newton import FlatNewton
from jaxlin.light.glm import GLM, SEPARATED, best_constant
from jaxlin.light.host_newton import HostNewton
from jaxlin.light.outcome import Declined, audited, proven, require, uncentred
from jaxlin.light.rows import Rows
from jaxlin.linalg.cholesky import NEGLIGIBLE
from jaxlin.linalg.design import Linear
from jaxlin.problems.linear_objective import hessian_is_cheap
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers import lbfgs, newton

_MOST_FAILED_PROOFS = 6


def _solved(glm: GLM, method: FlatNewton | HostNewton, tol: np.ndarray) -> Solution:
    """Proven by the measure of `LinearProblem.imbalance`, with none of its allowances."""
    aim, rows = float(tol) / 2, glm.rows
    for _ in range(_MOST_FAILED_PROOFS):
        at = method.descend(aim)
        pull = glm.ridge * at.theta
        held = np.sqrt(glm.ridge * (np.vdot(pull, at.theta) / 2)) + abs(pull)
        if (error := ratio(abs(at.gradient), at.terms + held).max()) <= tol:
            break
        require((aim := at.estimate * max(float(tol) / error / 2, 1e-2)) > 0)
    theta = at.theta.T if glm.scores > 1 else at.theta[0]
    is_singular = np.bool_(at.least_pivot <= NEGLIGIBLE * np.finfo(rows.dtype).eps)
    params = uncentred(theta[:-1], theta[-1], rows.centre)
    solution = proven(params, at.value, error, int(at.steps), tol, ill_conditioned=is_singular)
    return audited(solution, rows.centre, at.curvature, at.value)


def smooth(
    data: Data,
    intercept: bool,
    loss: Any,
    shape: tuple[int, ...],
    l2: np.ndarray,
    start: Linear | None,
    options: Options,
) -> Solution:
    """For a convex loss of one score a row, or the cross-entropy of scores of this `shape`."""
    with Rows(data, intercept) as rows:
        glm = GLM.of(rows, data, loss, shape, l2)
        theta = np.zeros((glm.scores, rows.width + 1))
        if start is None:
            theta[:, -1] = best_constant(loss, glm.data, shape)
        else:
            theta[:, :-1], theta[:, -1] = start.w.T, start.b + rows.centre @ start.w
        theta[:, -1] *= intercept
        theta -= theta.mean(0) if shape else 0
        solver = newton if hessian_is_cheap(rows.count, theta.size) else lbfgs
        tol, floor = (
            options.tolerance(rows.dtype, **solver.TOLERANCES),
            0 if l2.all() else SEPARATED,
        )
        if FlatNewton.suits(glm):
            with contextlib.suppress(Declined):
                return _solved(glm, FlatNewton(glm, theta, floor), tol)
        return _solved(glm, HostNewton(glm, theta, floor), tol)
