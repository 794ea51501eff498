"""What models, transforms, samplers and estimators all tell about themselves."""

import dataclasses
import enum
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from jax import Array

from jaxlin._jax.module import Module
from jaxlin._jax.tracing import PyTree
from jaxlin.data.dataset import Data
from jaxlin.data.offsets import OFFSET
from jaxlin.data.rows import per_row
from jaxlin.data.target import Target
from jaxlin.interfaces.outline import Outline
from jaxlin.losses import declared
from jaxlin.problems.solution import Options
from jaxlin.reading.columns import Encoding


class Traits(NamedTuple):
    """What the library may assume of a component. A wrapper starts from those of its `inner`."""

    takes: Callable[[str], bool] = lambda extra: False
    """Whether it reads the entry of `data.extras` that has this name."""
    categorical: Encoding | None = None
    """How to read the columns that hold categories, if it takes any."""
    missing: tuple[int, ...] | bool = ()
    """The columns in which NaN is a missing value that it deals with; `True` for all."""
    many_targets: bool = True
    """Whether a real `y` may have several columns."""
    kernel_matrix: bool = False
    """Whether the columns of `X` stand for the training rows."""
    loss: Callable[..., Array] | None = None
    """`loss(scores, y)` for each row, if the objective sums one."""
    has_folds: bool = False
    """Whether it splits the rows itself, and so needs their groups."""
    rebalances: bool = False
    """Whether something inside it trains on another class ratio than the data's."""
    row_params: PyTree = False
    """A prefix of the parameters, which is true where a leaf has an entry for each training row."""
    has_support: bool = False
    """Whether its details are `SVMDetails`."""
    is_pairwise: bool = False
    """Whether its column scores are those of every pair of classes."""
    strengths: tuple[str, ...] = ()
    """Fields of the innermost model along which fits can share work, and start from each other."""
    moments_suffice: bool = False
    """Whether any rows with the same means and covariances, in each class, fit the same."""
    takes_offset: bool = False
    """Whether it adds the extra `"offset"` to its scores."""
    takes_soft_labels: bool = False
    """Whether `y` may be a matrix of the classes' probabilities."""
    has_offset: bool = False
    """Whether it was bound to data that has one, which its predictions then need."""


class Layout(enum.IntEnum):
    """What a direct call may do to the rows, so that it compiles and copies less."""

    AS_GIVEN = 0
    PADDED = 1
    """It may add rows of weight 0, which only lengthen what has an entry for each row."""
    CENTRED = 2
    """It may also give `X` as a centred design with an intercept."""


class Component(Module):
    """Anything that can stand in a pipeline."""

    target: Target = dataclasses.field(default=typing.cast(Any, None), kw_only=True, repr=False)
    """What `y` means: as given by keyword, or else as the class sets it, or else real."""

    _methods = "zeros", "objective", "decision_function", "link", "learn", "transform", "terms"
    staged = (*_methods, "adapted")

    shares_rows: ClassVar[bool] = False
    """Whether it masks rows itself, so that a batch of fits can share one copy of `X`."""
    is_opaque: ClassVar[bool] = False
    """Whether `X`, `y` and the parameters may have any shapes, which only the user's code reads."""
    takes_coded: ClassVar[bool] = False
    """Whether `one_hot` may give it categories as codes, and a light fit a sparse `X`."""
    needs_real_ratio: ClassVar[bool] = False
    """Whether resampled rows would mislead it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        target = vars(self)["target"] = self.target or type(self).target or Target("real")
        if not isinstance(target, Target):
            raise TypeError(f"target must be a Target, such as Target('sign'); got {target!r}")

    @property
    def traits(self) -> Traits:
        """What it declares about itself. A subclass may set this as a class attribute."""
        return _PLAIN

    @property
    def parts(self) -> tuple[Component, ...]:
        """Itself or, for a pipeline, its steps and its model."""
        return (self,)

    def bind(self, outline: Outline) -> Self:
        """A copy with everything static that depends on the data. It raises if they do not suit."""
        if not self.target.has_classes:
            return self
        return self.replace(target=self.target.for_classes(outline.classes))

    def adapted(self, data: Data) -> Self:
        """A copy with the defaults that come from the data's values, which the `Fit` keeps."""
        return self

    def taking(self, init: PyTree) -> tuple[Self, PyTree]:
        """Itself, holding whatever of `init` is not to be trained; and the parameters that are."""
        return self, init

    def shown(self, params: PyTree) -> PyTree:
        """The parameters as the user gave them: the inverse of `taking`."""
        return params

    def layout(self, X: Any, options: Options) -> Layout:
        """How freely a direct call may lay out rows of this shape."""
        return Layout.AS_GIVEN

    def has_light_fit(self, data: Data, options: Options) -> bool:
        """Whether a direct call on a CPU should first try `light_fit` on data of these shapes."""
        return False

    def has_light_path(self, data: Data, options: Options) -> bool:
        """Whether its light fits at one strength after another beat a program, however many."""
        return False


_PLAIN = Traits()


class Wrapper(Component):
    """Made of another component, whose traits, binding, defaults and padding it passes on."""

    inner: Any

    @property
    def traits(self) -> Traits:
        inner = self.inner.traits
        rebalances = inner.rebalances or self.inner.target.is_weighted
        lost = "moments_suffice", "is_pairwise", "takes_offset", "has_offset", "takes_soft_labels"
        return inner._replace(rebalances=rebalances, **dict.fromkeys(lost, False))

    def bind(self, outline: Outline) -> Self:
        return super().bind(outline).replace(inner=self.inner.bind(outline))

    def adapted(self, data: Data) -> Self:
        return self.replace(inner=self.inner.adapted(data))

    def layout(self, X: Any, options: Options) -> Layout:
        return min(self.inner.layout(X, options), Layout.PADDED)


def undefined(component: Component, method: str) -> NotImplementedError:
    return NotImplementedError(f"{type(component).__name__} must define {method}")


def is_rebalanced(model: Component) -> bool:
    """Whether it is trained on another class ratio than the data's."""
    return model.target.is_weighted or model.traits.rebalances


def prepared(model: Component, data: Data) -> Data:
    """The data as `objective` and `problem` take it, from class indices."""
    return model.target.encoded(data).cleaned(model.shares_rows)


def routed(
    model: Component, extras: Mapping[str, Any], others: Sequence[Any] = ()
) -> dict[str, Any]:
    """The extras that the model and the `others`, such as metrics, take; any more are an error."""
    found = {}
    for name, values in extras.items():
        if name == "offset" and model.traits.takes_offset:
            found[OFFSET] = values
        if any(each.takes(name) for each in (model.traits, *others)):
            found[name] = values
        elif name == "offset" and OFFSET not in found:
            raise TypeError(
                f"an offset is for a linear model, alone or in a pipeline; got {model!r}"
            )
        elif name != "offset":
            raise TypeError(f"extras has {name!r}, but no loss or metric of {model!r} takes it")
    return found


def size_extra(model: Component) -> str | None:
    """The name of the extra that turns the model's prediction into an expected `y`."""
    traits = model.traits
    name = declared(traits.loss).size_extra or "exposure"
    return name if model.target.kind == "real" and traits.takes(name) else None


def expected(model: Component, prediction: Any, extras: Mapping[str, Any]) -> Any:
    """A prediction for rows with these extras: a rate times the exposure, or times the trials."""
    if (name := size_extra(model)) is None or name not in extras:
        return prediction
    return prediction * per_row(extras[name].astype(prediction.dtype), prediction)
