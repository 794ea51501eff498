"""A large GLM's passes over the rows: BLAS multiplies by `X`, and JAX or NumPy does the loss."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlin._jax.programs import program
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import aligned
from jaxlin.light.families import Family, kernel_of
from jaxlin.light.glm import GLM, derivatives, softmax_curvatures
from jaxlin.light.rows import product

_BLOCK_BYTES, _CACHED_BYTES = 2**24, 2**20


@program
def row_terms(loss: Any, scores: Array, rows: Data) -> tuple[Array, Array, Array | None]:
    value, slopes, bends = derivatives(loss, scores, rows)
    return value, slopes, bends if len(scores) == 1 else None


class Scored(NamedTuple):
    """Arrays are (scores, padded rows)."""

    theta: np.ndarray
    scores: np.ndarray
    value: float
    slopes: np.ndarray
    bends: np.ndarray | None


class Passes:
    def __init__(self, glm: GLM) -> None:
        rows = glm.rows.threaded(row_bytes := glm.rows.width * glm.rows.dtype.itemsize)
        self.glm, self.rows = glm, rows
        parts = rows.parts(min(_BLOCK_BYTES // row_bytes, -(-rows.count // rows.threads)))
        self.blocks = rows.mapped(
            lambda part: (part, rows.block(part, rows.centre, rows.dtype)), parts
        )
        kernel = kernel_of(glm.loss) if rows.dtype == np.float64 else None
        self._family = kernel and Family(kernel, rows, glm.data)
        self.rounding = self._family.rounding if self._family else 0
        if not self._family:
            self._leaves = jax.device_put(jax.tree.leaves(glm.data))
            self._row_terms = row_terms.partial((glm.loss,), self._blank(), glm.data)

    def _terms(self, scores: np.ndarray) -> Any:
        if not self._family:
            return jax.tree.map(np.asarray, self._row_terms(scores, *self._leaves))
        value, slopes, bends = self._family(scores[0], 0)
        return value, slopes[None], bends[None]

    def _blank(self) -> np.ndarray:
        scores = aligned((self.glm.scores, len(self.glm.data.y)), self.rows.dtype)
        scores[:, self.rows.count :] = 0
        return scores

    def scored(self, theta: np.ndarray, scores: np.ndarray | None = None) -> Scored:
        """At `theta` as the data's dtype holds it, whose scores are computed if not given."""
        narrow = theta.astype(self.rows.dtype)

        def fill(block: tuple[slice, np.ndarray]) -> None:
            w, b = narrow[:, :-1], narrow[:, -1:]
            np.add(product(w, block[1].T) if w.any() else 0, b, out=own[:, block[0]])

        if (own := self._blank() if scores is None else scores) is not scores:
            self.rows.mapped(fill, self.blocks)
        misfit, *rest = self._terms(own)
        theta = narrow.astype(np.float64)
        return Scored(theta, own, float(misfit) + np.vdot(self.glm.ridge * theta, theta) / 2, *rest)

    def pulled(self, values: np.ndarray) -> np.ndarray:
        """`values @ Z`, where `Z` has the intercept's column too."""

        def on_block(block: tuple[slice, np.ndarray]) -> tuple[Any, ...]:
            own = values[:, block[0]]
            return product(own, block[1]), own.sum(1) * self.rows.intercept

        return np.column_stack(self.rows.summed(on_block, self.blocks))

    def gradient(self, at: Scored) -> np.ndarray:
        return self.pulled(at.slopes) + self.glm.ridge * at.theta

    def curvatures(self, at: Scored) -> np.ndarray:
        """(scores, rows): each row's curvature in each score alone."""
        bends = (
            softmax_curvatures(at.slopes, self.glm.data.weights) if at.bends is None else at.bends
        )
        return bends[:, : self.rows.count]

    def terms(self, at: Scored) -> np.ndarray:
        """For each column, the size of what its entries of the gradient sum."""

        def on_block(block: tuple[slice, np.ndarray]) -> tuple[Any, ...]:
            Z, sizes = block[1], abs(at.slopes[:, block[0]]).mean(0)
            step = max(_CACHED_BYTES // Z[0].nbytes, 64)
            parts = (slice(first, first + step) for first in range(0, len(Z), step))
            return sum(product(sizes[part], abs(Z[part])) for part in parts), sizes.sum()

        return np.hstack(self.rows.summed(on_block, self.blocks))
