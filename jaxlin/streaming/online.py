"""Online learning: an optax optimizer's steps on each batch as it comes."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import computed_in
from jaxlin._jax.mesh import on_host
from jaxlin._jax.module import Module, Static, as_count, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, is_traced, select
from jaxlin.data.dataset import Data
from jaxlin.data.shuffling import shuffled_rows
from jaxlin.data.sparse import is_sparse
from jaxlin.host import inputs
from jaxlin.host.fitting import assembled
from jaxlin.host.result import Fit
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.validity import invalidated
from jaxlin.linalg.design import Design, Linear
from jaxlin.models.linear import LinearModel
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.reading.dtypes import cast, typed_data
from jaxlin.reading.labels import as_labels, find_classes, indexed
from jaxlin.solvers.optimizer import Optimizer, is_optimizer
from jaxlin.streaming import recursive, stochastic
from jaxlin.streaming.pieces import Spread, has_no_weight, piece_rows, pieces
from jaxlin.wrappers.machines import Machines
from jaxlin.wrappers.multiclass import Multiclass

DEFAULT_BATCH_SIZE = 64
NOT_SAVED = Static("not saved")
"""In place of the optimizer of a fit that was loaded."""


class Online(Module):
    """What a fit keeps in order to go on learning."""

    solver: Any
    batch_size: int = static()
    rows: int = static()
    """In a piece; 0 under a transformation, where a batch is taken whole."""
    spread: Spread | None = None
    seen: Array | None = None
    """The rows so far, whose weight is the spread's."""
    leaves: list[Array] | None = None
    """Of the optimizer's state, whose structure the optimizer tells again."""
    lead: Linear | None = None
    reach: stochastic.Reach | None = None
    memory: recursive.Memory | None = None

    def has_the_parts_of(self, other: Online) -> bool:
        return all((a is None) == (vars(other)[name] is None) for name, a in vars(self).items())


def _by_steps(
    model: Any, data: Data, params: Linear, online: Online, batch: stochastic.Batch
) -> tuple[Linear, Online, Array]:
    linear: Any = model.inner if isinstance(model, Machines) else model
    if model.target.kind == "real" and not (linear.inverse_link or hasattr(linear.loss, "link")):
        batch = batch._replace(reach=stochastic.Reach.after(online.reach, data))
    # The batch stands for every row so far, which matters to an SVM's sum of losses.
    data = data.replace(weights=data.counts * batch.spread.weight / data.counts.sum())

    def one(data: Data, params: Linear, state: Any) -> Any:
        return stochastic.descended(
            linear, data, params, online.solver, state, batch, not online.rows
        )

    state: Any = online.leaves, online.lead
    if isinstance(model, Machines):
        params, state, objective = jax.vmap(
            lambda column, *own: one(model.column_data(data, column), *own)
        )(jnp.arange(model.shape(data)[0]), params, state)
    else:
        params, state, objective = one(data, params, state)
    online = online.replace(leaves=state[0], lead=state[1], reach=batch.reach)
    return params, online, objective.sum()


