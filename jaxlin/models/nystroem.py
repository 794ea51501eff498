"""Features whose inner products approximate a kernel (Williams and Seeger 2001)."""

from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._base.blocks import map_blocks
from jaxlin._base.data import Data, take_rows
from jaxlin._base.products import matmul
from jaxlin._base.programs import program
from jaxlin._base.pytree import static
from jaxlin._base.room import Need
from jaxlin._base.shuffling import shuffled_rows
from jaxlin._base.target import Target
from jaxlin.kernels import Kernel, as_kernel, precomputed
from jaxlin.models.base import Model
from jaxlin.models.pca import require_count
from jaxlin.models.predictor import Projection
from jaxlin.solvers.base import Options, Solution, Solver, ratio
from jaxlin.solvers.eigen import EigenProblem, eigen, oriented, whitening

_BLOCK_ENTRIES = 2**21


class Landmarks(Projection):
    kernel: Kernel
    landmarks: Array

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Array) -> Self:
        origin = Data(landmarks, None).centre()
        embedded = kernel.embed(landmarks, origin)
        return cls(
            origin, oriented(whitening(kernel.pairwise(embedded, embedded))[1]), kernel, landmarks
        )

    def _of_block(self, X: Array) -> Array:
        rows, landmarks = (self.kernel.embed(some, self.origin) for some in (X, self.landmarks))
        return matmul(self.kernel.pairwise(rows, landmarks), self.directions)

    def transform(self, X: Array) -> Array:
        return map_blocks(self._of_block, X, _BLOCK_ENTRIES // len(self.landmarks))

    def missed(self, data: Data) -> Array:
        """The mean of `k(x, x)` less the squared norm of the features."""

        def on_block(X: Array) -> Array:
            own = self.kernel.diagonal(self.kernel.embed(X, self.origin))
            return abs(own) - (self._of_block(X) ** 2).sum(1)

        missed = map_blocks(on_block, data.X, _BLOCK_ENTRIES // len(self.landmarks))
        return jnp.average(missed, weights=data.counts)


class _Problem(EigenProblem):
    def __init__(self, model: "Nystroem", data: Data, start: Array) -> None:
        super().__init__(model.objective, data, start)
        self.kernel, self.landmarks = model.kernel, start

    def closed_form(self) -> tuple[Array, Array, Array, Array]:
        features = Landmarks.of(self.kernel, self.landmarks)
        own, exact = features.transform(self.landmarks), self.kernel(self.landmarks, self.landmarks)
        error = ratio(jnp.linalg.norm(matmul(own, own.T) - exact), jnp.linalg.norm(exact))
        return self.landmarks, features.missed(self.data), error, jnp.array(False)


class Nystroem(Model):
    kernel: Kernel
    count: int = static()

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        return self.replace(count=min(self.count, len(data)))

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        count = min(self.count, len(data))
        what = f"{count:,} Nystroem features of {len(data):,} rows, with their working copies,"
        yield Need(what, count * (3 * len(data) + 6 * count) * data.X.dtype.itemsize, "use fewer")

    def adapted(self, data: Data) -> Self:
        return self.replace(kernel=self.kernel.adapted(data))

    def arranged(self, data: Data) -> tuple[Self, Data]:
        return self, data

    def width(self, features: int) -> int:
        return self.count

    def transform(self, params: Array, X: Array) -> Array:
        return Landmarks.of(self.kernel.adapted(Data(X, None)), params).transform(X)

    def zeros(self, data: Data, key: Any = None) -> Array:
        rows = shuffled_rows(data.counts > 0, key)[: self.count]
        return take_rows(data.X, rows)

    def first_params(self, data: Data, options: Options) -> Array:
        return self.zeros(data, options.key)

    def objective(self, params: Array, data: Data) -> Array:
        return Landmarks.of(self.kernel, params).missed(data)

    def problem(self, data: Data, start: Array, options: Options) -> _Problem:
        return _Problem(self, data, start)

    def plain_problem(self, data: Data, start: Array, options: Options) -> _Problem:
        """Landmarks that are rows of the data move with those rows."""
        sampled = self.first_params(data, options)
        return _Problem(self, data, jnp.where((sampled == start).all(), sampled, start))

    def default_solver(self, problem: _Problem) -> Solver:
        return eigen()

    def predictor(self, solution: Solution, data: Data, options: Options) -> Projection:
        return _features(self.kernel, solution.params)

    def __repr__(self) -> str:
        return f"nystroem({self.kernel!r}, {self.count})"


@program
def _features(kernel: Kernel, landmarks: Array) -> Landmarks:
    return Landmarks.of(kernel, landmarks)


def nystroem(kernel: Any, n: int = 100) -> Nystroem:
    """`n` features, at most one a row, with which a linear model stands in for a kernel one.

    The parameters are the landmarks: rows drawn by `fit`'s `key`, or given as `init`. The loss is
    the mean of what the features miss of `k(x, x)`, so an optax solver can move them.
    """
    if isinstance(kernel, precomputed):
        raise TypeError("nystroem needs a kernel that it can evaluate, not a precomputed one")
    return Nystroem(Target("none"), as_kernel(kernel), require_count(n) or 100)
