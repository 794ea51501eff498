"""Half the deviances of generalised linear models."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy

from jaxlin import deviances
from jaxlin._jax.module import number
from jaxlin._jax.tracing import array_module
from jaxlin.data.dataset import Data
from jaxlin.data.rows import per_row
from jaxlin.losses.base import Loss


def _per_row(values: Any, scores: Array) -> Array:
    return per_row(jnp.asarray(values, jnp.result_type(scores)), scores)


class _LogLink(Loss):
    """The mean is `exposure * exp(score)`."""

    def link(self, scores: Array) -> Array:
        return array_module(scores).exp(scores)

    def in_domain(self, y: Array, **extras: Any) -> Array:
        return self.supports(y) & (
            per_row(extras["exposure"], y) > 0 if "exposure" in extras else True
        )

    def supports(self, y: Array) -> Array:
        return y >= 0


def _log_rate(data: Data) -> Any:
    return np.log(data.weights @ data.y / np.sum(data.weights * data.extras.get("exposure", 1)))


class poisson(_LogLink):
    """`mean - y + y * log(y / mean)`, for `mean = exposure * exp(score)`. It predicts the rate.

    Example:
        >>> print(jl.losses.poisson()(jnp.zeros(2), jnp.array([0.0, 2.0]), exposure=2.0))
        [2. 0.]
    """

    domain, likelihood, size_extra = "y >= 0 and exposure > 0", "exact", "exposure"
    is_steep, is_robust = True, False

    def __call__(self, scores: Array, y: Array, exposure: Any = 1) -> Array:
        log_ratio = scores + jnp.log(_per_row(exposure, scores) / jnp.where(y > 0, y, 1))
        return jnp.where(
            y > 0, y * (jnp.expm1(log_ratio) - log_ratio), jnp.exp(log_ratio) - y * log_ratio
        )

    def normaliser(self, y: Array, dispersion: Array, **extras: Any) -> Array:
        return _poisson_normaliser(y)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        return _log_rate(data)

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        return "poisson_deviance", {}


def _poisson_normaliser(y: Array) -> Array:
    return y - xlogy(y, y) + gammaln(y + 1)


class gamma(_LogLink):
    """`y / mean - log(y / mean) - 1`, for `mean = exposure * exp(score)`. It predicts the rate.

    Example:
        >>> print(jl.losses.gamma()(jnp.zeros(2), jnp.array([1.0, 2.0])).round(3))
        [0.    0.307]
    """

    domain, likelihood, size_extra = "y > 0 and exposure > 0", "scaled", "exposure"
    is_steep, is_robust = True, False

    def __call__(self, scores: Array, y: Array, exposure: Any = 1) -> Array:
        log_ratio = jnp.log(y / _per_row(exposure, scores)) - scores
        return jnp.expm1(log_ratio) - log_ratio

    def supports(self, y: Array) -> Array:
        return y > 0

    def normaliser(self, y: Array, dispersion: Array, **extras: Any) -> Array:
        shape = 1 / dispersion
        return shape - shape * jnp.log(shape) + gammaln(shape) + jnp.log(y)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        return np.log(data.weights @ (data.y / data.extras.get("exposure", 1)))

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        return "gamma_deviance", {}


class tweedie(_LogLink):
    """Half the deviance for a variance in proportion to `mean**power`. It predicts the rate.

    That is `y**(2-p) / ((1-p) * (2-p)) - y * mean**(1-p) / (1-p) + mean**(2-p) / (2-p)`, for
    `mean = exposure * exp(score)`. It is convex in the score for powers from 1 to 2.

    Args:
        power: 1 is Poisson's and 2 is Gamma's. Between them, `y` is a sum of a Poisson number of
            Gamma amounts, as claims are, and may be 0. 3 is the inverse Gaussian's.

    Example:
        >>> print(jl.losses.tweedie(1.5)(jnp.zeros(3), jnp.array([0.0, 1.0, 4.0])).round(2))
        [2. 0. 2.]
    """

    power: Any = number("finite", default=1.5)

    domain = "y >= 0 (y > 0 from a power of 2 on) and exposure > 0"
    likelihood, size_extra, is_steep, is_robust = "scaled", "exposure", True, False

    def __call__(self, scores: Array, y: Array, exposure: Any = 1) -> Array:
        log_mean = scores + jnp.log(_per_row(exposure, scores))
        return deviances.tweedie(log_mean, _per_row(y, scores), _one(self.power, scores))

    def supports(self, y: Array) -> Array:
        return deviances.tweedie_supports(y, self.power)

    def normaliser(self, y: Array, dispersion: Array, **extras: Any) -> Array:
        """NaN for a power whose density has no formula here."""
        from scipy.special import log_wright_bessel

        p, used = float(self.power), np.asarray(y) > 0
        if p in (0, 3):
            return jnp.log(2 * jnp.pi * dispersion * y ** int(p)) / 2
        if not 1 < p < 2:
            own = gamma().normaliser(y, dispersion) if p == 2 else jnp.full_like(y, jnp.nan)
            return _poisson_normaliser(y) if p == 1 else own
        # The compound Poisson-Gamma density sums to Wright's generalised Bessel function.
        values, scale = np.asarray(y)[used], np.broadcast_to(dispersion, y.shape)[used]
        shape = (2 - p) / (p - 1)
        x = (values / (p - 1) / scale) ** shape / (2 - p) / scale
        exponent = values ** (2 - p) / scale / (1 - p) / (2 - p)
        logs = log_wright_bessel(shape, 0, x) - np.log(values) + exponent
        return jnp.zeros_like(y).at[used].set(-logs)

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        return _log_rate(data)

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        return "tweedie_deviance", {"power": self.power}


def _one(value: Any, scores: Array) -> Array:
    if jnp.ndim(value):
        raise ValueError(f"the loss takes one number, got shape {jnp.shape(value)}: vmap over it")
    return jnp.asarray(value, jnp.result_type(scores))


class negative_binomial(_LogLink):
    """Half the deviance of counts of variance `mean + dispersion * mean**2`. It predicts the rate.

    That is `y * log(y / mean) - (y + 1 / a) * log((1 + a * y) / (1 + a * mean))`, for a dispersion
    `a` and `mean = exposure * exp(score)`.

    Args:
        dispersion: 0 is Poisson's. By default `fit` estimates it by maximum likelihood, with the
            weights, and keeps it as `fit.fitted_model.traits.loss.dispersion`.

    Example:
        >>> print(jl.losses.negative_binomial(1.0)(jnp.zeros(2), jnp.array([0.0, 1.0])).round(3))
        [0.693 0.   ]
    """

    dispersion: Any = number("finite and non-negative", default=None)

    domain, likelihood, size_extra = "y >= 0 and exposure > 0", "exact", "exposure"
    is_steep, is_robust = True, False

    def __call__(self, scores: Array, y: Array, exposure: Any = 1) -> Array:
        if self.dispersion is None:
            raise ValueError(
                "negative_binomial() needs a dispersion here: only a whole fit estimates it"
            )
        log_mean = scores + jnp.log(_per_row(exposure, scores))
        dispersion = _one(self.dispersion, scores)
        return deviances.negative_binomial(log_mean, _per_row(y, scores), dispersion)

    def normaliser(self, y: Array, dispersion: Array, **extras: Any) -> Array:
        return _poisson_normaliser(y) + deviances.overdispersion(y, _one(self.dispersion, y))

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        return _log_rate(data)

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        """Unlike its own deviance, this compares fits of different dispersions."""
        return "poisson_deviance", {}


class binomial(Loss):
    """Half the deviance of `y` successes in `trials`, for a log-odds. It predicts the probability.

    That is `y * log(y / mean) + (trials - y) * log((trials - y) / (trials - mean))`, for
    `mean = trials * sigmoid(score)`. Give `extras={"trials": ...}`; without, `y` is a share.

    Example:
        >>> print(jl.losses.binomial()(jnp.zeros(2), jnp.array([0.0, 2.0]), trials=4.0).round(1))
        [2.8 0. ]
    """

    domain, likelihood, size_extra = "0 <= y <= trials, which is 1 unless given", "exact", "trials"
    is_log_odds, is_robust = True, False

    def __call__(self, scores: Array, y: Array, trials: Any = 1) -> Array:
        logs = jax.nn.log_sigmoid(scores), jax.nn.log_sigmoid(-scores)
        return deviances.binomial(*logs, _per_row(y, scores), _per_row(trials, scores))

    def link(self, scores: Array) -> Array:
        xp = array_module(scores)
        return xp.exp(-xp.logaddexp(0, -scores))

    def in_domain(self, y: Array, **extras: Any) -> Array:
        xp = array_module(y)
        trials = per_row(xp.asarray(extras.get("trials", 1)), y)
        return (y >= 0) & (y <= (trials if xp is np else trials.astype(y.dtype)))

    def normaliser(self, y: Array, dispersion: Array, trials: Any = 1, **extras: Any) -> Array:
        trials = _per_row(trials, y)
        return (
            _poisson_normaliser(y) + _poisson_normaliser(trials - y) - _poisson_normaliser(trials)
        )

    def best_constant(self, data: Data, shape: tuple[int, ...]) -> Any:
        share = np.exp(_log_rate(data.replace(extras={"exposure": data.extras.get("trials", 1)})))
        return np.log(share / (1 - share))

    def default_metric(self) -> tuple[str, dict[str, Any]]:
        return "binomial_deviance", {}
