"""The non-smooth terms of a penalty, as one."""

from functools import partial, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.functions import holds_users
from jaxlin._jax.module import Module
from jaxlin.data.rows import per_row
from jaxlin.penalties import GroupLasso, NonSmooth, bounds, l1, non_negative, total_variation

_SHARES = 1, 0.1, 0.01, -0.001, -0.01, -0.1, -1
_COUPLED_WEIGHTS = (
    "the penalty's prox couples weights, but its face says that it is a sum of one term for each "
    "weight: subclass NonSmooth itself, and define only __call__ and prox"
)
_WRONG_PROX = (
    "the penalty's prox disagrees with its value: it must minimise "
    "penalty(v) + sum((v - w)**2 / step) / 2"
)


_NO_PROX = (
    "has no exact proximal map. A group lasso adds to l1 and bounds, and total_variation to those "
    "of single numbers; any penalty adds to smooth ones"
)


def _mapped(term: NonSmooth, w: Array, step: Array) -> Array:
    found = term.prox(w, step)
    if jnp.shape(found) != jnp.shape(w):
        raise ValueError(
            f"the prox of {term!r} must have the shape of the weights, {jnp.shape(w)}, "
            f"but it gave {jnp.shape(found)}"
        )
    return found


def _compose(terms: list[NonSmooth]) -> bool:
    """Whether the terms' proximal maps, one after another, give that of their sum."""
    if not any(term.is_coupled for term in terms):
        return sum(isinstance(term, GroupLasso) for term in terms) < 2
    first, *others = terms
    are_plain = all(type(term) in (l1, bounds, non_negative) for term in others)
    return (
        type(first) is total_variation
        and are_plain
        and not any(map(jnp.ndim, jax.tree.leaves(others)))
    )


