"""Many rows as a few that have the same weight, means and covariances.

Least squares, PCA, LDA and z-scores cannot tell the two apart, so they fit a stream or a fold from
the few. Covariances are kept as a triangular root, which does not square their conditioning.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxlin._jax.programs import program
from jaxlin.data.dataset import Data
from jaxlin.linalg.design import Design


@program
def _products(data: Data, *, by_qr: bool) -> tuple[Array, Array]:
    design = Design.of(data, True)
    return design.centre, design.triangle(data.counts) if by_qr else design.gram(data.counts)


def _gram_root(gram: np.ndarray, eps: float) -> np.ndarray | None:
    """A Cholesky factor, unless rounding in the Gram matrix would cost half the digits."""
    varies = np.diag(gram) > 0
    scale = np.sqrt(np.diag(gram)[varies])
    try:
        upper = np.linalg.cholesky(gram[np.ix_(varies, varies)] / scale[:, None] / scale).T
    except np.linalg.LinAlgError:
        return None
    root = np.zeros_like(gram)
    root[np.ix_(varies, varies)] = upper * scale
    return root if np.diag(upper).min() ** 2 > 10 * eps**0.5 else None


class Moments(NamedTuple):
    """On the host, in float64."""

    weight: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    """`root.T @ root` is the weighted sum of squares and products about the mean."""

    @classmethod
    def of(cls, data: Data) -> Moments:
        """Of the columns of `X`. Rows of weight 0 must be finite."""
        centre, gram = (np.asarray(each, np.float64) for each in _products(data, by_qr=False))
        ones_first = np.roll(np.arange(len(gram)), 1)
        root = _gram_root(gram[np.ix_(ones_first, ones_first)], np.finfo(data.X.dtype).eps)
        if root is None:
            triangle = np.asarray(_products(data, by_qr=True)[1], np.float64)
            root = np.linalg.qr(triangle[:, ones_first], mode="r")
        return cls(gram[-1, -1], centre + gram[-1, :-1] / gram[-1, -1], root[1:, 1:])

    def merged(self, other: Moments) -> Moments:
        weight, apart = self.weight + other.weight, other.mean - self.mean
        between = np.sqrt(self.weight * other.weight / weight) * apart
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
