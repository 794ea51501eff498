"""`fit_stream`: the fit to all batches together, without holding them."""

import contextlib
from typing import Any

import jax
import numpy as np

from jaxlin import inputs, losses
from jaxlin._arrays import cast, typed_data
from jaxlin._data import Data
from jaxlin._fingerprint import fingerprint
from jaxlin._mesh import on_host
from jaxlin._sparse import is_sparse
from jaxlin.fitting import assembled, report
from jaxlin.models.base import Model
from jaxlin.models.lda import LDA
from jaxlin.models.linear import LinearModel
from jaxlin.models.predictor import Fitted
from jaxlin.result import Fit
from jaxlin.solvers.base import Options, Status
from jaxlin.steps.pipeline import Pipeline, mapped, view
from jaxlin.steps.scalers import MinMax, Scaler
from jaxlin.streaming.passes import minimised
from jaxlin.streaming.pieces import pieces
from jaxlin.streaming.source import BatchError, Source
from jaxlin.streaming.totals import Totals

_FLOAT64 = np.dtype(np.float64)
_SAMPLE_ENTRIES = 2**21


def _parts(model: Model) -> tuple[Model, ...]:
    return model.parts if isinstance(model, Pipeline) else (model,)


def _planned(model: Any) -> tuple[Totals, bool]:
    """What the first pass must keep, and whether more passes follow."""
    parts = _parts(model) if isinstance(model, Model) else ()
    scaled = bool(parts) and isinstance(parts[0], Scaler)
    rest = parts[scaled:]
    again = bool(rest) and not rest[-1].needs_only_moments
    smooth = (
        again
        and type(rest[-1]) is LinearModel
        and not isinstance(rest[-1].loss, losses.PiecewiseLinear)
    )
    rest = rest[: len(rest) - again]
    if not parts or again != smooth or not all(part.needs_only_moments for part in rest):
        raise TypeError(
            "fit_stream takes a linear model with a smooth loss, lda, pca, a scaler, or a pipeline "
            f"of those; got {model!r}. For a hinge loss, use partial_fit"
        )
    return Totals(scaled, bool(rest)), again


