"""Indicator columns for categories."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import static
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.transform import Transform
from jaxlin.reading.columns import Categories, Encoding, as_category_labels


class _Output(NamedTuple):
    source: int
    value: float | None
    """What the source holds when the indicator is 1; `None` for a column that passes through."""
    suffix: str


class OneHot(Transform):
    named: tuple[tuple[Any, tuple[Any, ...] | None], ...] = static()
    drop_first: bool = static()
    strict: bool = static()
    categories: tuple[Categories, ...] = static(default=())

    pads = True

    @property
    def traits(self) -> Traits:
        missing = tuple(each.position for each in self.categories)
        return Traits(categorical=Encoding(dict(self.named), self.strict), missing=missing)

    def bind(self, outline: Outline) -> Self:
        return Transform.bind(self.replace(categories=outline.columns.categories), outline)

    def _outputs(self, features: int) -> list[_Output]:
        outputs = [[_Output(j, None, "")] for j in range(features)]
        for j, labels, coded, has_missing in self.categories:
            own = [_Output(j, k if coded else label, f"={label}") for k, label in enumerate(labels)]
            own += [_Output(j, np.nan, " is missing")] * has_missing
            outputs[j] = own[self.drop_first :]
        return [output for each in outputs for output in each]

    def indicators(self, features: int) -> tuple[int, ...]:
        return tuple(j for j, each in enumerate(self._outputs(features)) if each.value is not None)

    def width(self, features: int) -> int:
        return len(self._outputs(features))

    def names(self, given: list[str]) -> list[str]:
        return [given[each.source] + each.suffix for each in self._outputs(len(given))]

    @property
    def _way_out(self) -> str:
        most = max(self.categories, key=lambda each: len(each.labels), default=None)
        if most is None:
            return super()._way_out
        return f"column {most.position} has {len(most.labels):,} categories, so drop or group them"

    def _coded(self, X: Array) -> Array:
        outputs = self._outputs(X.shape[1])
        passes = np.array([each.value is None for each in outputs])[None]
        values = np.array([each.value or 0 for each in outputs], X.dtype)[None]
        sources = X[:, np.array([each.source for each in outputs], np.int32)]
        matches = (sources == values) | (jnp.isnan(sources) & np.isnan(values))
        if (values != values.round()).any():
            # A fraction is the same category in float32 as in float64.
            single = sources.astype(np.float32) == values.astype(np.float32)
            matches |= single & (values != values.round())
        return jnp.where(passes, sources, matches.astype(X.dtype))

    def learn(self, data: Data) -> Array:
        """0 for a category that only rows of weight 0 hold, such as those of a validation fold."""
        coded, outputs = self._coded(data.X) != 0, self._outputs(data.X.shape[1])
        kept = coded.any(0) | np.array([each.value is None for each in outputs])
        for position, *_ in self.categories if self.drop_first else ():
            # If no row holds the category that was left out, the next one takes its place.
            if (own := np.flatnonzero([each.source == position for each in outputs])).size:
                first = jnp.asarray(own)[kept[own].argmax()]
                kept = kept.at[first].set(kept[first] & ~coded[:, own].any(1).all())
        return kept.astype(data.X.dtype)

    def transform(self, params: Array, X: Array) -> Array:
        return self._coded(dense(X)) * params[None]

    def __repr__(self) -> str:
        shown = [str([*dict(self.named)])] if self.named else []
        shown += ["drop_first=True"] if self.drop_first else []
        return f"one_hot({', '.join(shown)})"


def one_hot(columns: Any = (), *, drop_first: bool = False, unknown: str | None = None) -> OneHot:
    """A 0/1 column for each category of each text or categorical column; others pass through.

    Missing values have a column of their own if training saw some, and are otherwise unknown.

    Args:
        columns: further columns to treat as categories, by name or position. A dict from each to
            its categories fixes their order, and is needed if `X` is traced.
        drop_first: leaves out each first category (in sorted or declared order), which an
            unpenalised model needs for its coefficients to be determined.
        unknown: what a value that training did not see gives: `"zeros"` in all the columns, or an
            `"error"`. That is the default with `drop_first`, where zeros are the first category.

    Returns:
        A step, which lets a pipeline take text.

    Example:
        >>> fit = jl.fit(jl.one_hot(), [["red"], ["blue"]])
        >>> print(fit.transformed_names, fit.transform([["red"]]))
        ['x0=blue', 'x0=red'] [[0. 1.]]
    """
    if unknown not in (None, "error", "zeros"):
        raise ValueError(f"unknown must be 'error' or 'zeros', got {unknown!r}")
    if not isinstance(columns, Mapping):
        columns = dict.fromkeys([columns] if isinstance(columns, str | int) else columns)
    named = tuple(
        (key, None if labels is None else tuple(as_category_labels(labels)))
        for key, labels in columns.items()
    )
    return OneHot(named, drop_first, unknown == "error" or (drop_first and unknown is None))
