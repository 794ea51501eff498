"""Steps and a model, fitted in turn on the same training rows."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxlin._jax.functions import is_users
from jaxlin._jax.module import static
from jaxlin._jax.tracing import PyTree, namespace
from jaxlin.batch.executor import Footprint
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.rows import without_missing
from jaxlin.data.shuffling import folded
from jaxlin.interfaces.batchable import Batchable, Trials, footprint, light_trials, trials
from jaxlin.interfaces.component import Component, Layout, Traits, Wrapper
from jaxlin.interfaces.estimator import Estimator, passing_on
from jaxlin.interfaces.objective import Objective
from jaxlin.interfaces.outline import Naming, Outline
from jaxlin.interfaces.predictor import Fitted, Predictor
from jaxlin.interfaces.trainable import TRACED, Driver
from jaxlin.interfaces.transform import FeatureMap, Sampler, Transform, takes_missing
from jaxlin.interfaces.validity import invalidated
from jaxlin.models.bare import as_model
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.reading.columns import Columns
from jaxlin.steps.function import as_step
from jaxlin.steps.on_columns import OnColumns
from jaxlin.steps.one_hot import OneHot
from jaxlin.steps.scalers import Scaler
from jaxlin.wrappers.chain import Chain, mapped, require_finite_result


def _after(step: Component, outline: Outline) -> Outline:
    return step.outline(outline) if isinstance(step, FeatureMap | Sampler) else outline


def _imputes(part: Component) -> bool:
    return isinstance(part, FeatureMap) and part.traits.missing is True


def view(model: Component, data: Data) -> Data:
    return data.replace(y=None, extras={}) if model.target.kind == "none" else data


class Pipeline(Estimator, Batchable):
    """Its parameters are a tuple with those of each step, `None` for a sampler, and of `inner`."""

    steps: tuple[Any, ...]
    sparing: int = static(default=0)
    """How many steps were written before `one_hot`, which runs first."""

    @property
    def parts(self) -> tuple[Any, ...]:
        return *self.steps, self.inner

    @property
    def traits(self) -> Traits:
        last, each = super().traits, [part.traits for part in self.parts]
        # The order of the steps ensures that none before an imputer does arithmetic.
        imputes = any(map(_imputes, self.parts))
        return last._replace(
            categorical=each[0].categorical,
            is_pairwise=each[-1].is_pairwise,
            takes_offset=each[-1].takes_offset,
            has_offset=each[-1].has_offset,
            takes_soft_labels=each[-1].takes_soft_labels
            and not any(step.rebalances for step in each),
            missing=imputes or each[0].missing,
            rebalances=last.rebalances or any(step.rebalances for step in each),
            row_params=(*(False for _ in self.steps), last.row_params),
            moments_suffice=all(part.moments_suffice for part in each),
        )

    def _with_parts(self, parts: list[Any]) -> Self:
        return self.replace(steps=tuple(parts[:-1]), inner=parts[-1])

    def bind(self, outline: Outline) -> Self:
        return self._bound(outline, all(part.takes_coded for part in self.parts[1:]))

    def _bound(self, given: Outline, takes_coded: bool) -> Self:
        own, outline = Component.bind(self, given), given
        bound: list[Any] = []
        for index, part in enumerate(self.parts):
            if isinstance(part, OneHot):
                part = part.replace(is_compact=takes_coded and index < len(self.steps))
            if isinstance(part, Scaler) and 0 < index <= self.sparing:
                naming = outline.named()
                marks = [name in naming.categorical for name in naming.origins]
                part = part.replace(spared=tuple(np.flatnonzero(marks).tolist()))
            if isinstance(part, OnColumns) and isinstance(outline.X, Coded):
                naming = outline.named()
                if any(naming.origins[j] in naming.categorical for j in part.found_in(naming)):
                    return self._bound(given, False)
            bound.append(part.bind(outline))
            outline = _after(bound[-1], outline)
        return own._with_parts(bound)

    def _inputs(self, X: Any) -> list[Any]:
        """The shape of what each part is given."""
        outlines = [Outline(X, X.dtype, np.arange(self.target.size))]
        for step in self.steps:
            outlines.append(_after(step, outlines[-1]))
        return [outline.X for outline in outlines]

    def adapted(self, data: Data) -> Self:
        return self

    def taking(self, init: PyTree) -> tuple[Self, PyTree]:
        if not isinstance(init, tuple) or len(init) != len(self.parts):
            raise ValueError(f"init must be a tuple with an entry for each part of {self!r}")
        inner, last = self.inner.taking(init[-1])
        return self.replace(inner=inner), (*init[:-1], last)

    def shown(self, params: PyTree) -> PyTree:
        return *params[:-1], self.inner.shown(params[-1])

    def layout(self, X: Any, options: Options) -> Layout:
        each = (
            part.layout(own, options) for part, own in zip(self.parts, self._inputs(X), strict=True)
        )
        return min(*each, Layout.PADDED)

    def _count_classes(self, params: PyTree) -> int | None:
        is_model = isinstance(self.inner, Objective)
        return self.inner._count_classes(params[-1]) if is_model else None

    def footprint(self, rows: int, data: Data) -> Footprint:
        inputs = self._inputs(data.X)
        own = footprint(self.inner, inputs[-1].shape[0], data.replace(X=inputs[-1]))
        return own._replace(bytes=own.bytes + sum(2 * X.size * X.dtype.itemsize for X in inputs))

    def _walk(self, data: Data, key: Any, apply: Callable[[int, Any, Data], Any]) -> Data:
        """The rows that `inner` trains on, where `apply` gives each transformation's result."""
        samplers = 0
        for index, step in enumerate(self.steps):
            if isinstance(step, Sampler):
                data, samplers = step.sample(data, folded(key, samplers)), samplers + 1
            else:
                data = data.replace(X=apply(index, step, view(step, data)))
        return view(self.inner, data)

    def _fitted_steps(
        self, data: Data, options: Options, driver: Driver
    ) -> tuple[list[Fitted | None], Data]:
        fits: list[Fitted | None] = [None] * len(self.steps)
        given = data.X.shape[1]

        def apply(index: int, step: Any, data: Data) -> Any:
            fits[index] = fitted = driver.fit(step, data, options.exact())
            self._explain(fits[:index], fitted, data, given, driver)
            if isinstance(step, OneHot) and driver.is_light(step, data, options.exact()):
                X = step.transform(*jax.device_get((fitted.solution.params, data.X)))
            else:
                X = mapped(fitted.predictor, data.X)
            width = step.width(data.X.shape[1])
            if X.shape != (len(data), width):
                raise ValueError(
                    f"{step!r} gives shape {X.shape} for {len(data)} rows, but its width is "
                    f"{width}: define width(features) as the number of columns that it gives"
                )
            return X

        return fits, self._walk(data, options.key, apply)

    def _explain(
        self, before: list[Fitted | None], part: Fitted, data: Data, width: int, driver: Driver
    ) -> None:
        """Names the cell, if a part is invalid because of what valid steps have given it."""
        steps = [*filter(None, before)]
        if not (driver.is_direct and steps and part.solution.status == Status.INVALID):
            return
        if all(each.solution.status != Status.INVALID for each in steps):
            X = without_missing(data.X, takes_missing(part.model))
            naming = Naming.of(
                Columns(driver.names if len(driver.names or ()) == width else None), width
            )
            require_finite_result([each.model for each in steps], naming, X, np.asarray(data.used))

    def joined(self, fits: list[Fitted | None], last: Fitted) -> Fitted:
        steps = [fit.model if fit else step for fit, step in zip(fits, self.steps, strict=True)]
        maps = tuple(fit and fit.predictor for fit in fits)
        solution = _joined(
            [fit and fit.solution._replace(details=None) for fit in fits], last.solution
        )
        chain = Chain(maps, last.predictor, isinstance(self.inner, FeatureMap))
        return Fitted(self._with_parts([*steps, last.model]), solution, chain)

    def fit(self, data: Data, options: Options, start: PyTree, driver: Driver) -> Fitted:
        # What rows of weight 0 hold must not reach a derivative through the steps.
        fits, rows = self._fitted_steps(
            data.cleaned() if options.differentiable else data, options, driver
        )
        if (held := options.validation) is not None:
            for fit in filter(None, fits):
                held = held.replace(X=mapped(fit.predictor, held.X))
            options = options.replace(validation=held)
        last = driver.fit(self.inner, rows, options, start and start[-1])
        self._explain(fits, last, rows, data.X.shape[1], driver)
        whole = self.joined(fits, last)
        if driver.is_direct:
            return whole
        valid = self.in_range() & self.target.labels_known(data)
        valid &= (data.counts >= 0).all() & (whole.solution.status != Status.INVALID)
        return whole._replace(solution=invalidated(whole.solution, valid))

    @property
    def compiles_itself(self) -> bool:
        is_coded = all(isinstance(step, OneHot) and step.is_compact for step in self.steps)
        return not (is_coded and self.steps)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        keeps_rows = not any(isinstance(step, Sampler) for step in self.steps)
        last = data.replace(X=self._inputs(data.X)[-1])
        is_plain = not is_users(type(self.inner))
        return keeps_rows and is_plain and self.inner.has_light_fit(last, options)

    def has_light_path(self, data: Data, options: Options) -> bool:
        last = data.replace(X=self._inputs(data.X)[-1])
        return self.has_light_fit(data, options) and self.inner.has_light_path(last, options)

    def trials(self, data: Data, X: Any, options: Options, count: int) -> Trials:
        fits, rows = self._fitted_steps(data, options, TRACED)
        if X is not None or len(rows) != len(data):
            chain = Chain(tuple(fit and fit.predictor for fit in fits), Predictor(), False)
            X = chain.features(data.X if X is None else X)
        return self._after(fits, trials(self.inner, rows, X, options, count))

    def light_trials(self, data: Data, options: Options, driver: Driver) -> Trials:
        fits, rows = self._fitted_steps(data, options, driver)
        return self._after(fits, light_trials(self.inner, rows, options, driver))

    def _after(self, fits: list[Fitted | None], inner: Trials) -> Trials:
        def run(strengths: PyTree, start: PyTree) -> tuple[Solution, Predictor]:
            solution, predictor = inner.run(strengths, start)
            whole = _joined([fit and fit.solution for fit in fits], solution)
            return whole._replace(params=solution.params), predictor

        return inner._replace(run=run)

    def _posed(self, data: Data, params: PyTree) -> tuple[list[PyTree], Data]:
        """The steps' parameters, as given or else as learnt, and the rows after them."""
        found = [None] * len(self.steps) if params is None else list(params[:-1])

        def apply(index: int, step: Any, data: Data) -> Any:
            if params is None:
                found[index] = TRACED.fit(step, data, Options()).solution.params
            return step.transform(found[index], data.X)

        return found, self._walk(data, None, apply)

    def zeros(self, data: Data) -> PyTree:
        params, rows = self._posed(data, None)
        return *params, super().zeros(rows)

    def objective(self, params: PyTree, data: Data) -> Array:
        return super().objective(params[-1], self._posed(data, params)[1])

    def __repr__(self) -> str:
        return f"pipeline({', '.join(map(repr, self.parts))})"


