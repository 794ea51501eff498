"""Steps and a model, fitted in turn on the same training rows."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._base.blocks import map_blocks
from jaxlin._base.columns import Columns
from jaxlin._base.data import Data
from jaxlin._base.precision import full_precision
from jaxlin._base.programs import program
from jaxlin._base.pytree import PyTree, is_traced, is_transforming, static
from jaxlin._base.room import Need
from jaxlin._base.shuffling import folded
from jaxlin._base.sparse import is_sparse
from jaxlin.models.bare import as_model
from jaxlin.models.base import Model
from jaxlin.models.calibrated import Calibrated
from jaxlin.models.predictor import Fitted, Predictor, Trials
from jaxlin.models.thresholded import Thresholded
from jaxlin.models.training import invalidated
from jaxlin.models.wrapper import Composite, passing_on
from jaxlin.solvers.base import Options, Solution
from jaxlin.solvers.executor import Footprint
from jaxlin.steps.impute import Impute
from jaxlin.steps.one_hot import OneHot
from jaxlin.steps.samplers import Sampler
from jaxlin.steps.scalers import Scaler
from jaxlin.steps.smote import Smote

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
        return self._in_blocks(self.inner.transform if self.inner_transforms else lambda X: X, X)


@program
def mapped(step: Predictor, X: Any) -> Any:
    with full_precision():
        return step.transform(X)


def _outline(step: Model, data: Data) -> Data:
    if isinstance(step, Sampler):
        return step.outline(data)
    return data.replace(
        X=jax.ShapeDtypeStruct((len(data), step.width(data.X.shape[1])), data.X.dtype)
    )


def view(model: Model, data: Data) -> Data:
    return data.replace(y=None, extras={}) if model.target.kind == "none" else data


class Pipeline(Composite):
    """Its parameters are a tuple with those of each step, `None` for a sampler, and of `inner`."""

    steps: tuple[Model, ...]
    sparing: int = static(default=0)
    """How many steps were written before `one_hot`, which runs first."""

    @property
    def last(self) -> Model:
        return self.inner

    @property
    def parts(self) -> tuple[Model, ...]:
        return *self.steps, self.inner

    @property
    def is_rebalanced(self) -> bool:
        return any(isinstance(step, Sampler) for step in self.steps) or self.inner.is_rebalanced

    @property
    def categorical(self) -> Any:
        return self.parts[0].categorical

    @property
    def gaps(self) -> tuple[int, ...] | bool:
        return any(isinstance(part, Impute) for part in self.parts) or self.parts[0].gaps

    @property
    def needs_only_moments(self) -> bool:
        return all(part.needs_only_moments for part in self.parts)

    def _with_parts(self, parts: list[Model]) -> Self:
        return self.replace(steps=tuple(parts[:-1]), inner=parts[-1])

    def for_columns(self, columns: Columns) -> Self:
        return self._with_parts([self.parts[0].for_columns(columns), *self.parts[1:]])

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        bound, first, features = [], self.parts[0], data.X.shape[1]
        own = Model.bind(self, classes, data)
        for index, part in enumerate(self.parts):
            if isinstance(part, Scaler) and isinstance(first, OneHot) and index <= self.sparing:
                part = part.replace(spared=first.indicators(features))
            bound.append(part.bind(classes, data))
            data = _outline(bound[-1], data) if index < len(self.steps) else data
        return own._with_parts(bound)

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        for step in self.steps:
            # Only the shapes count here, which depend on the labels for a sampler alone.
            unbound = step.target.has_classes and not isinstance(step, Sampler)
            bare = step if unbound else step.bind(np.arange(classes), data)
            yield from bare.needs(classes, data)
            data = _outline(bare.replace(target=bare.target.replace(n_classes=classes)), data)
        yield from self.inner.needs(classes, data)

    def _outlines(self, data: Data) -> Iterator[tuple[Model, Data]]:
        for step in self.steps:
            yield step, data
            data = _outline(step, data)
        yield self.inner, data

    def adapted(self, data: Data) -> Self:
        return self

    def pads(self, data: Data) -> bool:
        return all(part.pads(outline) for part, outline in self._outlines(data))

    def row_leaves(self) -> PyTree:
        return *(False for _ in self.steps), self.inner.row_leaves()

    def count_classes(self, params: PyTree) -> int | None:
        return self.inner.count_classes(params[-1])

    def footprint(self, rows: int, data: Data) -> Footprint:
        outlines = [outline for _, outline in self._outlines(data)]
        own = self.inner.footprint(len(outlines[-1]), outlines[-1])
        copies = sum(2 * each.X.size * each.X.dtype.itemsize for each in outlines)
        return own._replace(bytes=own.bytes + copies)

    def width(self, features: int) -> int:
        for part in self.parts:
            features = part.width(features) or features
        return features

    def names(self, given: list[str]) -> list[str]:
        for part in self.parts:
            given = part.names(given) if part.width(len(given)) else given
        return given

    def _walk(self, data: Data, key: Any, apply: Callable[[int, Model, Data], Any]) -> Data:
        """The rows that `inner` trains on, where `apply` gives each transformation's result."""
        if is_traced(data.y):
            data = self.target.indexed(data)
        samplers = 0
        for index, step in enumerate(self.steps):
            if isinstance(step, Sampler):
                data, samplers = step.sampled(data, folded(key, samplers)), samplers + 1
            else:
                data = data.replace(X=apply(index, step, view(step, data)))
        return view(self.inner, data)

    def _fitted_steps(self, data: Data, options: Options) -> tuple[list[Fitted | None], Data]:
        fits: list[Fitted | None] = [None] * len(self.steps)

        def apply(index: int, step: Model, data: Data) -> Any:
            fits[index] = fitted = step.fitted(data, options.exact())
            return mapped(fitted.predictor, data.X)

        return fits, self._walk(data, options.key, apply)

    def joined(self, fits: list[Fitted | None], last: Fitted, features: int) -> Fitted:
        steps = [fit.model if fit else step for fit, step in zip(fits, self.steps, strict=True)]
        maps = tuple(fit and fit.predictor for fit in fits)
        solution = _joined(
            [fit and fit.solution._replace(details=None) for fit in fits], last.solution
        )
        chain = Chain(maps, last.predictor, self.inner.width(features) is not None)
        return Fitted(self._with_parts([*steps, last.model]), solution, chain)

    def fitted(
        self, data: Data, options: Options, start: PyTree = None, progress: bool | None = False
    ) -> Fitted:
        # What rows of weight 0 hold must not reach a derivative through the steps.
        fits, rows = self._fitted_steps(data.cleaned() if options.differentiable else data, options)
        last = self.inner.fitted(rows, options, start and start[-1], progress)
        whole = self.joined(fits, last, rows.X.shape[1])
        if not is_transforming():
            return whole
        valid = self.in_range() & self.target.labels_known(self.target.indexed(data))
        return whole._replace(
            solution=invalidated(whole.solution, valid & (data.counts >= 0).all())
        )

    def trials(self, data: Data, X: Any, options: Options, count: int) -> Trials:
        fits, rows = self._fitted_steps(data, options)
        if X is not None or len(rows) != len(data):
            chain = Chain(tuple(fit and fit.predictor for fit in fits), Predictor(), False)
            X = chain.features(data.X if X is None else X)
        inner = self.inner.trials(rows, X, options, count)

        def run(strengths: PyTree, start: PyTree) -> tuple[Solution, Predictor]:
            solution, predictor = inner.run(strengths, start)
            whole = _joined([fit and fit.solution for fit in fits], solution)
            return whole._replace(params=solution.params), predictor

        return inner._replace(run=run)

    def _posed(self, data: Data, params: PyTree) -> tuple[list[PyTree], Data]:
        """The steps' parameters, as given or else as learnt, and the rows after them."""
        found = [None] * len(self.steps) if params is None else list(params[:-1])

        def apply(index: int, step: Model, data: Data) -> Any:
            if params is None:
                found[index] = step.fitted(data, Options()).solution.params
            return step.transform(found[index], data.X)

        return found, self._walk(data, None, apply)

    def zeros(self, data: Data) -> PyTree:
        params, rows = self._posed(data, None)
        return *params, super().zeros(rows)

    def objective(self, params: PyTree, data: Data) -> Array:
        return super().objective(params[-1], self._posed(data, params)[1])

    def held_out_loss(self, predictor: Predictor, data: Data, mass: Array) -> Array:
        return self.inner.held_out_loss(predictor, data, mass)

    def __repr__(self) -> str:
        return f"pipeline({', '.join(map(repr, self.parts))})"


