"""Online learning: an optax optimizer's steps on each batch as it comes."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxlin import inputs
from jaxlin._base.arrays import cast, typed_data
from jaxlin._base.data import Data
from jaxlin._base.float64 import computed_in
from jaxlin._base.labels import as_labels, find_classes
from jaxlin._base.mesh import on_host
from jaxlin._base.products import full_precision
from jaxlin._base.pytree import Module, PyTree, is_traced, is_transforming, select, static
from jaxlin._base.shuffling import shuffled_rows
from jaxlin._base.sparse import is_sparse
from jaxlin.design import Design, Linear
from jaxlin.fingerprint import fingerprint
from jaxlin.fitting import assembled
from jaxlin.models.base import Model
from jaxlin.models.linear import LinearModel
from jaxlin.models.machines import Machines
from jaxlin.models.multiclass import Multiclass
from jaxlin.models.predictor import Fitted, Predictor
from jaxlin.models.training import invalidated
from jaxlin.result import Fit
from jaxlin.solvers import standardised
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.descent import Stepper
from jaxlin.streaming.pieces import Spread, piece_rows, pieces

DEFAULT_BATCH_SIZE, _STEPS_BEHIND_A_FIT = 64, 1000
NOT_SAVED = "not saved"
"""In place of the optimizer of a fit that was loaded."""


class Online(Module):
    solver: Any = static()
    batch_size: int = static()
    rows: int = static()
    spread: Spread | None = None
    leaves: list[Array] | None = None
    """Of the optimizer's state, whose structure the optimizer tells again."""


def _adagrad_norm(unit: Array, fresh: Array) -> optax.GradientTransformation:
    """Steps of `unit * gradient / sqrt(sum of squared norms so far)` (Ward, Wu and Bottou 2019)."""

    def update(gradient: PyTree, total: Array, params: PyTree = None) -> tuple[PyTree, Array]:
        # Parameters that are already fitted take the short steps of one that has come far.
        head_start = jnp.where((total == 0) & ~fresh, _STEPS_BEHIND_A_FIT, 1)
        total += head_start * optax.tree.norm(gradient, squared=True)
        return optax.tree.scale(-unit * lax.rsqrt(jnp.where(total > 0, total, 1)), gradient), total

    return optax.GradientTransformation(lambda _: jnp.zeros_like(unit), update)


