"""Half unit deviances, in NumPy or JAX, for both the losses and the metrics.

Each keeps its precision near a perfect fit, and is smooth in its family's parameter.
"""

from typing import Any

import jax.numpy as jnp
from jax.scipy.special import gammaln

from jaxlin._jax.tracing import array_module

_STIRLING_FROM = 12


def _box_cox(power: Any, log: Any) -> Any:
    """`expm1(power * log) / power`, with its limit and its derivatives at a power of 0."""
    xp, x = array_module(log), power * log
    is_near = abs(power) < 1e-5
    return xp.where(
        is_near, log * (1 + x / 2 + x * x / 6), xp.expm1(x) / xp.where(is_near, 1, power)
    )


def tweedie_supports(y: Any, power: Any) -> Any:
    return (y > 0) | ((y == 0) & (power < 2)) | (power <= 0)


def tweedie(log_mean: Any, y: Any, power: Any) -> Any:
    xp = array_module(log_mean)
    size = xp.log(xp.where(y > 0, y, 1))
    ratio, rise = log_mean - size, 2 - power
    upper, lower = _box_cox(rise, ratio), _box_cox(1 - power, ratio)
    # Each of these undoes the Box-Cox transform's constant.
    level, slope = (1 / xp.where(each == 0, 1, each) for each in (rise, 1 - power))
    at_zero = xp.exp(rise * ratio) * level - y * (lower + xp.where(y < 0, slope, 0))
    # Only the normal family has a mean that fits a negative y exactly.
    at_zero += xp.where(power == 0, y * y / 2, 0)
    return xp.where(y > 0, xp.exp(rise * size) * (upper - lower), at_zero)


def negative_binomial(log_mean: Any, y: Any, dispersion: Any) -> Any:
    ratio = log_mean - jnp.log(jnp.where(y > 0, y, 1))
    excess = jnp.where(y > 0, y * jnp.expm1(ratio), jnp.exp(ratio) - y)
    width = 1 + dispersion * y
    z = dispersion * excess / width
    is_near, is_low = abs(z) < jnp.finfo(z.dtype).eps ** 0.25, z < -0.5
    # Near -1, z has lost the mean to rounding.
    low = jnp.log((1 + dispersion * jnp.exp(log_mean)) / width)
    log = jnp.where(is_low, low, jnp.log1p(jnp.where(is_low, 0, z)))
    far = log * width / jnp.where(is_near, 1, dispersion)
    z = jnp.where(is_near, z, 0)
    near = excess * (1 - z * (1 / 2 - z * (1 / 3 - z * (1 / 4 - z / 5))))
    return jnp.where(is_near, near, far) - y * ratio


def _stirling_remainder(inverse: Any) -> Any:
    """What Stirling's formula leaves of `gammaln(1 / inverse)`."""
    is_large = inverse < 1 / _STIRLING_FROM
    x, square = 1 / jnp.where(is_large, 1, inverse), inverse**2
    exact = gammaln(x) - (x - 0.5) * jnp.log(x) + x - jnp.log(2 * jnp.pi) / 2
    series = 1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))
    return jnp.where(is_large, inverse * series, exact)


def overdispersion(y: Any, dispersion: Any) -> Any:
    """By how much the negative binomial's `-log p(y)`, at a mean of `y`, is over Poisson's."""
    remainder = _stirling_remainder(dispersion / (1 + dispersion * y))
    return jnp.log1p(dispersion * y) / 2 + _stirling_remainder(dispersion) - remainder


def binomial(log_success: Any, log_failure: Any, y: Any, trials: Any) -> Any:
    xp = array_module(log_success)

    def side(count: Any, log_chance: Any) -> Any:
        share = xp.where(count > 0, count / xp.where(trials > 0, trials, 1), 1)
        return count * (
            xp.log(share) - xp.where(xp.isinf(log_chance) & (count == 0), 0, log_chance)
        )

    return side(y, log_success) + side(trials - y, log_failure)