def _joined(steps: list[Solution | None], last: Solution) -> Solution:
    solutions = [*filter(None, steps), last]
    xp = jnp if is_traced(solutions) else np
    return last._replace(
        params=(*(step and step.params for step in steps), last.params),
        status=xp.stack([each.status for each in solutions]).max(),
        fragile=xp.stack([each.fragile for each in solutions]).any(),
    )


def _require_order(parts: list[Model]) -> None:
    """What takes text or missing values comes before anything that does arithmetic."""
    *steps, last = parts
    if steps and isinstance(last, Composite) and last.categorical is not None:
        raise ValueError("one_hot must be in the outermost pipeline, where the frame comes in")
    if isinstance(last, Calibrated | Thresholded) and any(isinstance(s, Sampler) for s in steps):
        raise ValueError(f"{last!r} would see the resampled rows: put the whole pipeline inside it")
    for step in steps if last.takes_kernel_matrix else ():
        if isinstance(step, Smote) or not isinstance(step, Sampler):
            raise ValueError(f"{step!r} needs features, and a precomputed kernel has none")
    for index, part in enumerate(parts):
        allowed = {OneHot: Scaler | Impute | Sampler, Impute: OneHot | Sampler}.get(type(part))
        for earlier in parts[:index] if allowed else ():
            if not isinstance(earlier, allowed) or isinstance(earlier, Smote):  # type: ignore[arg-type]
                raise ValueError(f"{part!r} must come before {earlier!r} in a pipeline")


