"""A fitted pipeline's steps, applied to rows."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from jaxlin._jax.module import static
from jaxlin._jax.programs import program
from jaxlin.data.blocks import map_blocks
from jaxlin.data.coded import Coded
from jaxlin.data.rows import without_missing
from jaxlin.data.sparse import dense, is_sparse
from jaxlin.interfaces.outline import Naming
from jaxlin.interfaces.predictor import Predictor
from jaxlin.interfaces.transform import naming_after, takes_missing
from jaxlin.reading.arrays import require_finite

_ENTRIES_AT_ONCE = 2**22


class Chain(Predictor):
    maps: tuple[Predictor | None, ...]
    """`None` for a sampler."""
    inner: Predictor
    inner_transforms: bool = static()

    def features(self, X: Any) -> Any:
        for step in self.maps:
            X = X if step is None else step.transform(X)
        return X

    def _in_blocks(self, last: Callable[[Array], Array], X: Any) -> Array:
        """A step that widens the rows never holds many of them at once."""
        widest, outline = 0, X
        for step in filter(None, self.maps):
            outline = jax.eval_shape(lambda step, X: step.transform(X), step, outline)
            widest = max(widest, 0 if is_sparse(outline) else outline.shape[1])
        if len(X) * widest <= _ENTRIES_AT_ONCE or widest <= (0 if is_sparse(X) else X.shape[1]):
            return last(self.features(X))
        return map_blocks(lambda rows: last(self.features(rows)), X, _ENTRIES_AT_ONCE // widest)

    def __call__(self, X: Array) -> Array:
        return self._in_blocks(self.inner, X)

    def unmoved(self, scores: Array) -> Array:
        return self.inner.unmoved(scores)

    def column_scores(self, X: Array) -> Array:
        return self._in_blocks(self.inner.column_scores, X)

    def transform(self, X: Array) -> Array:
        last = self.inner.transform if self.inner_transforms else lambda X: X
        result = self._in_blocks(last, X)
        return dense(result) if isinstance(result, Coded) else result


@program
def mapped(step: Predictor, X: Any) -> Any:
    return step.transform(X)


def require_finite_result(steps: Sequence[Any], given: Naming, X: Any, used: Any = None) -> None:
    """Names the first cell that is not finite in `X`, which these steps have made."""
    names = naming_after(steps, given).names
    require_finite(f"the result of {steps[-1]!r}", X, used, names)


def require_finite_steps(parts: Sequence[Any], chain: Chain, given: Naming, X: Any) -> None:
    """Applies one step after another, to find which makes a cell that the next cannot take."""
    for index, step in enumerate(chain.maps):
        if step is not None:
            X = mapped(step, X)
            known = without_missing(X, takes_missing(parts[index + 1]))
            require_finite_result(parts[: index + 1], given, known)
