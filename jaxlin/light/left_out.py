"""Ridge regression's leave-one-out predictions, in two passes over tall rows."""

import numpy as np
from scipy.linalg import lapack

from jaxlin.data.dataset import Data
from jaxlin.light.cholesky import Factor
from jaxlin.light.outcome import require
from jaxlin.light.rows import Rows, product
from jaxlin.light.scatter import Scatter, Targets

_BLOCK_BYTES = 2**20
_MOST_ERROR = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-10}


def left_out(data: Data, intercept: bool, l2: np.ndarray) -> np.ndarray:
    """For rows without weights: each residual, over 1 less the row's leverage."""
    rows = Rows(data, intercept)
    count, dtype, targets = rows.count, rows.dtype, Targets.of(rows, data.y)
    scatter = Scatter.of(rows, dtype, y=targets.centred)
    # The penalty is on the mean loss of the rows that are left.
    factor = Factor.of(scatter.covariance + np.diag(l2 * (count - 1) / count))
    noise = np.finfo(dtype).eps * factor.amplification / _MOST_ERROR[dtype]
    require(noise < 1)
    root = lapack.dtrtri(factor.upper)[0] / factor.scale[:, None]
    maps = np.vstack([root.T, factor.solve(scatter.cross)])
    shift, maps = (maps @ scatter.offsets[0]).astype(dtype)[:, None], maps.astype(dtype)

    def errors(part: slice) -> np.ndarray:
        mapped = product(maps, rows.block(part, rows.centre, dtype).T)
        mapped -= shift
        whitened, scores = mapped[: rows.width], mapped[rows.width :]
        spare = 1 - (np.einsum("ji,ji->i", whitened, whitened) + int(intercept)) / count
        require(spare.min() > max(noise, 0.01))
        return (targets.centred[:, part] - scores) / spare

    with rows.threaded(row_bytes := rows.width * dtype.itemsize):
        found = rows.mapped(errors, rows.parts(max(_BLOCK_BYTES // row_bytes, 256)))
    return data.y - np.hstack(found).T.reshape(data.y.shape)
