"""Online learning by an optimizer's steps on mini-batches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxlin._jax.tracing import PyTree, select
from jaxlin.data.dataset import Data
from jaxlin.interfaces.component import prepared
from jaxlin.linalg.design import Linear
from jaxlin.linalg.robust import weighted_median
from jaxlin.models.linear import LinearModel
from jaxlin.problems import standardised
from jaxlin.problems.solution import Options
from jaxlin.solvers.descent import Stepper
from jaxlin.solvers.optimizer import Optimizer, moving
from jaxlin.streaming.pieces import Spread

_STEPS_BEHIND_A_FIT, _MOST_SURPRISE, _RECENCY = 1000, 9, 4
_LONGEST_WARM_UP = 10_000


class Reach(NamedTuple):
    """How far a real `y` lies from its first median, by a geometric mean, which outliers spare."""

    level: Array
    logs: Array
    terms: Array

    @classmethod
    def after(cls, before: Reach | None, data: Data) -> Reach:
        y = lax.stop_gradient(data.y.reshape(len(data), -1))
        zero = jnp.zeros((), y.dtype)
        level, logs, count = before or (
            jax.vmap(weighted_median, (1, None))(y, data.counts),
            zero,
            zero,
        )
        apart = abs(y - level[None]).max(1)
        counted = (apart > 0) & (data.counts > 0)
        logs += jnp.log(jnp.where(counted, apart, 1)).sum()
        return cls(level, logs, count + counted.sum(dtype=y.dtype))

    @property
    def unit(self) -> Array:
        """About the standard deviation, if `y` is normal."""
        constant = abs(self.level).max() + jnp.where(self.level.any(), 0, 1).astype(self.logs.dtype)
        return jnp.where(self.terms > 0, 2 * jnp.exp(self.logs / self.terms.clip(1)), constant)


class Batch(NamedTuple):
    """What the machines of one call share."""

    order: Array
    used: Array
    """The rows in use, which come first in `order`."""
    size: int
    heaviness: Array
    """Their mean weight, over that of all rows so far."""
    seen: Array
    """The rows before them."""
    spread: Spread
    reach: Reach | None


def _adagrad_norm(unit: Array, fresh: Array, batch: Batch) -> Optimizer:
    """Steps of `unit * gradient / sqrt(sum of squared norms so far)` (Ward, Wu and Bottou 2019)."""
    share = jnp.minimum(batch.used, batch.size).astype(unit.dtype) / batch.size

    def update(gradient: PyTree, total: Array, params: PyTree = None) -> tuple[PyTree, Array]:
        # A batch of few rows counts for less than a full one.
        square = share**2 * optax.tree.norm(gradient, squared=True)
        # Parameters that are already fitted take the short steps of one that has come far.
        first = jnp.where(fresh, square, _STEPS_BEHIND_A_FIT * square)
        # One wild row must not shorten every later step.
        total = jnp.where(total > 0, total + jnp.minimum(square, _MOST_SURPRISE * total), first)
        length = share * unit * lax.rsqrt(jnp.where(total > 0, jnp.maximum(total, square), 1))
        return optax.tree.scale(-length, gradient), total

    return Optimizer(optax.GradientTransformation(lambda _: jnp.zeros_like(unit), update))


def descended(
    model: LinearModel,
    data: Data,
    params: Linear,
    solver: Any,
    state: tuple[list[Array] | None, Linear | None],
    batch: Batch,
    fixed_length: bool,
) -> tuple[Linear, tuple[list[Array], Linear], Array]:
    """One model's parameters, state and mean objective after the batch.

    The state is the optimizer's leaves, and how far its own point is from the parameters. Those are
    its evaluation point or, by default, an average in which recent steps count most.
    """
    idle, fresh = ~data.counts.any(), ~params.w.any() & ~params.b.any()
    data = prepared(model, data.replace(weights=jnp.where(idle, 1, data.counts)))
    unit = jnp.ones((), data.X.dtype) if batch.reach is None else batch.reach.unit
    optimizer = solver or _adagrad_norm(unit, fresh, batch)
    moves = None if solver is None else moving(solver, _LONGEST_WARM_UP, params)
    if batch.reach is not None and model.intercept:
        # The weights are in the units of y, so the start and the default steps are too.
        starts = fresh & (batch.seen == 0) & (True if moves is None else moves.b)
        params = params._replace(
            b=jnp.where(starts, batch.reach.level.reshape(params.b.shape), params.b)
        )
    problem = model.primal(data, params, Options())
    _, mean, variance = batch.spread
    land = standardised.landscape(problem, mean - problem.design.centre, variance, moves)
    order, count, size = batch.order, batch.used, min(batch.size, len(batch.order))
    # A short last batch is filled up from the first, or its penalty would outweigh its loss.
    places = jnp.arange(-(-len(order) // size) * size, dtype=count.dtype)
    batches = order[jnp.where(count > size, places % count, places)].reshape(-1, size)
    gain = jnp.maximum(count.astype(unit.dtype) / size, 1) * batch.heaviness
    stepper = Stepper.of(land, optimizer, gain, batches[0])
    leaves, structure = jax.tree.flatten(optimizer.call("init", land.start))
    if state[0] is not None and [*map(jnp.shape, leaves)] != [*map(jnp.shape, state[0])]:
        raise ValueError("the fit holds the state of another kind of optimizer than solver")
    leaves = leaves if state[0] is None else state[0]
    lead = optax.tree.zeros_like(land.start) if state[1] is None else state[1]
    rows = jnp.minimum(count, size).astype(unit.dtype)

    def step(index: Array, carry: Any) -> Any:
        point, own, level = stepper.step(carry[0], carry[1], batches[index])
        rate = _RECENCY / (batch.seen / rows + jnp.asarray(index, unit.dtype) + _RECENCY)
        average = optax.tree.add_scale(carry[2], rate, optax.tree.sub(point, carry[2]))
        return point, own, average, carry[3] + level

    steps, own = -(-count // size), jax.tree.unflatten(structure, leaves)
    start = optax.tree.add(land.start, lead), own, land.start, 0 * unit
    if fixed_length:  # Only such a loop can be differentiated.
        point, own, average, total = lax.fori_loop(
            0, len(batches), lambda i, carry: select(i < steps, step(i, carry), carry), start
        )
    else:
        point, own, average, total = lax.fori_loop(0, steps, step, start)
    shown = average if solver is None else solver.call("evaluated", own, point)
    final = stepper.landed(shown, batches[steps - 1])
    lead = optax.tree.sub(point, final if solver is None else shown)
    found = land.reported(final, problem.params(land.theta(final)))
    after = found, (jax.tree.leaves(own), lead), land.unit * total / steps.astype(unit.dtype)
    return select(idle, (params, (leaves, optax.tree.sub(start[0], land.start)), 0 * unit), after)
