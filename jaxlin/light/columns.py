"""The columns of a dense, sparse or coded `X` on the host, for methods that pick some of them."""

from functools import cached_property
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

    always_whole = True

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

    def take(self, chosen: np.ndarray) -> Categorical:
        return self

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
        for a, b in combinations(self.codes.T, 2):
            pairs = scipy.sparse.coo_array((weights, (a, b)), gram.shape)
            gram += pairs.toarray()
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
        numbers = np.subtract(rows.of(X.numbers), rows.centre, dtype=np.float64, order="F")
        codes, scale = np.ascontiguousarray(rows.of(X.codes)), X.scale.astype(np.float64)
        if X.shape[1] <= MOST_GRAM_COLUMNS // 2:
            return rows, Categorical(numbers, codes, scale, X.index), centre
        return rows, Scattered(X.replace(numbers=numbers, codes=codes).to_scipy().tocsc()), centre
    Z = X.to_scipy()
    if rows.count < len(X):
        Z = Z.tocsr()[rows.of(np.arange(len(X)))].tocsc()
    return rows, Scattered(Z), centre
