"""The multiclass SVM whose classes share one hinge."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlin import penalties
from jaxlin._jax.module import number
from jaxlin.data.dataset import Data
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Traits
from jaxlin.linalg.design import Linear
from jaxlin.losses.classification import joint_hinge
from jaxlin.models.kernel_machine import scalar
from jaxlin.models.linear import LinearModel
from jaxlin.problems.joint_hinge import JointHinge
from jaxlin.problems.solution import Options


class CrammerSinger(LinearModel):
    C: Any = number("finite and positive", default=1.0)

    _problem_type, takes_coded = JointHinge, False

    @property
    def traits(self) -> Traits:
        return super().traits._replace(strengths=("C",))

    def _mass(self, data: Data) -> Array:
        return jnp.asarray(scalar("C", self.C) * data.counts)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        return False

    def has_light_path(self, data: Data, options: Options) -> bool:
        return False

    def problem(self, data: Data, start: Linear, options: Options) -> Any:
        problem, (n, d) = self.primal(data, start, options), data.X.shape
        if d <= n or options.is_descent or options.for_derivatives or problem.design.is_sparse:
            return problem
        square = problem.design.in_row_space().about_mean(data.counts)
        return self.primal(data, start, options, square)

    def __repr__(self) -> str:
        return f"crammer_singer(C={self.C}{'' if self.intercept else ', intercept=False'})"


def crammer_singer(
    C: Any = 1.0, *, intercept: bool = True, n_classes: int | None = None, class_weight: Any = None
) -> CrammerSinger:
    """The multiclass SVM of Crammer and Singer (2001), which has a score for each class.

    It minimises `|w|**2 / 2 + C * sum(weights * max(0, 1 + best other score - own score))`. With
    fewer rows than features it is solved in the span of the rows, so it suits a network's head.

    Args:
        C: the cost of slack.
        intercept: whether to fit `b`, which is never penalised.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are a `Linear` with a column for each class.

    Example:
        >>> fit = jl.fit(jl.crammer_singer(C=10), [[0], [1], [2]], ["low", "mid", "top"])
        >>> print(fit.predict([[0.9], [5]]))
        ['mid' 'top']
    """
    target = Target.of("class", n_classes, class_weight)
    return CrammerSinger(joint_hinge(), penalties.l2(1.0), intercept=intercept, C=C, target=target)
