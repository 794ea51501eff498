"""Powers and products of the columns."""

import itertools
import math
from collections import Counter

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import as_count, static
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.interfaces.transform import Transform


class Polynomial(Transform):
    degree: int = static()
    crosses_only: bool = static()

    pads = True

    def _terms(self, features: int, degree: int) -> list[tuple[int, ...]]:
        choose = (
            itertools.combinations if self.crosses_only else itertools.combinations_with_replacement
        )
        return list(choose(range(features), degree))

    def width(self, features: int) -> int:
        if self.crosses_only:
            return sum(math.comb(features, k) for k in range(1, self.degree + 1))
        return math.comb(features + self.degree, self.degree) - 1

    @property
    def _way_out(self) -> str:
        return "lower the degree, keep fewer columns, or use kernels.polynomial"

    def names(self, given: list[str]) -> list[str]:
        return [
            " * ".join(given[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())
            for degree in range(1, self.degree + 1)
            for term in self._terms(len(given), degree)
        ]

    def learn(self, data: Data) -> None:
        return None

    def transform(self, params: None, X: Array) -> Array:
        X = dense(X)
        terms = (np.array(self._terms(X.shape[1], k), np.int32) for k in range(2, self.degree + 1))
        products = [math.prod(X[:, factor] for factor in some.T) for some in terms if some.size]
        return jnp.column_stack([X, *products])

    def __repr__(self) -> str:
        return f"polynomial({self.degree}{', crosses_only=True' * self.crosses_only})"


def polynomial(degree: int = 2, *, crosses_only: bool = False) -> Polynomial:
    """Every product of 1 to `degree` columns, lowest degree first, with no constant column.

    Args:
        degree: the most columns in one product.
        crosses_only: leaves out products in which a column is multiplied by itself.

    Returns:
        A step.

    Example:
        >>> print(jl.fit(jl.polynomial(2), [[2, 3]]).transform([[2, 3]]))
        [[2. 3. 4. 6. 9.]]
    """
    return Polynomial(as_count("degree", degree), crosses_only)
