"""Derivatives of a fit, from its optimality condition rather than from its iterations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxlin._jax.precision import full_precision
from jaxlin._jax.tracing import PyTree, is_traced, select
from jaxlin.linalg.conjugate_gradient import conjugate_gradient
from jaxlin.problems.base import Optimum

_MOST_STEPS = 2000


def _is_real(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _only_if(condition: Array, tangents: PyTree) -> PyTree:
    return jax.tree.map(lambda tangent: jnp.where(condition, tangent, 0), tangents)


def _alarm(tangents: PyTree, like: PyTree, converged: Array, valid: Array) -> PyTree:
    """A map that autodiff takes for linear: 0, or NaN if a failed fit gets anything but zeros."""

    def ring(_: Any, signal: Array) -> Array:
        asked = (signal != 0) & (valid | ~jnp.isnan(signal))
        return jnp.where(asked & ~converged, jnp.nan, jnp.zeros_like(signal))

    def relay(_: Any, signal: Array) -> Array:
        return signal

    # Each entry is tested before the sum, in forward and reverse mode, as two could cancel.
    rung = [
        lax.custom_linear_solve(lambda x: x, t, ring, relay).sum()
        for t in jax.tree.leaves(tangents)
    ]
    return jax.tree.map(
        lambda leaf: lax.custom_linear_solve(
            lambda x: x, jnp.full(leaf.shape, sum(rung), leaf.dtype), relay, ring
        ),
        like,
    )


def differentiated(
    condition: Callable[[Array, PyTree], tuple[Array, PyTree]],
    optimum: Optimum,
    outputs: PyTree,
    sharper: PyTree,
    converged: Array,
    valid: Array,
) -> PyTree:
    """`outputs`, with the derivatives that they have if the optimality condition is to stay 0.

    Args:
        condition: `(point, held) -> (residual, outputs)`, closed over the fit's inputs. The
            residual is the gradient of a function that is stationary at the point. All are floats.
        sharper: the outputs at that point, which take their place when a derivative is taken.
        converged: if false, a derivative that is asked for is NaN, and one that is masked out is 0.
        valid: if false, `outputs` are NaN, and so a NaN cotangent also counts as masked out.
    """
    traced, shapes = jax.make_jaxpr(condition, return_shape=True)(optimum.point, optimum.held)
    # Whatever the condition closes over, in a user's functions too, becomes an explicit input.
    is_input = [is_traced(constant) for constant in traced.consts]
    constants = [None if flag else c for c, flag in zip(traced.consts, is_input, strict=True)]
    jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)

    def evaluate(point: Array, held: PyTree, inputs: list[Array]) -> tuple[Array, PyTree]:
        given = iter(inputs)
        merged = [next(given) if c is None else c for c in constants]
        flat = jax.core.eval_jaxpr(jaxpr, merged, point, *jax.tree.leaves(held))
        return jax.tree.unflatten(structure, flat)

    @jax.custom_jvp
    def root(inputs: list[Array], fixed: PyTree) -> tuple[Array, PyTree]:
        # Under vmap, a result must be batched wherever its tangent is.
        result = fixed[0].point, fixed[1]
        return select(fixed[3], result, result)

    def root_jvp(primals: Any, tangents: Any) -> Any:
        inputs, fixed = primals
        (_, held, preconditioner), _, sharper, converged, valid = fixed
        point, outputs = root(inputs, (fixed[0], sharper, *fixed[2:]))
        moving = {
            i: t
            for i, t in enumerate(tangents[0])
            if not isinstance(t, SymbolicZero) and _is_real(t)
        }
        start = {i: inputs[i] for i in moving}
        eps = jnp.finfo(point.dtype).eps

        def at(point: Array, moved: dict[int, Array]) -> tuple[Array, PyTree]:
            return evaluate(point, held, [moved.get(i, x) for i, x in enumerate(inputs)])

        def solve(apply: Callable[[Array], Array], rhs: Array) -> Array:
            rhs = jnp.where(converged, rhs, 0)
            # The squares of a tiny cotangent would underflow.
            size = jnp.maximum(abs(rhs).max(), jnp.finfo(rhs.dtype).tiny)
            rhs /= size
            if hasattr(preconditioner, "solve_system"):
                x, error = preconditioner.solve_system(apply, rhs)
            else:
                x, error = conjugate_gradient(
                    apply, preconditioner.solve, rhs, eps**0.6, _MOST_STEPS
                )
            return jnp.where(error < eps**0.25, size * x, jnp.nan)

        gated = _only_if(converged, moving)
        pushed = jax.jvp(lambda moved: at(point, moved)[0], (start,), (gated,))[1]
        hvp = jax.linearize(lambda point: at(point, start)[0], point)[1]
        # This rule is traced after the fit's own setting has ended.
        with full_precision():
            motion = -lax.custom_linear_solve(hvp, pushed, solve, symmetric=True)
        changes = jax.jvp(lambda *both: at(*both)[1], (point, start), (motion, gated))[1]
        changes = _only_if(converged, changes)
        alarms = _alarm(moving, changes, converged, valid)
        return (point, outputs), (motion, jax.tree.map(jnp.add, changes, alarms))

    root.defjvp(root_jvp, symbolic_zeros=True)
    inputs = [constant for constant in traced.consts if is_traced(constant)]
    return root(inputs, lax.stop_gradient((optimum, outputs, sharper, converged, valid)))[1]
