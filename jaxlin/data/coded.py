"""A table whose categories stand for indicator columns, which are never written out."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import static
from jaxlin._jax.precision import product_precision
from jaxlin.data.sparse import Compressed


class Coded(Compressed):
    """Its entries are some dense columns, and at most one 1 a row for each categorical column."""

    numbers: Array
    """(rows, dense columns). Their scale is always 1."""
    codes: Array
    """(rows, categorical columns): the column that holds each 1, or the width if none does."""
    scale: Array
    shift: Array | None
    places: tuple[int, ...] = static()
    """Of the dense columns among all."""

    @classmethod
    def outline(cls, rows: int, width: int, numbers: int, categorical: int, dtype: Any) -> Coded:
        """With shapes in place of arrays."""
        parts: Any = ((rows, numbers), dtype), ((rows, categorical), np.int32), ((width,), dtype)
        arrays: Any = [jax.ShapeDtypeStruct(*each) for each in parts]
        return cls(arrays[0], arrays[1], arrays[2], None, tuple(range(numbers)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], self.scale.shape[0]

    @property
    def size(self) -> int:
        return self.numbers.size + self.codes.size

    @property
    def index(self) -> np.ndarray:
        """`places`, as an array."""
        return np.array(self.places, np.int32)

    def with_dense(self, of_all: Array, of_numbers: Any) -> Array:
        """An array with an entry for each column, with those of the dense columns replaced."""
        return jnp.asarray(of_all).at[self.index].set(of_numbers)

    def _dot(self, a: Array, b: Array) -> Array:
        return jnp.tensordot(a, b, 1, precision=product_precision(self.dtype))

    def _times(self, W: Array) -> Array:
        table = jnp.concatenate([W, jnp.zeros_like(W[:1])])
        picked = (table.at[own].get(mode="promise_in_bounds") for own in self.codes.T)
        return sum(picked, self._dot(self.numbers, W[self.index]))

    def _summed(self, R: Array) -> Array:
        """`indicators.T @ R`."""
        sums = jnp.zeros((self.shape[1], *R.shape[1:]), R.dtype)
        for own in self.codes.T:
            sums = sums.at[own].add(R, mode="drop")
        return sums

    def _transposed_times(self, R: Array) -> Array:
        return self.with_dense(self._summed(R), self._dot(self.numbers.T, R))

    def gram(self, weights: Array) -> Array:
        """`X.T @ diag(weights) @ X`, in time that follows the entries."""
        width, codes = self.shape[1], self.codes.T
        beside = self._transposed_times(self.numbers * weights[:, None])
        pairs = jnp.zeros((width, width), self.dtype)
        for first, second in zip(*np.triu_indices(len(codes), 1), strict=True):
            pairs = pairs.at[codes[first], codes[second]].add(weights, mode="drop")
        gram = pairs + pairs.T + jnp.diag(self._summed(weights))
        gram = self.with_dense(self.with_dense(gram, beside.T).T, beside.T)
        gram *= self.scale[:, None] * self.scale[None]
        if self.shift is None:
            return gram
        cross = jnp.outer(self.shift, self.__rmatmul__(weights) - weights.sum() * self.shift / 2)
        return gram + cross + cross.T

    def settled(self) -> Self:
        """With no shift in the dense columns."""
        if self.shift is None:
            return self
        numbers = self.numbers + self.shift[self.index][None]
        return self.replace(numbers=numbers, shift=self.with_dense(self.shift, 0))

    def about(self, centre: Array) -> Self:
        """The same matrix, with this much of each dense column moved into the shift."""
        shift = jnp.zeros_like(self.scale) if self.shift is None else self.shift
        return self.replace(
            numbers=self.numbers - centre[None], shift=jnp.asarray(shift).at[self.index].add(centre)
        )

    def __sub__(self, row: Array) -> Self:
        return super().__sub__(row).settled()

    def __mul__(self, row: Array) -> Self:
        scaled = super().__mul__(row)
        numbers = self.numbers * row[:, self.index]
        return scaled.replace(numbers=numbers, scale=self.with_dense(scaled.scale, 1))

    def rows(self, chosen: Array) -> Array:
        numbers, codes = (jnp.take(a, chosen, 0, mode="clip") for a in (self.numbers, self.codes))
        entries = jnp.zeros((len(codes), self.shape[1]), self.dtype)
        entries = entries.at[jnp.arange(len(codes))[:, None], codes].set(1, mode="drop")
        return self._finished(entries.at[:, self.index].set(numbers))

    def columns(self, chosen: Array) -> Array:
        among = self.with_dense(
            jnp.full(self.shape[1], len(self.places)), np.arange(len(self.places))
        )
        numbers = jnp.take(jnp.pad(self.numbers, ((0, 0), (0, 1))), among[chosen], 1)
        marks = (own[:, None] == chosen[None].astype(own.dtype) for own in self.codes.T)
        return self._finished(sum((each.astype(self.dtype) for each in marks), numbers), chosen)

    def mapped(self, entry: Callable[[Array], Array]) -> Self:
        if self.shift is None:
            return self.replace(
                numbers=entry(self.numbers), scale=self.with_dense(entry(self.scale), 1)
            )
        shift, level = self.shift[self.index][None], entry(self.shift)
        scale = self.with_dense(entry(self.scale + self.shift) - level, 1)
        numbers = entry(self.numbers + shift) - entry(shift)
        return self.replace(numbers=numbers, scale=scale, shift=level)

    def keeping(self, rows: Array) -> Self:
        return self.replace(numbers=jnp.where(rows[:, None], self.numbers, 0))

    def finite_rows(self) -> Array:
        return jnp.isfinite(self.numbers).all(1) & jnp.isfinite(self.scale).all()

    def extremes(self, used: Array) -> tuple[Array, Array]:
        counts, some = self._summed(used.astype("int32")), used[:, None]
        least = self.numbers.min(0, where=some, initial=jnp.inf)
        most = self.numbers.max(0, where=some, initial=-jnp.inf)
        least = self.with_dense((counts == used.sum(dtype="int32")).astype(self.dtype), least)
        ends = jnp.stack([least, self.with_dense((counts > 0).astype(self.dtype), most)])
        return self._finished(ends).min(0), self._finished(ends).max(0)

    def least_magnitudes(self) -> Array:
        least = abs(self.numbers).min(0, where=self.numbers != 0, initial=jnp.inf)
        return self.with_dense(jnp.where(self.scale == 0, jnp.inf, abs(self.scale)), least)

    def to_scipy(self) -> Any:
        """In compressed rows."""
        import scipy.sparse

        (count, width), codes = self.shape, np.asarray(self.codes)
        values = np.hstack([self.numbers, np.pad(self.scale, (0, 1))[codes]])
        places = np.hstack([np.tile(self.index, (count, 1)), codes % width])
        layout = values.ravel(), places.ravel(), np.arange(count + 1) * values.shape[1]
        return scipy.sparse.csr_array(layout, self.shape)
