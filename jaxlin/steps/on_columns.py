"""A step that acts on some columns, and lets the others pass."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.sparse import dense
from jaxlin.interfaces.component import Layout, Traits
from jaxlin.interfaces.outline import Naming, Outline
from jaxlin.interfaces.predictor import Predictor
from jaxlin.interfaces.trainable import Driver
from jaxlin.interfaces.transform import FeatureMap
from jaxlin.problems.solution import Options, Solution
from jaxlin.steps.function import as_step


class OnColumns(FeatureMap):
    """Its parameters are those of `step`."""

    step: Any
    wanted: tuple[Any, ...] | None = static()
    chosen: tuple[int, ...] = static(default=())
    """The places of those columns, once it is bound."""
    anchors: tuple[int, ...] = static(default=())
    """For each column that `step` gives, the old one whose place it takes."""

    takes_coded = True

    @property
    def traits(self) -> Traits:
        return Traits(missing=self.step.traits.missing is True)

    @property
    def is_affine(self) -> bool:  # type: ignore[override]
        return self.step.is_affine

    def found_in(self, naming: Naming) -> list[int]:
        if self.wanted is None:
            return [j for j, name in enumerate(naming.origins) if name not in naming.categorical]
        return list(dict.fromkeys(j for column in self.wanted for j in naming.find(column)))

    def bind(self, outline: Outline) -> Self:
        naming = outline.named()
        if not (chosen := self.found_in(naming)):
            raise ValueError(f"{self!r} has no column to act on")
        own = naming._replace(
            names=[naming.names[j] for j in chosen], origins=[naming.origins[j] for j in chosen]
        )
        part = outline.shaped(outline.rows, len(chosen))._replace(naming=lambda: own)
        step, labels = self.step.bind(part), {f"\0{j}": j for j in chosen}
        anchors = tuple(labels.get(name, min(chosen)) for name in step.origins(list(labels)))
        return super().bind(outline).replace(step=step, chosen=tuple(chosen), anchors=anchors)

    def _order(self, features: int) -> tuple[np.ndarray, np.ndarray]:
        """The columns that pass; and the order in which to take those, followed by the new ones."""
        kept = np.setdiff1d(np.arange(features), self.chosen)
        return kept, np.argsort(np.concatenate([kept, self.anchors]), stable=True)

    def _merged_names(self, name: Callable[[list[str]], list[str]], given: list[str]) -> list[str]:
        kept, order = self._order(len(given))
        both = [given[j] for j in kept] + name([given[j] for j in self.chosen])
        return [both[j] for j in order]

    def width(self, features: int) -> int:
        return features - len(self.chosen) + len(self.anchors)

    def names(self, given: list[str]) -> list[str]:
        return self._merged_names(self.step.names, given)

    def origins(self, given: list[str]) -> list[str]:
        return self._merged_names(self.step.origins, given)

    def layout(self, X: Any, options: Options) -> Layout:
        own = Outline(X, X.dtype, np.arange(2)).shaped(X.shape[0], len(self.chosen)).X
        return min(self.step.layout(own, options), Layout.PADDED)

    def _own(self, data: Data) -> Data:
        return data.replace(X=_picked(data.X, chosen=self.chosen))

    def adapted(self, data: Data) -> Self:
        return self.replace(step=self.step.adapted(self._own(data)))

    def faults(self, data: Data) -> dict[str, Array]:
        return self.step.faults(self._own(data))

    def train(
        self, data: Data, options: Options, start: PyTree, state: PyTree, driver: Driver
    ) -> Solution:
        step, rows = self.step.arranged(self._own(data))
        return step.train(rows, options, start, state, driver)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        step, rows = self.step.arranged(self._own(data))
        return Placed(self, step.predictor(solution, rows, options))

    def transform(self, params: PyTree, X: Any) -> Any:
        return self.around(lambda own: self.step.transform(params, own), X)

    def around(self, transform: Callable[[Array], Array], X: Any) -> Any:
        """`X`, with what `transform` makes of the chosen columns in their place."""
        X = X if isinstance(X, Coded) else dense(X)
        new, (kept, order) = transform(_picked(X, chosen=self.chosen)), self._order(X.shape[1])
        if not isinstance(X, Coded):
            return jnp.concatenate([X[:, kept], new], 1)[:, order]
        moved = np.argsort(order).astype(np.int32)
        stays = ~np.isin(X.index, self.chosen)
        places = np.concatenate(
            [np.searchsorted(kept, X.index[stays]), len(kept) + np.arange(new.shape[1])]
        )
        recoded = np.full(X.shape[1] + 1, len(order), np.int32)
        recoded[kept] = moved[: len(kept)]

        def spread(values: Any, fill: int) -> Any:
            return jnp.pad(values[kept], (0, new.shape[1]), constant_values=fill)[order]

        return Coded(
            jnp.concatenate([X.numbers[:, stays], new], 1),
            jnp.asarray(recoded)[X.codes],
            spread(X.scale, 1),
            None if X.shift is None else spread(X.shift, 0),
            tuple(moved[places].tolist()),
        )

    def __repr__(self) -> str:
        return (
            repr(self.step)
            if self.wanted is None
            else f"on_columns({self.step!r}, {[*self.wanted]})"
        )


@program
def _picked(X: Any, *, chosen: tuple[int, ...]) -> Array:
    if isinstance(X, Coded):
        return X.numbers[:, np.array([X.places.index(j) for j in chosen])]
    return X[:, np.array(chosen)]


class Placed(Predictor):
    step: OnColumns
    inner: Predictor

    def transform(self, X: Array) -> Array:
        return self.step.around(self.inner.transform, X)

    def __call__(self, X: Array) -> Array:
        raise AttributeError("a step predicts nothing: use transform")


def on_columns(step: Any, columns: Any) -> OnColumns:
    """`step` on some columns. Its results take their place, and the other columns pass through.

    Args:
        step: a step such as `standardize()` or `pca(2)`, or a function from an array of those
            columns to new ones, such as `jnp.log`.
        columns: names, or positions in `X`. A column that an earlier step has expanded or renamed
            stands for all that were made from it. `None` is all that do not come from categories.

    Returns:
        A step, with the parameters of `step`.

    Raises:
        ValueError: from `fit`, if there is no such column.

    Example:
        >>> fit = jl.fit(jl.on_columns(jnp.sqrt, [1]), [[1, 4], [2, 9]])
        >>> print(fit.transformed_names, fit.transform([[3, 16]]))
        ['x0', 'sqrt(x1)'] [[3. 4.]]
    """
    step = as_step(step)
    if not isinstance(step, FeatureMap) or step.traits.categorical is not None:
        raise TypeError(
            "on_columns takes a function or one step other than one_hot, and then columns; "
            f"got {step!r}"
        )
    is_one = isinstance(columns, str | int | np.integer)
    wanted = None if columns is None else (columns,) if is_one else tuple(columns)
    wanted = wanted and tuple(
        each.item() if isinstance(each, np.generic) else each for each in wanted
    )
    if any(isinstance(each, bool) for each in wanted or ()):
        raise TypeError("columns are names or positions, not a mask")
    return OnColumns(step, wanted, target=step.target)