class _Stream:
    """The state of the first pass."""

    def __init__(self, model: Model, source: Source, totals: Totals, again: bool) -> None:
        self.model, self.source, self.totals, self.again = model, source, totals, again
        self.sample: list[Data] = []
        """Evenly spaced rows, whose fit is where the later passes start."""
        self.stride, self.seen = 1, 0

    def add(self, given: inputs.Inputs) -> None:
        self.totals, data = self.totals.added(given), given.data
        if not self.again or (is_sparse(data.X) and self.sample):
            return
        if is_sparse(data.X):
            self.sample = [next(pieces(given, self.totals.rows, _FLOAT64))]
            return
        y = data.y if given.classes is None else given.classes[data.y]
        rows = data.replace(
            y=y, weights=np.ones(len(data)) if data.weights is None else data.weights
        )
        chosen = np.flatnonzero(rows.weights)
        chosen, self.seen = chosen[-self.seen % self.stride :: self.stride], self.seen + len(chosen)
        self.sample.append(jax.tree.map(lambda a: np.asarray(a)[chosen], rows))
        while sum(some.X.size for some in self.sample) > _SAMPLE_ENTRIES:
            self.sample, self.stride = (
                [jax.tree.map(lambda a: a[::2].copy(), self._sampled())],
                2 * self.stride,
            )

    def _sampled(self) -> Data:
        return jax.tree.map(lambda *each: np.concatenate(each), *self.sample)

    def _by_passes(
        self, model: Any, before: list[Fitted], classes: Any, options: Options
    ) -> Fitted:
        def features(piece: Data) -> Data:
            for step in before:
                piece = piece.replace(X=mapped(step.predictor, piece.X, options.exact()))
            return piece

        def one_pass(use: Any) -> None:
            def use_batch(given: inputs.Inputs) -> None:
                for piece in pieces(given, self.totals.rows, _FLOAT64):
                    use(features(piece))

            self.source.each(use_batch)

        by_class = np.array(
            [
                weight
                for _, weight in sorted(zip(self.totals.labels, self.totals.weights, strict=True))
            ]
        )
        original, example = model, self.sample[0]
        if classes is not None:
            weights = np.zeros(len(classes))
            weights[np.searchsorted(classes, sorted(self.totals.labels))] = by_class
            factors = (
                1 / np.where(weights > 0, weights, 1)
                if model.target.balanced
                else model.target.class_weight
            )
            model = model.replace(target=model.target.replace(balanced=False, class_weight=factors))
            by_class = weights * (1 if factors is None else factors)
        if not is_sparse(example.X):
            example = self._sampled()
            y = (
                example.y
                if classes is None
                else np.searchsorted(classes, example.y).astype(np.int32)
            )
            example = typed_data(example.replace(y=y), _FLOAT64, classes is None)
        model, example = cast((model, features(example)), _FLOAT64)
        options = options.replace(fingerprint=fingerprint(model, example, None, None))
        start = model.zeros(example)
        if not is_sparse(example.X):
            first = model.fitted(example, options.exact()).solution
            start = first.params if first.status == Status.CONVERGED else start
        self.source.classes = classes
        solution = minimised(model, one_pass, example, by_class.sum(), start, options)
        return Fitted(original, solution, model.predictor(solution, example, options))

    def fit(self, options: Options) -> Fit:
        totals, source = self.totals, self.source
        if not totals.labels:
            raise ValueError("the stream has no rows")
        classes = totals.classes
        if classes is not None:
            classes = inputs.read(
                self.model, np.zeros((len(classes), 1)), classes, None, None
            ).classes
        rows = totals.moment_rows(classes) if totals.wants_moments else None
        outline = Data(jax.ShapeDtypeStruct((2**31, source.width), _FLOAT64), None)
        given = inputs.Inputs(outline, _FLOAT64, classes, source.columns, None, False)  # type: ignore[arg-type]
        model, fits = given.bound(self.model), []
        parts = _parts(model)
        with jax.enable_x64(True):
            for index, part in enumerate(parts):
                own = options if part is parts[-1] else options.exact()
                if part is parts[-1] and self.again:
                    fits.append(self._by_passes(part, fits, classes, own))
                    continue
                by_ranges = index == 0 and totals.wants_ranges
                data: Any = totals.scaler_rows(isinstance(part, MinMax)) if by_ranges else rows
                if (
                    isinstance(part, LDA)
                    and part.shrinkage is None
                    and sum(totals.weights) - len(totals.labels) < data.X.shape[1]
                ):
                    raise ValueError("there are fewer rows than features, so lda needs a shrinkage")
                fits.append(
                    cast(part, _FLOAT64)
                    .fitted(view(part, data), cast(own, _FLOAT64))
                    ._replace(model=part)
                )
                if rows is not None and part is not parts[-1]:
                    rows = rows.replace(X=mapped(fits[-1].predictor, rows.X, options.exact()))
            whole = model.joined(fits[:-1], fits[-1], 2) if isinstance(model, Pipeline) else fits[0]
        state = None if self.again else totals
        result = assembled(
            on_host(whole._replace(solution=whole.solution._replace(state=state))), given, None
        )
        report(result, options)
        return result


def fit_stream(
    model: Any,
    batches: Any,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """What `fit` gives on all the batches together, in float64, holding one batch at a time.

    Least squares with any penalty, `lda`, `pca` and the scalers take one pass. Other smooth losses
    take a few more, `fit.steps + 2` in all. A bad batch raises `BatchError`.

    Args:
        model: one of those, a pipeline of them, or a one-pass fit to add these batches to.
        batches: an iterable of `X`, `(X, y)`, `(X, y, weights)` or `(X, y, weights, extras)`. For
            several passes, one that can be read again, or a function that gives a fresh one.
    """
    earlier = model if isinstance(model, Fit) else None
    totals, again = _planned(model := earlier.model if earlier else model)
    if earlier and not isinstance(totals := earlier._solution.state, Totals):
        raise TypeError("only a one-pass fit from fit_stream can take more batches")
    source, options = (
        Source(model, batches, earlier, progress),
        inputs.settings(tol=tol, max_steps=max_steps),
    )
    if again and not source.can_be_read_again:
        raise TypeError(
            f"{model!r} needs several passes, and an iterator gives one: pass a list, or a function "
            "that returns a fresh iterator"
        )
    stream = _Stream(model, source, totals, again)
    try:
        source.each(stream.add)
    except BatchError as error:
        if not again:
            with contextlib.suppress(ValueError):
                error.fit = stream.fit(options)
        raise
    return stream.fit(options)
