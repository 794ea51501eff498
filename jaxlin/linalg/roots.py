"""The root of a falling function of one number."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

_MOST_STEPS = 100


def falling_root(
    function: Callable[[Array], tuple[Array, Array, Array]], guess: Array, reach: Array
) -> Array:
    """By Newton steps, or by bisection where one would leave the bracket.

    Args:
        function: gives its value, how fast that falls, and the size of the terms that it sums.
        reach: a bound on the root's magnitude.
    """

    def narrow(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        below, above, x, _, count = carry
        value, fall, size = function(x)
        below, above = jnp.where(value > 0, x, below), jnp.where(value > 0, above, x)
        newton = x + value / fall
        better = jnp.where((newton > below) & (newton < above), newton, (below + above) / 2)
        done = (abs(value) <= 8 * jnp.finfo(x.dtype).eps * size) | (newton == x) | (better == x)
        return below, above, jnp.where(done, x, better), done, count + 1

    start: tuple[Array, ...] = -reach, reach, guess, jnp.array(False), jnp.int32(0)
    return lax.while_loop(lambda c: ~c[3] & (c[4] < _MOST_STEPS), narrow, start)[2]
