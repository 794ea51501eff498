"""What an optax run keeps, in order to stop early and to go on later."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlin._jax.module import Static
from jaxlin._jax.tracing import PyTree, select
from jaxlin.solvers.shuffle import Cursor


class Watch(NamedTuple):
    """The best point so far on the validation rows."""

    best: list[Array]
    value: Array
    step: Array
    idle: Array
    """Checks since then."""
    has_stopped: Array

    def after(self, point: list[Array], value: Array, step: Array, patience: Any) -> Watch:
        is_better = value < self.value
        point, value, step = select(is_better, (point, value, step), self[:3])
        idle = jnp.where(is_better, 0, self.idle + 1)
        return Watch(point, value, step, idle, self.has_stopped).under(patience)

    def under(self, patience: Any) -> Watch:
        return self._replace(
            has_stopped=jnp.array(False) if patience is None else self.idle >= patience
        )


class Run(NamedTuple):
    """Trees are kept as their leaves, whose structure the model and the optimizer tell again."""

    point: list[Array]
    optimizer: list[Array]
    cursor: Cursor
    count: Array  # type: ignore[assignment]
    """Steps, with those of any runs that it resumes."""
    reach: Array
    key: Array
    final: list[Array]
    """The point of the parameters that were reported."""
    recipe: Static
    """The kinds of the optimizer's states, the batch size, and any names of its rules."""
    watch: Watch | None
    history: Array | None
    validation: Array | None


def state_kinds(state: PyTree) -> tuple[str, ...]:
    """What tells one optimizer from another, though not one learning rate."""

    def walk(structure: Any) -> list[str]:
        kind: Any = (structure.node_data() or (None,))[0]
        own = [kind.__name__] if getattr(kind, "__module__", "").startswith("optax") else []
        return own + [name for child in structure.children() for name in walk(child)]

    return tuple(walk(jax.tree.structure(state)))


def another_optimizer(was: str, has: str) -> ValueError:
    return ValueError(
        f"a resumed run needs the optimizer that it began with, which had {was}, and this is "
        f"another, with {has}: to start afresh from those parameters, pass init=fit.params"
    )


def require_same_optimizer(run: Run, fresh: PyTree) -> None:
    kinds = run.recipe.value[0], state_kinds(fresh)
    before, now = ([*map(jnp.shape, jax.tree.leaves(each))] for each in (run.optimizer, fresh))
    if kinds[0] != kinds[1] or before != now:
        raise another_optimizer(*(", ".join(each) or "no state" for each in kinds))


def moved_to(run: Run, start: list[Array], is_first: Any) -> Run:
    """For other rows than before, whose standardised features give the parameters another point."""
    apart = [(abs(a - b) ** 2).sum() for a, b in zip(run.final, start, strict=True)]
    size = sum((a**2).sum() for a in run.final)
    is_new = is_first & lax.stop_gradient(sum(apart) > jnp.finfo(run.reach.dtype).eps ** 0.8 * size)
    watch = run.watch and run.watch._replace(best=select(is_new, start, run.watch.best))
    return run._replace(point=select(is_new, start, run.point), watch=watch)


def watched(run: Run, judge: Callable[[list[Array]], Array] | None, patience: Any) -> Watch | None:
    """With its best point judged again, since the validation rows may be new."""
    if judge is None:
        return None
    zero = jnp.int32(0)
    watch = run.watch or Watch(run.final, run.reach, run.count, zero, jnp.array(False))
    return watch._replace(value=judge(watch.best)).under(patience)
