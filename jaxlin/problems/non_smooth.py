"""The non-smooth terms of a penalty, as one."""

from functools import partial, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin._jax.functions import holds_users
from jaxlin._jax.module import Module
from jaxlin.data.rows import per_row
from jaxlin.penalties import GroupLasso, NonSmooth, bounds


class NonSmoothSum(Module):
    terms: tuple[NonSmooth, ...]

    @classmethod
    def of(cls, terms: tuple[Any, ...]) -> Self | None:
        ordered = sorted((t for t in terms if isinstance(t, NonSmooth)), key=lambda t: t.order)
        grouped = sum(isinstance(term, GroupLasso) for term in ordered)
        if grouped > 1 or (grouped and any(isinstance(term, bounds) for term in ordered)):
            raise ValueError(
                "a group lasso adds to l1, non_negative and smooth penalties, but not to bounds "
                "or to another group lasso: those sums have no exact proximal map"
            )
        return cls(tuple(ordered)) if ordered else None

    @property
    def groups(self) -> GroupLasso | None:
        return self.terms[-1] if isinstance(self.terms[-1], GroupLasso) else None

    def __call__(self, w: Array) -> Array:
        return reduce(jnp.add, (term(w) for term in self.terms)).astype(w.dtype)

    def probed(self, like: Array) -> tuple[Array, Array]:
        """Whether the user's terms move each weight by itself, and as their values say."""
        index = jnp.arange(like.size, dtype=like.dtype).reshape(like.shape)
        odd, tiny = index % 2 == 1, jnp.finfo(like.dtype).eps ** 0.5

        def at(term: NonSmooth, scale: Array, length: Array) -> Array:
            w, other = scale * jnp.cos(1 + 2.4 * index), 3 * scale * jnp.sin(2 + 1.7 * index)
            step = jnp.full_like(w, length)
            found = term.prox(w, step)
            odds, evens = (term.prox(jnp.where(side, w, other), step) for side in (odd, ~odd))
            apart = abs(jnp.where(odd, odds, evens) - found) <= tiny * (abs(w) + abs(found))

            def cost(v: Array) -> Array:
                return term(v) + ((v - w) ** 2 / step).sum() / 2

            rivals = jnp.stack([cost(term.prox(w, factor * step)) for factor in (0, 0.7, 1.4)])
            return jnp.stack([apart.all(), ~(rivals < cost(found) - tiny * abs(cost(found))).any()])

        scales = jnp.array([[1e-3, 1, 1, 1e3, 1e6], [1e-2, 1e-2, 1, 1, 1]], like.dtype)
        each = [jax.vmap(partial(at, term))(*scales) for term in self.terms if holds_users(term)]
        separable, consistent = jnp.concatenate(each).all(0)
        return separable, consistent

    def take(self, features: Array) -> Self:
        return jax.tree.map(lambda leaf: leaf[features] if jnp.ndim(leaf) else leaf, self)

    def prox(self, w: Array, step: Array) -> Array:
        """`step` must be the same throughout a group."""
        return reduce(lambda v, term: term.prox(v, step), self.terms, w)

    def face(self, w: Array) -> tuple[Array, Array]:
        lows, highs = zip(*(term.face(w) for term in self.terms), strict=True)
        low, high = reduce(jnp.maximum, lows), reduce(jnp.minimum, highs)
        return jnp.broadcast_to(low, w.shape), jnp.broadcast_to(high, w.shape)

    def pooled(self, values: Array) -> Array:
        """Each entry raised to the largest in its group."""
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


def best_trial(values: Array) -> Array:
    """The first of the values that rounding cannot tell from the least."""
    slack = 8 * jnp.finfo(values.dtype).eps * abs(values[-1])
    return (values <= jnp.nanmin(values) + slack).argmax()
