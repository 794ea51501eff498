"""Multiclass and multilabel models from any binary one."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import codes
from jaxlin._jax.module import as_part, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, array_module, is_transforming
from jaxlin.data.blocks import map_blocks
from jaxlin.data.dataset import Data
from jaxlin.data.sizes import padded
from jaxlin.data.target import Target
from jaxlin.interfaces.batchable import predictors
from jaxlin.interfaces.component import Traits
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Predictor
from jaxlin.problems.solution import Options, Solution
from jaxlin.wrappers import decoding as decodings
from jaxlin.wrappers.machines import Machines, binary, one_score

_SCORES_AT_ONCE = 2**22
_NAMED_CODES = {
    "exhaustive": codes.exhaustive,
    "dense": codes.dense_random,
    "sparse": codes.sparse_random,
}


class Multiclass(Machines):
    name: str = static()
    make_code: Callable[[int], np.ndarray] | None = static()
    decoding: str | None = static()
    distance: Callable[[Array, Array], Array] | None = None
    code: codes.Code | None = None
    """The code matrix, once the number of classes is known."""
    rows: int | None = static(default=None)

    @property
    def _code(self) -> codes.Code:
        assert self.code is not None
        return self.code

    @property
    def traits(self) -> Traits:
        return super().traits._replace(is_pairwise=self.make_code is codes.one_vs_one)

    def bind(self, outline: Outline) -> Self:
        self._require_room(outline)
        classes, rows = len(outline.classes), None
        code = self._code if self.make_code is None else _code_for(self.make_code, classes)
        if len(code.matrix) != classes:
            raise ValueError(f"the code has {len(code.matrix)} rows, for {classes} classes")
        if self.decoding == "loss" and any(map(self.inner.traits.takes, outline.extras)):
            raise ValueError("new rows have no extras to decode by loss: pass decoding='hamming'")
        if not code.is_dense and (census := outline.census()):
            rows = padded(int((census.rows @ (code.matrix != 0)).max()))
        return super().bind(outline).replace(code=code, rows=rows)

    def faults(self, data: Data) -> dict[str, Array]:
        if self.distance is not None:
            self.decode(jnp.zeros((2, self.shape(data)[0]), data.X.dtype))  # It checks the shape.
        return super().faults(data)

    def _require_room(self, outline: Outline) -> None:
        """Before the code is made, which for very many classes is itself too large."""
        classes, traits = len(outline.classes), self.inner.traits
        if self.make_code is None:
            machines, slots = self._code.matrix.shape[1], self._code.machines.shape[1]
        elif self.make_code is codes.one_vs_one:
            machines, slots = classes * (classes - 1) // 2, classes - 1
        else:
            is_random = self.make_code in (codes.dense_random, codes.sparse_random)
            machines = slots = 15 * classes.bit_length() if is_random else classes
        by_row = traits.has_support or any(jax.tree.leaves(traits.row_params))
        numbers = 4 * machines * outline.features + 8 * by_row * slots * outline.rows
        outline.require(
            f"{self.name} on {classes:,} classes, with {machines:,} machines,",
            16 * classes * max(classes, machines) / outline.dtype.itemsize + numbers,
            "merge the rare classes, or use fewer machines, as ecoc or one_vs_rest do",
        )

    def _count_classes(self, params: PyTree) -> int | None:
        return None if self.code is None else len(self.code.matrix)

    def shape(self, data: Data) -> tuple[int, int]:
        return self._code.matrix.shape[1], self._code.machines.shape[1]

    def signs(self, y: Array, column: Array) -> Array:
        return array_module(y, column).asarray(self._code.matrix)[:, column][y]

    def slot(self, y: Array, column: Array) -> Array:
        return array_module(y, column).asarray(self._code.slots)[y, column]

    def most_rows(self) -> int | None:
        return self.rows

    @property
    def sees_all_rows(self) -> bool:
        return self._code.is_dense

    def decode(self, scores: Array) -> Array:
        """Class scores, which are the negated distances from the code words."""
        code = jnp.asarray(self._code.matrix, scores.dtype)
        if self.distance is not None:
            distances = self.distance(scores, code)
            if jnp.shape(distances) != (len(scores), len(code)):
                raise ValueError(
                    "decoding(scores, code) must return a distance for each row and class, "
                    f"of shape {(len(scores), len(code))}; got {jnp.shape(distances)}"
                )
            return -distances
        if self.decoding == "loss":
            return -decodings.by_loss(scores, code, partial(decodings.margin_loss, self.inner))
        return scores if self.decoding is None else -getattr(decodings, self.decoding)(scores, code)

    def link(self, scores: Array) -> Array:
        if self.decoding is not None or self.distance is not None:
            return super().link(scores)
        each = self.positive_probability(scores) + jnp.finfo(scores.dtype).tiny
        return each / each.sum(1, keepdims=True)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        columns = predictors(self.inner, solution, data, options, self._code)
        return Decoded(self, columns, present_classes(self.target, data))

    def __repr__(self) -> str:
        return f"{self.name}({self.inner!r})"


@lru_cache(maxsize=8)
def _code_for(make_code: Callable[[int], np.ndarray], n_classes: int) -> codes.Code:
    return codes.Code(make_code(n_classes))


def present_classes(target: Target, data: Data) -> Array:
    present = _present.body if array_module(data.y) is np and not is_transforming() else _present
    return present(target, data.replace(X=np.empty((len(data), 0), data.X.dtype)))


@program
def _present(target: Target, data: Data) -> Array:
    return target.class_totals(target.weighted(data)) > 0


class Decoded(Predictor):
    model: Multiclass
    columns: Predictor
    present: Array

    def column_scores(self, X: Array) -> Array:
        return one_score(self.columns(X))

    def __call__(self, X: Array) -> Array:
        block = _SCORES_AT_ONCE // self.model._code.matrix.shape[1]
        scores = map_blocks(lambda rows: self.model.decode(self.column_scores(rows)), X, block)
        return jnp.where(self.present[None, :] | jnp.isnan(scores), scores, -jnp.inf)


def one_vs_rest(
    model: Any, *, n_classes: int | None = None, class_weight: Any = None
) -> Multiclass:
    """One machine for each class, against all the others. The highest score wins.

    Args:
        model: any binary model.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are the machines', stacked along a first axis.

    Example:
        >>> fit = jl.fit(jl.one_vs_rest(jl.logistic(l2=0.01)), np.eye(3), ["a", "b", "c"])
        >>> print(fit.predict([[0, 2, 0]]), fit.params.w.shape)
        ['b'] (3, 3)
    """
    target = Target.of("class", n_classes, class_weight)
    return Multiclass(binary(model), "one_vs_rest", codes.one_vs_rest, None, target=target)


def one_vs_one(model: Any, *, n_classes: int | None = None, class_weight: Any = None) -> Multiclass:
    """One machine for each pair of classes, on their rows alone. Votes win; margins break ties.

    Args:
        model: any binary model.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are those of the `K * (K - 1) / 2` machines.

    Example:
        >>> fit = jl.fit(jl.one_vs_one(jl.logistic(l2=0.01)), [[0], [1], [2], [3]], [*"abcd"])
        >>> print(fit.predict([[2]]), fit.column_scores([[2]]).shape)
        ['c'] (1, 6)
    """
    target = Target.of("class", n_classes, class_weight)
    return Multiclass(binary(model), "one_vs_one", codes.one_vs_one, "hamming", target=target)


def ecoc(
    model: Any,
    code: Any = "dense",
    decoding: str | Callable[[Array, Array], Array] = "loss",
    *,
    n_classes: int | None = None,
    class_weight: Any = None,
) -> Multiclass:
    """Error-correcting output codes: one machine for each column. The nearest code word wins.

    Args:
        model: any binary model.
        code: `"exhaustive"`, `"dense"`, `"sparse"`, or a matrix of -1, 0 and +1 with a row for each
            class, such as one from `jaxlin.codes`.
        decoding: `"hamming"`, `"euclidean"`, `"loss"`, or `distance(scores, code)`, which maps
            shapes (n, M) and (K, M) to (n, K).
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are the machines', stacked along a first axis.

    Example:
        >>> model = jl.ecoc(jl.logistic(l2=0.01), "exhaustive")
        >>> print(jl.fit(model, np.eye(3), ["a", "b", "c"]).predict([[0, 2, 0]]))
        ['b']
    """
    named, given, distance = None, None, None
    if not isinstance(code, str):
        given = codes.Code(codes.checked(code))
        n_classes = n_classes or len(given.matrix)
    elif (named := _NAMED_CODES.get(code)) is None:
        raise ValueError(f"code must be a matrix or one of {list(_NAMED_CODES)}; got {code!r}")
    if not isinstance(decoding, str):
        decoding, distance = "", as_part("decoding", decoding)
    elif decoding not in decodings.NAMES:
        raise ValueError(
            f"decoding must be a function or one of {decodings.NAMES}; got {decoding!r}"
        )
    target = Target.of("class", n_classes, class_weight)
    return Multiclass(binary(model), "ecoc", named, decoding, distance, given, target=target)
