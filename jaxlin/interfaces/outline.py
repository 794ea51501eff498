"""What is known of the data before anything is traced."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.data.dataset import Data
from jaxlin.data.room import Need
from jaxlin.reading.census import Census, census
from jaxlin.reading.columns import Columns


class Outline(NamedTuple):
    """The shapes, classes and columns of the data, to which `bind` fits a model's structure."""

    X: Any
    """Only its shape counts, and whether it is sparse."""
    dtype: np.dtype
    classes: np.ndarray
    columns: Columns = Columns()
    extras: tuple[str, ...] = ()
    census: Callable[[], Census | None] = lambda: None
    """Gives `None` if the labels are traced."""
    room: int | None = 2**62
    """The bytes that a job may need; `None` for the default, where there is no setting."""

    @classmethod
    def of(cls, data: Data, dtype: np.dtype, classes: np.ndarray, columns: Columns) -> Outline:
        return cls(
            data.X, dtype, classes, columns, tuple(data.extras), partial(census, data, len(classes))
        )

    @property
    def rows(self) -> int:
        return self.X.shape[0]

    @property
    def features(self) -> int:
        return self.X.shape[1]

    def shaped(self, rows: int, features: int) -> Outline:
        """For dense rows that are made from these."""
        X = jax.ShapeDtypeStruct((rows, features), self.dtype)
        return self._replace(X=X, columns=Columns())

    def require(self, what: str, numbers: float, way_out: str) -> None:
        """Refuses a job that cannot do without more numbers than there is room for."""
        Need(what, int(numbers * self.dtype.itemsize), way_out).require(self.room)
