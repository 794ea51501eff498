"""Labels and predictions as class indices, whichever of them are traced."""

import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlin._jax.float64 import computed_in
from jaxlin._jax.module import as_count
from jaxlin._jax.tracing import is_traced, namespace
from jaxlin.metrics._rows import Given, Rows, as_real, whole_rows
from jaxlin.reading.arrays import as_array, as_numbers
from jaxlin.reading.labels import Labels, filled_up, fit_32_bits

INVALID = int(np.iinfo(np.int32).min)
"""What an invalid fit predicts in place of an integer label."""


class Classified(NamedTuple):
    rows: Rows
    """`y` holds class indices or, for several labels a row, a boolean matrix."""
    classes: list[Any]

    @property
    def is_multilabel(self) -> bool:
        return self.rows.y.ndim == 2


def _integers(name: str, labels: Any) -> Any:
    labels = jnp.asarray(as_numbers(name, labels))
    if not jnp.issubdtype(labels.dtype, jnp.floating):
        return labels.astype(jnp.int32)
    whole = (labels == jnp.round(labels)) & (abs(labels) < 2.0**31)
    return jnp.where(whole, labels.astype(jnp.int32), INVALID)


def _are_traceable(classes: list[Any]) -> bool:
    """Whether 32 bits hold the labels. Otherwise a metric works on their indices."""
    return all(isinstance(label, numbers.Real) for label in classes) and fit_32_bits(classes)


def _from_wide_labels(output: Any, classes: list[Any]) -> Any:
    """Traced labels that need 64 bits, as class indices."""
    if _are_traceable(classes) or not isinstance(classes[0], numbers.Real):
        return output

    def index() -> Any:
        match = output[:, None] == np.array(classes, output.dtype)[None]
        return jnp.where(match.any(1), match.argmax(1), -1).astype(jnp.int32)

    return computed_in(np.dtype(np.float64), index) if output.dtype.itemsize == 8 else output


def _holds(labels: Any, value: int, weights: Any) -> Any:
    found = labels == value
    return (found if weights is None else found & (weights > 0)).any()


def _are_signs(y: Any, predicted: Any, weights: Any) -> Any:
    """Whether -1 is a label. It is also all that an invalid fit predicts, which wins a doubt."""
    shown = _holds(y, -1, weights) | (predicted is not None and _holds(predicted, 1, weights))
    return shown & ~_holds(y, 0, weights)


def _traced_index(labels: Any, classes: list[Any], signs: Any) -> Any:
    size = len(classes)
    if not _are_traceable(classes):
        signs = False
    elif classes != [*range(size)]:
        match = labels[:, None] == np.array(classes, np.int32)[None]
        return jnp.where(match.any(1), match.argmax(1), -1).astype(jnp.int32)
    if size == 2:
        labels = jnp.where(signs & (labels <= 0), -1 - labels, labels)
    return jnp.where((labels >= 0) & (labels < size), labels, -1)


def _read_classes(classes: Any, n_classes: int | None) -> list[Any] | None:
    # The classes of a fit to traced labels are traced too, and follow the rule for those labels.
    if classes is None or is_traced(classes):
        return None
    array = np.asarray(as_array("classes", classes))
    if array.ndim != 1 or len(set(array.tolist())) != len(array) or not len(array):
        raise ValueError(f"classes must list distinct labels, got {classes!r}")
    if n_classes not in (None, len(array)):
        raise ValueError(f"classes has {len(array)} labels, but there are {n_classes} classes")
    return array.tolist()


def _settled(found: list[Any], size: int | None) -> list[Any]:
    if len(found) == size or (size is None and len(found) > 1):
        return found
    if (every := filled_up(found, size or 2)) or size is None:
        return every or found
    advice = "name them all with classes=" if len(found) < size else "give a score for each class"
    raise ValueError(
        f"there are {len(found)} labels, {found[:10]}, where {size} classes are expected: {advice}"
    )


def _unmarked(predicted: list[Any], truth: list[Any]) -> list[Any]:
    """Without the marks of an invalid fit, given the labels known to be true ones."""
    if len({isinstance(label, str | bytes) for label in predicted[:1] + truth[:1]}) > 1:
        raise TypeError(
            f"the labels are like {truth[0]!r} but the predictions like {predicted[0]!r}: "
            "give both as text or both as numbers (class indices: fit.classes[index])"
        )
    indices = truth != [1] and all(isinstance(v, numbers.Real) and not v < 0 for v in truth)
    return [value for value in predicted if value != INVALID and not (indices and value == -1)]


