"""A bare function, with penalties on some leaves of its parameters."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxlin import penalties
from jaxlin._jax.functions import holds_users
from jaxlin._jax.module import as_part, static
from jaxlin._jax.programs import program
from jaxlin._jax.tracing import PyTree, is_transforming
from jaxlin.data.dataset import Data
from jaxlin.models.bare import Bare, as_model
from jaxlin.problems.base import Landscape
from jaxlin.problems.function import FunctionProblem
from jaxlin.problems.non_smooth import NonSmoothSum, prox_faults
from jaxlin.problems.proximal import ProximalProblem
from jaxlin.problems.smooth import Point
from jaxlin.problems.solution import Options

_prox_faults = program(prox_faults)


class Penalised(Bare):
    names: tuple[str, ...] = static()
    terms: tuple[Any, ...]
    """A penalty for each name."""

    def by_leaf(self, params: PyTree) -> list[tuple[penalties.Sum, NonSmoothSum | None]]:
        """For each leaf, the smooth and the non-smooth part of its penalty."""
        paths = [
            jax.tree_util.keystr(path, simple=True, separator=".")
            for path, _ in jax.tree.leaves_with_path(params)
        ]
        found: list[list[Any]] = [[] for _ in paths]
        for name, penalty in zip(self.names, self.terms, strict=True):
            chosen = [
                own
                for own, path in zip(found, paths, strict=True)
                if not name or f".{name}." in f".{path}."
            ]
            if not chosen:
                raise ValueError(f"no leaf of the parameters is named {name!r}: they are {paths}")
            for own in chosen:
                own += penalties.split_terms(penalty)
        smooth = (tuple(t for t in own if not isinstance(t, penalties.NonSmooth)) for own in found)
        return [
            (penalties.Sum(a), NonSmoothSum.of(tuple(b)))
            for a, b in zip(smooth, found, strict=True)
        ]

    def taking(self, init: PyTree) -> tuple[Self, PyTree]:
        own, params = super().taking(init)
        if holds_users(self.terms) and not is_transforming():
            for (_, terms), leaf in zip(self.by_leaf(params), jax.tree.leaves(params), strict=True):
                like: Any = np.zeros(np.shape(leaf) or 1, np.float32)
                for message, found in _prox_faults(terms, like).items():
                    if found:
                        raise ValueError(message)
        return own, params

    def _total(self, params: PyTree, side: int) -> Any:
        pairs = zip(self.by_leaf(params), jax.tree.leaves(params), strict=True)
        return sum(
            own(jnp.atleast_1d(leaf)) for both, leaf in pairs if (own := both[side]) is not None
        )

    def objective(self, params: PyTree, data: Data) -> Array:
        return super().objective(params, data) + self._total(params, 0) + self._total(params, 1)

    def problem(self, data: Data, start: PyTree, options: Options) -> Any:
        smooth = super().problem(data, start, options)
        plain = smooth.objective
        smooth.objective = lambda params, *rest: plain(params, *rest) + self._total(params, 0)
        terms = [non_smooth for _, non_smooth in self.by_leaf(start)]
        return _Problem(smooth, terms) if any(terms) else smooth

    def __repr__(self) -> str:
        return f"penalised({self.function!r}, {dict(zip(self.names, self.terms, strict=True))})"


class _Problem(ProximalProblem):
    smooth: FunctionProblem

    def __init__(self, smooth: FunctionProblem, terms: list[NonSmoothSum | None]) -> None:
        self.smooth, self.terms = smooth, terms
        least = float(jnp.finfo(smooth.start.dtype).tiny) ** 0.4
        smooth.start = self.prox(smooth.start, jnp.full_like(smooth.start, least))

    def _leaves(self, theta: Array) -> list[Array]:
        return [*map(jnp.atleast_1d, jax.tree.leaves(self.smooth.unravel(theta)))]

    def _on_leaves(self, change: Callable[..., Array], *arrays: Array) -> Array:
        each = zip(self.terms, *map(self._leaves, arrays), strict=True)
        return ravel_pytree([change(terms, *own) if terms else own[0] for terms, *own in each])[0]

    def penalty(self, theta: Array) -> Array:
        pairs = zip(self.terms, self._leaves(theta), strict=True)
        return jnp.stack([terms(leaf) for terms, leaf in pairs if terms]).sum()

    def prox(self, theta: Array, step: Array) -> Array:
        return self._on_leaves(NonSmoothSum.prox, theta, step)

    def pooled(self, values: Array) -> Array:
        return self._on_leaves(NonSmoothSum.pooled, values)

    def diagonal(self, point: Point) -> Array:
        return self.smooth.preconditioner(point).curvature

    def is_well_posed(self) -> Array | bool:
        pairs = zip(jax.lax.stop_gradient(self.terms), self._leaves(self.smooth.start), strict=True)
        faults = [fault for terms, leaf in pairs for fault in prox_faults(terms, leaf).values()]
        return ~jnp.array(faults, bool).any()

    def landscape(self, moving: Callable[[PyTree], PyTree]) -> Landscape:
        land = self.smooth.landscape(moving)

        def prox(params: PyTree, step: Array) -> tuple[PyTree, Array]:
            theta = land.theta(params)
            landed = self.prox(theta, jnp.full_like(theta, step))
            return self.smooth.unravel(landed), self.landed_penalty(landed)

        return land._replace(prox=prox)


def penalised(model: Any, penalty: Any) -> Penalised:
    """`model(params, X, y)` plus penalties on leaves of `params`, whose zeros and bounds are exact.

    Args:
        model: any function `loss(params, X, y)`.
        penalty: one for every leaf, or a dict from names to penalties. A name is a dict's key or an
            attribute, and picks each leaf under it; `"layers.0.weight"` picks by several. A penalty
            applies to each of its leaves apart.

    Returns:
        A model, which `fit` trains from `init=`.

    Example:
        >>> def loss(params, X, y):
        ...     return jnp.mean((X @ params["w"] + params["b"] - y) ** 2) / 2
        >>> model = jl.penalised(loss, {"w": jl.penalties.l1(1.25)})
        >>> init = {"w": np.zeros(1), "b": 0.0}
        >>> jl.fit(model, [[0], [1], [2], [3]], [1.0, 3, 5, 7], init=init).params["w"].round(2)
        array([1.])
    """
    bare = as_model(model)
    if type(bare) is not Bare:
        raise TypeError(f"penalised is for a bare function; give {model!r} its own penalty")
    named = penalty if isinstance(penalty, Mapping) else {"": penalty}
    terms = tuple(as_part("a penalty", each) for each in named.values())
    return Penalised(bare.function, tuple(map(str, named)), terms, target=bare.target)
