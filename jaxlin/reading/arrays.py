"""Lists, frames, sparse matrices and arrays of any dtype, as numeric arrays."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._jax.mesh import spans_hosts
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident, measured
from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.data.coded import Coded
from jaxlin.data.sparse import Sparse, require_dense_room
from jaxlin.reading.sparse import sparse


def as_native(value: Any) -> Any:
    """A narwhals frame or series if `value` is one of any library, else `value`."""
    if isinstance(value, np.ndarray | jax.Array | list | tuple | Sparse):
        return value
    import narwhals

    if type(value).__module__.startswith("pyarrow") and hasattr(value, "__arrow_c_array__"):
        import pyarrow

        value = pyarrow.table(value) if hasattr(value, "schema") else pyarrow.chunked_array([value])
    value = narwhals.from_native(value, allow_series=True, pass_through=True)
    return value.collect() if isinstance(value, narwhals.LazyFrame) else value


def count_rows(value: Any) -> int:
    value = as_native(value)
    return value.shape[0] if hasattr(value, "shape") else len(value)


def require_rows(name: str, array: Any, n: int, of: str = "X") -> Any:
    if array.ndim == 0 or len(array) != n:
        raise ValueError(f"{of} has {n} rows but {name} has {len(array) if array.ndim else 'none'}")
    return array


def require_aligned(named: dict[str, Any]) -> None:
    """Refuses pandas objects that hold the same rows in different orders."""
    indexed = [(name, value.index) for name, value in named.items() if hasattr(value, "iloc")]
    for name, index in indexed[1:]:
        first, reference = indexed[0]
        if (
            (len(index), index.nlevels) == (len(reference), reference.nlevels)
            and not index.equals(reference)
            and index.isin(reference).all()
            and reference.isin(index).all()
        ):
            raise ValueError(
                f"{name} has the index of {first} in another order, and rows are paired by "
                f"position: pass {name}.loc[{first}.index] or, if the order is right, "
                f"{name}.to_numpy()"
            )


def is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def _pandas_categorical(series: Any) -> Any:
    array = getattr(series.to_native(), "array", None) if hasattr(series, "to_native") else None
    return array if hasattr(array, "codes") else None


def declared_categories(vector: Any) -> list[Any]:
    array = _pandas_categorical(vector)
    native = vector.to_native() if hasattr(vector, "to_native") else vector
    if hasattr(getattr(native, "type", None), "index_type"):
        return [value for chunk in native.chunks for value in chunk.dictionary.to_pylist()]
    return list(getattr(vector.dtype, "categories", ()) if array is None else array.categories)


def as_array(name: str, value: Any) -> Any:
    """`value` as a NumPy or JAX array, with missing values as NaN or `None`."""
    value = as_native(value)
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and is_traced(value[:1]):
        return jnp.asarray(value)
    if hasattr(value, "columns"):
        if len(value.columns) == 1:
            return as_array(name, value.get_column(value.columns[0]))[:, None]
        return as_matrix(name, value)[0]
    if hasattr(value, "is_null"):
        missing = value.is_null().to_numpy()
        if not missing.any():
            return as_array(name, value.to_numpy())
        if value.dtype.is_float():
            return as_array(name, value.to_numpy())
        if (array := _pandas_categorical(value)) is not None:
            # By their codes, because pandas makes floats of integers that stand beside a gap.
            return np.fromiter([*array.categories, np.nan], object)[array.codes]
        # The other values are read as if there were no gap, so that they are spelt the same.
        known = as_array(name, value.drop_nulls().to_numpy())
        whole = np.full(len(value), np.nan, object)
        whole[~missing] = np.fromiter(known, object) if known.dtype.kind in "mM" else known
        return whole
    if hasattr(value, "toarray"):
        require_dense_room(f"{name} as a dense array", value.shape)
        return value.toarray()
    if np.ma.is_masked(value):
        return np.where(value.mask, np.nan, value.data.astype(object))
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length") from error
    if array.dtype.kind == "T":
        return array.astype(object)
    # NumPy turns the numbers in a list into text if there is any text beside them.
    return np.array(value, object) if array.dtype.kind == "U" and array is not value else array


_FIRST_ROWS = 2**15
"""So many usually hold every value of a column."""


def factorised(vector: Any) -> tuple[np.ndarray, np.ndarray]:
    """A row for each distinct value of a column, and each row's index among those."""
    native: Any = vector.to_native() if hasattr(vector, "to_native") else None
    if (array := _pandas_categorical(vector)) is not None:
        keys = np.subtract(array.codes, array.codes.min(initial=0), dtype=np.intp)
    elif hasattr(native, "factorize"):
        keys = native.factorize()[0] + 1
    elif hasattr(native, "dictionary_encode"):
        encoded = native.combine_chunks().dictionary_encode()
        keys = encoded.indices.cast("int64").fill_null(-1).to_numpy() + 1
    elif native is not None and type(vector.dtype).__name__ in ("String", "Categorical", "Enum"):
        keys = native.to_physical().rank("dense").fill_null(0).to_numpy()
    elif (values := np.asarray(as_array("X", vector))).dtype == object:
        seen: dict[Any, int] = {}
        keys = np.fromiter((seen.setdefault(each, len(seen)) for each in values), int, len(values))
    else:
        keys = np.unique(values, return_inverse=True)[1]
    rows = np.full(keys.max(initial=0) + 1, -1)
    for some in keys[:_FIRST_ROWS], keys:
        if rows.min() < 0:
            rows[some] = np.arange(len(some))
    return rows[rows >= 0], keys if rows.min() >= 0 else (np.cumsum(rows >= 0) - 1)[keys]


