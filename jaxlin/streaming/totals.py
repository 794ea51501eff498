"""What one pass over a stream keeps, in memory that does not grow with the rows."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.float64 import computed_in
from jaxlin._jax.module import Module, static
from jaxlin._jax.programs import program
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense, is_sparse
from jaxlin.host.inputs import Inputs
from jaxlin.host.moments import Moments
from jaxlin.interfaces.component import Component
from jaxlin.linalg.design import Design
from jaxlin.reading.dtypes import as_floats
from jaxlin.streaming.pieces import Spread, piece_rows, pieces

MOST_MOMENT_COLUMNS = 8192
_FLOAT64 = np.dtype(np.float64)


@program
def _ranges(data: Data) -> tuple[Spread, Array]:
    data = data.cleaned()
    X, used = data.X, data.counts > 0
    extremes = X.extremes(used) if is_sparse(X) else (X.min(0), X.max(0))
    return Spread.of(Design.of(data, True), data.counts), jnp.stack(extremes)


_dense = program(dense)


def _readable(given: Inputs, rows: int) -> Iterable[Data]:
    """A dense batch is read in place. A sparse one is padded, for the program that expands it."""
    if is_sparse(given.data.X):
        return pieces(given, rows, _FLOAT64)
    data = jax.tree.map(np.asarray, given.data)
    return [data.replace(X=as_floats(data.X, given.dtype))]


class Totals(Module):
    """On the host, in float64."""

    model: Component
    """As it was given, before any classes were known."""
    wants_ranges: bool = static()
    wants_moments: bool = static()
    rows: int = static(default=0)
    """In a piece."""
    target_shape: tuple[int, ...] | None = static(default=None)
    """Of a row of a real `y`, whose columns follow those of `X` in the moments."""
    labels: tuple[Any, ...] = static(default=())
    """The classes as they came, or only `None`."""
    weights: tuple[Any, ...] = ()
    moments: tuple[Moments | None, ...] = ()
    spread: Spread | None = None
    extremes: Any = None

    def _with_ranges(self, piece: Data) -> Self:
        spread, (least, most) = jax.tree.map(np.asarray, _ranges(piece.replace(y=None, extras={})))
        if self.spread is not None:
            spread = self.spread.merged(spread)
            least, most = np.minimum(least, self.extremes[0]), np.maximum(most, self.extremes[1])
        return self.replace(spread=spread, extremes=np.stack([least, most]))

    def _with_class(self, label: Any, piece: Data) -> Self:
        weights, moments = (
            dict(zip(self.labels, each, strict=True)) for each in (self.weights, self.moments)
        )
        weights[label], new = weights.get(label, 0) + np.sum(piece.counts, dtype=_FLOAT64), None
        if self.wants_moments:
            y = None if self.target_shape is None else piece.y
            X = np.asarray(_dense(piece.X)) if is_sparse(piece.X) else piece.X
            new = Moments.of(Data(X, y, piece.weights), _FLOAT64)
        moments[label] = new if moments.get(label) is None else moments[label].merged(new)
        return self.replace(
            labels=tuple(weights), weights=tuple(weights.values()), moments=tuple(moments.values())
        )

    def added(self, given: Inputs) -> Self:
        if given.real_y and self.wants_moments and given.data.offset is not None:
            rows = given.data.replace(y=np.asarray(given.data.y, np.float64)).less_offset()
            given = given._replace(data=rows)
        data = given.data
        given.require_finite_features()
        if self.wants_moments and data.X.shape[1] > MOST_MOMENT_COLUMNS:
            raise ValueError(
                f"one pass takes at most {MOST_MOMENT_COLUMNS} columns: use partial_fit"
            )
        shape = data.y.shape[1:] if given.real_y and data.y is not None else None
        if self.labels and shape != self.target_shape:
            raise ValueError(f"a row of y has shape {shape}, but had {self.target_shape} before")
        totals = self.replace(rows=piece_rows(data, self.rows), target_shape=shape)

        def add() -> Any:
            new = totals
            for piece in pieces(given, totals.rows, _FLOAT64) if self.wants_ranges else ():
                new = new._with_ranges(piece)
            for piece in _readable(given, totals.rows):
                if given.classes is None:
                    new = new._with_class(None, piece)
                    continue
                for index in np.unique(piece.y[piece.used]):
                    own = piece.replace(weights=piece.counts * (piece.y == index))
                    new = new._with_class(given.classes[index].item(), own)
            return new

        return computed_in(_FLOAT64, add)

    @property
    def classes(self) -> np.ndarray | None:
        return None if self.labels == (None,) else np.array(sorted(self.labels))

    def scaler_rows(self, by_extremes: bool) -> Data:
        """Two rows with the stream's extremes, or else with its means and variances."""
        assert self.spread is not None
        _, mean, variance = self.spread
        return Data(self.extremes if by_extremes else mean + np.outer([-1, 1], variance**0.5), None)

    def moment_rows(self, classes: np.ndarray | None) -> Data:
        """A few rows with the stream's weights, means and covariances, in each class."""
        each = [moments.rows() for moments in self.moments if moments]
        rows, weights = map(np.concatenate, zip(*each, strict=True))
        if classes is not None:
            index = np.searchsorted(classes, self.labels).astype(np.int32)
            return Data(rows, index.repeat(len(rows) // len(index)), weights)
        if self.target_shape is None:
            return Data(rows, None, weights)
        X, y = np.split(rows, [rows.shape[1] - np.prod(self.target_shape, dtype=int)], axis=1)
        return Data(X, y.reshape(-1, *self.target_shape), weights)
