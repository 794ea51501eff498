"""A plain function of the columns, as a step."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.functions import is_users, traceable
from jaxlin._jax.module import part, static
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.transform import Transform

_PROBE_ROWS = 16


class FunctionStep(Transform):
    function: Callable[[Array], Array] = part()
    name: str = static()
    count: int | None = static(default=None)
    """How many columns it gives, once that is known."""

    pads = weighs_rows = True

    def bind(self, outline: Outline) -> Self:
        rows = jax.ShapeDtypeStruct((_PROBE_ROWS, outline.features), np.float32)
        try:
            shape = jax.eval_shape(lambda X: self.function(X), rows).shape
        except (jax.errors.JAXTypeError, AttributeError) as error:
            raise TypeError(
                f"the step {self!r} must map an array to an array by jax.numpy. It said: {error}"
            ) from error
        if len(shape) not in (1, 2) or shape[0] != _PROBE_ROWS:
            raise ValueError(f"the step {self!r} must give a row for each row, not shape {shape}")
        return Transform.bind(self.replace(count=(*shape, 1)[1]), outline)

    def width(self, features: int) -> int:
        return features if self.count is None else self.count

    def names(self, given: list[str]) -> list[str]:
        if self.width(len(given)) == len(given):
            return [f"{self.name}({each})" for each in given]
        whole = f"{self.name}({', '.join(given) if len(given) <= 3 else '...'})"
        return [whole + f"[{j}]" * (self.count != 1) for j in range(self.width(len(given)))]

    def origins(self, given: list[str]) -> list[str]:
        is_kept = len(given) in (1, self.count)
        return given * (self.width(len(given)) // len(given)) if is_kept else self.names(given)

    def learn(self, data: Data) -> None:
        return None

    def transform(self, params: None, X: Array) -> Array:
        X = dense(X)
        return jnp.asarray(self.function(X), X.dtype).reshape(len(X), self.width(X.shape[1]))

    def faults(self, data: Data) -> dict[str, Array]:
        X = data.cleaned().take(jnp.linspace(0, len(data) - 1, _PROBE_ROWS).astype("int32")).X
        changed = X[np.arange(_PROBE_ROWS) // 2 * 2]
        before, after = (self.transform(None, each)[::2] for each in (X, changed))
        message = (
            f"the step {self!r} gives a row a result that depends on other rows: to learn from "
            "the training rows, subclass Transform"
        )
        return {message: (abs(after - before) > 1e-5 * abs(before)).any()}

    def __repr__(self) -> str:
        return self.name


def as_step(step: Any) -> Any:
    """A function as a step, and anything else as it is."""
    if isinstance(step, Component | type) or not (is_users(step) or isinstance(step, np.ufunc)):
        return step
    name = getattr(step, "__name__", "")
    return FunctionStep(traceable(step), name if name.isidentifier() else "f")
