"""What a loss can declare about itself."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.module import Module, definer
from jaxlin.data.dataset import Data


class Loss(Module):
    """Base class of losses that declare structure. Fields of a subclass are pytree leaves."""

    formula, staged = ("__call__",), ("__call__", "link", "pieces", "in_domain")
    shortcuts = (
        *("likelihood", "size_extra", "is_squared", "is_residual", "is_log_odds", "is_steep"),
        *("is_robust", "best_constant", "default_metric"),
    )

    target: ClassVar[str] = "real"
    domain: ClassVar[str] = ""
    """What `in_domain` requires, in words."""
    likelihood: ClassVar[str | None] = None
    """If the loss is half a deviance: `"exact"`, or `"scaled"` by a dispersion to be estimated."""
    size_extra: ClassVar[str | None] = None
    """The extra by which its link is multiplied to give the mean of `y`."""
    is_residual: ClassVar[bool] = False
    """Whether it is a function of `y - score`."""
    is_squared: ClassVar[bool] = False
    """Whether it is `(y - score)**2 / 2`."""
    is_log_odds: ClassVar[bool] = False
    """Whether it is the cross-entropy of scores that are log-odds."""
    is_steep: ClassVar[bool] = False
    """Whether it is convex, and an outlier in `y` can give it any slope."""
    is_robust: ClassVar[bool] = True
    """Whether an outlier in `y` may add far more to its value than to its slope."""

    def in_domain(self, y: Array, **extras: Array) -> Array | bool:
        """Which entries of `y` the loss is defined for."""
        return True

    def normaliser(self, y: Array, dispersion: Array, **extras: Any) -> Array:
        """`-log p(y) - loss / dispersion`."""
        return jnp.zeros_like(dispersion)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        """A guess at the best scores for all rows, of NumPy data whose weights add up to 1."""
        return 0

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        """For a real target: the name of the metric that suits it, and that metric's options."""
        return "mse", {}

    def __call__(self, scores: Array, y: Array) -> Array:
        raise NotImplementedError


_UNDECLARED = Loss()


class PiecewiseLinear(Loss):
    """A loss of the form `sum(max(0, offset - slope * score))` over a few pieces."""

    is_robust = False  # Its solvers judge each row by its own pieces.

    def pieces(self, y: Array) -> tuple[Array, Array]:
        """The offsets and the slopes, each of shape (pieces, rows)."""
        raise NotImplementedError

    def __call__(self, scores: Array, y: Array) -> Array:
        offset, slope = self.pieces(jnp.asarray(y, jnp.result_type(scores)))
        return jax.nn.relu(offset - slope * jnp.asarray(scores)[None]).sum(0)


def declared(loss: Any) -> Loss:
    """What a loss declares. A plain function declares nothing."""
    return loss if isinstance(loss, Loss) else _UNDECLARED


def has_pieces(loss: Any) -> bool:
    """Whether `pieces` describes the loss, which a later subclass may have changed."""
    kind = type(loss)
    is_piecewise = isinstance(loss, PiecewiseLinear)
    return is_piecewise and issubclass(definer(kind, "pieces"), definer(kind, "__call__"))
