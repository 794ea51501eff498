"""The light fits that have a closed form."""

from typing import Any

import numpy as np

from jaxlin.light.cholesky import Factor
from jaxlin.light.outcome import proven, require
from jaxlin.linalg.eigen import are_graded, leading_eigh
from jaxlin.problems.solution import Options, Solution
from jaxlin.solvers.eigen import eigen


def leading_axes(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first of `principal_axes`, of a matrix in float64."""
    variances = covariance.diagonal()
    if not (varies := variances != 0).all() and varies.any():
        # Rounding would mix the axes of constant columns with the others.
        values, vectors = np.zeros(count), np.zeros((len(varies), count))
        own = min(count, varies.sum())
        values[:own], vectors[varies, :own] = leading_axes(covariance[varies][:, varies], own)
        vectors[np.flatnonzero(~varies)[: count - own], np.arange(own, count)] = 1
        return values, vectors
    if not are_graded(variances):
        return leading_eigh(covariance, count)
    order = np.argsort(-variances)
    factor = Factor.of(covariance[order][:, order] + np.diag(variances[order] * 1e-15))
    require(factor.least_pivot)
    _, values, vectors = np.linalg.svd(factor.upper * np.sqrt(variances[order]))
    return values[:count] ** 2, vectors[:count, np.argsort(order)].T


def in_closed_form(problem: Any, options: Options) -> Solution:
    """What `solvers.eigen` gives, for a problem that holds NumPy arrays."""
    params, objective, error, ill_conditioned = problem.closed_form()
    tol = options.tolerance(params.w.dtype, **eigen.TOLERANCES)
    details = problem.details(params, None)
    return proven(
        params, objective, error, 1, tol, ill_conditioned=np.bool_(ill_conditioned), details=details
    )
