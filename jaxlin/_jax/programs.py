"""Compiled programs, which live as long as they are among the most recently used.

JAX keeps a program for as long as its function lives. Each takes hundreds of memory mappings, of
which Linux allows a process 65,530. So each shape gets a function of its own, which can be dropped.
"""

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import update_wrapper
from typing import Any, NamedTuple

import jax
from jax.extend.backend import get_backend
from jax.tree_util import PyTreeDef

from jaxlin._jax.devices import brought, platform
from jaxlin._jax.functions import Function, is_function
from jaxlin._jax.jaxprs import count_equations
from jaxlin._jax.module import Static
from jaxlin._jax.precision import asked_precision, full_precision
from jaxlin._jax.staging import Call, Recorder, Stage, Staged
from jaxlin._jax.tracing import is_transforming, map_nodes

MOST_EQUATIONS = 60_000
"""In all the programs kept. Memory and mappings follow this count: it is about 30 whole fits."""
_LEAST_COST = 50
_UNCOMPILED_SHARE = 1 / 8


class _Stopwatch:
    """The time spent tracing and compiling, which a progress clock leaves out."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.running: list[None] = []

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        self.running.append(None)
        began = time.monotonic()
        try:
            yield
        finally:
            self.seconds += time.monotonic() - began
            self.running.pop()


COMPILING = _Stopwatch()


def compile_interruptibly(lowered: Any) -> None:
    """Compiles on another thread. JAX keeps the result for the function that was lowered."""
    # Unlike a daemon thread, a pool's is awaited at exit, where XLA would otherwise abort.
    pool = ThreadPoolExecutor(1)
    try:
        # After an error, the call that needs the program compiles it again, and raises that.
        wait([pool.submit(lowered.compile)])
    finally:
        pool.shutdown(wait=False)


class _Cache:
    """Drops what was least recently used, once the costs add up to too much."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, list[Any]] = OrderedDict()
        self.cost, self.lock = 0.0, threading.RLock()

    def get(self, key: Hashable) -> Any:
        with self.lock:
            if (entry := self.entries.get(key)) is None:
                return None
            self.entries.move_to_end(key)
            return entry[0]

    def add(self, key: Hashable, value: Any, cost: float) -> Any:
        """Adds to the key's cost, and gives its value, which is the old one if there is one."""
        with self.lock:
            entry = self.entries.setdefault(key, [value, 0])
            entry[1] += cost
            self.cost += cost
            while self.cost > MOST_EQUATIONS and self.entries:
                self.cost -= self.entries.popitem(last=False)[1][1]
            return entry[0]


_CACHE = _Cache()
_RUNNING: ContextVar[tuple[Sequence[Function], dict[Call, Stage]]] = ContextVar("running")
"""The functions of the call in progress: a kept program must not hold what they close over."""


class _Slot(NamedTuple):
    place: int


class _Arguments(NamedTuple):
    """A call's arguments, without its arrays and the identities of its functions."""

    structure: PyTreeDef
    slots: tuple[int | None, ...]
    """For each leaf, which function it is, or `None` for an array."""
    static: tuple[tuple[str, Any], ...]

    def applied(
        self, body: Callable[..., Any], arrays: Any, functions: Sequence[Function], lookup: Any
    ) -> Any:
        given = iter(arrays)
        staged = [Staged(each, slot, lookup) for slot, each in enumerate(functions)]
        leaves = (next(given) if slot is None else staged[slot] for slot in self.slots)
        with full_precision():
            result = body(*jax.tree.unflatten(self.structure, leaves), **dict(self.static))
        if not functions:
            return result
        return map_nodes(lambda a: type(a) is Staged, lambda a: Static(_Slot(a.slot)), result)


def _is_slot(node: Any) -> bool:
    return type(node) is Static and type(node.value) is _Slot


