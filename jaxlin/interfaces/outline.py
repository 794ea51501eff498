"""What is known of the data before anything is traced."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.data.dataset import Data
from jaxlin.data.room import Need
from jaxlin.reading.census import Census, census
from jaxlin.reading.columns import Columns, feature_names


class Naming(NamedTuple):
    """The columns at some point of a pipeline."""

    names: list[str]
    origins: list[str]
    """The column that each was made from alone, or else its own name."""
    given: list[str]
    """The names in `X` as the user gave it."""
    categorical: frozenset[str] = frozenset()
    """Those of them that hold categories."""

    @classmethod
    def of(cls, columns: Columns, features: int) -> Naming:
        names = feature_names(columns.names, features)
        return cls(names, names, names, frozenset(names[c.position] for c in columns.categories))

    def find(self, column: Any) -> list[int]:
        """The places of the column of that name or position, or of those that were made from it."""
        name = str(column)
        is_position = isinstance(column, int | np.integer) and name not in self.given
        if is_position and -len(self.given) <= column < len(self.given):
            name = self.given[column]
        pairs = enumerate(zip(self.names, self.origins, strict=True))
        if found := [place for place, both in pairs if name in both]:
            return found
        if is_position and -len(self.names) <= column < len(self.names):
            return [int(column) % len(self.names)]
        known = list(dict.fromkeys(self.origins))
        shown = ", ".join(map(repr, known[:20])) + ", ..." * (len(known) > 20)
        raise ValueError(f"there is no column {column!r}: the columns here are {shown}")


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
    naming: Callable[[], Naming] | None = None
    """For the columns that some steps have made. They may be many, so it names them on demand."""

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

    def named(self) -> Naming:
        return self.naming() if self.naming else Naming.of(self.columns, self.features)

    def shaped(self, rows: int, features: int) -> Outline:
        """For dense rows that are made from these."""
        X = jax.ShapeDtypeStruct((rows, features), self.dtype)
        return self._replace(X=X, columns=Columns())

    def require(self, what: str, numbers: float, way_out: str) -> None:
        """Refuses a job that cannot do without more numbers than there is room for."""
        Need(what, int(numbers * self.dtype.itemsize), way_out).require(self.room)
