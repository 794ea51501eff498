"""Linear discriminant analysis."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin._jax.module import as_count, number, static
from jaxlin._jax.tracing import PyTree, array_module, in_any_fit, masked, ratio
from jaxlin.data.blocks import map_blocks
from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.data.target import Target
from jaxlin.interfaces.batchable import Batchable
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Projection, Stacked, first_directions
from jaxlin.light.cholesky import Factor
from jaxlin.light.eigen import in_closed_form
from jaxlin.light.outcome import require
from jaxlin.light.rows import Rows
from jaxlin.light.scatter import Scatter
from jaxlin.linalg.cholesky import factorise
from jaxlin.linalg.design import Linear
from jaxlin.linalg.eigen import descending_eigh, inverse_root, oriented, whitening
from jaxlin.linalg.gram import group_means, scatter
from jaxlin.losses import cross_entropy
from jaxlin.models import shrinking
from jaxlin.models.pca import Subspace
from jaxlin.problems.eigen import EigenProblem
from jaxlin.problems.solution import Options, Solution
from jaxlin.reading.dtypes import cast


class LDADetails(NamedTuple):
    """Scatters are sums over the rows; divide by `counts.sum()` for covariances."""

    means: Array
    counts: Array
    priors: Array
    shrinkage: Array
    explained_variance_ratio: Array
    scatter: Array | None
    residuals: Array | None
    """For wide data, in place of `scatter`: the weighted rows less their class means."""

    @property
    def within_scatter(self) -> Array:
        """Sw, before shrinkage."""
        return self.scatter if self.residuals is None else self.residuals.T @ self.residuals  # type: ignore[return-value]

    @property
    def between_scatter(self) -> Array:
        """Sb."""
        apart = self.means - (self.counts @ self.means / self.counts.sum())[None]
        return apart.T @ (self.counts[:, None] * apart)


class _Fisher:
    """The closed form, in NumPy or JAX, in units of each feature's spread within the classes."""

    is_wide = False
    covariance: Any
    inner: Any
    """The correlations within the classes or, for wide data, the scaled rows' products."""
    residuals: Any
    rows: Any
    share: Any

    def _measure(self, model: LDA, counts: Any, centre: Any, means: Any, variance: Any) -> None:
        """From each class's weight, and its mean less `centre`."""
        self.eps, self.counts = jnp.finfo(centre.dtype).eps, counts
        self.count = min(len(counts) - 1, len(centre))
        priors = counts if model.priors is None else masked(counts > 0, model.priors)
        self.priors, self.means = priors / priors.sum(), centre[None] + means
        apart = means - matmul(self.priors, means)[None]
        variance = variance.mean() + 0 * variance if model.spherical else variance
        # A feature that is constant within each class has, in effect, a spread of its rounding.
        self.scale = inverse_root(variance + self.eps * matmul(self.priors, apart**2), 0 * self.eps)
        roots = self.priors * inverse_root(self.priors, 0 * self.eps)
        self.between = apart * self.scale[None] * roots[:, None]
        if self.is_wide:
            scaled = self.rows * self.scale[None]
            self.inner = matmul(scaled, scaled.T)
        else:
            self.inner = self.covariance * self.scale[:, None] * self.scale[None, :]

    def _shrink(self, shrinkage: Any) -> None:
        xp = array_module(self.inner)
        self.shrinkage = xp.asarray(shrinkage, self.inner.dtype)
        self.ridge = self.shrinkage + (self.eps**0.5 if self.is_wide else 16 * self.eps)
        identity = xp.eye(len(self.inner), dtype=self.inner.dtype)
        self.shrunk = (1 - self.shrinkage) * self.inner + self.ridge * identity

    def solved(self) -> tuple[Any, Any]:
        """The `v` for which `within(v)` is `between.T`, and the least pivot of that system."""
        raise NotImplementedError

    def within(self, v: Array) -> Array:
        """The shrunk correlation matrix within the classes, times `v`."""
        if self.is_wide:
            rows = self.residuals * self.scale[None]
            spread = matmul(rows.T, self.share[:, None] * matmul(rows, v))
            return (1 - self.shrinkage) * spread + self.ridge * v
        return (1 - self.shrinkage) * matmul(self.inner, v) + self.ridge * v

    def _scaled(self, w: Array) -> Array:
        varies = self.scale > 0
        return w * masked(varies, 1 / array_module(w).where(varies, self.scale, 1))[:, None]

    def _finished(self, v: Array) -> Linear:
        w = oriented(v) * self.scale[:, None]
        return Linear(w, -matmul(matmul(self.priors, self.means), w))

    def details(self, params: PyTree, witness: None) -> LDADetails:
        total = self.counts.sum()
        gains = (matmul(self.between, self._scaled(params.w)) ** 2).sum(0)
        shares, root = ratio(gains, gains.sum()), total**0.5
        within = (None, root * self.rows) if self.is_wide else (total * self.covariance, None)
        return LDADetails(self.means, self.counts, self.priors, self.shrinkage, shares, *within)

    def closed_form(self) -> tuple[Linear, Array, Array, Array]:
        (solved, least_pivot), count = self.solved(), self.count
        values, axes = whitening(matmul(self.between, solved))
        v = matmul(solved, axes[:, :count])
        pulled = matmul(self.between.T, matmul(self.between, v))
        error = ratio(abs(pulled - self.within(v) * values[None, :count]).max(), abs(pulled).max())
        return self._finished(v), -values[:count].sum(), error, least_pivot < 2e3 * self.eps


