"""One linear model at many strengths of its penalty."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin import penalties
from jaxlin._jax.devices import follows_data, on_accelerator
from jaxlin._jax.float64 import readable
from jaxlin._jax.module import as_number, static
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident
from jaxlin._jax.tracing import Numbers, PyTree, namespace
from jaxlin.data.dataset import Data
from jaxlin.host import inputs
from jaxlin.host.fitting import assembled, fitted_to
from jaxlin.host.result import Fit
from jaxlin.host.settings import grid_size, read_options
from jaxlin.interfaces.component import Layout, Traits, Wrapper
from jaxlin.interfaces.predictor import Fitted, Predictor, Scorer
from jaxlin.interfaces.trainable import Driver, Trainable
from jaxlin.light.outcome import require
from jaxlin.linalg.design import Linear
from jaxlin.models.linear import LinearModel
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.non_smooth import NonSmoothSum
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.reading.dtypes import cast
from jaxlin.wrappers.held_out import entry
from jaxlin.wrappers.pipeline import Pipeline

_LOG_ENDLESS, _MOST_ABREAST = 60, 20


class Path(NamedTuple):
    strengths: Array
    fits: Fit
    """A batch with one fit a strength: `fits.params.w[i]`, `fits.predict(X)[i]` or `fits[i]`."""


def _ridge_grid(problem: LinearProblem, count: int) -> Array:
    variance = problem.mass.sum() * problem.design.moments(problem.mass)[1]
    ridge = problem.penalty_diagonal(problem.start).max()
    top = 1e3 * variance.max() / jnp.where(ridge > 0, ridge, 1)
    span = 1e-7 * jnp.where(variance > 0, variance / variance.max(), 1).min()
    return jnp.where(top > 0, top * span ** jnp.linspace(0, 1, count, dtype=top.dtype), 1)


def _zeroing_strength(problem: LinearProblem, non_smooth: NonSmoothSum, null: Linear) -> Array:
    """The least strength at which the weights that an endless one zeroes are still zero."""
    theta = problem.design.to_theta(null)
    gradient = problem.evaluate(theta, problem.matvec(theta)).gradient
    gradient -= problem.penalty_slope(theta)
    downhill, limit = -problem.design.weights(gradient), jnp.asarray(_LOG_ENDLESS, theta.dtype)

    def zeroed(log_strength: Array) -> Array:
        origin = non_smooth.prox(0 * downhill, 0 * downhill)
        return non_smooth.prox(downhill, jnp.exp2(log_strength) + 0 * downhill) == origin

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        enough = (zeroed(middle) | ~zeroed(limit)).all()
        return jnp.where(enough, bracket[0], middle), jnp.where(enough, middle, bracket[1])

    return jnp.exp2(lax.fori_loop(0, 40, halve, (-limit, limit))[1]) * (1 + 1e-4)


class _PathModel(Wrapper, Trainable):
    """Trains to a solution whose `details` are the strengths and the solution at each."""

    inner: LinearModel
    multipliers: Numbers | None
    count: int = static()

    takes_sparse = takes_coded = True

    @property
    def traits(self) -> Traits:
        return self.inner.traits._replace(moments_suffice=False)

    def _shares(self, data: Data) -> np.ndarray:
        """Of the strength that zeroes every weight."""
        return np.geomspace(1, 1e-2 if data.X.shape[1] > len(data) else 1e-3, self.count)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        is_sparse = any(type(term) is penalties.l1 for term in penalties.terms(self.inner.penalty))
        return (is_sparse or not self.count) and self.inner.has_light_path(data, options)

    def light_fit(self, data: Data, options: Options, start: None) -> Solution:
        screening, net = self.inner.screening(data, options), self.inner.net(data.X.shape[1])
        strengths: Any = self.multipliers
        if strengths is None:
            require(net.l1.any() and not net.l2[net.l1 == 0].any())
            strengths = screening.zeroing_factor(net) * (1 + 1e-4) * self._shares(data)
        strengths, order = strengths.astype(data.X.dtype), np.argsort(-strengths)
        found = screening.solutions([net.times(strength) for strength in strengths[order]])
        models = [_scaled(self.inner, strength) for strength in strengths[order]]
        each, models = jax.tree.map(
            lambda *leaves: np.stack(leaves)[np.argsort(order)],
            *zip(found, cast(models, data.X.dtype), strict=True),
        )
        return _summary(strengths, each, models)

    def __repr__(self) -> str:
        return f"the path of {self.inner!r}"

    def layout(self, X: Any, options: Options) -> Layout:
        return self.inner.layout(X, options) if X.shape[0] > X.shape[1] else Layout.AS_GIVEN

    def faults(self, data: Data) -> dict[str, Array]:
        return self.inner.faults(data)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        _, each, models = solution.details
        return Scorer(models, each.params)

    def train(
        self, data: Data, options: Options, start: PyTree, state: PyTree, driver: Driver
    ) -> Solution:
        return _train(self, data, options)


def _scaled(model: LinearModel, strength: Array) -> LinearModel:
    return model.replace(penalty=penalties.Sum(penalties.terms(model.penalty)) * strength)


def _abreast(model: LinearModel, data: Data, count: int, options: Options) -> int:
    room = options.memory // model.footprint(len(data), data).bytes
    return max(min(_MOST_ABREAST, count, room), 1) if on_accelerator() else 1


@program
def _train(path: _PathModel, raw: Data, options: Options) -> Solution:
    problem, solve = path.inner.reusable(raw, options)
    model, data, strengths = lax.stop_gradient(path.inner), problem.data, path.multipliers
    zeros = model.zeros(data)
    non_smooth = problem.non_smooth
    can_zero = non_smooth and any("strength" in vars(term) for term in non_smooth.terms)
    sparse = strengths is None and can_zero
    if sparse:
        # Relative to a top strength that a first fit, at an endless one, reveals.
        strengths = np.concatenate([[2.0**_LOG_ENDLESS], path._shares(data)]).astype(data.X.dtype)
    elif strengths is None:
        strengths = _ridge_grid(model.primal(data, zeros, options), path.count)

    def step(carry: tuple[Linear, Array], relative: Array) -> Any:
        start, top = carry

        def at(strength: Array) -> tuple[Array, Solution, LinearModel]:
            live = _scaled(path.inner, strength)
            return strength, solve(live, start), live

        outputs = (at if width == 1 else jax.vmap(at))(top * relative)
        params, found = lax.stop_gradient(outputs[1].params), top
        params = params if width == 1 else entry(params, -1)
        if sparse and non_smooth:
            endless = relative.max() > 1
            found = lax.cond(
                endless, lambda: _zeroing_strength(problem, non_smooth, params), lambda: top
            )
        return (params, found), outputs

    # Each fit starts from one with a stronger penalty: on an accelerator, several at once.
    order, count = jnp.argsort(-strengths), len(strengths) - bool(sparse)
    width = _abreast(model, data, count, options)
    places = np.minimum(np.arange(-(-count // width) * width), count - 1)
    places = np.append(np.zeros(width, int), 1 + places) if sparse else places
    runs = jnp.asarray(strengths)[order][places if width == 1 else places.reshape(-1, width)]
    outputs = lax.scan(step, (zeros, jnp.ones((), data.X.dtype)), runs)[1]
    first = width * bool(sparse)
    strengths, each, models = jax.tree.map(
        lambda leaf: lax.collapse(leaf, 0, runs.ndim)[first : first + count], outputs
    )
    if path.multipliers is not None:
        strengths, each, models = entry((strengths, each, models), jnp.argsort(order))
    return _summary(strengths, each, models)


def _summary(strengths: Array, each: Solution, models: Any) -> Solution:
    worst = each.status.argmax()
    summary = jax.tree.map(lambda leaf: leaf[worst], each)
    return summary._replace(
        ill_conditioned=each.ill_conditioned.any(), details=(strengths, each, models)
    )


@follows_data
def path(
    model: Any,
    X: Any,
    y: Any,
    strengths: Any = 100,
    *,
    weights: Any = None,
    extras: dict[str, Any] | None = None,
    tol: Any = None,
    max_steps: int | None = None,
    memory: int | None = None,
) -> Path:
    """Fits `model` with its penalty multiplied by each strength, each fit starting from the last.

    Args:
        model: a linear model with a penalty, or a pipeline that ends in one. With `lasso(1.0)`,
            this is the lasso path.
        X: the features, (rows, features), in any form that `fit` takes.
        y: labels or values, one a row.
        strengths: the multipliers, or how many to put on a log grid. For a sparse penalty the grid
            falls from the strength that zeroes every weight to a thousandth of it (a hundredth for
            wide data). For others it falls from 1e3 times the largest variance of a feature to 1e-4
            times the smallest. Either is a constant to `grad`.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        extras: arrays with one entry a row, which reach the loss by keyword.
        tol: the bound on the relative optimality measure; by default the solver's own.
        max_steps: a cap on the solver's steps.
        memory: bytes for blocks of work, as for `fit`.

    Returns:
        The `strengths`, and `fits`: a batch with one fit a strength.

    Example:
        >>> path = jl.path(jl.ridge(1.0), [[0], [1], [2], [3]], [1, 3, 5, 7], [3.75, 1.25])
        >>> path.fits.params.w.ravel().round(2)
        array([0.5, 1. ])
    """
    last = model.parts[-1] if isinstance(model, Pipeline) else model
    if type(last) is not LinearModel or last.penalty is None:
        raise TypeError(
            "path needs a linear model with a penalty and nothing else to estimate, such as "
            f"lasso(1.0), or a pipeline that ends in one; got {model!r}"
        )
    count = grid_size(strengths)
    if count and any(getattr(term, "is_coupled", False) for term in penalties.terms(last.penalty)):
        raise ValueError(f"path cannot choose strengths for {last.penalty!r}: give a list of them")
    grid = None if count else as_number("strengths", strengths, "finite and non-negative")
    wrapped: Any = _PathModel(last, grid, count, target=last.target)
    wrapped = model.replace(inner=wrapped) if isinstance(model, Pipeline) else wrapped
    options = read_options(tol=tol, max_steps=max_steps, memory=memory)
    given = inputs.read(wrapped, X, y, weights, extras, memory=memory, in_place=True)
    options = options.replace(in_place=is_resident(given.data.X))
    whole = fitted_to(given.bound(wrapped), given, options, None, None)
    grid, each, models = whole.solution.details
    fitted = Fitted(models, each, whole.predictor)
    fitted = _after_steps(whole, fitted) if isinstance(model, Pipeline) else fitted
    return Path(readable(grid), assembled(fitted.model, fitted, given))


def _after_steps(whole: Fitted, each: Fitted) -> Fitted:
    """The batch of pipelines, each of which has the steps of the `whole`."""

    def repeated(tree: PyTree) -> PyTree:
        count = len(each.solution.status)
        return jax.tree.map(lambda a: namespace(a).broadcast_to(a, (count, *np.shape(a))), tree)

    chain: Any = whole.predictor
    params = *repeated(whole.solution.params[:-1]), each.solution.params
    status = namespace(each).where(
        whole.solution.status == Status.INVALID, whole.solution.status, each.solution.status
    )
    return Fitted(
        repeated(whole.model.replace(inner=None)).replace(inner=each.model),
        each.solution._replace(params=params, status=status),
        chain.replace(maps=repeated(chain.maps)),
    )
