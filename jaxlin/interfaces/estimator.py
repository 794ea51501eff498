"""Something that is made of whole fits of another component."""

from jax import Array

from jaxlin._jax.tracing import PyTree
from jaxlin.data.dataset import Data
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Wrapper
from jaxlin.interfaces.objective import Objective, first_params, posed
from jaxlin.interfaces.trainable import Composite


class Estimator(Composite, Wrapper, Objective):
    """Fitted through whole fits of `inner`, as a pipeline, a calibration or an ensemble is.

    A subclass defines `fit`. It takes the data that `inner` takes, and has its objective and its
    link. Its own target passes class indices on, and leaves class weights to `inner`.
    """

    def __post_init__(self) -> None:
        vars(self)["target"] = self.target or type(self).target or passing_on(self.inner.target)
        super().__post_init__()

    def zeros(self, data: Data) -> PyTree:
        return first_params(self.inner, data)

    def objective(self, params: PyTree, data: Data) -> Array:
        inner, data = posed(self.inner, data)
        return inner.objective(params, data)

    def link(self, scores: Array) -> Array:
        return self.inner.link(scores)


def passing_on(target: Target) -> Target:
    """The target of an estimator around a model with this one."""
    kind = "logit" if target.has_classes else target.kind
    return Target(kind, target.n_classes)
