"""`fit_stream`: the fit to all batches together, without holding them."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlin import losses
from jaxlin._jax.float64 import x64
from jaxlin._jax.mesh import on_host
from jaxlin.data.dataset import Data
from jaxlin.data.offsets import OFFSET
from jaxlin.host import inputs
from jaxlin.host.direct import Direct
from jaxlin.host.fitting import assembled, report
from jaxlin.host.light import Light
from jaxlin.host.result import Fit
from jaxlin.host.settings import read_options
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Fitted
from jaxlin.light.outcome import Declined
from jaxlin.models.lda import LDA
from jaxlin.models.linear import LinearModel
from jaxlin.problems.solution import Options, Status
from jaxlin.reading.columns import Columns
from jaxlin.reading.dtypes import cast
from jaxlin.steps.scalers import MinMax, Scaler
from jaxlin.streaming.passes import minimised
from jaxlin.streaming.pieces import piece_rows, pieces
from jaxlin.streaming.sample import Sample
from jaxlin.streaming.source import BatchError, Source
from jaxlin.streaming.totals import Totals
from jaxlin.wrappers.chain import mapped
from jaxlin.wrappers.pipeline import Pipeline, view

_FLOAT64 = np.dtype(np.float64)


def _planned(model: Any) -> tuple[Totals, bool]:
    """What the first pass must keep, and whether more passes follow."""
    parts = model.parts if isinstance(model, Component) else ()
    scaled = bool(parts) and isinstance(parts[0], Scaler)
    rest = parts[scaled:]
    again = bool(rest) and not rest[-1].traits.moments_suffice
    smooth = again and type(rest[-1]) is LinearModel and not losses.has_pieces(rest[-1].loss)
    rest = rest[: len(rest) - again]
    if not parts or again != smooth or not all(part.traits.moments_suffice for part in rest):
        raise TypeError(
            "fit_stream takes a linear model with a smooth loss, lda, pca, a scaler, or a pipeline "
            f"of those; got {model!r}. For a hinge loss, use partial_fit"
        )
    return Totals(model, scaled, bool(rest)), again


def _fixed_weights(model: Any, totals: Totals, classes: np.ndarray | None) -> tuple[Any, float]:
    """The model with the whole stream's class weights, and the stream's weight under them."""
    if classes is None:
        return model, totals.weights[0]
    weights, factors = np.zeros(len(classes)), model.target.class_weight
    weights[np.searchsorted(classes, totals.labels)] = totals.weights
    factors = 1 / np.where(weights > 0, weights, 1) if model.target.balanced else factors
    target = model.target.replace(balanced=False, class_weight=factors)
    return model.replace(target=target), np.sum(weights * (1 if factors is None else factors))


class _Stream:
    """What the first pass has gathered, and the fit that follows from it."""

    def __init__(self, source: Source, totals: Totals, again: bool) -> None:
        self.source, self.totals, self.sample = source, totals, Sample() if again else None

    def add(self, given: inputs.Inputs) -> None:
        if self.sample and given.classes is not None:
            rows = piece_rows(given.data, self.totals.rows)
            piece = jax.ShapeDtypeStruct((rows, given.data.X.shape[1]), _FLOAT64)
            classes = np.arange(max(len(given.classes), len(self.totals.labels)))
            linear: Any = self.source.model.parts[-1]
            linear.require_room(Outline(piece, _FLOAT64, classes, room=None))
        self.totals = self.totals.added(given)
        if self.sample:
            self.sample.add(given)

    def _by_passes(
        self, part: Any, steps: list[Fitted], sample: Sample, options: Options
    ) -> Fitted:
        def features(piece: Data) -> Data:
            for step in steps:
                piece = piece.replace(X=mapped(step.predictor, piece.X))
            return piece

        def one_pass(use: Callable[[Data], None]) -> None:
            def use_batch(given: inputs.Inputs) -> None:
                for piece in pieces(given, piece_rows(given.data, self.totals.rows), _FLOAT64):
                    use(features(piece))

            self.source.each(use_batch)

        model, total = cast(_fixed_weights(part, self.totals, self.source.classes), _FLOAT64)
        example = features(sample.rows(self.source.classes))
        first = Direct().fit(model, example, options.exact()).solution
        start = first.params if first.status == Status.CONVERGED else model.zeros(example)
        solution = minimised(model, one_pass, example, total, start, options)
        return Fitted(part, solution, model.predictor(solution, example, options))

    def _by_totals(self, part: Any, rows: Any, is_first: bool, options: Options) -> Fitted:
        totals = self.totals
        if is_first and totals.wants_ranges:
            rows = totals.scaler_rows(isinstance(part, MinMax))
        estimates = isinstance(part, LDA) and part.shrinkage is None
        if estimates and sum(totals.weights) - len(totals.labels) < rows.X.shape[1]:
            raise ValueError("there are too few rows for the features, so lda needs a shrinkage")
        own = part.replace(rows=float(sum(totals.weights))) if estimates else part
        typed, options = cast((own, options), _FLOAT64)
        with contextlib.suppress(Declined):
            return Light().fit(typed, view(part, rows), options)._replace(model=part)
        return Direct().fit(typed, view(part, rows), options)._replace(model=part)

    def fit(self, options: Options) -> Fit:
        totals, source, classes = self.totals, self.source, self.totals.classes
        if not totals.labels:
            raise ValueError("the stream has no rows")
        if classes is not None:
            one_each = np.zeros((len(classes), 1)), classes
            source.classes = classes = inputs.read(source.model, *one_each, None, None).classes
        extras: Any = {OFFSET: None} if source.has_offset else {}
        outline = Data(jax.ShapeDtypeStruct((2**31, source.width), _FLOAT64), None, None, extras)
        given = inputs.Inputs(
            outline, _FLOAT64, classes, source.columns or Columns(), None, False, memory=2**62
        )
        model = given.bound(source.model)
        rows = totals.moment_rows(classes) if totals.wants_moments else None
        *steps, last = model.parts
        fits: list[Any] = []
        with x64():
            for step in steps:
                fits.append(self._by_totals(step, rows, not fits, options.exact()))
                rows = rows and rows.replace(X=mapped(fits[-1].predictor, rows.X))
            if self.sample:
                whole = self._by_passes(last, fits, self.sample, options)
            else:
                whole = self._by_totals(last, rows, not fits, options)
                whole = whole._replace(solution=whole.solution._replace(state=totals))
            whole = model.joined(fits, whole) if isinstance(model, Pipeline) else whole
        whole = on_host(whole)
        report(whole.solution, options)
        return assembled(source.model, whole, given)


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
    take a few more, at most `fit.steps + 2` in all.

    Args:
        model: one of those, a pipeline of them, or a one-pass fit to add these batches to.
        batches: an iterable of `X`, `(X, y)`, `(X, y, weights)` or `(X, y, weights, extras)`. For
            several passes, one that can be read again, or a function that gives a fresh one.
        tol: the bound on the relative optimality measure; by default the solver's own.
        max_steps: a cap on the solver's steps.
        progress: whether to show a progress bar; by default after two seconds.

    Returns:
        A `Fit`.

    Raises:
        BatchError: if a batch cannot be read, or is invalid.

    Example:
        >>> batches = [([[0], [1]], [1, 3]), ([[2], [3]], [5, 7])]
        >>> jl.fit_stream(jl.least_squares(), batches).params.w.round(2)
        array([2.])
    """
    earlier = model if isinstance(model, Fit) else None
    totals, again = (earlier._solution.state, False) if earlier else _planned(model)
    if not isinstance(totals, Totals):
        raise TypeError("only a one-pass fit from fit_stream can take more batches")
    model = totals.model
    source = Source(model, batches, earlier, progress)
    options = read_options(tol=tol, max_steps=max_steps)
    if again and not source.can_be_read_again:
        raise TypeError(
            f"{model!r} needs several passes, and an iterator gives one: "
            "pass a list, or a function that returns a fresh iterator"
        )
    stream = _Stream(source, totals, again)
    try:
        source.each(stream.add)
    except BatchError as error:
        if not again:
            with contextlib.suppress(ValueError):
                error.fit = stream.fit(options)
        raise
    return stream.fit(options)
