"""A metric's arguments, as arrays that one formula can take in NumPy and in JAX."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.data.classes import class_totals
from jaxlin.data.dataset import is_plausible
from jaxlin.data.rows import per_row
from jaxlin.reading.arrays import (
    as_array,
    as_numbers,
    require_aligned,
    require_rows,
)
from jaxlin.reading.dtypes import as_floats
from jaxlin.reading.weights import read_weights


def ratio(top: Any, bottom: Any, otherwise: float = 0.0) -> Any:
    """`top / bottom`, or `otherwise` where `bottom` is 0, with a finite gradient there."""
    xp = namespace(top, bottom)
    if xp is np and np.all(bottom):
        return top / bottom
    return xp.where(bottom == 0, otherwise, top / xp.where(bottom == 0, 1, bottom))


def whole_rows(condition: Any) -> Any:
    return condition if condition.ndim == 1 else condition.all(1)


def as_rows(name: str, value: Any) -> Any:
    """A vector or a matrix. A single column is a vector, so that it cannot broadcast."""
    array = as_array(name, value)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must be a vector or a matrix with rows, got shape {array.shape}")
    array = array if is_traced(array) else np.asarray(array)
    return array[:, 0] if array.shape[1:] == (1,) else array


class Rows(NamedTuple):
    """Rows in which nothing of weight 0 is left to do harm."""

    xp: Any
    dtype: Any
    y: Any
    output: Any
    weights: Any
    mass: Any
    """The sum of the weights."""
    valid: Any
    used: np.ndarray | None = None
    """Which of the given rows these are, if some were left out."""

    def places(self) -> np.ndarray:
        """Of these rows among those given."""
        return np.arange(len(self.y)) if self.used is None else np.flatnonzero(self.used)

    def floats(self, values: Any) -> Any:
        return as_floats(values, self.dtype)

    def total(self, values: Any) -> Any:
        """The weighted sum over rows."""
        if self.weights is None:
            return values.sum(0, dtype=self.dtype)
        if self.xp is np:
            # Not `@`: waking the threads of BLAS can cost far more than the sum.
            return np.einsum("n,n...->...", self.weights, values)
        return (per_row(self.weights, values) * self.floats(values)).sum(0)

    def mean(self, values: Any) -> Any:
        return self.total(values) / self.mass

    def mean_square(self, values: Any) -> Any:
        """`mean(values**2)`, in as few passes as can be. It may overwrite `values`."""
        if self.xp is np and self.weights is None:
            return np.einsum("n...,n...->...", values, values) / self.mass
        values *= values
        return self.mean(values)

    def class_totals(self, index: Any, size: int) -> Any:
        """The weight of the rows with each index below `size`."""
        return class_totals(index, self.weights, size, self.dtype)

    def result(self, value: Any) -> Any:
        if self.xp is jnp:
            return jnp.where(self.valid, value, np.nan)
        return (np.asarray(value) if self.valid else np.full_like(value, np.nan))[()]


def _mass(rows: Any, weights: Any) -> Any:
    return len(rows) if weights is None else weights.sum()


class Given(NamedTuple):
    """The arguments with their shapes checked, and every row still in its place."""

    y: Any
    output: Any
    weights: Any

    @classmethod
    def read(cls, y_true: Any, output: Any, weights: Any, name: str = "prediction") -> Given:
        require_aligned({"y_true": y_true, name: output, "weights": weights})
        y, output = as_rows("y_true", y_true), as_rows(name, output)
        require_rows(name, output, len(y), "y_true")
        weights = read_weights(weights, len(y), "y_true").values
        return cls(y, output, None if weights is None else as_real("weights", weights))

    def require_same_shape(self) -> None:
        if self.y.shape != self.output.shape:
            raise ValueError(
                f"y_true has shape {self.y.shape}, so the prediction must too; "
                f"got {self.output.shape}"
            )

    def checked(self) -> np.ndarray:
        """The rows in which a bad value raises: none if traced weights may leave them out."""
        if self.weights is None or is_traced(self.weights):
            return np.full(len(self.y), self.weights is None)
        return self.weights > 0

    def rows(self, usable: Any = None) -> Rows:
        """The rows, which are valid if all that have weight are `usable`."""
        return self._masked(usable) if is_traced((self, usable)) else self._selected(usable)

    def _selected(self, usable: Any) -> Rows:
        y, output, weights = self
        used = None if weights is None or weights.min() > 0 else weights > 0
        valid = usable is None or (usable if used is None else usable[used]).all()
        if not valid:
            y, output = np.zeros_like(y), np.zeros_like(output)
        if used is not None:
            y, output, weights = y[used], output[used], weights[used]
        return Rows(np, np.dtype(np.float64), y, output, weights, _mass(y, weights), valid, used)

    def _masked(self, usable: Any) -> Rows:
        reals = [a.dtype for a in self if is_traced(a) and jnp.issubdtype(a.dtype, jnp.floating)]
        wide = np.float64 in (reals or [jnp.result_type(float)])
        dtype = np.dtype(np.float64 if wide else np.float32)
        keep = jnp.ones(len(self.y), bool) if usable is None else jnp.asarray(usable)
        valid, weights = keep.all(), None
        if self.weights is not None:
            weights = jnp.asarray(as_floats(self.weights, dtype))
            idle = keep & (weights == 0)
            keep &= (weights > 0) & (weights < np.inf)
            valid = (keep | (weights == 0)).all() & keep.any()
            # A row of weight 0 that could be real stays, for the derivative in its weight.
            for array in (self.y, self.output):
                idle &= is_plausible(jnp.asarray(as_floats(array, dtype)), keep)
            keep |= idle
            # Weights of 1 keep an invalid result's gradient at 0, where 0 / 0 would make it NaN.
            weights = jnp.where(valid, jnp.where(keep, weights, 0), 1)

        def cleaned(array: Any) -> Any:
            real = jnp.issubdtype(array.dtype, jnp.floating)
            array = jnp.asarray(as_floats(array, dtype) if real else array)
            return jnp.where(per_row(keep, array), array, jnp.zeros((), array.dtype))

        return Rows(
            jnp, dtype, cleaned(self.y), cleaned(self.output), weights, _mass(keep, weights), valid
        )


def as_real(name: str, array: Any) -> Any:
    """Numbers, in float64 unless they are traced."""
    array = as_numbers(name, array)
    return array if is_traced(array) else as_floats(array, np.dtype(np.float64))
