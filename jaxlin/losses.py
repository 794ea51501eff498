"""Losses: `loss(scores, y)` gives one value a row, unreduced.

Any function of that form is a loss. The ones here also declare structure that picks a solver,
and the `target` and `link` that `linear_model` uses when it is given none.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, xlogy

from jaxlin._jax.module import Module, definer, number
from jaxlin._jax.tracing import array_module
from jaxlin.data.dataset import Data
from jaxlin.data.rows import per_row

__all__ = [
    "Loss",
    "PiecewiseLinear",
    "cross_entropy",
    "epsilon_insensitive",
    "gamma",
    "hinge",
    "huber",
    "poisson",
    "quantile",
    "squared",
    "squared_hinge",
]


class Loss(Module):
    """Base class of losses that declare structure. Fields of a subclass are pytree leaves."""

    formula, staged = ("__call__",), ("__call__", "link", "pieces", "in_domain")
    shortcuts = "dispersion", "is_squared", "is_log_odds", "is_steep", "is_robust", "best_constant"

    target: ClassVar[str] = "real"
    domain: ClassVar[str] = ""
    """What `in_domain` requires, in words."""
    dispersion: ClassVar[str | None] = None
    """`"fixed"` or `"estimated"` if the loss is half a deviance, which `normaliser` completes."""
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

    def normaliser(self, y: Array, dispersion: Array) -> Array:
        """`-log p(y) - loss / dispersion`."""
        return jnp.zeros_like(dispersion)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        """A guess at the best scores for all rows, of NumPy data whose weights add up to 1."""
        return 0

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


def _is_positive(y: Array) -> Array:
    return y if jnp.result_type(y) == jnp.bool_ else y > 0


def _exposure(exposure: Any, scores: Array) -> Array:
    return per_row(jnp.asarray(exposure, jnp.result_type(scores)), scores)


def _signed(scores: Array, y: Array) -> Array:
    return jnp.where(_is_positive(y), scores, -scores)


def _softplus(x: Array) -> Array:
    """Unlike `jax.nn.softplus`, it shares one exponential with all its derivatives."""
    return jnp.where(x > 0, x, 0) + jnp.log1p(jnp.exp(jnp.where(x > 0, -x, x)))


def _softmax(scores: Any) -> Any:
    """(n, K), from scores with the classes on the first axis, along which NumPy reduces quickly."""
    scores = np.ascontiguousarray(scores)
    powers = np.exp(scores - scores.max(0))
    return np.ascontiguousarray((powers / powers.sum(0)).T)


class squared(Loss):
    """`(y - score)**2 / 2`, for one target or many.

    Example:
        >>> print(jl.losses.squared()(jnp.array([0.0, 1.0]), jnp.array([3.0, 1.0])))
        [4.5 0. ]
    """

    dispersion, is_squared, is_steep, is_robust = "estimated", True, True, False

    def __call__(self, scores: Array, y: Array) -> Array:
        return (scores - y) ** 2 / 2

    def normaliser(self, y: Array, dispersion: Array) -> Array:
        return jnp.log(2 * jnp.pi * dispersion) / 2


class huber(Loss):
    """`r**2 / 2` for a residual `r` within `delta`, and `delta * (abs(r) - delta / 2)` beyond.

    Args:
        delta: the residual at which the loss turns from quadratic to linear, in the units of `y`.

    Example:
        >>> print(jl.losses.huber(1.0)(jnp.zeros(2), jnp.array([0.5, 3.0])))
        [0.125 2.5  ]
    """

    delta: Any = number("finite and positive", default=1.0)

    def __call__(self, scores: Array, y: Array) -> Array:
        residual = scores - y
        # Written through abs and minimum, its second derivative would be wrong at 0.
        inside = jnp.abs(residual) <= self.delta
        return jnp.where(inside, residual**2 / 2, self.delta * (abs(residual) - self.delta / 2))


class quantile(PiecewiseLinear):
    """`max(q * r, (q - 1) * r)` for `r = y - score`: the scores estimate the quantile `q`.

    Args:
        q: strictly between 0 and 1.

    Example:
        >>> print(jl.losses.quantile(0.75)(jnp.zeros(2), jnp.array([-1.0, 1.0])))
        [0.25 0.75]
    """

    q: Any = number("strictly between 0 and 1", default=0.5)

    def pieces(self, y: Array) -> tuple[Array, Array]:
        slope = jnp.stack([self.q + 0 * y, self.q - 1 + 0 * y])
        return slope * y[None], slope


class epsilon_insensitive(PiecewiseLinear):
    """`max(0, abs(y - score) - epsilon)`.

    Args:
        epsilon: the error that costs nothing, in the units of `y`.

    Example:
        >>> print(jl.losses.epsilon_insensitive(0.5)(jnp.zeros(2), jnp.array([0.25, 2.0])))
        [0.  1.5]
    """

    epsilon: Any = number("finite and non-negative", default=0.1)

    def pieces(self, y: Array) -> tuple[Array, Array]:
        slope = jnp.stack([jnp.ones_like(y), -jnp.ones_like(y)])
        return slope * y[None] - self.epsilon, slope


class poisson(Loss):
    """`mean - y + y * log(y / mean)`, for `mean = exposure * exp(score)`. It predicts the rate.

    Example:
        >>> print(jl.losses.poisson()(jnp.zeros(2), jnp.array([0.0, 2.0]), exposure=2.0))
        [2. 0.]
    """

    domain, dispersion = "y >= 0 and exposure > 0", "fixed"
    is_steep, is_robust = True, False

    def __call__(self, scores: Array, y: Array, exposure: Any = 1) -> Array:
        log_ratio = scores + jnp.log(_exposure(exposure, scores) / jnp.where(y > 0, y, 1))
        return jnp.where(
            y > 0, y * (jnp.expm1(log_ratio) - log_ratio), jnp.exp(log_ratio) - y * log_ratio
        )

    def link(self, scores: Array) -> Array:
        return array_module(scores).exp(scores)

    def in_domain(self, y: Array, **extras: Any) -> Array:
        return (y >= 0) & (per_row(extras["exposure"], y) > 0 if "exposure" in extras else True)

    def normaliser(self, y: Array, dispersion: Array) -> Array:
        return y - xlogy(y, y) + gammaln(y + 1)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        return np.log(data.weights @ data.y / np.sum(data.weights * data.extras.get("exposure", 1)))


class gamma(poisson):
    """`y / mean - log(y / mean) - 1`, for `mean = exposure * exp(score)`. It predicts the rate.

    Example:
        >>> print(jl.losses.gamma()(jnp.zeros(2), jnp.array([1.0, 2.0])).round(3))
        [0.    0.307]
    """

    domain, dispersion = "y > 0 and exposure > 0", "estimated"
    is_steep, is_robust = True, False

    def __call__(self, scores: Array, y: Array, exposure: Any = 1) -> Array:
        log_ratio = jnp.log(y / _exposure(exposure, scores)) - scores
        return jnp.expm1(log_ratio) - log_ratio

    def in_domain(self, y: Array, **extras: Any) -> Array:
        return super().in_domain(y, **extras) & (y > 0)

    def normaliser(self, y: Array, dispersion: Array) -> Array:
        shape = 1 / dispersion
        return shape - shape * jnp.log(shape) + gammaln(shape) + jnp.log(y)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        return np.log(data.weights @ (data.y / data.extras.get("exposure", 1)))


class squared_hinge(Loss):
    """`max(0, 1 - y * score)**2`, with `y` in -1/+1 (or 0/1).

    Example:
        >>> print(jl.losses.squared_hinge()(jnp.array([2.0, 2.0]), jnp.array([1, -1])))
        [0. 9.]
    """

    target = "sign"

    def __call__(self, scores: Array, y: Array) -> Array:
        return jax.nn.relu(1 - _signed(scores, y)) ** 2


class hinge(PiecewiseLinear):
    """`max(0, 1 - y * score)`, with `y` in -1/+1 (or 0/1).

    Example:
        >>> print(jl.losses.hinge()(jnp.array([2.0, 2.0]), jnp.array([1, -1])))
        [0. 3.]
    """

    target = "sign"

    def pieces(self, y: Array) -> tuple[Array, Array]:
        one = jnp.ones_like(y)[None]
        return one, _signed(one, y)


class cross_entropy(Loss):
    """`-log P(y)`: logistic for scores (n,) and `y` in [0, 1] or -1/+1; else softmax.

    Value and slope keep their relative precision when `P(y)` is near 1, which the usual
    `logsumexp(scores) - scores[y]` does not.

    Example:
        >>> print(jnp.exp(-jl.losses.cross_entropy()(jnp.zeros((1, 4)), jnp.array([2]))))
        [0.25]
    """

    target, dispersion, is_log_odds, is_robust = "logit", "fixed", True, False

    def __call__(self, scores: Array, y: Array) -> Array:
        if jnp.ndim(scores) == jnp.ndim(y):
            if not jnp.issubdtype(jnp.result_type(y), jnp.floating):
                return _softplus(-_signed(scores, y))
            share = jnp.where(_is_positive(y), 1 - jnp.asarray(y, jnp.result_type(scores)), 0)
            return _softplus(-_signed(scores, y)) + jnp.where(share > 0, share * scores, 0)
        # XLA vectorises along the last axis, which few classes would not fill.
        scores = jnp.moveaxis(
            jnp.maximum(scores, jnp.finfo(jnp.result_type(scores)).min / 2), -1, 0
        )
        own = jax.nn.one_hot(jnp.asarray(y, "int32"), len(scores), dtype=bool, axis=0)
        lead = scores - jnp.where(own, scores, 0).sum(0, keepdims=True)
        top = lax.stop_gradient(lead.max(0))
        others = jnp.where(own, 0, jnp.exp(lead - top[None])).sum(0)
        return top + jnp.log1p(jnp.expm1(-top) + others)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        if shape:
            return np.log(np.bincount(data.y, data.weights, *shape))
        share = data.weights @ np.maximum(data.y, 0)
        return np.log(share / (1 - share))

    def link(self, scores: Array) -> Array:
        """Class probabilities, of shape (n, K)."""
        if array_module(scores) is np:
            return _softmax(
                np.stack([-scores, scores]).clip(max=0) if scores.ndim == 1 else scores.T
            )
        if scores.ndim == 1:
            return jax.nn.sigmoid(jnp.stack([-scores, scores], axis=1))
        return jax.nn.softmax(scores)