class _Compiled:
    def __init__(self, body: Callable[..., Any], arguments: _Arguments) -> None:
        def run(arrays: list[Any], constants: list[list[Any]]) -> Any:
            functions, stages = _RUNNING.get()
            pairs = zip(stages.items(), constants, strict=True)
            own = {call: Stage(stage.jaxpr, values) for (call, stage), values in pairs}
            return arguments.applied(body, arrays, functions, own.__getitem__)

        run.__name__ = run.__qualname__ = body.__name__
        self.jitted, self.lock = jax.jit(run), threading.Lock()
        self.size, self.is_compiled = 0, False

    def _prepare(self, key: Hashable, inputs: Any, direct: bool) -> None:
        traced = self.jitted.trace(*inputs)
        self.size = count_equations(traced.jaxpr) + _LEAST_COST
        _CACHE.add(key, self, self.size * (1 if direct else _UNCOMPILED_SHARE))
        if direct:
            compile_interruptibly(traced.lower())
            self.is_compiled = True

    def __call__(self, key: Hashable, *inputs: Any) -> Any:
        direct = not is_transforming()
        if direct and self.is_compiled:
            return self.jitted(*inputs)
        with self.lock:
            if not self.size or (direct and not self.is_compiled):
                with COMPILING.timing():
                    self._prepare(key, inputs, direct)
        if direct:
            return self.jitted(*inputs)
        # Outside `jit`, each new batch size of `vmap` compiles the same function again.
        before = len(get_backend().live_executables())
        result = self.jitted(*inputs)
        if len(get_backend().live_executables()) > before:
            _CACHE.add(key, self, self.size)
        return result


def _shape(leaf: Any) -> Any:
    return (leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else type(leaf)


class program[**P, R]:
    """`jax.jit` with a bounded lifetime, full precision, and the user's functions staged.

    Keywords are static.
    """

    def __init__(self, body: Callable[P, R]) -> None:
        self.body: Callable[..., Any] = body
        update_wrapper(self, body)

    def __call__(self, *args: P.args, **static: P.kwargs) -> R:
        leaves, structure = jax.tree.flatten(args, is_function)
        if any(type(leaf) is Staged for leaf in leaves):
            return self.body(*args, **static)  # The program that is being traced has staged them.
        key, arguments, arrays, functions, stages = self._staged(leaves, structure, static)
        compiled = _CACHE.get(key) or _CACHE.add(key, _Compiled(self.body, arguments), 1)
        with _RUNNING.set((functions, stages)):
            result = compiled(key, brought(arrays), [stage.constants for stage in stages.values()])
        if not functions:
            return result
        return map_nodes(_is_slot, lambda node: functions[node.value.place], result)

    def partial(self, fixed: tuple[Any, ...], *examples: Any) -> Callable[..., R]:
        """For many calls with the same first arguments, and the leaves of others like these.

        It is for a direct call on a CPU, and must give arrays alone.
        """
        leaves, structure = jax.tree.flatten((*fixed, *examples), is_function)
        key, arguments, arrays, functions, stages = self._staged(leaves, structure, {})
        compiled = _CACHE.get(key) or _CACHE.add(key, _Compiled(self.body, arguments), 1)
        kept = arrays[: len(arrays) - len(jax.tree.leaves(examples))]
        constants = [stage.constants for stage in stages.values()]

        def call(*others: Any) -> R:
            with _RUNNING.set((functions, stages)):
                return compiled(key, [*kept, *others], constants)

        return call

    def stages(self, *args: Any) -> tuple[list[Function], dict[Call, Stage]]:
        """The user's functions in `args`, and what the program's calls of them compute now."""
        return self._staged(*jax.tree.flatten(args, is_function), {})[3:]

    def _staged(self, leaves: list[Any], structure: Any, static: dict[str, Any]) -> Any:
        places: dict[Function, int] = {}
        slots = [
            places.setdefault(a, len(places)) if isinstance(a, Function) else None for a in leaves
        ]
        arrays = [leaf for leaf, slot in zip(leaves, slots, strict=True) if slot is None]
        arguments, functions = _Arguments(structure, (*slots,), (*static.items(),)), [*places]
        key: Hashable = self.body, arguments, platform(), asked_precision(), *map(_shape, arrays)
        if not functions:
            return key, arguments, arrays, functions, {}
        context = jax.config.jax_enable_x64, jax.sharding.get_abstract_mesh()
        key = first = key, context, *(each.interface for each in functions)
        # Which call comes next can depend on what the earlier ones gave, so they form a tree.
        stages = Recorder(functions)
        while call := _CACHE.get((key, "next")):
            key = key, stages[call].jaxpr
        if call is None:
            with COMPILING.timing():
                lookup = stages.__getitem__
                jax.eval_shape(lambda a: arguments.applied(self.body, a, functions, lookup), arrays)
            key = first
            for call, stage in stages.items():
                _CACHE.add((key, "next"), call, _LEAST_COST)
                key = key, stage.jaxpr
            _CACHE.add((key, "next"), (), _LEAST_COST)
        return key, arguments, arrays, functions, stages
