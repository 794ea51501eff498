"""What comes before a model in a pipeline: transforms of the columns, and samplers of the rows."""

from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, select
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.rows import without_missing
from jaxlin.data.target import Target
from jaxlin.interfaces.component import Component, Layout, Traits, prepared, undefined
from jaxlin.interfaces.outline import Naming, Outline
from jaxlin.interfaces.predictor import Predictor
from jaxlin.interfaces.trainable import Driver, Trainable
from jaxlin.interfaces.validity import invalidated
from jaxlin.problems.solution import Options, Solution, Status
from jaxlin.reading.census import Census


class FeatureMap(Trainable):
    """Gives new columns for each row: a transform, or a model such as PCA."""

    is_affine: ClassVar[bool] = False
    """Whether each new column is a constant plus a weighted sum of the old ones."""

    def transform(self, params: PyTree, X: Array) -> Array:
        """The new columns."""
        raise undefined(self, "transform")

    def width(self, features: int) -> int:
        """How many columns `transform` gives for so many. By default, as many."""
        return features

    def names(self, given: list[str]) -> list[str]:
        """The names of those columns."""
        return [f"{type(self).__name__.lower()}{j}" for j in range(self.width(len(given)))]

    def origins(self, given: list[str]) -> list[str]:
        """`names`, in which the columns that stand for one old column have just its name."""
        return self.names(given)

    def renamed(self, before: Naming) -> Naming:
        return before._replace(names=self.names(before.names), origins=self.origins(before.origins))

    def outline(self, given: Outline) -> Outline:
        """Of what `transform` gives."""
        after = given.shaped(given.rows, self.width(given.features))
        if isinstance(X := given.X, Coded) and self.takes_coded:
            numbers = len(X.places) + after.features - given.features
            shape = given.rows, after.features, numbers, X.codes.shape[1]
            after = after._replace(X=Coded.outline(*shape, given.dtype))
        return after._replace(naming=lambda: self.renamed(given.named()))


class Transform(FeatureMap):
    """A step that is learnt from the training rows in one go, with nothing to optimise.

    A subclass defines `learn` and `transform`, and `width` if the number of columns changes.
    Autodiff follows both as they are.
    """

    target = Target("none")

    pads: ClassVar[bool] = False
    """Whether rows of weight 0 that repeat another change nothing, so that a fit may add some."""
    weighs_rows: ClassVar[bool] = False
    """Whether `learn` is known to weigh every row, which spares checking that under a trace."""
    by_column: ClassVar[bool] = False
    """Whether each new column comes from the old one in its place, and from no other."""

    def learn(self, data: Data) -> PyTree:
        """The parameters, from rows that weigh `data.counts`."""
        raise undefined(self, "learn")

    def names(self, given: list[str]) -> list[str]:
        return given if self.width(len(given)) == len(given) else super().names(given)

    def bind(self, outline: Outline) -> Self:
        if (width := self.width(outline.features)) > outline.features:
            what = (
                f"the result of {self!r}, of {outline.rows:,} x {width:,}, with its working copies,"
            )
            outline.require(what, 6 * outline.rows * width, self._way_out)
        return super().bind(outline)

    @property
    def _way_out(self) -> str:
        """What to do if the result is too large."""
        return "keep fewer columns or rows"

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.PADDED if self.pads else Layout.AS_GIVEN

    def train(
        self, data: Data, options: Options, start: PyTree, state: PyTree, driver: Driver
    ) -> Solution:
        return _learnt(self, data)

    def predictor(self, solution: Solution, data: Data, options: Options) -> Predictor:
        return Transformer(self, solution.params)


@program
def _learnt(step: Transform, data: Data) -> Solution:
    zero = jnp.zeros((), data.X.dtype)
    params = step.learn(prepared(step, data))
    if data.idle is not None and not step.weighs_rows:
        # Rows of weight 0 stay, for the derivative in their weights, unless they change a value.
        without = step.learn(prepared(step, data.replace(idle=None)))
        close = partial(jnp.allclose, rtol=64 * jnp.finfo(zero.dtype).eps, atol=0)
        same = jnp.array(jax.tree.leaves(jax.tree.map(close, params, without)), bool).all()
        params = select(same, params, without)
    solution = Solution(params, zero, zero, jnp.int32(0), jnp.int32(Status.CONVERGED))
    # What follows a step that takes missing values will find any that are left.
    known = data.replace(X=without_missing(data.X, takes_missing(step) or step.traits.missing))
    return invalidated(solution, step.in_range() & known.is_valid())


def takes_missing(step: Component) -> bool:
    """Whether NaN does it no harm, in any column."""
    return step.traits.missing is True or step.traits.categorical is not None


class Transformer(Predictor):
    step: Transform
    params: PyTree

    def transform(self, X: Array) -> Array:
        return self.step.transform(self.params, X)

    def __call__(self, X: Array) -> Array:
        raise AttributeError("a step predicts nothing: use transform")


class Sampler(Component):
    """A step that changes the training rows of a classifier, and leaves new rows alone.

    A subclass defines `sample`, and `outline` if it adds rows.
    """

    target = Target("logit")
    traits = Traits(rebalances=True)

    only_reweighs: ClassVar[bool] = False
    """Whether it never reads `X`."""

    def sample(self, data: Data, key: Any) -> Data:
        """The rows to train on, of a shape that does not depend on the values."""
        raise undefined(self, "sample")

    def outline(self, given: Outline) -> Outline:
        """Of what `sample` gives, with classes at least as large."""

        def reweighed() -> Census | None:
            before = given.census()
            return before and Census.at_most(before.rows)._replace(groups=before.groups)

        return given._replace(census=reweighed)


def naming_after(parts: Iterable[Component], naming: Naming) -> Naming:
    """Of the columns that these parts of a pipeline give."""
    for part in parts:
        naming = part.renamed(naming) if isinstance(part, FeatureMap) else naming
    return naming