def _descended(
    model: LinearModel, data: Data, params: Linear, online: Online, order: Array, count: Array
) -> tuple[Linear, list[Array], Array]:
    """One model's parameters, optimizer state and mean objective, after the first `count` rows."""
    assert online.spread is not None
    idle, fresh = ~data.counts.any(), ~params.w.any() & ~params.b.any()
    data = model.prepared(data.replace(weights=jnp.where(idle, 1, data.counts)))
    problem, unit = model.plain_problem(data, params, Options()), jnp.ones((), data.X.dtype)
    if model.target.kind == "real" and not (model.inverse_link or hasattr(model.loss, "link")):
        # The weights are in the units of y, so the start and the default steps are too.
        level = jnp.average(data.y, 0, data.counts) * model.intercept
        unit = jnp.sqrt(jnp.average((data.y - level[None]) ** 2, 0, data.counts).max())
        unit = jnp.where(unit > 0, unit, abs(level).max() + ~level.any())
        problem = problem.penalised(model.penalty, params._replace(b=params.b + fresh * level))
    _, mean, variance = online.spread
    land = standardised.landscape(problem, mean - problem.design.centre, variance)
    size = min(online.batch_size, len(order))
    # A short last batch is filled up from the first, or its penalty would outweigh its loss.
    places = jnp.arange(-(-len(order) // size) * size)
    batches = order[jnp.where(count > size, places % count, places)].reshape(-1, size)
    gain = jnp.maximum(count / size, 1).astype(unit.dtype)
    stepper = Stepper.of(land, online.solver or _adagrad_norm(unit, fresh), gain, batches[0])
    leaves, structure = jax.tree.flatten(stepper.optimizer.init(land.start))
    if online.leaves is not None:
        if [*map(jnp.shape, leaves)] != [*map(jnp.shape, online.leaves)]:
            raise ValueError("the fit holds the state of another kind of optimizer than solver")
        leaves = online.leaves

    def step(index: Array, carry: Any) -> Any:
        point, state, level = stepper.step(carry[0], carry[1], batches[index])
        return point, state, carry[2] + level

    steps, start = -(-count // size), (land.start, jax.tree.unflatten(structure, leaves), 0 * unit)
    if online.rows:
        point, state, total = lax.fori_loop(0, steps, step, start)
    else:  # A loop of fixed length can be differentiated.
        point, state, total = lax.fori_loop(
            0, len(batches), lambda i, carry: select(i < steps, step(i, carry), carry), start
        )
    found = problem.params(land.theta(stepper.landed(point, batches[steps - 1])))
    return select(
        idle, (params, leaves, 0 * unit), (found, jax.tree.leaves(state), land.unit * total / steps)
    )


@jax.jit
def _advanced(
    model: Model,
    raw: Data,
    before: tuple[PyTree, Array, Array] | None,
    online: Online,
    order: Array,
    options: Options,
) -> Solution:
    raw = model.target.indexed(raw)
    valid = model.in_range() & model.target.labels_known(raw) & raw.is_valid()
    data = model.target.weighted(raw).cleaned()
    linear: Any = model.inner if isinstance(model, Machines) else model
    new = Spread.of(Design.of(data, linear.intercept), data.counts)
    spread = new if online.spread is None else online.spread.merged(new)
    # The batch stands for every row so far, which matters to an SVM's sum of losses.
    data, count = (
        data.replace(weights=data.counts * spread.weight / new.weight),
        (raw.counts > 0).sum(),
    )
    params, steps, status = before or (model.zeros(data), 0, Status.MAX_STEPS)
    valid &= status != Status.INVALID

    def one(data: Data, params: Linear, leaves: Any) -> Any:
        own = online.replace(spread=spread, leaves=leaves)
        return _descended(linear, data, params, own, order, count)

    with full_precision():
        if isinstance(model, Machines):
            params, leaves, objective = jax.vmap(
                lambda column, *own: one(model.column_data(data, column), *own)
            )(jnp.arange(model.shape(data)[0]), params, online.leaves)
        else:
            params, leaves, objective = one(data, params, online.leaves)
    steps = (steps - (-count // online.batch_size)).astype(jnp.int32)
    finite = jnp.isfinite(optax.tree.norm(params))
    status = jnp.where(finite, Status.MAX_STEPS, Status.DIVERGED).astype(jnp.int32)
    state, unknown = (
        online.replace(spread=spread, leaves=leaves),
        jnp.full((), jnp.inf, data.X.dtype),
    )
    solution = Solution(
        params, objective.sum(), unknown, steps, status, jnp.array(False), None, state
    )
    return invalidated(solution, valid)


def _predictor(model: Model, solution: Solution, options: Options) -> Predictor:
    """As if every class and label had been seen both ways, since later batches may hold them."""
    size, dtype = max(model.target.size, 2), solution.objective.dtype
    y: Any = np.arange(size, dtype=np.int32)
    if model.target.kind == "multilabel":
        y = np.outer(y, np.ones(len(solution.params.b))).astype(dtype)
    return model.predictor(solution, Data(np.zeros((size, 0), dtype), y), options)


def _require_online(model: Any) -> None:
    linear = model.inner if isinstance(model, Machines) else model
    if not isinstance(linear, LinearModel):
        raise TypeError(
            "partial_fit takes a linear model, alone or in a multiclass wrapper, and scales the "
            f"features itself; got {model!r}"
        )
    if model.target.balanced or linear.target.balanced:
        raise ValueError("one batch cannot tell the 'balanced' class weights: give them as a dict")


def _read(
    fit: Fit | None, model: Model, batch: tuple[Any, Any, Any, Any], classes: Any
) -> inputs.Inputs:
    if not model.target.has_classes or (fit and is_traced(fit.classes)):
        classes = None
    elif fit:
        classes = np.asarray(fit.classes)
    elif classes is not None:
        classes = find_classes(as_labels(classes), None, None)[0]
    elif model.target.n_classes:
        classes = np.arange(model.target.n_classes)
    given = inputs.read(model, *batch, fit and fit._columns, classes, whole=False)  # type: ignore[arg-type]
    inputs.require_width(given, fit._row_shape[0] if fit else None)
    if given.classes is not None and len(given.classes) < 2:
        raise ValueError("the first batch has one class: give every label as classes=")
    return given


def _shuffled_pieces(
    given: inputs.Inputs, rows: int, dtype: np.dtype, key: Any
) -> Iterator[tuple[Data, Any]]:
    """Each with the order in which to take its rows. With `rows` 0, the whole batch."""
    data = given.data
    used = np.ones(len(data), bool) if data.weights is None else data.weights > 0
    order = shuffled_rows(used, key)
    if not rows:
        yield typed_data(data, dtype, given.real_y), order
        return
    for piece in pieces(given, rows, dtype, order[: used.sum()]):
        own = np.arange(len(piece), dtype=np.int32)
        if is_sparse(data.X):
            own[: len(order)] = order
        yield piece, own


def _resumed(last: Solution | None, solver: Any, batch_size: int | None, rows: int) -> Online:
    if solver is not None and not isinstance(solver, optax.GradientTransformation):
        raise TypeError(f"solver must be an optax optimizer, got {solver!r}")
    online = Online(solver, DEFAULT_BATCH_SIZE, rows)
    online = last.state if last is not None and isinstance(last.state, Online) else online
    if solver is None and online.solver == NOT_SAVED:
        raise ValueError("a file keeps the optimizer's state but not its code: pass solver= again")
    size = inputs.require_integer("batch_size", batch_size, 1) or online.batch_size
    rows = rows and max(online.rows or rows, size)
    return online.replace(solver=solver or online.solver, batch_size=size, rows=rows)


def partial_fit(
    fit_or_model: Any,
    X: Any,
    y: Any,
    *,
    classes: Any = None,
    weights: Any = None,
    extras: dict[str, Any] | None = None,
    solver: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    key: Any = None,
) -> Fit:
    """A new fit, after one pass of an optax optimizer over these rows. The old fit is unchanged.

    It descends the model's objective on all rows so far, in features standardised by their running
    means and variances. `objective` is the mean over this call's steps, and it never `converged`.

    Args:
        fit_or_model: a linear model, alone or in a multiclass wrapper; or a fit of one.
        classes: every label, if the first batch may lack one.
        solver: by default AdaGrad with one step length for all weights. The fit remembers it.
        batch_size: rows in each step, 64 by default. The fit remembers it.
        key: shuffles the rows.
    """
    last = fit_or_model._solution if isinstance(fit_or_model, Fit) else None
    model = fit_or_model if last is None else fit_or_model.model
    _require_online(model)
    given = _read(fit_or_model if last else None, model, (X, y, weights, extras), classes)
    model, direct = given.bound(model), not is_transforming()
    dtype = given.dtype if last is None else last.objective.dtype
    online = _resumed(last, solver, batch_size, piece_rows(given.data) * direct)
    model = model.replace(rows=None) if isinstance(model, Multiclass) else model

    def run() -> Fit:
        typed, state, solution = cast(model, dtype), online, last
        for piece, order in _shuffled_pieces(given, online.rows, dtype, key):
            options = Options(fingerprint=fingerprint(typed, piece, None, None))
            before = solution and (solution.params, solution.steps, solution.status)
            solution = _advanced(typed, piece, before, state, order, options)
            state = solution.state
        assert solution is not None
        fitted = Fitted(model, solution, _predictor(typed, solution, options))
        return assembled(on_host(fitted) if direct else fitted, given, options.fingerprint[0])

    result = computed_in(dtype, run)
    if direct and result.status != Status.MAX_STEPS:
        given.require_finite_features()
        raise ValueError(f"this batch was not learnt from, because {result.status.message}")
    return result