@program
def _advanced(
    model: Any,
    raw: Data,
    before: tuple[PyTree, Array, Array] | None,
    online: Online,
    order: Array,
    options: Options,
) -> Solution:
    valid = model.in_range() & model.target.labels_known(raw) & raw.is_valid()
    data = model.target.weighted(raw)
    # A class of weight 0 can leave a batch with no rows, which then changes nothing.
    empty = ~data.counts.any()
    data = data.replace(weights=jnp.where(empty, raw.counts, data.counts)).cleaned()
    linear: Any = model.inner if isinstance(model, Machines) else model
    new, count = Spread.of(Design.of(data, linear.intercept), data.counts), (raw.counts > 0).sum()
    spread = new if online.spread is None else online.spread.merged(new)
    rows = count.astype(data.X.dtype)
    seen = 0 * rows if online.seen is None else online.seen
    row_weight = spread.weight / (seen + rows)
    start, steps, status = before or (model.zeros(data), jnp.int32(0), Status.MAX_STEPS)
    valid &= status != Status.INVALID
    remembers = online.memory is not None or (before is None and recursive.suits(model, data))
    if remembers and online.solver is None:
        params, memory, objective = recursive.absorbed(
            model, data, start, online.memory, spread, row_weight, options
        )
        state = online.replace(memory=memory)
    else:
        heaviness = new.weight / rows / row_weight
        batch = stochastic.Batch(order, count, online.batch_size, heaviness, seen, spread, None)
        params, state, objective = _by_steps(model, data, start, online.replace(memory=None), batch)
    state = state.replace(spread=spread, seen=seen + rows)
    if state.has_the_parts_of(online):
        params, state = select(empty, (start, online), (params, state))
    else:
        params = select(empty, start, params)
    steps = steps - (-count // online.batch_size).astype(jnp.int32)
    finite = jnp.isfinite(optax.tree.norm(params))
    status = jnp.where(finite, Status.MAX_STEPS, Status.DIVERGED).astype(jnp.int32)
    unknown = jnp.full((), jnp.inf, data.X.dtype)
    solution = Solution(params, objective, unknown, steps, status, state=state)
    return invalidated(solution, valid)


def _predictor(model: Any, solution: Solution) -> Predictor:
    """As if every class and label had been seen both ways, since later batches may hold them."""
    size, dtype = max(model.target.size, 2), solution.objective.dtype
    y: Any = np.arange(size, dtype=np.int32)
    if model.target.kind == "multilabel":
        y = np.outer(y, np.ones(len(solution.params.b))).astype(dtype)
    return model.predictor(solution, Data(np.zeros((size, 0), dtype), y), Options())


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
    fit: Fit | None, model: Any, batch: tuple[Any, Any, Any, Any], classes: Any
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
    used = data.used
    order = shuffled_rows(used, key)
    if not rows:
        yield typed_data(data, dtype, given.real_y), order
        return
    for piece in pieces(given, rows, dtype, order[: used.sum()]):
        own = np.arange(len(piece), dtype=np.int32)
        if is_sparse(data.X):
            own[: len(order)] = order
        yield piece, own


def _resumed(
    last: Solution | None, solver: Any, batch_size: int | None, given: inputs.Inputs
) -> Online:
    if solver is not None and not is_optimizer(solver):
        raise TypeError(f"solver must be an optax optimizer, got {solver!r}")
    solver = solver and Optimizer(solver)
    online = Online(solver, DEFAULT_BATCH_SIZE, 0)
    online = last.state if last is not None and isinstance(last.state, Online) else online
    if solver is None and online.solver == NOT_SAVED:
        raise ValueError("a file keeps the optimizer's state but not its code: pass solver= again")
    size = as_count("batch_size", batch_size, 1, or_none=True) or online.batch_size
    rows = max(piece_rows(given.data, online.rows), size) if given.is_direct else 0
    return online.replace(solver=solver or online.solver, batch_size=size, rows=rows)


@follows_data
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
    """A new fit, after one pass over these rows. The old fit is unchanged.

    It descends the model's objective on all rows so far, in which weight k is k copies across calls
    too. Steps are in features standardised by their running means and variances. `objective` is the
    mean over this call's steps, and it never `converged`.

    Args:
        fit_or_model: a linear model, alone or in a multiclass wrapper; or a fit of one.
        X: the features, (rows, features), in any form that `fit` takes.
        y: labels or values, one a row.
        classes: every label, if the first batch may lack one.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.
        extras: arrays with one entry a row, which reach the loss by keyword.
        solver: an optax optimizer, which the fit remembers. The default is averaged AdaGrad or, for
            a squared, Poisson or Gamma loss with at most 512 parameters, an exact fit to these rows
            beside a quadratic that stands for the earlier ones.
        batch_size: rows in each step, 64 by default. The fit remembers it.
        key: shuffles the rows.

    Returns:
        A `Fit`, which the next call takes.

    Raises:
        ValueError: in a direct call, if the batch is invalid or has a label outside the classes.

    Example:
        >>> fit = jl.partial_fit(jl.least_squares(), [[0], [1]], [1, 3])
        >>> jl.partial_fit(fit, [[2], [3]], [5, 7]).params.w.round(2)
        array([2.])
    """
    last = fit_or_model._solution if isinstance(fit_or_model, Fit) else None
    model = fit_or_model if last is None else fit_or_model.fitted_model
    original = fit_or_model if last is None else fit_or_model._given
    _require_online(model)
    if last is not None and has_no_weight(weights):
        return fit_or_model
    given = _read(fit_or_model if last else None, model, (X, y, weights, extras), classes)
    model, direct = given.bound(model), given.is_direct
    dtype = given.dtype if last is None else fit_or_model._dtype
    model = model.replace(rows=None) if isinstance(model, Multiclass) else model

    def run() -> Fit:
        solution = None if last is None else fit_or_model.uncut()._solution
        typed, state = cast(model, dtype), _resumed(solution, solver, batch_size, given)
        for piece, order in _shuffled_pieces(given, state.rows, dtype, key):
            before = solution and (solution.params, solution.steps, solution.status)
            piece, options = indexed(piece, typed.target), Options(differentiable=not direct)
            solution = _advanced(typed, piece, before, state, order, options)
            state = solution.state
        assert solution is not None
        fitted = Fitted(model, solution, _predictor(typed, solution))
        return assembled(original, on_host(fitted) if direct else fitted, given)

    result = computed_in(dtype, run)
    if direct and result.status != Status.MAX_STEPS:
        given.require_finite_features()
        raise ValueError(f"this batch was not learnt from, because {result.status.message}")
    return result
