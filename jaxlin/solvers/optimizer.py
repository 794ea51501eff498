"""Any optax optimizer behind one interface, whatever form it wants its arguments in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from optax import contrib

from jaxlin._jax.functions import Function, Interface
from jaxlin._jax.tracing import PyTree

_LEAST_PROBES = 3
_COMPARES_VALUES = (
    optax.ScaleByZoomLinesearchState,
    optax.ScaleByBacktrackingLinesearchState,
    contrib.ReduceLROnPlateauState,
)


def _states(kind: Any, state: optax.OptState) -> list[Any]:
    def matches(node: Any) -> bool:
        return isinstance(node, kind)

    return [*filter(matches, jax.tree.leaves(state, matches))]


def _as_vectors(state: optax.OptState, tree: PyTree) -> PyTree:
    """SM3 takes no scalars, and an intercept is one."""
    return jax.tree.map(jnp.atleast_1d, tree) if _states(optax.ScaleBySM3State, state) else tree


def _overlaid(x: PyTree, own: PyTree, combine: Callable[[Any, Any], Any]) -> PyTree:
    """`combine` on the leaves that a part of the optimizer is in charge of."""
    return jax.tree.map(lambda a, b: a if type(b) is optax.MaskedNode else combine(a, b), x, own)


def _averaged(state: contrib.ScheduleFreeState, x: Array, z: Array) -> Array:
    return contrib.schedule_free_eval_params(state._replace(z=z), x)


class _Adapter:
    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer

    @property
    def _looks_ahead(self) -> bool:
        return self.optimizer.update.__module__ == optax.lookahead.__module__

    def init(self, x: PyTree) -> optax.OptState:
        if self._looks_ahead:
            return self.optimizer.init(optax.LookaheadParams(x, x)), x
        return self.optimizer.init(_as_vectors(self.optimizer.init(x), x))

    def update(
        self,
        gradient: PyTree,
        state: optax.OptState,
        x: PyTree,
        value: Array,
        floor: Array,
        objective: Callable[[PyTree], Array],
    ) -> tuple[PyTree, optax.OptState]:
        """The next point and state. `floor` is a value that the objective never goes under."""
        if self._looks_ahead:
            both = optax.LookaheadParams(x, state[1])
            updates, own = self.optimizer.update(gradient, state[0], both)
            fast, slow = optax.apply_updates(both, updates)
            return fast, (own, slow)
        offered = {
            # Polyak's step and its like take the least value to be 0.
            "value": value if _states(_COMPARES_VALUES, state) else value - floor,
            "grad": gradient,
            "value_fn": lambda x: objective(x),
        }
        if _states(contrib.HutchinsonState, state):
            offered["obj_fn"] = offered["value_fn"]
        if _states(contrib.SAMState, state):
            offered["grad_fn"] = lambda x, _: jax.grad(objective)(x)
        takes = Interface.of(self.optimizer.update).takes
        if not isinstance(self.optimizer, optax.GradientTransformationExtraArgs | optax.MultiSteps):
            offered = {}
        try:
            updates, state = self.optimizer.update(
                _as_vectors(state, gradient),
                state,
                _as_vectors(state, x),
                **{name: each for name, each in offered.items() if takes(name)},
            )
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                "this optimizer cannot train here, where it is given the parameters, the gradient "
                f"of a whole batch, and the objective. It said: {error}"
            ) from error
        updates = jax.tree.map(lambda change, leaf: change.reshape(leaf.shape), updates, x)
        return optax.apply_updates(x, updates), state

    def evaluated(self, state: optax.OptState, x: PyTree) -> PyTree:
        """The point to use, which for some optimizers is not where they take the gradient."""
        if self._looks_ahead:
            return state[1]
        for sam in _states(contrib.SAMState, state):
            if sam.cache is not None:
                x = _overlaid(x, sam.cache, partial(jnp.where, sam.steps_since_sync == 0))
        for free in _states(contrib.ScheduleFreeState, state):
            x = _overlaid(x, free.z, partial(_averaged, free))
        return x


@jax.tree_util.register_static
class Optimizer(Function):
    """Has `_Adapter`'s methods, which a program stages as it does any function of the user's."""

    is_users = True

    def __init__(self, optimizer: Any) -> None:
        super().__init__(_Adapter(optimizer))

    def call(self, method: str | None, /, *args: Any, **kwargs: Any) -> Any:
        # optax itself does not keep JAX's strict rules.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return super().call(method, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return type(other) is Optimizer and self.function.optimizer is other.function.optimizer

    def __hash__(self) -> int:
        return id(self.function.optimizer)


def is_optimizer(solver: Any) -> bool:
    return isinstance(solver, optax.GradientTransformation | optax.MultiSteps)


def moving(optimizer: Function, most_steps: int, like: PyTree) -> PyTree:
    """Which entries the optimizer moves at all, judged by its first steps down a bowl."""

    def bowl(x: PyTree) -> Array:
        return optax.tree.norm(x, squared=True) / 2

    ones = jax.tree.map(jnp.ones_like, like)

    def moved(x: PyTree) -> Array:
        return jnp.stack([(leaf != 1).any() for leaf in jax.tree.leaves(x)]).any()

    def step(carry: Any) -> Any:
        x, state, count = carry
        value = bowl(x)
        x, state = optimizer.call("update", x, state, x, value, jnp.zeros_like(value), bowl)
        return *lax.stop_gradient((x, state)), count + 1

    end = lax.while_loop(
        lambda c: (c[2] < _LEAST_PROBES) | ((c[2] < most_steps) & ~moved(c[0])),
        step,
        (ones, lax.stop_gradient(optimizer.call("init", ones)), jnp.int32(0)),
    )[0]
    return jax.tree.map(lambda leaf: (leaf != 1) | ~moved(end), end)
