"""Many copies of one binary model, each on its own column of signs."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._data import Data, per_row
from jaxlin._pytree import PyTree
from jaxlin.models.bare import as_model
from jaxlin.models.base import Model
from jaxlin.models.training import invalidated, validated
from jaxlin.solvers.base import Options, Solution, Status
from jaxlin.solvers.executor import Footprint, execute, map_rows


class Machines(Model):
    """Parameters are the machines', stacked along a first axis, and the objective is their sum.

    A parameter with an entry for each row is stored by slot instead: entry (s, i) belongs to the
    s-th machine that sees row i. One-vs-one so keeps K - 1 numbers a row, and not K * (K - 1) / 2.
    """

    machine: Model
    is_machine = False

    def shape(self, data: Data) -> tuple[int, int]:
        """The number of machines, and the most that see any one row."""
        raise NotImplementedError

    def signs(self, y: Array, column: Array) -> Array:
        """+1, -1, or 0 for each row that the machine does not see."""
        raise NotImplementedError

    def slot(self, y: Array, column: Array) -> Array:
        return jnp.full(len(y), column)

    def most_rows(self) -> int | None:
        return None

    @property
    def sees_all_rows(self) -> bool:
        return True

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        machine = self.machine.bind(np.arange(2), data)
        return super().bind(classes, data).replace(machine=machine)

    def adapted(self, data: Data) -> tuple[Self, Data]:
        machine, data = self.machine.adapted(data)
        return self.replace(machine=machine), data

    def reported(self, details: PyTree, data: Data) -> PyTree:
        return self.machine.reported(details, data)

    def column_data(self, data: Data, column: Array) -> Data:
        signs = self.signs(data.y, column)
        y = (
            (signs > 0).astype(jnp.int32)
            if self.machine.target.has_classes
            else signs.astype(data.X.dtype)
        )
        return data.replace(
            y=y, weights=data.weights if self.sees_all_rows else data.counts * (signs != 0)
        )

    def _first_column(self, data: Data) -> Data:
        return self.machine.target.encoded(self.column_data(data, jnp.int32(0)))

    def column_params(self, params: PyTree, data: Data, column: Array) -> PyTree:
        def by_row(leaf: Array) -> Array:
            own = leaf[self.slot(data.y, column), jnp.arange(len(data))]
            return jnp.where(self.signs(data.y, column) != 0, own, 0)

        return map_rows(self.machine.row_leaves(), by_row, lambda leaf: leaf[column], params)

    def zeros(self, data: Data) -> PyTree:
        def stack(count: int, leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, (count, *leaf.shape))

        count, slots = self.shape(data)
        one = self.machine.zeros(self._first_column(data))
        return map_rows(
            self.machine.row_leaves(), partial(stack, slots), partial(stack, count), one
        )

    def objective(self, params: PyTree, data: Data) -> Array:
        target, params = self.machine.target, jax.tree.map(jnp.asarray, params)
        expected = jax.tree.map(jnp.shape, jax.eval_shape(self.zeros, data))
        if jax.tree.map(jnp.shape, params) != expected:
            raise ValueError(f"the parameters should have shapes {expected}: is n_classes right?")

        def one(column: Array) -> Array:
            own = self.machine.prepared(target.weighted(self.column_data(data, column)))
            return self.machine.objective(self.column_params(params, data, column), own)

        return jax.vmap(one)(jnp.arange(self.shape(data)[0])).sum()

    def held_out_loss(self, fit: Any, data: Data, mass: Array) -> Array:
        """The machines' own cross-entropy, because votes are not smooth."""
        signs = jax.vmap(self.signs, (None, 0), 1)(data.y, jnp.arange(self.shape(data)[0]))
        losses = jax.nn.softplus(-signs * jnp.nan_to_num(fit.column_scores(data.X), nan=jnp.nan))
        return jnp.vdot(mass, losses.mean(1, where=signs != 0))

    def exercise(self, data: Data, params: PyTree) -> PyTree:
        return self.machine.exercise(self._first_column(data), None)

    def optimized(self, data: Data, params: PyTree) -> PyTree:
        return self.machine.optimized(self._first_column(data), None)

    def check(self, data: Data, options: Options) -> None:
        self.machine.check(self.column_data(data, jnp.int32(0)), options)

    def footprint(self, rows: int, data: Data) -> Footprint:
        return self.machine.footprint(rows, data)._replace(ragged=True)

    def positive_probability(self, scores: Array) -> Array:
        """Each machine's own probability of its positive side."""
        if not self.machine.target.has_classes:
            raise AttributeError("machines of a real target give no probabilities")
        flat = scores.ravel()
        if self.machine.target.kind == "class":
            flat = jnp.stack([jnp.minimum(-flat, 0), jnp.minimum(flat, 0)], axis=1)
        return self.machine.link(flat)[:, 1].reshape(scores.shape)

    def train(self, data: Data, options: Options, start: PyTree, state: PyTree) -> Solution:
        labelled, valid = _labelled(self, data, options)
        data = labelled.replace(X=data.X)
        columns = np.arange(self.shape(data)[0], dtype=np.int32)
        solutions, rows = execute(
            self.machine, data, options, _describe, (self, start), columns, state, self.most_rows()
        )
        return _combined(self, data, solutions, rows, valid, options)