def _joined(steps: list[Solution | None], last: Solution) -> Solution:
    solutions = [*filter(None, steps), last]
    xp = namespace(solutions)
    return last._replace(
        params=(*(step and step.params for step in steps), last.params),
        status=xp.stack([each.status for each in solutions]).max(),
        ill_conditioned=xp.stack([each.ill_conditioned for each in solutions]).any(),
    )


def _require_order(parts: list[Any]) -> None:
    """What takes text or missing values comes before anything that does arithmetic."""
    *steps, last = parts
    if steps and isinstance(last, Wrapper) and last.traits.categorical is not None:
        raise ValueError("one_hot must be in the outermost pipeline, where the frame comes in")
    if last.needs_real_ratio and any(step.traits.rebalances for step in steps):
        raise ValueError(f"{last!r} would see the resampled rows: put the whole pipeline inside it")
    for index, step in enumerate(steps):
        if isinstance(step, Sampler) and step.only_reweighs:
            continue
        if last.traits.kernel_matrix:
            raise ValueError(f"{step!r} needs features, and a precomputed kernel has none")
        for later in (part for part in parts[index + 1 :] if isinstance(part, FeatureMap)):
            by_column = isinstance(step, Transform) and step.by_column
            # These find their columns by name, wherever one_hot has moved them.
            mixes = later.traits.categorical and not (by_column or isinstance(step, OnColumns))
            if mixes or (later.traits.missing is True and not takes_missing(step)):
                raise ValueError(f"{later!r} must come before {step!r} in a pipeline")


