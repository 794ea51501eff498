"""Features whose inner products approximate a kernel (Williams and Seeger 2001)."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.module import as_count, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, ratio
from jaxlin.data.blocks import map_blocks
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.rows import take_rows
from jaxlin.data.shuffling import shuffled_rows
from jaxlin.data.target import Target
from jaxlin.interfaces.model import Model, train
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Projection
from jaxlin.interfaces.trainable import Driver
from jaxlin.interfaces.transform import FeatureMap
from jaxlin.kernels import Kernel, as_kernel, precomputed
from jaxlin.linalg.eigen import oriented, whitening
from jaxlin.problems.eigen import EigenProblem
from jaxlin.problems.solution import Options, Solution

_BLOCK_ENTRIES = 2**21


class Landmarks(Projection):
    kernel: Kernel
    landmarks: Array

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Array) -> Self:
        origin = Data(landmarks, None).centre()
        embedded = kernel.embed(landmarks, origin)
        directions = oriented(whitening(kernel.pairwise(embedded, embedded))[1])
        return cls(origin, directions, kernel, landmarks)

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
    def __init__(self, model: Nystroem, data: Data, start: Array) -> None:
        super().__init__(model.objective, data, start)
        self.kernel, self.landmarks = model.kernel, start

    def closed_form(self) -> tuple[Array, Array, Array, Array]:
        features = Landmarks.of(self.kernel, self.landmarks)
        own, exact = features.transform(self.landmarks), self.kernel(self.landmarks, self.landmarks)
        error = ratio(jnp.linalg.norm(matmul(own, own.T) - exact), jnp.linalg.norm(exact))
        return self.landmarks, features.missed(self.data), error, jnp.array(False)


class Nystroem(Model, FeatureMap):
    kernel: Kernel
    count: int = static()

    target, takes_sparse = Target("none"), True

    def bind(self, outline: Outline) -> Self:
        count = min(self.count, outline.rows)
        what = f"{count:,} Nystroem features of {outline.rows:,} rows, with their working copies,"
        outline.require(what, count * (3 * outline.rows + 6 * count), "use fewer")
        return self.replace(count=count)

    def adapted(self, data: Data) -> Self:
        return self.replace(kernel=self.kernel.adapted(data))

    def width(self, features: int) -> int:
        return self.count

    def transform(self, params: Array, X: Array) -> Array:
        return Landmarks.of(self.kernel.adapted(Data(X, None)), params).transform(X)

    def zeros(self, data: Data, key: Any = None) -> Array:
        rows = shuffled_rows(data.counts > 0, key)[: self.count]
        return take_rows(data.X, rows)

    def train(
        self, data: Data, options: Options, start: PyTree, state: PyTree, driver: Driver
    ) -> Solution:
        return _train(self, data, options, start, state)

    def objective(self, params: Array, data: Data) -> Array:
        return Landmarks.of(self.kernel, params).missed(data)

    def problem(self, data: Data, start: Array, options: Options) -> _Problem:
        if options.for_derivatives:
            # Landmarks that are rows of the data move with those rows.
            sampled = self.zeros(data, options.key)
            start = jnp.where((sampled == start).all(), sampled, start)
        return _Problem(self, data, start)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Projection:
        return _features(self.kernel, solution.params)

    def __repr__(self) -> str:
        return f"nystroem({self.kernel!r}, {self.count})"


@program
def _train(model: Nystroem, data: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
    if start is None:
        start = model.zeros(lax.stop_gradient(data.replace(idle=None)).cleaned(), options.key)
    return train.body(model, data, options, start, state)


@program
def _features(kernel: Kernel, landmarks: Array) -> Landmarks:
    return Landmarks.of(kernel, landmarks)


def nystroem(kernel: Any, n: int = 100) -> Nystroem:
    """`n` features, at most one a row, with which a linear model stands in for a kernel one.

    The parameters are the landmarks: rows drawn by `fit`'s `key`, or given as `init`. The loss is
    the mean of what the features miss of `k(x, x)`, so an optax solver can move them.

    Args:
        kernel: one of `jaxlin.kernels`, or any function `k(a, b)` of two rows.
        n: how many landmarks to draw.

    Returns:
        The model, which also serves as a step.

    Example:
        >>> X = [[0], [1], [2], [3]]
        >>> features = jl.fit(jl.nystroem(jl.kernels.rbf(1.0), 4), X).transform(X)
        >>> print((features[0] @ features[1]).round(3), np.exp(-1).round(3))
        0.368 0.368
    """
    if isinstance(kernel, precomputed):
        raise TypeError("nystroem needs a kernel that it can evaluate, not a precomputed one")
    return Nystroem(as_kernel(kernel), as_count("the number of components", n))
