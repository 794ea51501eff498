"""The extras of new rows: their offset, and their exposure or trials."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlin._jax.resident import scalars
from jaxlin._jax.tracing import is_traced
from jaxlin.interfaces.component import Component, size_extra
from jaxlin.reading.arrays import (
    as_numbers,
    count_rows,
    require_aligned,
    require_finite,
    require_rows,
)


class NewExtras(NamedTuple):
    offset: Any = None
    size: Any = None
    """The exposure or the trials."""

    @classmethod
    def read(cls, model: Component, X: Any, extras: Mapping[str, Any] | None) -> NewExtras:
        traits, extras = model.traits, {} if extras is None else extras
        if not isinstance(extras, Mapping):
            raise TypeError("extras must be a dict of arrays, each with one entry a row")
        if traits.has_offset and "offset" not in extras:
            raise ValueError(
                "the model was fitted with an offset, so its predictions need one: "
                "pass extras={'offset': ...}, with zeros for none"
            )
        if not extras:
            return cls()
        size = size_extra(model)
        for name in extras.keys() - {size, "offset" if traits.takes_offset else None}:
            raise TypeError(f"the predictions of {model!r} do not depend on extras[{name!r}]")
        require_aligned({"X": X, **extras})

        def checked(name: Any) -> Any:
            if name not in extras:
                return None
            values = require_rows(name, as_numbers(name, extras[name]), count_rows(X))
            require_finite(name, values)
            if name == size and not is_traced(values) and scalars((values < 0).any()):
                raise ValueError(f"{name} is negative in row {np.argwhere(values < 0)[0, 0]}")
            return values[:, 0] if values.shape[1:] == (1,) else values

        return cls(checked("offset"), checked(size))

    def sizes_like(self, values: Any, axis: int = 0) -> Any:
        """The sizes, shaped to broadcast against values whose rows lie along `axis`."""
        shape = (1,) * axis + (-1,) + (1,) * (values.ndim - axis - 1)
        return self.size.astype(values.dtype).reshape(shape)

    def sized(self, rates: Any, axis: int = 0) -> Any:
        return rates if self.size is None else rates * self.sizes_like(rates, axis)