def pipeline(*steps: Any) -> Pipeline:
    """Steps, each fitted to what the ones before it give, and last a model or another step.

    Samplers act in training only. `fit.params` is a tuple with an entry for each of `steps`, so the
    model's own are `fit.params[-1]`, and `fit.transform(X)` gives the features that it sees.

    `one_hot` runs, and counts in that tuple, first. A scaler written before it leaves its 0/1
    columns alone.
    """
    models = map(as_model, steps)
    parts = [
        part for each in models for part in (each.parts if isinstance(each, Pipeline) else [each])
    ]
    if not parts or isinstance(parts[-1], Sampler):
        raise ValueError("a pipeline ends with a model or a transformation")
    for step in parts[:-1]:
        if step.width(2) is None:
            raise TypeError(f"{step!r} transforms nothing, so it can only end a pipeline")
    supervised = [part.target for part in parts if part.target.kind != "none"]
    if len({target.has_classes for target in supervised}) > 1:
        raise TypeError(f"samplers and lda need classes, which {parts[-1]!r} does not have")
    _require_order(parts)
    sparing = next((i for i, part in enumerate(parts) if isinstance(part, OneHot)), 0)
    parts.insert(0, parts.pop(sparing))
    target = passing_on((supervised or [parts[-1].target])[-1])
    target = target.replace(n_classes=next((t.n_classes for t in supervised if t.n_classes), None))
    return Pipeline(target, parts[-1], tuple(parts[:-1]), sparing)