class _Light(_Fisher):
    def __init__(self, model: LDA, data: Data) -> None:
        rows = Rows(data)
        found = Scatter.of(rows, rows.dtype, rows.of(data.y), model.target.size)
        self.covariance, means = cast((found.covariance, found.offsets), rows.dtype)
        counts, variance = model.target.class_totals(data), self.covariance.diagonal().clip(0)
        self._measure(model, counts, rows.centre, means, variance)
        if model.shrinkage is None:
            freedom = (model.rows or max(rows.total, rows.count)) - np.count_nonzero(counts)
            require(shrinking.are_ample(freedom, np.count_nonzero(variance)))
        self._shrink(model.shrinkage or 0)

    def solved(self) -> tuple[Any, Any]:
        factor = Factor.of(self.shrunk.astype(np.float64))
        require(factor.least_pivot)
        return factor.solve(self.between).T.astype(self.inner.dtype), factor.least_pivot


class _Problem(_Fisher, EigenProblem):
    def __init__(self, model: LDA, data: Data, start: Linear) -> None:
        super().__init__(lambda params, _: self.criterion(params.w), data, start)
        share, centre = data.counts / data.counts.sum(), data.centre()
        means = group_means(data, centre, data.y, model.target.size)
        self.is_wide = data.X.shape[1] > len(data)
        if self.is_wide:
            self.residuals, self.share = data.X - centre[None] - means[data.y], share
            self.rows = self.residuals * (share * inverse_root(share, 0 * share))[:, None]
            variance = matmul(share, self.residuals**2)
        else:
            self.covariance = scatter(data, centre, means, data.y) / data.counts.sum()
            variance = jnp.diagonal(self.covariance)
        self._measure(model, model.target.class_totals(data), centre, means, variance)
        rows = jnp.maximum(data.counts.sum(), (data.counts > 0).sum(dtype=centre.dtype))
        rows = rows if model.rows is None else model.rows
        shrinkage = model.shrinkage
        if shrinkage is None:
            varying = (variance > 0).sum(dtype=rows.dtype)
            present = (self.counts > 0).sum(dtype=rows.dtype)
            singular = (rows - present < varying) | model.ledoit_wolf

            def norms(block: tuple[Array, Array]) -> Array:
                residuals = block[0] - centre[None] - means[block[1]]
                return ((residuals * self.scale[None]) ** 2).sum(1)

            def estimate() -> Array:
                fourth = matmul(share, map_blocks(norms, (data.X, data.y), 2048) ** 2)
                estimated = shrinking.ledoit_wolf(self.inner, fourth, rows)
                if self.is_wide or model.ledoit_wolf:
                    return jnp.where(singular, estimated, 0)
                chosen = shrinking.if_it_helps(self.inner, self.between, rows, present)
                return jnp.where(singular, estimated, chosen)

            wanted = singular | ~shrinking.are_ample(rows - present, varying)
            shrinkage = jnp.where(
                wanted, lax.cond(in_any_fit(wanted), estimate, lambda: 0 * rows), 0
            )
        self._shrink(shrinkage)

    def _ratio(self, v: Array) -> Array:
        spread, apart = matmul(v.T, self.within(v)), matmul(self.between, v)
        spread += jnp.diag((jnp.diagonal(spread) == 0).astype(v.dtype))
        return jnp.trace(jnp.linalg.solve(spread, matmul(apart.T, apart)))

    def criterion(self, w: Array) -> Array:
        return -self._ratio(self._scaled(w))

    def params(self, theta: Array) -> Linear:
        """The discriminants within the span that an optimizer has found."""
        v = self._scaled(self.unravel(theta).w)
        v = matmul(v, whitening(matmul(v.T, self.within(v)))[1])
        apart = matmul(self.between, v)
        return self._finished(matmul(v, descending_eigh(matmul(apart.T, apart))[1]))

    def solved(self) -> tuple[Any, Any]:
        factor = factorise(lax.stop_gradient(self.shrunk))

        def solve(_: Any, rhs: Array) -> Array:
            if not self.is_wide:
                return factor.solve(rhs)
            # The Woodbury identity.
            rows = self.rows * self.scale[None]
            explained = matmul(rows.T, factor.solve(matmul(rows, rhs)))
            return (rhs - (1 - self.shrinkage) * explained) / self.ridge

        solved = lax.custom_linear_solve(self.within, self.between.T, solve, symmetric=True)
        return solved, factor.least_pivot


