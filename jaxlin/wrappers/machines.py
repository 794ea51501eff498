"""Many copies of one binary model, each on its own column of signs."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.functions import is_users
from jaxlin._jax.module import Module, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, array_module, masked
from jaxlin.batch.executor import Footprint
from jaxlin.batch.gathering import gathered, gathered_size, map_rows
from jaxlin.data.dataset import Data
from jaxlin.data.rows import per_row
from jaxlin.data.sizes import padded
from jaxlin.data.target import Target
from jaxlin.interfaces.batchable import Batchable, footprint, shared
from jaxlin.interfaces.component import Component, Traits, Wrapper, prepared
from jaxlin.interfaces.model import Model
from jaxlin.interfaces.objective import Objective
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.trainable import TRACED, Composite, Driver, Trainable
from jaxlin.interfaces.validity import invalidated, validated_rows
from jaxlin.light.many import FEW_FITS
from jaxlin.light.outcome import require
from jaxlin.models.bare import as_model
from jaxlin.problems.solution import Options, Solution, Status, summed
from jaxlin.problems.support import row_details


class Machines(Wrapper, Trainable, Objective, Batchable):
    """Parameters are the machines', stacked along a first axis, and the objective is their sum.

    A parameter with an entry for each row is stored by slot instead: entry (s, i) belongs to the
    s-th machine that sees row i. One-vs-one so keeps K - 1 numbers a row, and not K * (K - 1) / 2.
    """

    def shape(self, data: Data) -> tuple[int, int]:
        """The number of machines, and the most that see any one row."""
        raise NotImplementedError

    def signs(self, y: Array, column: Any) -> Array:
        """+1, -1, or 0 for each row that the machine does not see."""
        raise NotImplementedError

    def slot(self, y: Array, column: Array) -> Array:
        return array_module(y, column).full(len(y), column)

    def most_rows(self) -> int | None:
        return None

    @property
    def sees_all_rows(self) -> bool:
        return True

    @property
    def traits(self) -> Traits:
        # The machines' loss is of signs, and not of the labels.
        return super().traits._replace(loss=None)

    def bind(self, outline: Outline) -> Self:
        inner = self.inner.bind(outline._replace(classes=np.arange(2)))
        return Component.bind(self, outline).replace(inner=inner)

    def arranged(self, data: Data) -> tuple[Self, Data]:
        inner, data = self.inner.arranged(data)
        return self.replace(inner=inner), data

    def shared(self, data: Data, options: Options, rows: int, count: int) -> tuple[Self, Data]:
        size = gathered_size(data, self.most_rows(), options)
        inner, data = shared(self.inner, data, options, size, count * self.shape(data)[0])
        return self.replace(inner=inner), data

    def column_data(self, data: Data, column: Array) -> Data:
        signs = self.signs(data.y, column)
        y = jnp.int32(signs > 0) if self.inner.target.has_classes else signs.astype(data.X.dtype)
        return data.replace(
            y=y, weights=data.weights if self.sees_all_rows else masked(signs != 0, data.counts)
        )

    def _first_column(self, data: Data) -> Data:
        return self.inner.target.encoded(self.column_data(data, jnp.int32(0)))

    def column_params(self, params: PyTree, data: Data, column: Array) -> PyTree:
        def by_row(leaf: Array) -> Array:
            own = leaf[self.slot(data.y, column), jnp.arange(len(data))]
            return jnp.where(self.signs(data.y, column) != 0, own, 0)

        return map_rows(self.inner.traits.row_params, by_row, params, lambda leaf: leaf[column])

    def zeros(self, data: Data) -> PyTree:
        def stack(count: int, leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, (count, *leaf.shape))

        count, slots = self.shape(data)
        one = self.inner.zeros(self._first_column(data))
        return map_rows(
            self.inner.traits.row_params, partial(stack, slots), one, partial(stack, count)
        )

    def objective(self, params: PyTree, data: Data) -> Array:
        target, params = self.inner.target, jax.tree.map(jnp.asarray, params)
        expected = jax.tree.map(jnp.shape, jax.eval_shape(self.zeros, data))
        if jax.tree.map(jnp.shape, params) != expected:
            raise ValueError(f"the parameters should have shapes {expected}: is n_classes right?")

        def one(column: Array) -> Array:
            own = prepared(self.inner, target.weighted(self.column_data(data, column)))
            return self.inner.objective(self.column_params(params, data, column), own)

        return jax.vmap(one)(jnp.arange(self.shape(data)[0])).sum()

    def _held_out_loss(self, predictor: Any, data: Data, mass: Array) -> Array:
        """The machines' own cross-entropy, because votes are not smooth."""
        signs = jax.vmap(self.signs, (None, 0), 1)(data.y, jnp.arange(self.shape(data)[0]))
        scores = jnp.nan_to_num(predictor.column_scores(data.X), nan=jnp.nan)
        losses = jax.nn.softplus(-signs.astype(mass.dtype) * scores)
        return jnp.vdot(mass, losses.mean(1, where=signs != 0))

    def faults(self, data: Data) -> dict[str, Array]:
        return self.inner.faults(self.column_data(data, jnp.int32(0)))

    def footprint(self, rows: int, data: Data) -> Footprint:
        one = footprint(self.inner, rows, data)
        return Footprint(
            one.bytes * (1 if one.ragged else min(self.shape(data)[0], 8)), ragged=True
        )

    def positive_probability(self, scores: Array) -> Array:
        """Each machine's own probability of its positive side."""
        if not self.inner.target.has_classes:
            raise AttributeError("machines of a real target give no probabilities")
        flat = scores.ravel()
        if self.inner.target.kind == "class":
            flat = jnp.stack([jnp.minimum(-flat, 0), jnp.minimum(flat, 0)], axis=1)
        return self.inner.link(flat)[:, 1].reshape(scores.shape)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        target = self.inner.target
        is_plain = not is_users(type(self.inner)) and target.has_classes and not target.is_weighted
        # Compiled linear machines run abreast, which pays when there are many of them.
        is_few = self.sees_all_rows and self.shape(data)[0] <= FEW_FITS
        shape = min(self.most_rows() or len(data), len(data)), data.X.shape[1]
        one = Data(jax.ShapeDtypeStruct(shape, data.X.dtype), None)
        return (
            is_plain
            and (is_few or footprint(self.inner, 1, data).ragged)
            and self.inner.has_light_fit(one, options)
        )

    def light_fit(self, data: Data, options: Options, start: PyTree) -> Solution:
        (count, slots), used = self.shape(data), np.flatnonzero(data.counts)
        size = padded(min(self.most_rows() or len(used), len(used)))
        rows, signs, y = (
            np.full((count, size), used[0], np.int32),
            np.zeros((count, size), np.int8),
            data.y[used],
        )
        for column in np.arange(count):
            own = self.signs(y, column)
            seen = np.flatnonzero(own)
            rows[column, : len(seen)], signs[column, : len(seen)] = used[seen], own[seen]
        require(((signs > 0).any(1) & (signs < 0).any(1)).all())

        def by_slot(leaf: np.ndarray) -> np.ndarray:
            whole = np.zeros((slots, len(data)), leaf.dtype)
            columns, places = np.nonzero(leaf * signs)
            own = rows[columns, places]
            whole[self.slot(data.y[own], columns), own] = leaf[columns, places]
            return whole

        return _joined(self, self.inner.light_machines(data, rows, signs, options, start), by_slot)

    def train(
        self, data: Data, options: Options, start: PyTree, state: PyTree, driver: Driver
    ) -> Solution:
        labelled, valid = _labelled(self.target, data, missing=self.traits.missing)
        data = labelled.replace(X=data.X)
        size = gathered_size(data, self.most_rows(), options)
        model, rows = self.shared(data, options, size, 1)
        each = footprint(self.inner, size, data)._replace(independent=size < len(data))
        jobs = np.arange(self.shape(data)[0], dtype=np.int32), state
        solutions, chosen = driver.map(_Column(model, rows, start, size), jobs, options, each)
        return _combined(self, data, solutions, chosen, valid, options)


