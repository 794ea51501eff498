"""The interior point method for a linear SVM, with no program but its steps and their proof."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin import losses, penalties
from jaxlin._jax.mesh import on_host
from jaxlin._jax.programs import program
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import aligned
from jaxlin.light.outcome import proven, require, uncentred
from jaxlin.light.rows import Rows
from jaxlin.linalg.cholesky import is_lost
from jaxlin.linalg.design import Design, Linear
from jaxlin.problems.audit import HARMLESS
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.pieces import Multipliers
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.interior_point import Barrier, interior_point
from jaxlin.solvers.loop import is_halted

_MOST_STEPS = 60


@program
def _solved(Z: Any, rows: Data, tol: Any, halt: Any, *, intercept: bool) -> Any:
    zeros = jnp.zeros(Z.shape[1] - intercept, Z.dtype)
    parts = losses.hinge(), penalties.l2(1.0), Linear(zeros, zeros[0]), True, 0
    problem = LinearProblem(Design(Z, zeros, intercept), rows, rows.weights, *parts)
    method = Barrier(problem, tol)

    def goes_on(carry: Any) -> Any:
        return (
            (carry[0].estimate > 0.8 * tol) & (carry[1] < _MOST_STEPS) & ~is_halted(halt, carry[1])
        )

    start = method.start(), jnp.int32(0)
    end, steps = lax.while_loop(goes_on, lambda c: (method.step(c[0]), c[1] + 1), start)
    end, error = method.prove(end)
    theta, value, witness = method.concluded(end)
    return theta, value, witness, error, steps, end.first_pivot


def hinge(data: Data, intercept: bool, C: float, options: Options) -> Solution:
    """For `y` of -1 and +1. Its details are the `Multipliers` of all rows."""
    rows, dtype = Rows(data, intercept), data.X.dtype
    own = rows.padded(data)
    own = own.replace(weights=(own.weights * C).astype(dtype))
    Z = aligned((len(own.y), rows.width + intercept), dtype)
    np.subtract(rows.of(rows.X), rows.centre, out=Z[: rows.count, : rows.width])
    Z[:, rows.width :], Z[rows.count :] = 1, 0
    tol = options.tolerance(dtype, **interior_point.TOLERANCES)
    found = _solved(Z, own, tol, options.halt, intercept=intercept)
    theta, value, witness, error, steps, pivot = on_host(found)
    params = uncentred(theta[: rows.width], theta[-1] * intercept, rows.centre)
    # The loss has kinks, so its rise is of the first order in the intercept's rounding.
    lost = np.finfo(dtype).eps * abs(rows.centre) @ abs(params.w)
    require(lost < 100 * np.finfo(dtype).eps or lost * own.weights.sum() <= HARMLESS * value)
    details = Multipliers(*(rows.scattered(each[0])[None] for each in witness))
    return proven(params, value, error, steps, tol, ill_conditioned=is_lost(pivot), details=details)
