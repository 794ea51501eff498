"""Many rows as a few that have the same weight, means and covariances.

Least squares, PCA, LDA and z-scores cannot tell the two apart, so they fit a stream or a fold from
the few. Covariances are kept as a triangular root, which does not square their conditioning.
"""

import contextlib
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxlin._jax.float64 import computed_in
from jaxlin._jax.programs import program
from jaxlin._jax.resident import power_of_two
from jaxlin._jax.threads import single_threaded_blas
from jaxlin.data.dataset import Data
from jaxlin.host.padding import padded_data
from jaxlin.light.cholesky import Factor
from jaxlin.light.outcome import Declined, require
from jaxlin.light.rows import Rows
from jaxlin.light.scatter import MOST_THREADED_COLUMNS, Scatter, Targets
from jaxlin.linalg.design import Design


@program
def _triangle(data: Data) -> tuple[Array, Array, Array]:
    design = Design.of(data, True)
    return design.centre, design.rmatvec(data.counts), design.triangle(data.counts)


def _gram_root(gram: np.ndarray, eps: float) -> np.ndarray:
    """A Cholesky factor. It declines if rounding in the matrix would cost half the digits."""
    factor = Factor.of(gram)
    require(factor.least_pivot > 10 * eps**0.5)
    return factor.upper * np.sqrt(gram.diagonal())


class Moments(NamedTuple):
    """On the host, in float64."""

    weight: np.ndarray | np.float64
    mean: np.ndarray
    root: np.ndarray
    """`root.T @ root` is the weighted sum of squares and products about the mean."""

    @classmethod
    def of(cls, data: Data, dtype: np.dtype) -> Moments:
        """Of the columns of a dense NumPy `X` and then of any `y`, by products in `dtype`."""
        rows = Rows(data)
        y = np.zeros((len(data), 0)) if data.y is None else np.reshape(data.y, (len(data), -1))
        with contextlib.suppress(Declined), np.errstate(all="ignore"):
            targets = Targets.of(rows, y)
            found = Scatter.of(rows, dtype, y=targets.centred)
            own = np.einsum("ti,si,i->ts", targets.centred, targets.centred, targets.mass)
            covariance = np.block([[found.covariance, found.cross.T], [found.cross, own]])
            root = _gram_root(covariance * rows.total, np.finfo(dtype).eps)
            return cls(np.float64(rows.total), np.concatenate([found.mean, targets.mean]), root)
        both = Data(np.column_stack([rows.of(data.X), rows.of(y)]), None, rows.weights)
        both = padded_data(both, power_of_two(len(both)), dtype)
        parts = computed_in(dtype, lambda: _triangle(both))
        centre, sums, triangle = (np.asarray(each, np.float64) for each in parts)
        root = np.linalg.qr(np.roll(triangle, 1, axis=1), mode="r")
        return cls(sums[-1], centre + sums[:-1] / sums[-1], root[1:, 1:])

    def merged(self, other: Moments) -> Moments:
        weight, apart = self.weight + other.weight, other.mean - self.mean
        between = np.sqrt(self.weight * other.weight / weight) * apart
        # BLAS's threads would go on spinning, and so slow the next batch's pass.
        is_narrow = len(apart) <= MOST_THREADED_COLUMNS
        with single_threaded_blas() if is_narrow else contextlib.nullcontext():
            root = np.linalg.qr(np.vstack([self.root, other.root, between]), mode="r")
        return Moments(weight, self.mean + apart * other.weight / weight, root)

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """One more row than there are columns, and their weights."""
        count = len(self.mean) + 1
        # A reflection that takes the last axis to the vector of ones leaves the others centred.
        normal = np.append(np.ones(count - 1), 1 - count**0.5)
        spread = np.vstack([self.root, np.zeros_like(self.mean)])
        spread -= np.outer(normal, normal @ spread) * 2 / (normal @ normal)
        weights = np.full(count, self.weight / count)
        return self.mean + spread * np.sqrt(count / self.weight), weights
