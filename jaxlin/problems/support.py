"""The mathematics of a fitted support vector machine, for inspection."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.mesh import spans_hosts
from jaxlin._jax.resident import Prefix
from jaxlin._jax.tracing import PyTree, array_module, is_traced, namespace
from jaxlin.data.matrix import is_matrix
from jaxlin.problems.dual_variables import Witness


class SVMDetails(NamedTuple):
    """For a wrapper, each field has a first axis of machines or, if it is by row, of slots."""

    multipliers: Array
    """For each row, between 0 and `C * weight`."""
    slacks: Array
    """For each row, how far it is on the wrong side of its margin."""
    margin: Array
    """The margin's full width, `2 / |w|`."""
    primal_objective: Array
    dual_objective: Array
    """As a maximum, so that it meets the primal objective from below."""
    kkt_violation: Array
    w: Array | None = None
    """With a linear kernel."""
    support: Array | None = None
    """From a direct call, the indices of the rows with a non-zero multiplier."""
    support_vectors: Array | None = None
    """Those rows, if `X` is dense."""


_BY_ROW: Any = SVMDetails(True, True, False, False, False, False, False, False, False)  # type: ignore[arg-type]


def row_details(details: PyTree) -> PyTree:
    """A prefix of the details, which is true where a leaf has an entry for each training row."""
    return _BY_ROW if isinstance(details, SVMDetails) else False


def svm_details(witness: Witness, squared_norm: Array, w: Array | None) -> SVMDetails:
    at, xp = witness.at, array_module(squared_norm)
    short, over = at.slacks(xp.zeros((), squared_norm.dtype))
    # A hard margin's slacks are within the tolerance of 0, and cost nothing.
    high, low = (xp.where(xp.isinf(edge), 0, edge) for edge in (at.high, at.low))
    primal = squared_norm / 2 + (high * short - low * over).sum(-1)
    multipliers, is_flat = at.beta * xp.sign(at.beta), ~(squared_norm > 0)
    margin = xp.where(is_flat, xp.inf, 2 / xp.sqrt(xp.where(is_flat, 1, squared_norm)))
    objectives = primal + witness.intercept * at.beta.sum(-1), -witness.objective
    return SVMDetails(multipliers, short + over, margin, *objectives, at.violation(), w)


def with_support(details: PyTree, X: Any) -> PyTree:
    """An SVM's details with what only a direct call can add, as its shape follows the values."""
    if not isinstance(details, SVMDetails) or spans_hosts(X):
        return details
    supports = (namespace(details).atleast_2d(details.multipliers) > 0).any(0)
    if is_traced(supports):
        rows, count = jnp.nonzero(supports, size=len(supports))[0], supports.sum()
        vectors: Any = None if is_matrix(X) else Prefix(X[rows], count)
        return details._replace(support=Prefix(rows, count), support_vectors=vectors)  # type: ignore[arg-type]
    support: Any = np.flatnonzero(supports)
    return details._replace(
        support=support, support_vectors=None if is_matrix(X) else np.asarray(X)[support]
    )
