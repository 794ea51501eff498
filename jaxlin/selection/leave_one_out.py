"""Each row's score as if it had been left out, by one Newton step from the fit to all rows.

That is exact for a quadratic objective, and otherwise the estimate of Rad and Maleki (2020).
"""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin import losses, penalties
from jaxlin._jax.devices import follows_data, on_accelerator
from jaxlin._jax.float64 import computed_in
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, masked
from jaxlin.data.blocks import map_blocks
from jaxlin.data.dataset import Data
from jaxlin.data.offsets import with_offset
from jaxlin.data.products import matmul
from jaxlin.data.room import Need, default_memory
from jaxlin.data.rows import per_row
from jaxlin.host import inputs
from jaxlin.host.result import Fit
from jaxlin.interfaces.component import Component, prepared
from jaxlin.interfaces.transform import Sampler
from jaxlin.light.columns import MOST_GRAM_COLUMNS
from jaxlin.light.left_out import left_out
from jaxlin.light.outcome import Declined, require
from jaxlin.linalg.cholesky import factorise
from jaxlin.models.kernel_svm import KernelRidge
from jaxlin.models.linear import LinearModel
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.smooth import Point
from jaxlin.problems.solution import Options, Status
from jaxlin.reading.dtypes import cast, typed_data
from jaxlin.reading.labels import indexed
from jaxlin.selection.ridge_loo import by_spectrum
from jaxlin.wrappers.pipeline import Pipeline

_ENTRIES_AT_ONCE = 2**18


class _Left(NamedTuple):
    """What is left out of each row: one copy or, if it weighs less, all of it."""

    of_row: Array
    of_all: Array
    """As a share of the total weight, by which the mean loss, and so the penalty, is divided."""


def _inverse(matrix: Array) -> Array:
    """With derivatives, which pass by the loop that finds the factor."""
    root = factorise(lax.stop_gradient(matrix)).inverse().root
    inverse = matmul(root.T, root)
    return lax.custom_linear_solve(
        lambda x: matmul(matrix, x),
        jnp.eye(len(matrix), dtype=matrix.dtype),
        lambda _, b: matmul(inverse, b),
        symmetric=True,
    )


def _by_kernel(
    K: Array, y: Array, mass: Array, ridge: Array, left: _Left, intercept: bool
) -> Array:
    """For ridge regression on `y`. Neither the residual nor 1 less the leverage is a difference."""
    safe = jnp.sqrt(jnp.where(mass > 0, mass, 1))
    root, ridge = masked(mass > 0, safe), ridge * (1 - left.of_all.max())
    G = _inverse(root[:, None] * K * root[None] + ridge * jnp.eye(len(K), dtype=K.dtype))
    if intercept:
        along = matmul(G, root)
        G -= jnp.outer(along, along) / jnp.vdot(root, along)
    spare = 1 - left.of_row + left.of_row * ridge * jnp.diagonal(G)
    return y - ridge * matmul(G, per_row(root, y) * y) / per_row(safe * spare, y)


def _in_row_space(problem: LinearProblem, point: Point, left: _Left) -> Array:
    design, bends = problem.design, problem.hvp(point.scores, jnp.ones_like(point.scores))
    Z = design.take(jnp.arange(len(bends))).dense()[:, : len(design.centre)]
    bends = jnp.maximum(bends, per_row(problem.eps**0.5 * problem.mass, bends))
    working = point.scores - point.slopes / jnp.where(bends > 0, bends, 1)
    ridge, mass = problem.penalty_diagonal(point.theta)[0], bends.reshape(len(Z), -1)[:, 0]
    return _by_kernel(matmul(Z, Z.T), working, mass, ridge, left, design.intercept)