def pipeline(*steps: Any) -> Pipeline:
    """Steps, each fitted to what the ones before it give, and last a model or another step.

    Samplers act in training only. `fit.params` is a tuple with an entry for each of `steps`, so the
    model's own are `fit.params[-1]`, and `fit.transform(X)` gives the features that it sees.

    `one_hot` runs, and counts in that tuple, first. A scaler written before it leaves its 0/1
    columns alone.

    Args:
        steps: transforms, samplers, other pipelines and functions from an array of rows to new
            columns; and last what is to be fitted.

    Returns:
        An estimator, which can itself be searched over or wrapped.

    Raises:
        ValueError: if the order cannot work, as when a scaler would meet text.

    Example:
        >>> model = jl.pipeline(jl.impute(), jl.least_squares())
        >>> jl.fit(model, [[0], [np.nan], [2]], [1, 3, 5]).predict([[np.nan], [3]]).round(2)
        array([3., 7.])
    """
    steps = (*map(as_step, steps[:-1]), *steps[-1:])
    models = (step if isinstance(step, Sampler) else as_model(step) for step in steps)
    parts = [part for each in models for part in each.parts]
    if not parts or isinstance(parts[-1], Sampler):
        raise ValueError("a pipeline ends with a model or a transformation")
    for step in parts[:-1]:
        if not isinstance(step, FeatureMap | Sampler):
            raise TypeError(f"{step!r} transforms nothing, so it can only end a pipeline")
    supervised = [part.target for part in parts if part.target.kind != "none"]
    if len({target.has_classes for target in supervised}) > 1:
        raise TypeError(f"samplers and lda need classes, which {parts[-1]!r} does not have")
    _require_order(parts)
    sparing = next((i for i, part in enumerate(parts) if isinstance(part, OneHot)), 0)
    parts.insert(0, parts.pop(sparing))
    target = passing_on((supervised or [parts[-1].target])[-1])
    target = target.replace(n_classes=next((t.n_classes for t in supervised if t.n_classes), None))
    return Pipeline(parts[-1], tuple(parts[:-1]), sparing, target=target)