def as_numbers(name: str, value: Any) -> Any:
    value = as_native(value)
    has_gaps = hasattr(value, "is_null") and value.dtype.is_integer() and value.null_count()
    array = value.to_numpy().astype(np.float64) if has_gaps else as_array(name, value)
    if array.dtype.kind in "OSU":
        for place, entry in np.ndenumerate(array):
            if isinstance(entry, str | bytes):
                raise TypeError(
                    f"{name} holds text ({str(entry)!r} in row {place[0]}), not numbers"
                    + "; start a pipeline with one_hot() to use categories" * name.endswith("X")
                )
        with contextlib.suppress(TypeError):
            return array.astype(np.float64)
        try:
            absent = np.frompyfunc(is_missing, 1, 1)(array).astype(bool)
            return np.where(absent, np.nan, array).astype(np.float64)
        except TypeError as error:
            raise TypeError(f"{name} must hold numbers: {error}") from error
    if array.dtype.kind in "cmM":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def stacked_columns(vectors: list[Any]) -> np.ndarray:
    # In column order, each vector is one contiguous copy.
    return np.stack(vectors).T


def as_matrix(name: str, value: Any, columns: tuple[Any, ...] | None = None) -> tuple[Any, Any]:
    """The numbers, and the column names if there are any. `columns` picks from a frame by name."""
    if isinstance(value, Sparse) or hasattr(value, "todense"):
        return sparse(value), None
    frame = as_native(value)
    if not hasattr(frame, "columns"):
        return as_numbers(name, frame), None
    present = set(frame.columns)
    columns = tuple(frame.columns) if columns is None else columns
    if missing := [column for column in columns if column not in present]:
        raise ValueError(f"{name} lacks the column {missing[0]!r}, which the model was fitted on")
    vectors = [as_numbers(f"column {c!r} of {name}", frame.get_column(c)) for c in columns]
    return (stacked_columns(vectors) if vectors else np.empty((len(frame), 0))), columns


@program
def all_finite(arrays: Any, used: Any = None) -> Any:
    """In the rows in use."""
    xp, unused = namespace(arrays), False if used is None else ~used
    finite = [xp.isfinite(a).all(tuple(range(1, a.ndim))) for a in jax.tree.leaves(arrays)]
    return xp.asarray([(rows | unused).all() for rows in finite]).all()


def require_finite(name: str, array: Any, used: Any = None, columns: Any = None) -> None:
    """Raises for the first NaN or infinity in a row that is in use."""
    if is_traced(array) or spans_hosts(array):
        return
    if isinstance(array, Coded):
        names = [place if columns is None else columns[place] for place in array.places]
        return require_finite(name, array.numbers, used, names)
    if isinstance(array, Sparse):
        chunks = jax.tree.map(np.asarray, array.by_row)
        bad = ~np.isfinite(chunks.values) & (
            True if used is None else np.asarray(used)[chunks.line][:, None]
        )
        for chunk, slot in np.argwhere(bad)[:1]:
            place = chunks.line[chunk], chunks.place[chunk, slot]
            raise ValueError(_not_finite(name, chunks.values[chunk, slot], place, columns))
        return
    if is_resident(array) and measured(all_finite, array, used):
        return
    array, used = np.asarray(array), None if used is None else np.asarray(used)
    if (finite := np.isfinite(array)).all():
        return
    bad = ~finite
    if used is not None:
        bad[~used] = False
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(_not_finite(name, array[place], place, columns))


def _not_finite(name: str, value: Any, place: Any, columns: Any) -> str:
    what = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
    where = f"row {place[0]}"
    if len(place) > 1:
        where += f", column {int(place[1]) if columns is None else columns[place[1]]!r}"
    return f"{name} has {what} in {where}"
