"""The columns of a dense, sparse or coded `X` on the host, for methods that pick some of them."""

from collections.abc import Callable
from functools import cached_property, reduce
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse

from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.light.outcome import require
from jaxlin.light.rows import Rows, product

MOST_GRAM_COLUMNS, _MOST_SPARSE_GRAM_COLUMNS = 4096, 400


class Columns:
    """`Z`: the rows in use, less a centre. Vectors over the rows lie along the last axis."""

    always_whole = False
    """Whether all its columns cost little more than a few do."""
    row_bytes = 0
    """If it shares its rows among threads, what each one holds."""

    def __init__(self, Z: Any) -> None:
        self.Z, (self.count, self.width) = Z, Z.shape

    def take(self, chosen: np.ndarray) -> Columns:
        """In float64."""
        raise NotImplementedError

    def times(self, w: np.ndarray) -> np.ndarray:
        return self.Z @ w

    def pulled(self, values: np.ndarray) -> np.ndarray:
        return values @ self.Z

    @cached_property
    def absolute(self) -> Columns:
        return type(self)(abs(self.Z))

    def least_magnitudes(self) -> np.ndarray:
        """Of each column's entries other than 0."""
        raise NotImplementedError

    def gram(self, weights: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    @property
    def gram_cost(self) -> float:
        """In products with a vector; infinite if the matrix is not worth forming."""
        raise NotImplementedError


class Dense(Columns):
    def take(self, chosen: np.ndarray) -> Dense:
        some = self.Z if len(chosen) == self.width else self.Z[:, chosen]
        return Dense(np.asarray(some, np.float64))

    def times(self, w: np.ndarray) -> np.ndarray:
        return product(self.Z, w)

    def pulled(self, values: np.ndarray) -> np.ndarray:
        return product(values.astype(self.Z.dtype, copy=False), self.Z)

    def least_magnitudes(self) -> np.ndarray:
        sizes = self.absolute.Z
        return sizes.min(0, where=sizes > 0, initial=sizes.max(initial=0))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        total, step = np.zeros((self.width, self.width)), max(2**18 // max(self.width, 1), 2048)
        for first in range(0, self.count, step):
            A = self.Z[first : first + step] * np.sqrt(weights[first : first + step, None])
            total += product(A.T, A)
        return total

    @property
    def gram_cost(self) -> float:
        return 3 + self.width / 20 if self.width <= MOST_GRAM_COLUMNS else np.inf


class Scattered(Columns):
    """In compressed columns."""

    def take(self, chosen: np.ndarray) -> Scattered:
        some = self.Z[:, chosen].astype(np.float64)
        some.eliminate_zeros()
        return Scattered(some)

    @cached_property
    def _transposed(self) -> Any:
        return self.Z.T

    def pulled(self, values: np.ndarray) -> np.ndarray:
        return (self._transposed @ values.T).T

    def least_magnitudes(self) -> np.ndarray:
        return self.absolute.Z.min(0, explicit=True).toarray()

    def squares(self, weights: np.ndarray) -> np.ndarray:
        """The diagonal of `gram`."""
        return self._squared @ weights

    @cached_property
    def _squared(self) -> Any:
        return self._transposed.power(2)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        weighted = self.Z.copy()
        weighted.data *= weights[weighted.indices]
        return (self._transposed @ weighted).toarray()

    @property
    def gram_cost(self) -> float:
        is_small = self.width <= _MOST_SPARSE_GRAM_COLUMNS
        return 10 + 3 * self.Z.nnz / self.count if is_small else np.inf


class Categorical(Columns):
    """A `Coded` matrix: sums over its indicators are counts by category."""

    def __init__(
        self, numbers: np.ndarray, codes: np.ndarray, scale: np.ndarray, index: Any
    ) -> None:
        self.numbers, self.codes, self.scale, self.index = Dense(numbers), codes, scale, index
        self.count, self.width = len(codes), len(scale)

    @cached_property
    def _marks(self) -> Any:
        """With one more column, for the rows that have no category."""
        starts = np.arange(self.count + 1, dtype=np.int32) * np.int32(self.codes.shape[1])
        layout = np.ones(self.codes.size), self.codes.ravel(), starts
        return scipy.sparse.csr_array(layout, (self.count, self.width + 1))

    def times(self, w: np.ndarray) -> np.ndarray:
        scores = self._marks @ np.pad(w * self.scale, (0, 1))
        scores += self.numbers.times(w[self.index])
        return scores

    def pulled(self, values: np.ndarray) -> np.ndarray:
        sums = (values @ self._marks)[..., :-1] * self.scale
        sums[..., self.index] = self.numbers.pulled(values)
        return sums

    @cached_property
    def absolute(self) -> Categorical:
        other = Categorical(abs(self.numbers.Z), self.codes, abs(self.scale), self.index)
        other._marks = self._marks
        return other

    def least_magnitudes(self) -> np.ndarray:
        least = abs(self.scale)
        least[self.index] = self.numbers.least_magnitudes()
        return least

    def gram(self, weights: np.ndarray) -> np.ndarray:
        size = self.width + 1
        gram = np.zeros((size, size))
        for a, b in combinations(np.ascontiguousarray(self.codes.T), 2):
            # It counts into the rows that the first column's categories span.
            low, high = a.min(), a.max() + 1
            counts = np.bincount((a - low) * size + b, weights, (high - low) * size)
            gram[low:high] += counts.reshape(-1, size)
        weighted = np.empty((self.count, len(self.index) + 1))
        weighted[:, -1] = weights
        np.multiply(self.numbers.Z, weights[:, None], out=weighted[:, :-1])
        sums = self._marks.T @ weighted
        gram[:, self.index] = sums[:, :-1]
        gram = (gram + gram.T + np.diag(sums[:, -1]))[:-1, :-1] * self.scale * self.scale[:, None]
        gram[np.ix_(self.index, self.index)] = product(self.numbers.Z.T, weighted)[:, :-1]
        return gram

    @property
    def gram_cost(self) -> float:
        return 4 + self.codes.shape[1] + len(self.index) / 4 + 4 * self.width**2 / self.count


class Stacked(Columns):
    """Ranges of rows, each of which a thread can take."""

    always_whole, row_bytes = True, 32

    def __init__(self, rows: Rows, blocks: list[tuple[slice, Categorical]]) -> None:
        self.rows, self.blocks = rows, blocks
        self.count, self.width = rows.count, blocks[0][1].width

    def _each(self, work: Callable[[slice, Categorical], Any]) -> list[Any]:
        return self.rows.mapped(lambda block: work(*block), self.blocks)

    def take(self, chosen: np.ndarray) -> Stacked:
        return self

    def times(self, w: np.ndarray) -> np.ndarray:
        scores = np.empty(self.count)
        self._each(lambda part, own: np.copyto(scores[part], own.times(w)))
        return scores

    def pulled(self, values: np.ndarray) -> np.ndarray:
        return reduce(np.add, self._each(lambda part, own: own.pulled(values[..., part])))

    @cached_property
    def absolute(self) -> Stacked:
        return Stacked(self.rows, self._each(lambda part, own: (part, own.absolute)))

    def least_magnitudes(self) -> np.ndarray:
        sizes = np.array(self._each(lambda _, own: own.least_magnitudes()))
        return Dense(sizes).least_magnitudes()

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return reduce(np.add, self._each(lambda part, own: own.gram(weights[part])))

    @property
    def gram_cost(self) -> float:
        return self.blocks[0][1].gram_cost


def _stacked(rows: Rows, X: Coded) -> Stacked:
    scale = X.scale.astype(np.float64)

    def block(part: slice) -> tuple[slice, Categorical]:
        numbers = np.subtract(rows.of(X.numbers, part), rows.centre, dtype=np.float64, order="F")
        codes = np.ascontiguousarray(rows.of(X.codes, part))
        return part, Categorical(numbers, codes, scale, X.index)

    with rows.threaded(Stacked.row_bytes):
        return Stacked(rows, rows.mapped(block, rows.parts(-(-rows.count // rows.threads))))


def columns_of(data: Data, intercept: bool) -> tuple[Rows, Columns, np.ndarray]:
    """The rows in use, their columns, and the centre that has been taken off those."""
    X = data.X
    if not is_sparse(X):
        rows = Rows(data, intercept)
        return rows, Dense(rows.block(slice(None), rows.centre, rows.dtype)), rows.centre
    require(intercept or X.shift is None)
    centre = np.zeros(X.shape[1]) if X.shift is None else X.shift.astype(np.float64)
    is_coded = isinstance(X, Coded)
    rows = Rows(
        data.replace(X=X.numbers if is_coded else np.zeros((len(X), 0), X.dtype)), intercept
    )
    if is_coded:
        centre[X.index] += rows.centre
        if X.shape[1] <= MOST_GRAM_COLUMNS // 2:
            return rows, _stacked(rows, X), centre
        numbers = np.subtract(rows.of(X.numbers), rows.centre, dtype=np.float64, order="F")
        codes = np.ascontiguousarray(rows.of(X.codes))
        return rows, Scattered(X.replace(numbers=numbers, codes=codes).to_scipy().tocsc()), centre
    Z = X.to_scipy()
    if rows.count < len(X):
        Z = Z.tocsr()[rows.of(np.arange(len(X)))].tocsc()
    return rows, Scattered(Z), centre
