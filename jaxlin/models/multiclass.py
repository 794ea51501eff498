"""Multiclass and multilabel models from any binary one."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin import codes
from jaxlin._base.blocks import map_blocks
from jaxlin._base.data import Data
from jaxlin._base.labels import class_sizes
from jaxlin._base.mesh import spans_hosts
from jaxlin._base.padding import padded
from jaxlin._base.programs import program
from jaxlin._base.pytree import PyTree, as_part, is_traced, static
from jaxlin._base.resident import measured
from jaxlin._base.room import Need
from jaxlin._base.target import Target
from jaxlin.models import decoding as decodings
from jaxlin.models.machines import Machines, binary, one_score
from jaxlin.models.predictor import Predictor
from jaxlin.solvers.base import Options, Solution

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

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        code = self._code if self.make_code is None else _code_for(self.make_code, len(classes))
        if len(code.matrix) != len(classes):
            raise ValueError(f"the code has {len(code.matrix)} rows, for {len(classes)} classes")
        if self.decoding == "loss" and any(map(self.inner.takes, data.extras)):
            raise ValueError("new rows have no extras to decode by loss: pass decoding='hamming'")
        rows = None
        if not code.is_dense and not is_traced(data.y) and not spans_hosts(data.y):
            sizes = measured(class_sizes, data.y, None, count=len(classes))
            rows = padded(int((sizes @ (code.matrix != 0)).max()))
        return super().bind(classes, data).replace(code=code, rows=rows)

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        if self.make_code is None:
            machines, slots = self.shape(data)
        elif self.make_code is codes.one_vs_one:
            machines, slots = classes * (classes - 1) // 2, classes - 1
        else:
            is_random = self.make_code in (codes.dense_random, codes.sparse_random)
            machines = slots = 15 * classes.bit_length() if is_random else classes
        by_row = any(jax.tree.leaves((self.inner.row_leaves(), self.inner.row_details())))
        numbers = 4 * machines * data.X.shape[1] + 8 * by_row * slots * len(data)
        yield Need(
            f"{self.name} on {classes:,} classes, with {machines:,} machines,",
            16 * classes * max(classes, machines) + numbers * data.X.dtype.itemsize,
            "merge the rare classes, or use fewer machines, as ecoc or one_vs_rest do",
        )

    def count_classes(self, params: PyTree) -> int | None:
        return None if self.code is None else len(self.code.matrix)

    def shape(self, data: Data) -> tuple[int, int]:
        return self._code.matrix.shape[1], self._code.machines.shape[1]

    def signs(self, y: Array, column: Array) -> Array:
        return jnp.asarray(self._code.matrix)[:, column][y]

    def slot(self, y: Array, column: Array) -> Array:
        return jnp.asarray(self._code.slots)[:, column][y]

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
            return -decodings.by_loss(scores, code, self.inner.margin_loss)
        return scores if self.decoding is None else -getattr(decodings, self.decoding)(scores, code)

    def link(self, scores: Array) -> Array:
        if self.decoding is not None or self.distance is not None:
            return super().link(scores)
        each = self.positive_probability(scores) + jnp.finfo(scores.dtype).tiny
        return each / each.sum(1, keepdims=True)

    def check(self, data: Data, options: Options) -> None:
        super().check(data, options)
        if self.distance is not None:
            scores = np.zeros((2, self.shape(data)[0]), data.X.dtype)
            jax.eval_shape(lambda scores: self.decode(scores), scores)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        columns = self.inner.predictors(solution, data, options, self._code)
        return Decoded(self, columns, present_classes(self.target, data))

    def __repr__(self) -> str:
        return f"{self.name}({self.inner!r})"


@lru_cache(maxsize=8)
def _code_for(make_code: Callable[[int], np.ndarray], n_classes: int) -> codes.Code:
    return codes.Code(make_code(n_classes))


def present_classes(target: Target, data: Data) -> Array:
    return _present(target, data.replace(X=np.empty((len(data), 0), data.X.dtype)))


@program
def _present(target: Target, data: Data) -> Array:
    return target.class_totals(target.weighted(target.indexed(data))) > 0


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
    """One machine for each class, against all the others. The highest score wins."""
    target = Target.of("class", n_classes, class_weight)
    return Multiclass(target, binary(model), "one_vs_rest", codes.one_vs_rest, None)


def one_vs_one(model: Any, *, n_classes: int | None = None, class_weight: Any = None) -> Multiclass:
    """One machine for each pair of classes, on their rows alone. Votes win; margins break ties."""
    target = Target.of("class", n_classes, class_weight)
    return Multiclass(target, binary(model), "one_vs_one", codes.one_vs_one, "hamming")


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
        code: `"exhaustive"`, `"dense"`, `"sparse"`, or a matrix of -1, 0 and +1 with a row for
            each class, such as one from `jaxlin.codes`.
        decoding: `"hamming"`, `"euclidean"`, `"loss"`, or `distance(scores, code)`, which maps
            shapes (n, M) and (K, M) to (n, K).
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
    return Multiclass(target, binary(model), "ecoc", named, decoding, distance, given)
