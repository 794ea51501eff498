"""The outputs of a fit for new rows."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxlin._jax.devices import brought, on_accelerator
from jaxlin._jax.float64 import computed_in
from jaxlin._jax.functions import is_function
from jaxlin._jax.mesh import on_mesh, spans_hosts
from jaxlin._jax.module import Module
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident, scalars
from jaxlin._jax.tracing import is_transforming
from jaxlin.data.offsets import with_offset
from jaxlin.data.rows import finite_rows, per_row, without_missing
from jaxlin.data.sizes import first_aligned_row, padded
from jaxlin.data.sparse import is_sparse
from jaxlin.host.padding import lengthened
from jaxlin.host.snapshots import Snapshot, block_rows, in_fixed_blocks
from jaxlin.interfaces.outline import Naming
from jaxlin.interfaces.predictor import Predictor, Scorer
from jaxlin.models.linear import LinearModel
from jaxlin.models.linear_svm import LinearSVM
from jaxlin.problems.solution import Status
from jaxlin.reading.arrays import require_finite
from jaxlin.reading.columns import Columns
from jaxlin.reading.dtypes import as_floats, cast
from jaxlin.reading.labels import to_labels
from jaxlin.steps.function import FunctionStep
from jaxlin.wrappers.chain import Chain, require_finite_steps

_PIECE_ENTRIES, _LEAST_PIECE_ROWS = 2**20, 4096

Output = Callable[[Any, Array], Array]


class Rule(Module):
    """The part of a fit that predicts, which is all that a compiled program depends on."""

    model: Any
    predictor: Predictor
    status: Array
    classes: Array | None
    snapshot: Snapshot | None
    offset: Any = None
    """Of the rows that it is applied to."""

    def snapshot_for(self, row_shape: tuple[int, ...], dtype: np.dtype) -> Snapshot | None:
        """Of the user's functions that predicting calls, if it calls any."""
        batch, rows = np.shape(self.status), block_rows(row_shape)

        def outline(leaf: Any) -> Any:
            own = jnp.result_type(leaf)
            own = dtype if jnp.issubdtype(own, jnp.floating) else own
            return jax.ShapeDtypeStruct(np.shape(leaf)[len(batch) :], own)

        shapes = jax.tree.map(outline, self), jax.ShapeDtypeStruct((rows, *row_shape), dtype)
        in_scores, (functions, stages) = _call_scores.stages(*shapes)[1], _call_link.stages(*shapes)
        stages = {**in_scores, **stages}
        return Snapshot.of(functions, stages, rows, bool(in_scores), batch) if stages else None

    def _by_predictor(self, method: str, X: Array) -> Array:
        if self.snapshot is None or not self.snapshot.in_scores:
            return self._guarded(X, getattr(self.predictor, method)(X))
        function = getattr(self.snapshot.applied_to(self.predictor), method)
        return self._guarded(X, in_fixed_blocks(function, X, self.snapshot.rows))

    def harmless(self) -> Rule:
        """Without an invalid fit's NaN, which would reach the gradient of every other fit."""

        def replace(leaf: Array) -> Array:
            real = jnp.issubdtype(leaf.dtype, jnp.floating)
            return jnp.where(self.status == Status.INVALID, 1, leaf) if real else leaf

        return jax.tree.map(replace, self)

    def _guarded(self, X: Array, scores: Any) -> Array:
        if is_sparse(scores):
            return scores
        finite = finite_rows(without_missing(X, self.model.traits.missing))
        usable = finite & (self.status != Status.INVALID)
        return jnp.where(per_row(usable, scores), scores, jnp.nan)

    def scores(self, X: Array) -> Array:
        return with_offset(self._by_predictor("__call__", X), self.offset)

    def column_scores(self, X: Array) -> Array:
        return self._by_predictor("column_scores", X)

    def transformed(self, X: Array) -> Array:
        return self._by_predictor("transform", X)

    def linked(self, X: Array) -> Array:
        scores = self.predictor.unmoved(self.scores(X))
        if self.snapshot is None:
            return self.model.link(scores)
        link = self.snapshot.applied_to(self.model).link
        return in_fixed_blocks(link, scores, self.snapshot.rows)

    def decided(self, X: Array) -> Array:
        index = self.model.target.decide(self.scores(X))
        return index if self.classes is None else to_labels(index, self.classes)


_LIGHT_OUTPUTS = Rule.scores, Rule.linked, Rule.decided


@program
def _call_scores(rule: Rule, X: Array) -> None:
    for method in ("__call__", "column_scores", "transform"):
        # What a model lacks, or fails at, raises when it is asked for, and does not cost the fit.
        with contextlib.suppress(Exception):
            getattr(rule.predictor, method)(X)


@program
def _call_link(rule: Rule, X: Array) -> None:
    with contextlib.suppress(Exception):
        rule.model.link(rule.predictor(X))


class FlatRule(NamedTuple):
    structure: PyTreeDef
    leaves: list[Any]
    batch_axes: int
    scores: int
    """For each row."""

    @classmethod
    def of(cls, rule: Rule) -> FlatRule:
        leaves, structure = jax.tree.flatten(rule, is_function)
        if not is_transforming():
            with jax.set_mesh(None):
                leaves = brought(jax.device_put(leaves))
        scores = np.size(rule.status) * rule.model.target.size
        return cls(structure, leaves, np.ndim(rule.status), scores)

    def run(self, output: Output, X: Any, offset: Any, traced: bool = False) -> tuple[Array, Array]:
        static = {"structure": self.structure, "output": output, "traced": traced}
        return _compiled(self.leaves, X, offset, **static)


