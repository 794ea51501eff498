"""An iterable of batches, read and checked one at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxlin.host import inputs
from jaxlin.host.progress import progress_bar
from jaxlin.host.result import Fit
from jaxlin.interfaces.component import Component
from jaxlin.reading.arrays import count_rows
from jaxlin.reading.columns import Columns
from jaxlin.streaming.pieces import has_no_weight


class BatchError(ValueError):
    """A batch of a stream could not be read or is invalid.

    `index` counts from 0. After a one-pass fit, `fit` is the fit to the batches before it, from
    which `fit_stream` can go on; otherwise, or if they were too few, it is `None`.
    """

    index: int
    fit: Fit | None = None


class Source:
    def __init__(
        self, model: Component, batches: Any, earlier: Fit | None, progress: bool | None
    ) -> None:
        self.model, self.batches, self.progress = model, batches, progress
        self.columns: Columns | None = earlier and earlier._columns  # type: ignore[assignment]
        self.width: int | None = earlier and earlier._row_shape[0]  # type: ignore[assignment]
        self.classes: np.ndarray | None = None
        """Once set, labels are indices into these. Until then each batch has its own classes."""
        self.rows: int | None = None
        self.has_offset = earlier.fitted_model.traits.has_offset if earlier else None

    @property
    def can_be_read_again(self) -> bool:
        return callable(self.batches) or not isinstance(self.batches, Iterator)

    def _read(self, batch: Any) -> inputs.Inputs | None:
        parts: Any = batch if isinstance(batch, tuple | list) else (batch,)
        if not 1 <= len(parts) <= 4:
            raise TypeError(
                "a batch is X, or a tuple (X, y), (X, y, weights) or (X, y, weights, extras)"
            )
        X, (y, weights, extras) = parts[0], [*parts[1:], None, None, None][:3]
        if count_rows(X) == 0 or has_no_weight(weights):
            return None
        given = inputs.read(
            self.model, X, y, weights, extras, self.columns, self.classes, whole=False
        )
        inputs.require_width(given, self.width)
        if self.has_offset not in (None, has_offset := given.data.offset is not None):
            raise ValueError("some batches have an offset and others lack one")
        self.has_offset = has_offset
        self.columns, self.width = given.columns, given.data.X.shape[1]
        return given

    def each(self, use: Callable[[inputs.Inputs], None]) -> None:
        """One pass."""
        index = rows = 0
        with progress_bar(self.rows, "row", self.progress) as bar:
            batches = iter(self.batches() if callable(self.batches) else self.batches)
            try:
                for batch in batches:
                    if given := self._read(batch):
                        use(given)
                        rows += len(given.data)
                        bar.update(len(given.data))
                    index += 1
            except Exception as cause:
                error = BatchError(f"batch {index}: {cause}")
                error.index = index
                raise error from cause
        if self.rows not in (None, rows):
            raise ValueError(
                f"the batches had {self.rows} rows, but {rows} when they were read again"
            )
        self.rows = rows
