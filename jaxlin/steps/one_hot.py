"""Indicator columns for categories."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import static
from jaxlin._jax.tracing import array_module
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.transform import Transform
from jaxlin.light.outcome import proven, require
from jaxlin.light.rows import Rows
from jaxlin.problems.solution import Options, Solution
from jaxlin.reading.columns import Categories, Encoding, as_category_labels

_LEVELS, _ENTRIES = 16, 2**21
"""Codes beat indicator columns from so many levels a column, and so many indicators in all."""


class OneHot(Transform):
    named: tuple[tuple[Any, tuple[Any, ...] | None], ...] = static()
    drop_first: bool = static()
    strict: bool = static()
    categories: tuple[Categories, ...] = static(default=())
    is_compact: bool = static(default=False)
    """Whether it gives a `Coded` matrix."""

    pads = True

    @property
    def traits(self) -> Traits:
        missing = tuple(each.position for each in self.categories)
        return Traits(categorical=Encoding(dict(self.named), self.strict), missing=missing)

    def bind(self, outline: Outline) -> Self:
        bound = self.replace(categories=outline.columns.categories)
        indicators = len(bound.indicators(outline.features))
        is_worth = indicators >= _LEVELS * len(bound.categories)
        is_worth &= indicators * outline.rows >= _ENTRIES
        bound = bound.replace(is_compact=self.is_compact and is_worth)
        return bound if bound.is_compact else Transform.bind(bound, outline)

    def outline(self, given: Outline) -> Outline:
        after, count = super().outline(given), len(self.categories)
        X = Coded.outline(after.rows, after.features, given.features - count, count, given.dtype)
        return after._replace(X=X) if self.is_compact else after

    def _sources(self, features: int) -> np.ndarray:
        """For each new column, the old one."""
        widths = np.ones(features, int)
        for position, labels, _, has_missing in self.categories:
            widths[position] = max(len(labels) + has_missing - self.drop_first, 0)
        return np.arange(features).repeat(widths)

    def _is_indicator(self, features: int) -> np.ndarray:
        return np.isin(self._sources(features), [each.position for each in self.categories])

    def indicators(self, features: int) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self._is_indicator(features)).tolist())

    def width(self, features: int) -> int:
        return len(self._sources(features))

    def _levels(self, given: list[str]) -> list[list[str]]:
        levels = [[name] for name in given]
        for j, labels, _, has_missing in self.categories:
            levels[j] = [f"{given[j]}={label}" for label in labels]
            levels[j] += [f"{given[j]} is missing"] * has_missing
        return levels

    def names(self, given: list[str]) -> list[str]:
        levels = self._levels(given)
        for each in self.categories:
            levels[each.position] = levels[each.position][self.drop_first :]
        return [name for each in levels for name in each]

    def origins(self, given: list[str]) -> list[str]:
        return [given[source] for source in self._sources(len(given))]

    def baselines(self, given: list[str]) -> list[str]:
        """The names of the categories that `drop_first` leaves out."""
        levels = self._levels(given)
        return [levels[each.position][0] for each in self.categories if self.drop_first]

    @property
    def _way_out(self) -> str:
        most = max(self.categories, key=lambda each: len(each.labels), default=None)
        if most is None:
            return super()._way_out
        return f"column {most.position} has {len(most.labels):,} categories, so drop or group them"

    def _coded(self, X: Array, scale: Array) -> Coded:
        sources, is_indicator = self._sources(X.shape[1]), self._is_indicator(X.shape[1])
        xp = array_module(X)

        def codes(each: Categories) -> Array:
            values = X[:, each.position]
            place = each.places(values)
            if each.has_missing:
                place = xp.where(xp.isnan(values), len(each.labels), place)
            first = int(np.searchsorted(sources, each.position)) - self.drop_first
            return xp.where(place >= int(self.drop_first), first + place, len(sources))

        each = [codes(each)[:, None] for each in self.categories]
        stacked = xp.concatenate([xp.zeros((len(X), 0), "int32"), *each], 1)
        places = tuple(np.flatnonzero(~is_indicator).tolist())
        return Coded(X[:, sources[~is_indicator]], stacked, scale, None, places)

    def learn(self, data: Data) -> Array:
        """0 for a category that only rows of weight 0 hold, such as those of a validation fold."""
        xp, sources = array_module(data.X), self._sources(data.X.shape[1])
        codes = self._coded(data.X, xp.ones(len(sources), data.X.dtype)).codes
        held = xp.bincount(
            codes.ravel(), **{"minlength" if xp is np else "length": len(sources) + 1}
        )
        kept = (held[:-1] > 0) | ~self._is_indicator(data.X.shape[1])
        for column, (position, *_) in enumerate(self.categories if self.drop_first else ()):
            # If no row holds the category that was left out, the next one takes its place.
            own = kept & (sources == position)
            is_first = own & (xp.cumsum(own, dtype="int32") == 1)
            kept &= ~is_first | (codes[:, column] == len(sources)).any()
        return kept.astype(data.X.dtype)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        return self.is_compact

    def light_fit(self, data: Data, options: Options, start: None) -> Solution:
        X = Rows(data, False).of(data.X)
        require(not np.isinf(X).any())
        return proven(self.learn(data.replace(X=X)), 0.0, 0.0, 0, np.zeros((), X.dtype))

    def transform(self, params: Array, X: Array) -> Any:
        xp = array_module(params, X) if self.is_compact else jnp
        X = xp.asarray(dense(X))
        coded, sources = self._coded(X, params), self._sources(X.shape[1])
        if self.is_compact:
            return coded.replace(scale=xp.where(self._is_indicator(X.shape[1]), params, 1))
        # A comparison fuses with what follows, which writing each 1 in its place would not.
        column = np.searchsorted([each.position for each in self.categories], sources)
        codes = jnp.pad(coded.codes, ((0, 0), (0, 1)))[:, column]
        marks = (codes == np.arange(len(sources), dtype=np.int32)[None]).astype(X.dtype)
        return jnp.where(self._is_indicator(X.shape[1])[None], marks * params[None], X[:, sources])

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