def _by_weights(problem: LinearProblem, point: Point, left: _Left) -> Array:
    theta, design, non_smooth = point.theta, problem.design, problem.non_smooth
    count, features = len(problem.mass), len(design.centre)
    free, rows = jnp.ones(theta.shape, bool), None
    if non_smooth:
        low, high = non_smooth.face(design.weights(theta))
        free = free.at[:features].set(low < high)
        if features > count:
            # No more weights than rows are free.
            moves = free[:features].reshape(features, -1).any(1).astype("float32")
            rows = jnp.append(
                lax.top_k(moves, count)[1], jnp.arange(features, len(theta), dtype="int32")
            )
            design = design.columns(rows)
    own: Any = slice(None) if rows is None else rows
    non_smooth_slope = jax.grad(problem.non_smooth_value)(theta)
    pull, gradient = (
        masked(free, each + non_smooth_slope)[own]
        for each in (problem.penalty_slope(theta), point.gradient)
    )
    # The targets of ridge regression share one matrix.
    scores, kept = 1 if problem.is_least_squares else theta[0].size, 1 - left.of_all.max()
    if problem.is_least_squares:
        H = design.gram(problem.mass) + jnp.diag(kept * problem.penalty_diagonal(theta))
    else:
        H = problem.hessian(point, rows) - (1 - kept) * problem.penalty_hessian(theta, rows)
        if non_smooth and non_smooth.groups:
            bent = jax.hessian(lambda some: problem.non_smooth_value(theta.at[own].set(some)))
            H += kept * bent(theta[own]).reshape(H.shape)
        H = masked(free[own].ravel()[:, None] & free[own].ravel()[None], H)
    inverse, width = _inverse(H), len(pull)
    inverse = masked(jnp.diagonal(H)[:, None] != 0, inverse)

    def covariances(some: Array) -> Array:
        Z = design.take(some).dense()
        bent = matmul(Z, inverse.reshape(width, -1)).reshape(len(Z), scores, width, scores)
        return (bent * Z[:, None, :, None]).sum(2)

    def moved(slope: Array) -> Array:
        return design.matvec(matmul(inverse, slope.reshape(len(H), -1)).reshape(slope.shape))

    most = max(_ENTRIES_AT_ONCE // (width * scores**2), 256)
    V = map_blocks(covariances, jnp.arange(count, dtype="int32"), most) * left.of_row[:, None, None]
    shift = per_row(left.of_all, point.scores) * moved(pull) - moved(gradient)
    if scores == 1:
        V, bends = per_row(V.ravel(), shift), problem.hvp(point.scores, jnp.ones_like(shift))
        return point.scores + (V * point.slopes + shift) / jnp.maximum(1 - V * bends, problem.eps)
    axes = jnp.repeat(jnp.eye(scores, dtype=V.dtype)[:, None], count, 1)
    bends = jax.vmap(lambda axis: problem.hvp(point.scores, axis), out_axes=1)(axes)
    pushed = matmul(V, point.slopes[..., None]) + shift[..., None]
    spare = jnp.eye(scores, dtype=V.dtype)[None] - matmul(V, bends)
    return point.scores + jnp.linalg.solve(spare, pushed)[..., 0]


def _is_ridge(problem: LinearProblem) -> bool:
    return problem.is_least_squares and problem.is_uniform


@program
def left_out_scores(model: Any, predictor: Any, params: PyTree, raw: Data) -> Array:
    """Without the rows' offset."""
    if isinstance(model, Pipeline):
        raw = raw.cleaned()
        raw = raw.replace(X=predictor.features(raw.X))
        model, predictor, params = model.inner, predictor.inner, params[-1]
    whole, data = predictor(raw.X), prepared(model, model.target.weighted(raw))
    share = masked(raw.counts > 0, 1 / jnp.maximum(raw.counts, 1))
    left = _Left(share, share * data.counts / data.counts.sum())

    def by_its_spectrum(rows: Data, strength: Array, intercept: bool) -> Array:
        """Rows of unlike weights leave unlike penalties, and this takes all at once."""
        found = by_spectrum(rows, strength[None], count=0, intercept=intercept, summed=False)
        return found.predictions[0]

    if isinstance(model, KernelRidge):
        model, data = model.arranged(data)
        K = model._matrix(data, default_memory())[0].whole().entries
        # The entries may lack a constant, and the intercept makes any centre as good.
        K -= K.mean(0, keepdims=True)
        K -= K.mean(1, keepdims=True)
        found = _by_kernel(K, data.y, data.counts / data.counts.sum(), model.l2, left, True)
        if raw.weights is not None:
            nugget = 16 * jnp.finfo(K.dtype).eps * (jnp.trace(K) + jnp.diagonal(K))
            root = jnp.linalg.cholesky(K + jnp.diag(nugget))
            found = by_its_spectrum(data.replace(X=root), jnp.asarray(model.l2), True)
    else:
        problem = model.primal(data, params, Options())
        point = problem.evaluate(problem.start, problem.matvec(problem.start))
        is_alike = problem.is_least_squares or problem.start.ndim == 1
        if _is_ridge(problem) and raw.weights is not None:
            found = by_its_spectrum(
                problem.data, problem.penalty_diagonal(point.theta)[0], model.intercept
            )
        elif data.X.shape[1] >= len(data) and problem.terms and problem.is_uniform and is_alike:
            found = _in_row_space(problem, point, left)
        else:
            found = _by_weights(problem, point, left)
    return jnp.where(per_row(raw.counts > 0, whole), found, whole)


def _lightly(fit: Fit, given: inputs.Inputs) -> np.ndarray:
    model: Any = fit.fitted_model
    X, kinds = given.data.X, {*map(type, penalties.terms(getattr(model, "penalty", None)))}
    require(type(model) is LinearModel and model.traits.moments_suffice and kinds <= {penalties.l2})
    require(given.is_direct and isinstance(X, np.ndarray) and given.data.weights is None)
    require(4 * X.shape[1] < len(X) and X.shape[1] <= MOST_GRAM_COLUMNS and not on_accelerator())
    dtype = max(given.dtype, fit._dtype)
    data = jax.device_get(typed_data(given.data, dtype, True))
    with np.errstate(all="ignore"):
        found = left_out(data.less_offset(), model.intercept, model.net(X.shape[1]).l2)
    return with_offset(found, data.offset).astype(dtype)


def require_leavable(model: Component, rows: int, features: int) -> None:
    last: Any = model.parts[-1]
    terms = penalties.split_terms(getattr(last, "penalty", None))
    is_smooth = type(last) is LinearModel and not losses.has_pieces(last.loss)
    is_smooth &= not any(getattr(term, "is_coupled", False) for term in terms)
    if not (is_smooth or type(last) is KernelRidge) or any(
        isinstance(p, Sampler) for p in model.parts
    ):
        raise TypeError(
            "leave-one-out is for kernel ridge, or a linear model with a smooth loss and "
            "no penalty "
            f"that couples weights, after any steps but samplers; got {model!r}"
        )
    side = (
        min(rows, features) * (last.target.size if last.target.size > 2 else 1)
        if is_smooth
        else rows
    )
    Need(
        f"leave-one-out's {side:,} x {side:,} matrices", 40 * side**2, "use cross_validate"
    ).require()


@follows_data
def leave_one_out(
    fit: Fit, X: Any, y: Any, *, weights: Any = None, extras: dict[str, Any] | None = None
) -> Any:
    """Each training row's `decision_function`, as if the model had been fitted without that row.

    It is exact for ridge and kernel ridge. For another smooth loss it takes one Newton step, with
    the weights that are 0 or at a bound staying there. A pipeline's steps are not fitted again. It
    has derivatives in the fit and in the data.

    Args:
        fit: of a linear model with a smooth loss, or of `kernel_ridge`, alone or in a pipeline.
        X: the features that it was fitted on.
        y: the labels or values that it was fitted on.
        weights: the weights that it was fitted with. A row of weight k is k copies, of which one
            is left out, and a row of weight under 1 is left out whole.
        extras: the extras that it was fitted with.

    Returns:
        The scores, in the shape of `fit.decision_function(X)`. They include any offset.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 10]
        >>> print(jl.leave_one_out(jl.fit(jl.least_squares(), X, y), X, y)[3].round(2))
        7.0
    """
    if not isinstance(fit, Fit) or np.ndim(fit.status):
        raise TypeError("leave_one_out takes one fit; for a batch of them, vmap it")
    model = fit.fitted_model
    given = inputs.read(model, X, y, weights, extras, fit._columns)
    inputs.require_width(given, fit._row_shape[0])
    given.bound(model.parts[-1])
    with contextlib.suppress(Declined):
        return _lightly(fit, given)
    given.require_finite_features()
    params = fit._solution.params
    last = params[-1] if isinstance(model, Pipeline) else params
    rows, features = len(given.data), len(last[0])
    require_leavable(model, rows, features)
    # Near interpolation, 1 less the leverage is too small for float32.
    is_delicate = given.is_direct and 4 * features > rows
    dtype = np.dtype(np.float64) if is_delicate else max(given.dtype, fit._dtype)

    def run() -> Array:
        own, data = fit.uncut(), indexed(typed_data(given.data, dtype, given.real_y), model.target)
        bound, scorer, found = cast((own.fitted_model, own._predictor, own._solution.params), dtype)
        scores = with_offset(left_out_scores(bound, scorer, found, data), data.offset)
        return jnp.where(fit._solution.status == Status.INVALID, jnp.nan, scores).astype(
            max(given.dtype, fit._dtype)
        )

    return given.delivered(computed_in(dtype, run))
