"""A loss over a parameter pytree, which users call in their own training loops."""

import typing
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import losses
from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import computed_in, readable
from jaxlin._jax.resident import is_resident
from jaxlin._jax.tracing import PyTree, is_traced
from jaxlin.data.dataset import SOFT_LABELS, Data
from jaxlin.data.offsets import OFFSET
from jaxlin.interfaces.component import Component, prepared, routed, undefined
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Predictor
from jaxlin.interfaces.trainable import Trainable
from jaxlin.problems.linear_objective import total_loss
from jaxlin.reading.arrays import as_numbers, require_aligned, require_rows
from jaxlin.reading.columns import Columns, find_columns, read_features
from jaxlin.reading.dtypes import cast, float_dtype, typed_data
from jaxlin.reading.labels import as_labels, as_soft_labels, find_classes, indexed, require_stable


class Objective(Component):
    """`model(params, X, y, weights=None)`, from a subclass's `zeros` and `objective`."""

    def init(self, X: Any, y: Any = None) -> PyTree:
        """Parameters from which to start training on data like this."""
        model, data = _read(self, X, y, None, {}, self.target.n_classes)
        dtype = jax.dtypes.canonicalize_dtype(float_dtype(data.X))
        return first_params(model, _typed(model, data, dtype))

    @follows_data
    def __call__(
        self, params: PyTree, X: Any, y: Any = None, weights: Any = None, **extras: Any
    ) -> Array:
        """The objective; NaN if a traced label is not a class."""
        n_classes = self.target.n_classes or self._count_classes(params)
        model, raw = _read(self, X, y, weights, extras, n_classes, strict=True)
        dtype = float_dtype(raw.X)

        def evaluate() -> Array:
            data = _typed(model, raw, dtype)
            known = model.target.labels_known(data)
            if is_traced(raw.weights) and self.shares_rows:
                data = data.with_idle_rows(data.X)
            typed, data = posed(cast(model, dtype), data)
            poison = jnp.where(known, 1, jnp.nan).astype(dtype)
            return typed.objective(cast(params, dtype), data) * poison

        value = computed_in(dtype, evaluate)
        stays = is_traced(value) or is_resident(raw.X)
        return readable(value) if stays else typing.cast(Array, np.asarray(value)[()])

    def zeros(self, data: Data) -> PyTree:
        """Parameters to start from, in the dtype of `data.X`."""
        raise undefined(self, "zeros")

    def objective(self, params: PyTree, data: Data) -> Array:
        """The loss, for labels encoded as the target says and rows that weigh `data.counts`."""
        raise undefined(self, "objective")

    def link(self, scores: Array) -> Array:
        """Predictions for a real target, and class probabilities for a classifier."""
        if self.target.kind != "real":
            raise AttributeError(
                "this model gives no probabilities: wrap it in calibrated, or give it a link"
            )
        return scores

    def _count_classes(self, params: PyTree) -> int | None:
        """The number of classes, if the parameters' shapes tell it."""
        return 2 if self.target.kind in ("sign", "binary") else None

    def _held_out_loss(self, predictor: Predictor, data: Data, mass: Array) -> Array:
        """A smooth measure of a fit on new rows, summed with the weights `mass`."""
        if self.target.has_classes or (loss := self.traits.loss) is None:
            loss = losses.cross_entropy() if self.target.has_classes else losses.squared()
        return total_loss(loss, predictor(data.X), data, mass)


def posed(model: Component, data: Data) -> tuple[Objective, Data]:
    """The model and the rows as `zeros` and `objective` take them, from class indices."""
    model = model.adapted(data)
    if isinstance(model, Trainable):
        model, data = model.arranged(data)
    if not isinstance(model, Objective):
        raise TypeError(f"{model!r} learns its parameters in one go, and has no objective or init")
    return model, prepared(model, model.target.weighted(data))


def first_params(model: Component, data: Data) -> PyTree:
    own, data = posed(model, data)
    return own.zeros(data)


def _read(
    model: Component,
    X: Any,
    y: Any,
    weights: Any,
    extras: dict[str, Any],
    n_classes: int | None,
    strict: bool = False,
) -> tuple[Component, Data]:
    require_aligned({"X": X, "y": y, "weights": weights, **extras})
    for name in extras.keys() - {"offset"}:
        if not model.traits.takes(name):
            raise TypeError(f"{model!r} has no use for {name}=")
    extras = routed(model, extras)
    if OFFSET in extras:
        extras[OFFSET] = as_numbers("offset", extras[OFFSET])
    categorical = model.traits.categorical
    columns = Columns() if categorical is None else find_columns(X, categorical, None)
    X, classes = read_features(X, columns)[0], np.arange(n_classes or 2)
    if not model.target.has_classes:
        y = None if model.target.kind == "none" else as_numbers("y", y)
    elif (
        model.traits.takes_soft_labels
        and (
            soft := as_soft_labels(
                y, n_classes, None if weights is None else as_numbers("weights", weights) > 0
            )
        )
        is not None
    ):
        classes, y, extras[SOFT_LABELS] = (
            np.arange(soft.shape[1]),
            soft.argmax(1).astype("int32"),
            soft,
        )
    elif not is_traced(y := as_labels(y, is_resident(X))):
        classes, y = find_classes(y, None, n_classes)
        if strict:
            require_stable(classes)
    y = None if y is None else require_rows("y", y, len(X))
    data = Data(X, y, None if weights is None else as_numbers("weights", weights), extras)
    classes = classes if len(classes) > 1 else np.arange(2)
    return model.bind(Outline.of(data, float_dtype(X), classes, columns)), data


def _typed(model: Component, data: Data, dtype: np.dtype) -> Data:
    data = typed_data(data, dtype, not model.target.has_classes)
    return jax.tree.map(jnp.asarray, indexed(data, model.target))