@program
def _labelled(target: Target, data: Data, *, missing: tuple[int, ...] | bool) -> tuple[Data, Array]:
    """All wrappers and machines share this program."""
    data, valid = validated_rows(target, data, missing)
    return data.replace(X=None), valid


class _Column(Module):
    """Trains one machine, and gives the rows that it gathered, if it did."""

    model: Machines
    data: Data
    start: PyTree
    size: int = static()

    def __call__(self, job: tuple[Array, PyTree], options: Options) -> tuple[Solution, Any]:
        (column, state), machine, rows = job, self.model.inner, None
        own, start = self.model.column_data(self.data, column), self.start
        start = None if start is None else self.model.column_params(start, self.data, column)
        if self.size < len(own):
            seen = own.counts > 0
            if own.idle is not None:
                seen |= own.idle & (self.model.signs(self.data.y, column) != 0)
            rows = jnp.nonzero(seen, size=self.size, fill_value=len(own))[0].astype(jnp.int32)
            own = gathered(own, rows)
        if rows is not None and start is not None:
            of_rows = partial(jnp.take, indices=rows, axis=0, mode="fill", fill_value=0)
            start = map_rows(machine.traits.row_params, of_rows, start)
        return machine.train(own, options, start, state, TRACED), rows


@program
def _combined(
    model: Machines, data: Data, each: Solution, rows: Array | None, valid: Array, options: Options
) -> Solution:
    # The data is valid, so a machine that is not lacks rows on one side. It sits out.
    idle = each.status == Status.INVALID
    kept = each._replace(state=None)
    kept = jax.tree.map(lambda a: jnp.where(per_row(idle, a), a.dtype.type(0), a), kept)

    def by_slot(leaf: Array) -> Array:
        count, slots = model.shape(data)
        if model.sees_all_rows:
            return leaf
        own = jnp.broadcast_to(jnp.arange(len(data)), leaf.shape) if rows is None else rows
        slot = jax.vmap(model.slot)(data.y[own], jnp.arange(count))
        return jnp.zeros((slots, len(data)), leaf.dtype).at[slot, own].add(leaf, mode="drop")

    whole = _joined(model, kept, by_slot)._replace(state=each.state)
    return invalidated(whole, valid & model.in_range() & ~idle.all())


def _joined(model: Machines, each: Solution, by_slot: Callable[[Any], Any]) -> Solution:
    params = map_rows(model.inner.traits.row_params, by_slot, each.params)
    details = each.details and map_rows(row_details(each.details), by_slot, each.details)
    return summed(each)._replace(params=params, details=details)


def one_score(scores: Array) -> Array:
    """(rows, machines), also from machines that give a score for each of their two classes."""
    return scores if scores.ndim == 2 else scores[..., 1] - scores[..., 0]


def binary(model: Any) -> Model:
    """`model` as a wrapper's machine."""
    machine = as_model(model, default_target="sign")
    if isinstance(machine, Composite):
        raise ValueError(f"{model!r} cannot be a machine: put the multiclass wrapper inside it")
    if not isinstance(machine, Model) or machine.target.kind == "none":
        raise ValueError(f"a wrapper needs a binary model, and this is not one: {model!r}")
    if machine.target.size != 2:
        raise ValueError(f"a wrapper needs a binary model, and takes n_classes itself: {model!r}")
    if machine.target.class_weight is not None:
        raise ValueError("a machine has no labels of its own: give class_weight to the wrapper")
    return machine