class NonSmoothSum(Module):
    terms: tuple[NonSmooth, ...]

    @classmethod
    def of(cls, terms: tuple[Any, ...]) -> Self | None:
        ordered = sorted((t for t in terms if isinstance(t, NonSmooth)), key=lambda t: t.order)
        if len(ordered) > 1 and not _compose(ordered):
            raise ValueError(f"the sum {' + '.join(map(repr, ordered))} {_NO_PROX}")
        return cls(tuple(ordered)) if ordered else None

    @property
    def groups(self) -> GroupLasso | None:
        return self.terms[-1] if isinstance(self.terms[-1], GroupLasso) else None

    @property
    def is_coupled(self) -> bool:
        return self.terms[0].is_coupled

    def __call__(self, w: Array) -> Array:
        return reduce(jnp.add, (term(w) for term in self.terms)).astype(w.dtype)

    def probed(self, like: Array) -> tuple[Array, Array, Array]:
        """Whether the user's terms move each weight alone; and each, and the sum, as they say."""
        index = jnp.arange(like.size, dtype=like.dtype).reshape(like.shape)
        odd, tiny = index % 2 == 1, jnp.finfo(like.dtype).eps ** 0.5

        def at(term: Any, scale: Array, length: Array) -> Array:
            w, other = scale * jnp.cos(1 + 2.4 * index), 3 * scale * jnp.sin(2 + 1.7 * index)
            step = length if term.is_coupled else jnp.full_like(w, length)
            found = _mapped(term, w, step)
            odds, evens = (term.prox(jnp.where(side, w, other), step) for side in (odd, ~odd))
            apart = abs(jnp.where(odd, odds, evens) - found) <= tiny * (abs(w) + abs(found))

            def cost(v: Array) -> Array:
                # A projection may land outside its set by a rounding.
                value = jnp.where(term(v) < jnp.inf, term(v), term(v * (1 - tiny / 8)))
                return value + ((v - w) ** 2 / step).sum() / 2

            # A prox that ignores its step ties with itself, so points nearby compete too.
            moves = jnp.stack([w - found, found.clip(0), found.clip(max=0)])
            nearby = [found[None] + share * moves for share in _SHARES]
            others = [term.prox(w, factor * step)[None] for factor in (1e-6, 0.7, 1.4)]
            rivals, own = jax.vmap(cost)(jnp.concatenate(others + nearby)), cost(found)
            # Those may gain by a rounding, or by the slack that a constraint's value leaves.
            share = jnp.where(jnp.arange(len(rivals)) < len(others), tiny, jnp.maximum(tiny, 1e-4))
            slack = share * abs(own) + ((tiny * w) ** 2 / step).sum()
            is_best = ~(rivals < own - slack).any() & (own < jnp.inf)
            return jnp.stack([apart.all() | term.is_coupled, is_best])

        scales = jnp.array([[1e-3, 1, 1, 1e3, 1e6], [1e-2, 1e-2, 1, 1, 1]], like.dtype)
        each = [jax.vmap(partial(at, term))(*scales) for term in self.terms if holds_users(term)]
        separable, consistent = jnp.concatenate(each).all(0)
        whole = jax.vmap(partial(at, self))(*scales)[:, 1] if len(self.terms) > 1 else consistent
        return separable, consistent, whole.all()

    def take(self, features: Array) -> Self:
        return jax.tree.map(lambda leaf: leaf[features] if jnp.ndim(leaf) else leaf, self)

    def prox(self, w: Array, step: Array) -> Array:
        """`step` must be the same throughout a group."""
        step = step.min() if self.is_coupled else step
        boxes = [term for term in self.terms if isinstance(term, bounds | non_negative)]

        def composed(terms: Any, v: Array) -> Array:
            return reduce(lambda v, term: _mapped(term, v, step), terms, v)

        if self.groups is None or not any(isinstance(term, bounds) for term in boxes):
            return composed(self.terms, w)
        shrunk = composed([term for term in self.terms[:-1] if term not in boxes], w)
        return self.groups.prox_within(shrunk, step, partial(composed, boxes))

    def face(self, w: Array) -> tuple[Array, Array]:
        lows, highs = zip(*(term.face(w) for term in self.terms), strict=True)
        low, high = reduce(jnp.maximum, lows), reduce(jnp.minimum, highs)
        return jnp.broadcast_to(low, w.shape), jnp.broadcast_to(high, w.shape)

    def pooled(self, values: Array) -> Array:
        """Each entry raised to the largest in its group."""
        if self.is_coupled:
            return jnp.full_like(values, values.max())
        if self.groups is None:
            return values
        group, by_feature = self.groups.group, values.reshape(len(values), -1).max(1)
        largest = jax.ops.segment_max(by_feature, group, self.groups.count)[group]
        return jnp.broadcast_to(per_row(largest, values), values.shape)

    def trials(self, w: Array, move: Array) -> tuple[Array, Array]:
        """Lengths to try along `move`, the last being 0, and the weights that each reaches.

        A weight stops at its kink, and a group stops at 0 once it has turned against itself.
        """
        low, high = self.face(w)
        room = jnp.where(move != 0, (jnp.where(move > 0, high, low) - w) / move, jnp.inf)
        group_room = jnp.full_like(w, jnp.inf)
        if self.groups is not None:
            inward = -self.groups.sums(w * move)
            penalised = (inward > 0) & (self.groups.strength > 0)
            group_room = per_row(jnp.where(penalised, self.groups.sums(w * w) / inward, jnp.inf), w)
        first_kink = jnp.minimum(room, group_room).min(initial=1) * (1 + 4 * jnp.finfo(w.dtype).eps)
        lengths = jnp.concatenate([0.5 ** jnp.arange(8, dtype=w.dtype), jnp.stack([first_kink, 0])])

        def reached(length: Array) -> Array:
            return jnp.where(length < group_room, jnp.clip(w + length * move, low, high), 0)

        return lengths, jax.vmap(reached)(lengths)

    def residual(self, w: Array, gradient: Array, curvature: Array) -> Array:
        """The least subgradient of the whole objective, given its smooth part's gradient."""
        low, high = self.face(w)
        step = 1 / self.pooled(jnp.where(curvature > 0, curvature, 1))
        mapping = (w - self.prox(w - step * gradient, step)) / step
        return jnp.where(low < high, gradient + jax.grad(self)(w), mapping)


def prox_faults(non_smooth: NonSmoothSum | None, like: Array) -> dict[str, Array]:
    """By their messages, what is wrong with the user's terms, for weights like these."""
    if non_smooth is None or not holds_users(non_smooth):
        return {}
    separable, consistent, composes = non_smooth.probed(like)
    return {
        _COUPLED_WEIGHTS: ~separable,
        _WRONG_PROX: separable & ~consistent,
        f"the sum of these non-smooth penalties {_NO_PROX}": separable & consistent & ~composes,
    }


def best_trial(values: Array) -> Array:
    """The first of the values that rounding cannot tell from the least."""
    slack = 8 * jnp.finfo(values.dtype).eps * abs(values[-1])
    return (values <= jnp.nanmin(values) + slack).argmax()