def _concrete(
    given: Given, known: list[Any] | None, size: int | None, predicted: Any = None
) -> tuple[list[Any], Any, Any]:
    """The classes, and the indices of the true labels and of any predicted ones."""
    # Traced weights may leave out the rows that are at fault.
    lenient = ["missing", "continuous"] * is_traced(given.weights)
    used = None if given.weights is None or lenient else given.weights > 0
    truth, output = Labels.read("y_true", given.y, used, lenient), None
    seen = truth.seen.tolist()
    if predicted is not None:
        output = Labels.read("prediction", predicted, used, ["missing", *lenient])
        seen += _unmarked(output.seen.tolist(), known or seen)
    classes = known or _settled(sorted(set(seen)), size)
    if not lenient and (strays := set(seen) - set(classes)):
        raise ValueError(f"the label {min(strays)!r} is not among the classes {classes}")
    return classes, truth.indices(classes), output and output.indices(classes)


def _is_binary(matrix: Any) -> Any:
    return whole_rows((matrix == 0) | (matrix == 1))


def _multilabel(given: Given, output: Any, usable: Any) -> Classified:
    given.require_same_shape()
    y = as_numbers("y_true", given.y)
    binary = _is_binary(y)
    if not is_traced(y) and (bad := ~binary & given.checked()).any():
        raise ValueError(f"a matrix y_true must hold only 0 and 1, unlike row {bad.argmax()}")
    rows = Given(y == 1, output, given.weights).rows(binary & usable)
    return Classified(rows, [*range(y.shape[1])])


def _size(n_classes: int | None, classes: Any) -> int | None:
    size = len(classes) if n_classes is None and is_traced(classes) else n_classes
    return as_count("n_classes", size, 2, or_none=True)


def with_predictions(
    given: Given, n_classes: int | None, classes: Any, *, needs_size: bool = True
) -> Classified:
    """Without `needs_size`, labels may stay as they are, and are only good for comparing."""
    y, output, weights = given
    if y.ndim == 2:
        output = as_numbers("prediction", output)
        if not is_traced(output):
            marked = whole_rows((output == -1) | np.isnan(output) | (output == 0) | (output == 1))
            if (bad := ~marked & given.checked()).any():
                raise ValueError(f"prediction must hold only 0 and 1, unlike row {bad.argmax()}")
        return _multilabel(given, output == 1, _is_binary(output))
    given.require_same_shape()
    size = _size(n_classes, classes)
    known = _read_classes(classes, size)
    unsized = not (needs_size or known or size)
    if unsized and y.dtype.kind == output.dtype.kind == "U" and not is_traced(weights):
        # An array of text has no missing values, and comparing is much quicker than indexing.
        return Classified(given.rows(), [])
    if not is_traced((y, output)):
        found, y, output = _concrete(given, known, size, output)
        return Classified(Given(y, output, weights).rows((y >= 0) & (output >= 0)), found)
    if is_traced(y):
        found, index, y = known or [*range(size or 2)], None, _integers("y_true", y)
        output = _integers("prediction", output)
    else:
        found, index, _ = _concrete(given, known, size)
        output = _integers("prediction", _from_wide_labels(output, found))
        labels = found if _are_traceable(found) else range(len(found))
        y = np.array([*labels, INVALID], np.int32)[index]
    signs = _are_signs(y, output, weights)
    if unsized and _are_traceable(found):
        is_label = (output != -1) | signs | _holds(y, -1, weights)
        usable = (y != INVALID) & (output != INVALID) & is_label
        return Classified(Given(y, output, weights).rows(usable), found)
    y = _traced_index(y, found, signs) if index is None else index.astype(np.int32)
    output = _traced_index(output, found, signs)
    return Classified(Given(y, output, weights).rows((y >= 0) & (output >= 0)), found)


def with_scores(
    given: Given, n_classes: int | None, classes: Any, *, usable: Any = True, binary: bool = True
) -> Classified:
    """One score a row implies two classes if `binary`, and a matrix as many as its columns."""
    y, scores, weights = given._replace(output=as_real("the scores", given.output))
    usable = usable & whole_rows(~namespace(scores).isnan(scores))
    if y.ndim == 2:
        return _multilabel(given, scores, usable)
    size = _size(n_classes, classes)
    if scores.ndim == 2 or binary:
        width = scores.shape[1] if scores.ndim == 2 else 2
        if size not in (None, width):
            raise ValueError(f"scores of shape {scores.shape} are for {width} classes, not {size}")
        size = width
    known = _read_classes(classes, size)
    if is_traced(y):
        found, y = known or [*range(size or 2)], _integers("y_true", y)
        y = _traced_index(y, found, _are_signs(y, None, weights))
    else:
        found, y, _ = _concrete(given, known, size)
    return Classified(Given(y, scores, weights).rows(usable & (y >= 0)), found)