class Discriminant(Projection):
    means: Array
    priors: Array
    n_components: int | None = static()

    def transform(self, X: Array) -> Array:
        return super().transform(X)[:, : self.n_components]

    def __call__(self, X: Array) -> Array:
        centres = super().transform(self.means)
        present = self.priors > 0
        bias = jnp.log(jnp.where(present, self.priors, 1)) - (centres**2).sum(1) / 2
        scores = matmul(super().transform(X), centres.T) + jnp.where(present, bias, -jnp.inf)[None]
        return scores if len(centres) > 2 else scores[:, 1] - scores[:, 0]


class LDA(Subspace, Batchable):
    shrinkage: Any = number("between 0 and 1")
    priors: Any = number("finite and positive")
    ledoit_wolf: bool = static()
    n_components: int | None = static()
    spherical: bool = static()
    rows: Any = None
    """How many rows the data stands for, if it is a few that have their moments."""

    def bind(self, outline: Outline) -> Self:
        classes = len(outline.classes)
        way_out = "check that y holds labels, and merge the rare ones"
        outline.require(f"lda on {classes:,} classes", 6 * classes**2, way_out)
        most = min(classes - 1, outline.features)
        if (self.n_components or 0) > most:
            raise ValueError(
                f"n_components is {self.n_components}, but this data has at most {most}"
            )
        if self.priors is not None and jnp.shape(self.priors) != (classes,):
            raise ValueError(f"priors needs one entry for each of the {classes} classes")
        return super().bind(outline)

    @property
    def traits(self) -> Traits:
        return Traits(moments_suffice=not self.ledoit_wolf)

    def width(self, features: int) -> int:
        return self.n_components or min(self.target.size - 1, features)

    def transform(self, params: Linear, X: Array) -> Array:
        return (matmul(X, params.w) + params.b[None])[:, : self.n_components]

    def zeros(self, data: Data) -> Linear:
        return first_directions(data.X, min(self.target.size - 1, data.X.shape[1]))

    def objective(self, params: Linear, data: Data) -> Array:
        return _Problem(self, data, params).criterion(params.w)

    def link(self, scores: Array) -> Array:
        return cross_entropy().link(scores)

    def problem(self, data: Data, start: Linear, options: Options) -> _Problem:
        return _Problem(self, data, start)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        return not self.ledoit_wolf and super().has_light_fit(data, options)

    def light_fit(self, data: Data, options: Options, start: Linear | None) -> Solution:
        return in_closed_form(_Light(self, data), options)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Projection:
        means, priors = solution.details.means, solution.details.priors
        origin = (priors[..., None] * means).sum(-2)
        return Discriminant(origin, solution.params.w, means, priors, self.n_components)

    def predictors(self, solution: Solution, data: Data, options: Options, code: Any) -> Any:
        return Stacked(self.predictor(solution, data, options))

    def __repr__(self) -> str:
        shrinkage = "'ledoit_wolf'" if self.ledoit_wolf else self.shrinkage
        return f"lda(shrinkage={shrinkage}, n_components={self.n_components})"


def lda(
    shrinkage: Any = None,
    n_components: int | None = None,
    priors: Any = None,
    *,
    spherical: bool = False,
    n_classes: int | None = None,
    class_weight: Any = None,
) -> LDA:
    """A classifier of Gaussian classes with one covariance, and Fisher's projection.

    The loss is `-trace(inv(w.T @ Sw @ w) @ w.T @ Sb @ w)`, for `w` of shape (d, K - 1). `transform`
    gives `X @ w + b`, whose covariance within the classes is the identity.

    Args:
        shrinkage: moves Sw toward its diagonal by this share, or by `"ledoit_wolf"`'s estimate. By
            default 0 from ten rows a feature, and below that whichever of the two promises to
            classify better. 0 is the textbook's LDA.
        n_components: how many directions `transform` keeps. Predictions use all K - 1.
        priors: the classes' probabilities; by default their shares of the rows.
        spherical: shrinks toward the mean variance times the identity, and not the diagonal.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, which also serves as a step. A fit's `details` has the class means and the
        scatter matrices.

    Example:
        >>> fit = jl.fit(jl.lda(), [[0], [1], [2], [3]], [0, 0, 1, 1])
        >>> print(fit.predict([[1.4], [1.6]]), fit.details.means.ravel())
        [0 1] [0.5 2.5]
    """
    if spherical and (shrinkage is None or isinstance(shrinkage, str)):
        raise ValueError("spherical needs a number as shrinkage")
    estimated = isinstance(shrinkage, str)
    if estimated and shrinkage != "ledoit_wolf":
        raise ValueError(f"shrinkage must be a number or 'ledoit_wolf', got {shrinkage!r}")
    target = Target.of("logit", n_classes, class_weight)
    count = as_count("n_components", n_components, or_none=True)
    return LDA(None if estimated else shrinkage, priors, estimated, count, spherical, target=target)
