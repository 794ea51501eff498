"""The columns of a dense, sparse or coded `X` on the host, for methods that pick some of them."""

import operator
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import is_sparse
from jaxlin.light.outcome import require
from jaxlin.light.rows import Rows, product

MOST_GRAM_COLUMNS, _MOST_SPARSE_GRAM_COLUMNS = 4096, 400
_BLOCK_ROWS = 32_768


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


class _Block(NamedTuple):
    part: slice
    numbers: np.ndarray
    marks: Any
    """The indicators, with one more column for the rows that have no category."""


class Categorical(Columns):
    """A `Coded` matrix, in blocks of rows: sums over its indicators are counts by category."""

    always_whole, row_bytes = True, 32

    def __init__(self, rows: Rows, blocks: list[_Block], scale: np.ndarray, index: Any) -> None:
        self.rows, self.blocks, self.scale, self.index = rows, blocks, scale, index
        self.count, self.width = rows.count, len(scale)

    @classmethod
    def of(cls, rows: Rows, X: Coded) -> Categorical:
        each = X.codes.shape[1]
        # Shared among the blocks, these stay in cache.
        ones = np.ones(_BLOCK_ROWS * each)
        starts = np.arange(_BLOCK_ROWS + 1, dtype=np.int32) * np.int32(each)

        def block(part: slice) -> _Block:
            numbers = np.array(rows.of(X.numbers, part), np.float64, order="F")
            numbers -= rows.centre
            # SciPy's constructor would copy views of the shared arrays.
            marks = scipy.sparse.csr_array((len(numbers), X.shape[1] + 1))
            marks.indices, marks.indptr = rows.of(X.codes, part).ravel(), starts[: len(numbers) + 1]
            marks.data = ones[: len(marks.indices)]
            return _Block(part, numbers, marks)

        with rows.threaded(cls.row_bytes):
            blocks = rows.mapped(block, rows.parts(_BLOCK_ROWS))
        return cls(rows, blocks, np.asarray(X.scale, np.float64), X.index)

    def take(self, chosen: np.ndarray) -> Categorical:
        return self

    def times(self, w: np.ndarray) -> np.ndarray:
        scores, table, own = np.empty(self.count), np.pad(w * self.scale, (0, 1)), w[self.index]
        self.rows.mapped(
            lambda b: np.add(b.marks @ table, product(b.numbers, own), out=scores[b.part]),
            self.blocks,
        )
        return scores

    @cached_property
    def _transposed(self) -> list[_Block]:
        def flipped(marks: Any) -> Any:
            other = scipy.sparse.csc_array(marks.shape[::-1])
            other.data, other.indices, other.indptr = marks.data, marks.indices, marks.indptr
            return other

        return [each._replace(marks=flipped(each.marks)) for each in self.blocks]

    def pulled(self, values: np.ndarray) -> np.ndarray:
        counts, own = self.rows.summed(
            lambda b: (b.marks @ values[b.part], product(values[b.part], b.numbers)),
            self._transposed,
        )
        sums = counts[:-1] * self.scale
        sums[self.index] = own
        return sums

    @cached_property
    def absolute(self) -> Categorical:
        blocks = self.rows.mapped(lambda b: b._replace(numbers=abs(b.numbers)), self.blocks)
        return Categorical(self.rows, blocks, abs(self.scale), self.index)

    def least_magnitudes(self) -> np.ndarray:
        least, own = abs(self.scale), [Dense(b.numbers).least_magnitudes() for b in self.blocks]
        least[self.index] = Dense(np.array(own)).least_magnitudes()
        return least

    def gram(self, weights: np.ndarray) -> np.ndarray:
        size = self.width + 1
        gram = np.zeros((size, size))

        def count_pairs() -> Any:
            for part, numbers, marks in self.blocks:
                codes = marks.indices.reshape(len(numbers), -1).T.astype(np.intp, order="C")
                for a, b in combinations(codes, 2):
                    np.add.at(gram.ravel(), a * size + b, weights[part])

        def with_numbers(block: _Block) -> tuple[Any, ...]:
            weighted = block.numbers * weights[block.part, None]
            sums = [block.marks @ each for each in (*weighted.T, weights[block.part])]
            return np.array(sums), product(weighted.T, block.numbers)

        def sum_numbers() -> Any:
            return [*map(sum, zip(*map(with_numbers, self._transposed), strict=True))]

        _, (sums, own) = self.rows.mapped(operator.call, [count_pairs, sum_numbers])
        gram[self.index] = sums[:-1]
        gram = gram[:-1, :-1] + gram.T[:-1, :-1]
        np.fill_diagonal(gram, sums[-1])
        gram *= self.scale
        gram *= self.scale[:, None]
        gram[np.ix_(self.index, self.index)] = own
        return gram

    @property
    def gram_cost(self) -> float:
        each = self.blocks[0].marks.nnz / len(self.blocks[0].numbers)
        return 4 + each + len(self.index) / 4 + 4 * self.width**2 / self.count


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
            return rows, Categorical.of(rows, X), centre
        numbers = np.subtract(rows.of(X.numbers), rows.centre, dtype=np.float64, order="F")
        codes = np.ascontiguousarray(rows.of(X.codes))
        return rows, Scattered(X.replace(numbers=numbers, codes=codes).to_scipy().tocsc()), centre
    Z = X.to_scipy()
    if rows.count < len(X):
        Z = Z.tocsr()[rows.of(np.arange(len(X)))].tocsc()
    return rows, Scattered(Z), centre
