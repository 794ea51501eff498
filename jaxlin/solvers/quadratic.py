"""Minimises a small dense quadratic plus non-smooth penalties.

Coordinate descent over the active set finds which weights are at a kink. It crawls when features
are correlated, so its sweeps alternate with Newton steps on the free weights, which are exact once
the active set is right. Those go by conjugate gradients first, and then by a factor.

On an accelerator, a round of ADMM takes the place of the sweeps, and every step is by a factor.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.devices import on_accelerator
from jaxlin._jax.tracing import in_any_fit, masked
from jaxlin.data.products import matmul
from jaxlin.data.rows import per_row
from jaxlin.linalg.cholesky import factorise
from jaxlin.linalg.conjugate_gradient import conjugate_gradient
from jaxlin.problems.non_smooth import NonSmoothSum, best_trial
from jaxlin.solvers.splitting import Rho, admm_round

_SWEEPS, _GRADIENT_STEPS, _MOST_NEWTON_STEPS, _MOST_ROUNDS = 3, 16, 30, 8
_FEW, _CG_STEPS, _CG_CYCLES = 64, 20, 4


class _State(NamedTuple):
    w: Array
    gradient: Array
    residual: Array
    turns: Array


def minimise(
    H: Array, gradient: Array, start: Array, non_smooth: NonSmoothSum, allowed: Array
) -> Array:
    """From `start`, where the quadratic has `gradient`, until no residual is over `allowed`."""
    shape, size, eps = start.shape, start.size, jnp.finfo(H.dtype).eps
    diagonal = jnp.where(jnp.diagonal(H) > 0, jnp.diagonal(H), 1)

    def at(w: Array, turns: Array) -> _State:
        slope = gradient + matmul(H, (w - start).ravel()).reshape(shape)
        return _State(w, slope, non_smooth.residual(w, slope, diagonal.reshape(shape)), turns)

    def unsettled(state: _State) -> Array:
        rounding = 4 * eps * diagonal.reshape(shape) * jnp.abs(state.w)
        return (jnp.abs(state.residual) > allowed + rounding).any()

    def sweeps(state: _State) -> _State:
        moving = ((state.residual != 0) | (state.w != 0)).ravel()
        active, count = jnp.nonzero(moving, size=size)[0], moving.sum()

        def update(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            w, slope = carry
            j = active[lax.rem(turn, count)]
            step = 1 / diagonal[j]
            new = non_smooth.take(j // (size // shape[0])).prox(w[j] - step * slope[j], step)
            return w.at[j].set(new), slope + (new - w[j]) * H[j]

        w = lax.fori_loop(0, _SWEEPS * count, update, (state.w.ravel(), state.gradient.ravel()))[0]
        return at(w.reshape(shape), state.turns + 1)

    def gradient_steps(state: _State) -> _State:
        """Groups move as one, by FISTA (Beck and Teboulle 2009) with Gershgorin's step."""
        root = jnp.sqrt(diagonal)
        step = 1 / non_smooth.pooled(
            (root * matmul(jnp.abs(H), 1 / root) + eps * diagonal).reshape(shape)
        )

        def update(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            w, before = carry
            ahead = w + (1 - 3 / (jnp.asarray(turn, w.dtype) + 3)) * (w - before)
            return non_smooth.prox(ahead - step * at(ahead, turn).gradient, step), w

        return at(lax.fori_loop(0, _GRADIENT_STEPS, update, (state.w, state.w))[0], state.turns + 1)

    def newton_step(state: _State, exactly: Array) -> _State:
        low, high = non_smooth.face(state.w)
        free = (low < high).ravel()
        bent = H + jax.hessian(non_smooth)(state.w).reshape(H.shape) if non_smooth.groups else H
        rhs, scale = -masked(free, state.residual.ravel()), jnp.where(free, jnp.diagonal(bent), 0)

        def factorised() -> Array:
            return factorise(jnp.where(free[:, None] & free[None, :], bent, 0)).solve(rhs)

        def iterated() -> Array:
            precondition = partial(jnp.multiply, jnp.where(scale > 0, 1 / scale, 0))
            return conjugate_gradient(
                lambda v: masked(free, matmul(bent, v)), precondition, rhs, 1e-2, _CG_STEPS
            )[0]

        if size <= _FEW or on_accelerator():
            move = factorised()
        else:
            move = lax.cond(in_any_fit(exactly), factorised, iterated)
        tried = non_smooth.trials(state.w, move.reshape(shape))[1]
        return at(tried[best_of(tried, state)], state.turns)

    def best_of(tried: Array, state: _State) -> Array:
        def value(w: Array) -> Array:
            change = (w - state.w).ravel()
            return jnp.vdot(change, state.gradient.ravel() + matmul(H, change) / 2) + non_smooth(w)

        return best_trial(jax.vmap(value)(tried))

    def split_cycle(carry: tuple[_State, Array, Rho]) -> tuple[_State, Array, Rho]:
        (state, count, penalty), (low, high) = carry, non_smooth.face(carry[0].w)
        moves = non_smooth.pooled(abs(state.residual)) > 0
        shares = penalty.each(low < high, ~(low < high) & ~moves)
        # A group has one step, and takes the least penalty of its weights.
        rho = -non_smooth.pooled(-shares) * non_smooth.pooled(diagonal.reshape(shape))

        def reached(v: Array) -> Array:
            return non_smooth.prox(state.w + v.reshape(shape), 1 / rho)

        downhill, pressure = -state.gradient.ravel(), (state.residual - state.gradient).ravel()
        found = admm_round(
            H, downhill, lambda v: (reached(v) - state.w).ravel(), pressure, rho.ravel()
        )
        # Only the proximal map itself lands exactly on the kinks.
        whole = reached(found.move + found.multipliers / rho.ravel())
        tried = jnp.stack([whole, state.w + (whole - state.w) / 4, state.w])
        best = best_of(tried, state)
        polished = newton_step(at(tried[best], state.turns), jnp.array(True))
        return polished, count + 1, penalty.updated(found, best > 0)

    def cycle(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        state = lax.while_loop(
            lambda state: unsettled(state) & (state.turns < 1 + (size <= _FEW)),
            gradient_steps if non_smooth.groups else sweeps,
            carry[0]._replace(turns=jnp.int32(0)),
        )
        polish = partial(newton_step, exactly=carry[1] >= _CG_CYCLES)
        state = lax.cond(in_any_fit(unsettled(state)), polish, lambda state: state, state)
        return state, carry[1] + 1

    begin = at(start, jnp.int32(0)), jnp.int32(0)

    def unfinished(carry: tuple[Any, ...]) -> Array:
        most = _MOST_ROUNDS if on_accelerator() else _MOST_NEWTON_STEPS
        return unsettled(carry[0]) & (carry[1] < most)

    if on_accelerator():
        return lax.while_loop(unfinished, split_cycle, (*begin, Rho.first(size, H.dtype)))[0].w
    return lax.while_loop(unfinished, cycle, begin)[0].w


def with_intercept(
    H: Array,
    gradient: Array,
    theta: Array,
    features: int,
    non_smooth: NonSmoothSum,
    allowed: Array,
    held: Array | None = None,
) -> Array:
    """`minimise`, where a row of `theta` past the features is free, and some are `held`."""
    w, g = theta[:features], gradient[:features].ravel()
    m, intercept = w.size, len(theta) > features
    if intercept:
        # Eliminating the intercept centres the features, which decouples them.
        follow = factorise(H[m:, m:]).solve(jnp.column_stack([H[m:, :m], gradient[-1].ravel()]))
        g, H = g - matmul(H[:m, m:], follow[:, -1]), H[:m, :m] - matmul(H[:m, m:], follow[:, :-1])
    if held is not None:
        still = jnp.repeat(held, m // features)
        H = jnp.where(still[:, None] | still[None, :], 0, H) + jnp.diag(still.astype(g.dtype))
        g, allowed = jnp.where(still, 0, g), jnp.where(per_row(held, w), jnp.inf, allowed)
    new = minimise(H, g.reshape(w.shape), w, non_smooth, allowed)
    new = new if held is None else jnp.where(per_row(held, w), w, new)
    if not intercept:
        return new
    shift = matmul(follow, jnp.append((new - w).ravel(), 1))
    return jnp.concatenate([new, theta[-1:] - shift.reshape(theta[-1:].shape)])