@program
def _compiled(
    leaves: list[Any], X: Any, offset: Any, *, structure: Any, output: Output, traced: bool
) -> tuple[Array, Array]:
    def one(rule: Rule) -> Array:
        if rule.status.ndim:
            return jax.vmap(one)(rule)
        return output((rule.harmless() if traced else rule).replace(offset=offset), X)

    rule = jax.tree.unflatten(structure, leaves)
    finite = finite_rows(without_missing(X, rule.model.traits.missing)).all()
    if output is not Rule.transformed and not (traced or rule.status.ndim):
        # A link or a decision would hide it if a row is outside the domain of such a step.
        steps = (getattr(part, "step", part) for part in rule.model.parts[:-1])
        if any(isinstance(step, FunctionStep) for step in steps):
            finite &= jnp.isfinite(rule.scores(X)).all()
    return one(rule), finite


def explain_rows(rule: Rule, X: Any, columns: Columns, dtype: np.dtype) -> None:
    """Raises for a cell that is not finite, in `X` or after one of a pipeline's steps."""
    require_finite("X", without_missing(X, rule.model.traits.missing), columns=columns.names)
    if isinstance(chain := rule.predictor, Chain) and not is_transforming():
        parts, naming = rule.model.parts, Naming.of(columns, X.shape[1])
        if np.array_equal(rule.status != Status.INVALID, True):
            computed_in(
                dtype,
                lambda: require_finite_steps(
                    parts, cast(chain, dtype), naming, as_floats(X, dtype)
                ),
            )


def _in_pieces(
    rule: FlatRule, output: Output, X: np.ndarray, offset: Any, dtype: np.dtype
) -> tuple[Any, bool]:
    """Pieces of a few sizes share compiled programs, and the copy of one stays in cache."""
    width = max(X.size // len(X), rule.scores)
    count = -(-len(X) // max(_PIECE_ENTRIES // width, _LEAST_PIECE_ROWS))
    size, batch = -(-len(X) // count), (slice(None),) * rule.batch_axes
    rows = padded(size) if size > 256 else max(1 << (size - 1).bit_length(), 16)

    # From the first row that is aligned, if there is one, XLA can read the pieces in place.
    skew = first_aligned_row(X) if count > 2 and X.dtype == dtype else 0
    firsts = [0] * bool(skew) + [*range(skew, len(X), rows)]

    def started(first: int) -> tuple[Array, Array]:
        piece = X[first : first + rows]
        as_it_is = len(piece) == rows and X.dtype == dtype and X.flags.c_contiguous
        piece = piece if as_it_is and (first or not skew) else lengthened(piece, rows, dtype)
        own = None if offset is None else lengthened(offset[first : first + rows], rows, dtype)
        return rule.run(output, piece, own)

    whole, finite, ahead = None, True, started(0)
    for first, following in zip(firsts, [*firsts[1:], None], strict=True):
        # The next piece is made ready while this one is computed.
        (values, checked), ahead = ahead, ahead if following is None else started(following)
        piece, finite = np.asarray(values), finite and bool(np.asarray(checked))
        if whole is None:
            shape = piece.shape[: len(batch)], piece.shape[len(batch) + 1 :]
            whole = np.empty((*shape[0], len(X), *shape[1]), piece.dtype)
        whole[*batch, first : first + rows] = piece[*batch, : len(X) - first]
    return whole, finite


def lightly_applied(rule: Rule, output: Output, X: Any, offset: Any) -> Any:
    """A plain linear model's output by BLAS, or `None` if it needs the program."""
    model, predictor = rule.model, rule.predictor
    is_plain = type(predictor) is Scorer and type(model) in (LinearModel, LinearSVM)
    if not is_plain or rule.snapshot or rule.classes is not None or type(X) is not np.ndarray:
        return None
    w = vars(predictor)["params"].w
    is_one = type(w) is np.ndarray and not np.ndim(rule.status) and X.dtype == w.dtype
    if not is_one or output not in _LIGHT_OUTPUTS or is_transforming() or on_accelerator():
        return None
    X = np.ascontiguousarray(X)  # BLAS rounds differently in another layout, such as a frame's.
    with np.errstate(all="ignore"):
        scores: Any = predictor(X)
        # A bad cell shows in its row's scores, unless BLAS skips it for a weight of 0.
        sums = 0 if w.all() else X @ np.ones(len(w), w.dtype)
        if not (np.isfinite(scores).all() and np.isfinite(sums).all()):
            return None
        scores = with_offset(scores, None if offset is None else np.asarray(offset))
        if output is Rule.scores:
            return scores
        return model.link(scores) if output is Rule.linked else model.target.decide(scores)


def applied(
    rule: FlatRule, output: Output, X: Any, offset: Any, dtype: np.dtype
) -> tuple[Any, Any]:
    """The output for each row, and whether all rows are finite."""
    traced = is_transforming()
    if not traced and isinstance(X, np.ndarray) and X.size:
        return _in_pieces(rule, output, X, offset, dtype)
    offset = as_floats(offset, dtype)
    result, finite = on_mesh(lambda X: rule.run(output, as_floats(X, dtype), offset, traced), X)
    if is_resident(X):
        return result, scalars(finite)
    stays = traced or spans_hosts(result) or is_sparse(result)
    return result if stays else np.array(result), finite
