"""Principal component analysis."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxlin._jax.module import as_count, static
from jaxlin._jax.tracing import array_module, ratio
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Layout, Traits
from jaxlin.interfaces.model import Model
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Projection, first_directions
from jaxlin.interfaces.transform import FeatureMap
from jaxlin.light.eigen import in_closed_form, leading_axes
from jaxlin.light.rows import Rows
from jaxlin.light.scatter import Scatter
from jaxlin.linalg.design import Linear
from jaxlin.linalg.eigen import descending_eigh, oriented, principal_axes
from jaxlin.linalg.gram import group_means, scatter
from jaxlin.problems.eigen import EigenProblem
from jaxlin.problems.solution import Options, Solution
from jaxlin.reading.dtypes import cast


class PCADetails(NamedTuple):
    mean: Array
    explained_variance: Array
    """Along each component, with the total weight as divisor."""
    explained_variance_ratio: Array


class _Axes:
    """The closed form, in NumPy or JAX."""

    mean: Any
    variances: Any
    count: int

    def spread(self, w: Array) -> Array:
        """The covariance matrix times `w`."""
        raise NotImplementedError

    def axes(self) -> tuple[Any, Any]:
        """At least `count` eigenvalues, largest first, and their vectors."""
        raise NotImplementedError

    def details(self, params: Linear, witness: None) -> PCADetails:
        variance = (params.w * self.spread(params.w)).sum(0)
        return PCADetails(self.mean, variance, ratio(variance, self.variances.sum()))

    def _finished(self, w: Array) -> Linear:
        w = oriented(w)
        return Linear(w, -matmul(self.mean, w))

    def closed_form(self) -> tuple[Linear, Array, Array, Array]:
        eps, (values, vectors) = jnp.finfo(self.mean.dtype).eps, self.axes()
        values, w = values[: self.count], vectors[:, : self.count]
        residual = self.spread(w) - w * values[None]
        # Each variance is also judged on the scale of its own columns, however small.
        own = ratio(
            abs((w * residual).sum(0)), values + matmul(self.variances, w**2) + eps**2 * values[0]
        )
        error = array_module(own).maximum(ratio(abs(residual).max(), values[0]), own.max())
        return self._finished(w), -values.sum(), error, values[-1] < 1e4 * eps * values[0]


class _Light(_Axes):
    def __init__(self, data: Data, count: int) -> None:
        self.scatter, self.count = Scatter.of(Rows(data), data.X.dtype), count
        self.mean, self.covariance = cast(
            (self.scatter.mean, self.scatter.covariance), data.X.dtype
        )
        self.variances = self.covariance.diagonal()

    def spread(self, w: Array) -> Array:
        return self.covariance @ w

    def axes(self) -> tuple[Any, Any]:
        return cast(leading_axes(self.scatter.covariance, self.count), self.mean.dtype)


class _Problem(_Axes, EigenProblem):
    def __init__(self, data: Data, start: Linear) -> None:
        super().__init__(lambda params, _: self.captured(params.w), data, start)
        share, centre = data.counts / data.counts.sum(), data.centre()
        one_group = jnp.zeros(len(data), jnp.int32)
        offset = group_means(data, centre, one_group, 1)[0]
        self.mean, self.share, self.count = centre + offset, share, start.w.shape[1]
        self.is_wide = data.X.shape[1] > len(data)
        if self.is_wide:
            self.rows = data.X - centre[None] - offset[None]
            self.variances = matmul(share, self.rows**2)
        else:
            self.covariance = scatter(data, centre, offset[None], one_group) / data.counts.sum()
            self.variances = jnp.diagonal(self.covariance)

    def spread(self, w: Array) -> Array:
        if self.is_wide:
            return matmul(self.rows.T, self.share[:, None] * matmul(self.rows, w))
        return matmul(self.covariance, w)

    def axes(self) -> tuple[Any, Any]:
        return principal_axes(
            *((self.rows, self.share) if self.is_wide else (self.covariance, None))
        )

    def captured(self, w: Array) -> Array:
        gram = matmul(w.T, w)
        gram += jnp.diag((jnp.diagonal(gram) == 0).astype(w.dtype))
        return -jnp.trace(jnp.linalg.solve(gram, matmul(w.T, self.spread(w))))

    def params(self, theta: Array) -> Linear:
        """The principal axes within the span that an optimizer has found."""
        basis = jnp.linalg.qr(self.unravel(theta).w)[0]
        axes = descending_eigh(matmul(basis.T, self.spread(basis)))[1]
        return self._finished(matmul(basis, axes))


class Subspace(Model, FeatureMap):
    """Finds directions from the rows' moments."""

    is_affine = True

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.PADDED if X.shape[0] >= X.shape[1] else Layout.AS_GIVEN

    def has_light_fit(self, data: Data, options: Options) -> bool:
        return len(data) >= data.X.shape[1] and 64 * data.X.shape[1] ** 2 <= options.memory

    def arranged(self, data: Data) -> tuple[Self, Data]:
        return (self, data) if len(data) >= data.X.shape[1] else super().arranged(data)

    def bind(self, outline: Outline) -> Self:
        size = min(outline.X.shape)
        outline.require(
            f"the {size:,} x {size:,} matrices of {self!r}", 6 * size**2, "keep fewer columns"
        )
        return super().bind(outline)


class PCA(Subspace):
    n_components: int | None = static(default=None)
    count: int = static(default=0)
    """`n_components`, or as many as the data has."""

    target, traits = Target("none"), Traits(moments_suffice=True)

    def bind(self, outline: Outline) -> Self:
        most = min(outline.X.shape)
        if (self.n_components or 0) > most:
            raise ValueError(f"{self.n_components} components are more than the {most} that X has")
        return super().bind(outline).replace(count=self.n_components or most)

    def width(self, features: int) -> int:
        return self.count

    def transform(self, params: Linear, X: Array) -> Array:
        return matmul(X, params.w) + params.b[None]

    def zeros(self, data: Data) -> Linear:
        return first_directions(data.X, self.count)

    def objective(self, params: Linear, data: Data) -> Array:
        return _Problem(data, params).captured(params.w)

    def problem(self, data: Data, start: Linear, options: Options) -> _Problem:
        return _Problem(data, start)

    def light_fit(self, data: Data, options: Options, start: Linear | None) -> Solution:
        return in_closed_form(_Light(data, self.count), options)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Projection:
        return Projection(solution.details.mean, solution.params.w)

    def __repr__(self) -> str:
        return f"pca({self.n_components})"


def pca(n: int | None = None) -> PCA:
    """The `n` orthonormal directions of greatest variance; by default all. It needs no `y`.

    The loss is minus the variance within the span of `w`, and `transform` gives `X @ w + b`, which
    has mean 0. Features count in their own units, so standardise them if those are unrelated.

    Args:
        n: how many directions to keep.

    Returns:
        The model, which also serves as a step. Its parameters are a `Linear`, with a direction in
        each column of `w`.

    Example:
        >>> jl.fit(jl.pca(1), [[0, 0], [3, 4], [6, 8]]).params.w.ravel().round(2)
        array([0.6, 0.8])
    """
    return PCA(as_count("the number of components", n, or_none=True))
