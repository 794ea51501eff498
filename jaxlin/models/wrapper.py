"""Models that are made of another model."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from jaxlin._base.columns import Columns
from jaxlin._base.data import Data
from jaxlin._base.pytree import PyTree
from jaxlin._base.room import Need
from jaxlin._base.target import Target
from jaxlin.models.base import Model
from jaxlin.models.predictor import Predictor, Trials
from jaxlin.solvers.base import Options, Solution
from jaxlin.solvers.executor import Footprint


class Wrapper(Model):
    """Leaves to `inner` whatever it does not define."""

    inner: Model

    @property
    def is_rebalanced(self) -> bool:
        return super().is_rebalanced or self.inner.is_rebalanced

    @property
    def categorical(self) -> Any:
        return self.inner.categorical

    @property
    def gaps(self) -> tuple[int, ...] | bool:
        return self.inner.gaps

    @property
    def takes_many_targets(self) -> bool:
        return self.inner.takes_many_targets

    @property
    def takes_kernel_matrix(self) -> bool:
        return self.inner.takes_kernel_matrix

    @property
    def has_folds(self) -> bool:
        return self.inner.has_folds

    def takes(self, extra: str) -> bool:
        return self.inner.takes(extra)

    def needs(self, classes: int, data: Data) -> Iterator[Need]:
        return self.inner.needs(classes, data)

    def for_columns(self, columns: Columns) -> Self:
        return self.replace(inner=self.inner.for_columns(columns))

    def bind(self, classes: np.ndarray, data: Data) -> Self:
        return super().bind(classes, data).replace(inner=self.inner.bind(classes, data))

    def adapted(self, data: Data) -> Self:
        return self.replace(inner=self.inner.adapted(data))

    def arranged(self, data: Data) -> tuple[Self, Data]:
        inner, data = self.inner.arranged(data)
        return self.replace(inner=inner), data

    def pads(self, data: Data) -> bool:
        return self.inner.pads(data)

    def in_domain(self, data: Data) -> tuple[Any, str]:
        return self.inner.in_domain(data)

    def check(self, data: Data, options: Options) -> None:
        self.inner.check(data, options)

    def row_details(self) -> PyTree:
        return self.inner.row_details()

    def strengths(self) -> PyTree:
        return self.inner.strengths()

    def with_strengths(self, strengths: PyTree) -> Self:
        return self.replace(inner=self.inner.with_strengths(strengths))

    def footprint(self, rows: int, data: Data) -> Footprint:
        return self.inner.footprint(rows, data)


class Composite(Wrapper):
    """Made of whole fits of `inner`, so it defines `fitted` in place of `train` and `predictor`.

    Its own target passes class indices on, and leaves class weights to `inner`.
    """

    def arranged(self, data: Data) -> tuple[Self, Data]:
        return self, data

    def ready(self, data: Data) -> tuple[Model, Data]:
        """`inner` and the data, as its `objective` takes them."""
        inner, data = self.inner.adapted(data).arranged(data)
        return inner, inner.prepared(inner.target.weighted(inner.target.indexed(data)))

    def zeros(self, data: Data) -> PyTree:
        inner, data = self.ready(data)
        return inner.zeros(data)

    def objective(self, params: PyTree, data: Data) -> Any:
        inner, data = self.ready(data)
        return inner.objective(params, data)

    def check(self, data: Data, options: Options) -> None:
        pass

    def link(self, scores: Any) -> Any:
        return self.inner.link(scores)

    def trials(self, data: Data, X: Any, options: Options, count: int) -> Trials:
        def run(strengths: PyTree, start: None) -> tuple[Solution, Predictor]:
            return self.with_strengths(strengths).fitted(data, options)[1:]

        return Trials(run, None, data.X if X is None else X)


def passing_on(target: Target) -> Target:
    """The target of a composite around a model with this one."""
    kind = "logit" if target.has_classes else target.kind
    return Target(kind, target.n_classes)