@jax.jit
def _labelled(model: Machines, data: Data, options: Options) -> tuple[Data, Array]:
    data, valid = validated(model, data)
    return data.replace(X=None), valid


def _describe(data: Data, common: tuple[Machines, PyTree], column: Array) -> tuple[Data, PyTree]:
    model, start = common
    own = None if start is None else model.column_params(start, data, column)
    return model.column_data(data, column), own


@jax.jit
def _combined(
    model: Machines, data: Data, each: Solution, rows: Array | None, valid: Array, options: Options
) -> Solution:
    # The data is valid, so a machine that is not lacks rows on one side. It sits out.
    idle = each.status == Status.INVALID
    params, objective, error, status, history, details = jax.tree.map(
        lambda leaf: jnp.where(per_row(idle, leaf), 0, leaf),
        (each.params, each.objective, each.error, each.status, each.history, each.details),
    )

    def by_slot(leaf: Array) -> Array:
        count, slots = model.shape(data)
        if model.sees_all_rows:
            return leaf
        own = jnp.broadcast_to(jnp.arange(len(data)), leaf.shape) if rows is None else rows
        slot = jax.vmap(model.slot)(data.y[own], jnp.arange(count))
        return jnp.zeros((slots, len(data)), leaf.dtype).at[slot, own].add(leaf, mode="drop")

    whole = Solution(
        map_rows(model.machine.row_leaves(), by_slot, lambda leaf: leaf, params),
        objective.sum(),
        error.max(),
        each.steps.max(),
        status.max(),
        (each.fragile & ~idle).any(),
        None if history is None else history.sum(0),
        each.state,
        details and map_rows(model.machine.row_details(), by_slot, lambda leaf: leaf, details),
    )
    return invalidated(whole, valid & ~idle.all())


def one_score(scores: Array) -> Array:
    """(rows, machines), also from machines that give a score for each of their two classes."""
    return scores if scores.ndim == 2 else scores[..., 1] - scores[..., 0]


def binary(model: Any) -> Model:
    """`model` as a wrapper's machine."""
    machine = as_model(model, default_target="sign")
    if not machine.is_machine or machine.target.kind == "none":
        raise ValueError(f"a wrapper needs a binary model, and this is not one: {model!r}")
    if machine.target.size != 2:
        raise ValueError(f"a wrapper needs a binary model, and takes n_classes itself: {model!r}")
    if machine.target.class_weight is not None:
        raise ValueError("a machine has no labels of its own: give class_weight to the wrapper")
    return machine
