"""Evenly spaced rows of a stream, whose fit is where the later passes start."""

from typing import Any

import jax
import numpy as np

from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.host.inputs import Inputs
from jaxlin.reading.dtypes import typed_data

_MOST_ENTRIES, _MOST_SCORES = 2**21, 2**24


class Sample:
    """Of a sparse stream it keeps only the first batch."""

    def __init__(self) -> None:
        self.parts: list[Data] = []
        self.stride, self.seen, self.entries = 1, 0, 0

    def add(self, given: Inputs) -> None:
        data = given.data
        weights: Any = np.ones(len(data)) if data.weights is None else data.weights
        data = data.replace(
            y=data.y if given.classes is None else given.classes[data.y], weights=weights
        )
        if is_sparse(data.X) or any(is_sparse(part.X) for part in self.parts[:1]):
            self.parts = self.parts or [data]
            return
        used = np.flatnonzero(weights)
        chosen, self.seen = used[-self.seen % self.stride :: self.stride], self.seen + len(used)
        self.parts.append(jax.tree.map(lambda array: np.asarray(array)[chosen], data))
        self.entries += self.parts[-1].X.size
        while self.entries > _MOST_ENTRIES and len(whole := self._whole()) > 1:
            self.parts = [jax.tree.map(lambda array: array[::2].copy(), whole)]
            self.stride, self.entries = 2 * self.stride, self.parts[0].X.size

    def _whole(self) -> Data:
        return jax.tree.map(lambda *each: np.concatenate(each), *self.parts)

    def rows(self, classes: np.ndarray | None) -> Data:
        """In float64, with labels as indices into `classes`."""
        data = self._whole()
        if classes is not None:
            # Each row has a score for each class.
            if (stride := len(data) * len(classes) // _MOST_SCORES) and not is_sparse(data.X):
                data = jax.tree.map(lambda array: array[:: stride + 1], data)
            data = data.replace(y=np.searchsorted(classes, data.y).astype(np.int32))
        return typed_data(data, np.dtype(np.float64), classes is None)
