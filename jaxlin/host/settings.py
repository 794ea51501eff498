"""The arguments of `fit` other than the data."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlin._jax.module import as_count, as_real
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident, measured
from jaxlin._jax.tracing import PyTree, is_traced
from jaxlin.data.dataset import Data
from jaxlin.data.room import default_memory
from jaxlin.interfaces.component import Component
from jaxlin.interfaces.objective import first_params
from jaxlin.problems.solution import Options
from jaxlin.reading.arrays import (
    all_finite,
)
from jaxlin.reading.dtypes import typed_data
from jaxlin.reading.labels import indexed
from jaxlin.solvers.base import Solver
from jaxlin.solvers.descent import Descent
from jaxlin.solvers.optimizer import Optimizer, is_optimizer

DEFAULT_OPTAX_STEPS, LEAST_MEMORY = 1000, 2**20


def read_options(
    solver: Any = None,
    key: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    batch_size: Any = None,
    memory: Any = None,
) -> Options:
    if tol is not None and not is_traced(tol):
        if np.ndim(tol) or not 0 < tol < np.inf:
            raise ValueError(f"tol must be a positive number, got {tol!r}")
        tol = float(tol)
    if key is not None and not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0); got {key!r}")
    max_steps = as_count("max_steps", max_steps, 0, or_none=True)
    batch_size = as_count("batch_size", batch_size, 1, or_none=True)
    memory = as_count("memory, in bytes,", memory, LEAST_MEMORY, or_none=True) or default_memory()
    if is_optimizer(solver):
        steps = DEFAULT_OPTAX_STEPS if max_steps is None else max_steps
        key = jax.random.key(0) if key is None and batch_size else key
        return Options(Descent(Optimizer(solver), steps, batch_size), tol, None, memory, key)
    if isinstance(solver, type):
        raise TypeError(f"solver is the class {solver.__name__}: call it, as {solver.__name__}()")
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(
            "solver must be an optax optimizer, such as optax.adam(1e-2), or one of "
            f"jaxlin.solvers, such as solvers.newton(); got {solver!r}"
        )
    if batch_size is not None:
        raise ValueError("batch_size needs an optax solver: the exact solvers use every row")
    return Options(solver, tol, max_steps and min(max_steps, 2**31 - 1), memory, key)


def grid_size(strengths: Any) -> int:
    """How many strengths to choose, or 0 if they are given."""
    counted = isinstance(strengths, int | np.integer)
    if not (strengths >= 1 if counted else np.ndim(strengths) == 1 and len(strengths)):
        raise ValueError("strengths must be a list of numbers, or how many of them to choose")
    return int(strengths) if counted else 0


def read_start(model: Component, init: PyTree, data: Data) -> PyTree:
    """Starting parameters as floats, checked against the model's own."""
    if init is None:
        return None
    start = jax.tree.map(
        lambda x: as_real(x) if is_traced(x) or is_resident(x) else np.asarray(x, np.float64), init
    )
    if not is_traced(start) and not measured(all_finite, start):
        raise ValueError("init holds NaN or an infinity")
    if not model.is_opaque:
        # A new function each time, or JAX would keep its trace, and the model, for ever.
        expected = jax.tree.map(np.shape, jax.eval_shape(partial(_zeros), model, data))
        if (found := jax.tree.map(np.shape, start)) != expected:
            raise ValueError(f"init should have the shapes {expected}, but has {found}")
    return start


def _zeros(model: Component, data: Data) -> PyTree:
    data = typed_data(data, np.dtype(np.float32), not model.target.has_classes)
    return _first_params(model, indexed(data, model.target))


_first_params = program(first_params)
