"""Robust covariances, on the host, for a design `Z` that is dense or a SciPy matrix."""

from typing import Any

import numpy as np
import scipy.sparse

from jaxlin.data.sparse import is_sparse
from jaxlin.explanation.inference import RowTerms

_ENTRIES_AT_ONCE = 2**22


def design_matrix(X: Any, centre: np.ndarray, intercept: bool) -> Any:
    """`X - centre`, and then the intercept's column."""
    ones = np.ones((len(X), int(intercept)))
    if not is_sparse(X):
        return np.hstack([np.asarray(X) - centre, ones])
    level = scipy.sparse.csr_array([(0 if X.shift is None else np.asarray(X.shift)) - centre])
    Z = X.to_scipy() + scipy.sparse.csr_array(np.ones((len(X), 1))) @ level
    return scipy.sparse.hstack([Z, scipy.sparse.csr_array(ones)], "csr")


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def score_covariances(Z: Any, covariance: np.ndarray) -> np.ndarray:
    """(rows, scores, scores), from the covariance of the flattened `theta`."""
    (count, width), step = Z.shape, max(_ENTRIES_AT_ONCE // len(covariance), 1)
    blocks = covariance.reshape(width, len(covariance) // width, width, -1)
    found = np.empty((count, *blocks.shape[1::2]))
    for a, b in np.ndindex(found.shape[1:]):
        block = np.ascontiguousarray(blocks[:, a, :, b])
        for first in range(0, count, step):
            some = Z[first : first + step]
            found[first : first + step, a, b] = (some * (some @ block)).sum(1)
    return found


def jackknifed(
    Z: Any, rows: RowTerms, inverse: np.ndarray, copies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's slopes, as they would be had it been left out (MacKinnon and White 1985).

    With them come the directions that one row alone decides, whose variance nothing then tells.
    """
    leverage = np.asarray(rows.bends) @ score_covariances(Z, inverse) / copies[:, None, None]
    identity = np.eye(leverage.shape[1])
    spare = identity - leverage
    alone = np.flatnonzero(abs(np.linalg.det(spare)) < 1e-10)
    spare[alone] = identity
    scale = np.sqrt(inverse.diagonal())[:, None]
    directions = inverse @ np.kron(_dense(Z[alone]), identity).T
    sizes = abs(directions) / np.where(scale > 0, scale, np.inf)
    directions *= sizes > 1e-7 * sizes.max(0, initial=0)
    return np.linalg.solve(spare, np.asarray(rows.slopes)[..., None])[..., 0], directions


def score_spread(Z: Any, slopes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum, over the groups of rows, of the outer product of each one's gradient."""
    places, shape = (groups, np.arange(len(groups))), (groups.max() + 1, len(groups))
    sums = [scipy.sparse.csr_array((own, places), shape) @ Z for own in slopes.T]
    blocks = np.array([[_dense(a.T @ b) for b in sums] for a in sums])
    return blocks.transpose(2, 0, 3, 1).reshape(len(sums) * Z.shape[1], -1)
