"""A user's own model: any `loss(params, X, y)`, with or without `init` and `decision_function`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.functions import Bound, Function, interface, is_users, taken
from jaxlin._jax.module import part
from jaxlin._jax.networks import Joined, Rest, split_networks
from jaxlin._jax.tracing import PyTree
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Component, Traits
from jaxlin.interfaces.model import Model
from jaxlin.interfaces.transform import Sampler
from jaxlin.problems.function import FunctionProblem
from jaxlin.problems.solution import Options


class Bare(Model):
    function: Callable[..., Array] = part()
    rests: tuple[Rest, ...] = dataclasses.field(default=(), kw_only=True, repr=False)
    """What is not trained of each module among the parameters."""

    is_opaque = True

    def taking(self, init: PyTree) -> tuple[Self, PyTree]:
        params, rests = split_networks(init)
        return self.replace(rests=rests), params

    def shown(self, params: PyTree) -> PyTree:
        return Joined(params, self.rests).unpacked() if self.rests else params

    def _packed(self, params: PyTree, key: Any = None) -> PyTree:
        if not self.rests:
            return params
        return Joined(
            params, self.rests, None if key is None else jax.random.bits(key, dtype="uint32")
        )

    def _method(self, name: str, lack: str) -> Callable[..., Any]:
        if name not in interface(self.function).methods:
            raise TypeError(f"{self!r} has no {name} method: {lack}")
        function: Any = self.function
        is_staged = isinstance(function, Function | Bound)
        return function.method(name) if is_staged else getattr(function, name)

    @property
    def traits(self) -> Traits:
        return Traits(takes=lambda extra: interface(self.function).takes(extra))

    def problem(self, data: Data, start: PyTree, options: Options) -> Any:
        if data.idle is not None and options.for_derivatives:
            bearable = jnp.isfinite(lax.stop_gradient(self.objective(start, data)))
            data = data.replace(idle=data.idle & bearable).cleaned()
        elif data.idle is not None:
            # Nothing is known of the function, so far steps could overflow on an idle row.
            data = data.replace(idle=None).cleaned()
        return _Problem(self, data, start)

    def zeros(self, data: Data) -> PyTree:
        init = self._method("init", "pass its starting parameters to fit as init=")
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, data.X.dtype), init(data.X, data.y))

    def evaluated(self, params: PyTree, data: Data, key: Any = None) -> tuple[Array, PyTree]:
        """The function's value, and what it gives beside that. `key` is for a step of training."""
        keywords, own = taken(self.function, data.extras), interface(self.function)
        keywords |= {} if data.weights is None else {"weights": data.weights}
        if "key" in own.parameters and "key" not in keywords:
            is_needed = key is None and "key" not in own.optional
            keywords["key"] = jax.random.key(0) if is_needed else key
        found = self.function(self._packed(params, key), data.X, data.y, **keywords)
        value, aux = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
        if jnp.shape(value) != ():
            raise ValueError(f"a model must return one number, got shape {jnp.shape(value)}")
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, data.X.dtype), (value, aux))

    def objective(self, params: PyTree, data: Data) -> Array:
        return self.evaluated(params, data)[0]

    def validation_loss(self, data: Data, params: PyTree) -> Array:
        return self.evaluated(params, data)[0]

    def decision_function(self, params: PyTree, X: Array) -> Array:
        method = self._method("decision_function", "compute predictions from fit.params")
        return method(self._packed(params), dense(X))

    def _held_out_loss(self, predictor: Any, data: Data, mass: Array) -> Array:
        if self.target.has_classes:
            return super()._held_out_loss(predictor, data, mass)
        return self.validation_loss(data.replace(weights=mass), predictor.params) * mass.sum()

    def __repr__(self) -> str:
        return repr(self.function)


class _Problem(FunctionProblem):
    def __init__(self, model: Bare, data: Data, start: PyTree) -> None:
        super().__init__(lambda *own: model.evaluated(*own)[0], data, start)
        self.model = model
        self.is_random = "key" in interface(model.function).parameters or bool(model.rests)

    def details(self, params: PyTree, witness: None) -> PyTree:
        return self.model.evaluated(params, self.data)[1]


def as_model(model: Any, default_target: str = "real") -> Any:
    """A component as it is, and a function as a model."""
    if isinstance(model, Sampler):
        raise TypeError(f"{model!r} has nothing to fit: put it in a pipeline, or call resample")
    if isinstance(model, Component):
        return model
    if not is_users(model):
        raise TypeError(
            f"model must be a model, such as logistic(), or a loss(params, X, y); got {model!r}"
        )
    target = Target.of(getattr(model, "target", default_target), getattr(model, "n_classes", None))
    return Bare(model, target=target)


def as_given(model: Component) -> Any:
    """The inverse of `as_model`."""
    if type(model) is not Bare:
        return model
    function = model.function
    return function.function if isinstance(function, Function | Bound) else function
