"""Run a function in float64 while the caller's program stays in float32.

`jax.enable_x64` is read when code is traced, batched, differentiated and lowered, and an outer
`jit`, `vmap` or `grad` does the last three after a `with` block has ended. This primitive holds
the traced function and enters the block again in each of its rules.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlin._jax.devices import platform
from jaxlin._jax.jaxprs import Body
from jaxlin._jax.mesh import on_host
from jaxlin._jax.programs import program
from jaxlin._jax.resident import is_resident
from jaxlin._jax.tracing import is_traced, is_transforming, namespace, select

Run = Callable[..., Sequence[Any]]

_scope = Primitive("in_float64")
_scope.multiple_results = True


def in_float64(function: Callable[[], Any]) -> Any:
    """`function()` with 64-bit types on, whatever transformations later apply to the caller."""
    with jax.enable_x64(True):
        traced, shapes = jax.make_jaxpr(function, return_shape=True)()
        # Primitives hold jaxprs whose constants are inputs.
        jaxpr = traced.jaxpr.replace(constvars=[], invars=traced.jaxpr.constvars)
        outputs = _scope.bind(*traced.consts, body=Body(jaxpr), avals=tuple(traced.out_avals))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def require_float64() -> None:
    """For work that cannot move to the CPU, as under a transformation or on a mesh."""
    if platform() == "tpu":
        raise TypeError(
            "a TPU has no float64, and the data or the fit is in it (as is a fit that float32 "
            'could not settle): use float32, or run this under jax.default_device("cpu")'
        )


@contextmanager
def x64(enabled: bool = True) -> Iterator[None]:
    """`jax.enable_x64` for a direct call, which moves it from a TPU to the CPU."""
    moves = enabled and platform() == "tpu"
    with jax.enable_x64(enabled), jax.default_device("cpu") if moves else nullcontext():
        yield


def computed_in(dtype: np.dtype, function: Callable[[], Any]) -> Any:
    """`function()`, able to compute in `dtype` whether or not JAX's x64 flag is on."""
    if dtype != np.float64:
        return function()
    if is_transforming():
        require_float64()
        return function() if jax.config.jax_enable_x64 else in_float64(function)
    with x64():
        return function()


def readable(tree: Any) -> Any:
    """`tree`, in a form that the caller can do arithmetic on with the x64 flag as it is."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array) or leaf.dtype != np.float64 or jax.config.jax_enable_x64:
            return leaf
        if is_traced(leaf):
            return in_float64(lambda: leaf.astype(np.float32))
        return jax.device_get(leaf) if is_resident(leaf) else on_host(leaf)

    return jax.tree.map(convert, tree)


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(leaf, "dtype", None) in (np.float64, np.float32)


@program
def _remainders(leaves: list[Any]) -> list[Any]:
    xp = namespace(leaves)

    def remainder(leaf: Any) -> Any:
        whole = xp.asarray(jax.lax.stop_gradient(leaf) if xp is jnp else leaf, "float64")
        rounded = whole.astype("float32")
        if xp is jnp:
            rounded = jax.lax.optimization_barrier(rounded)  # Or XLA would skip the rounding.
        lost = xp.where(xp.isfinite(rounded), whole - rounded.astype("float64"), 0)
        return lost.astype("float32")

    # A fit holds its parameters and its model's numbers more than once.
    found = {key: remainder(leaf) for key, leaf in {id(a): a for a in leaves}.items()}
    return [found[id(leaf)] for leaf in leaves]


def remainders(tree: Any) -> list[Any]:
    """For each real leaf, the float32 that lies between it and the nearest float32."""
    leaves = [*filter(_is_real, jax.tree.leaves(tree))]
    with np.errstate(all="ignore"):
        if not is_traced(leaves) and not any(map(is_resident, leaves)):
            return _remainders.body(leaves)
        return computed_in(np.dtype(np.float64), lambda: _remainders(leaves))


def restored(tree: Any, remainders: list[Any]) -> Any:
    """With float64 again in the leaves that JAX has cut to float32."""
    each = iter(remainders)

    def whole(leaf: Any) -> Any:
        remainder = next(each) if _is_real(leaf) else None
        if remainder is None or getattr(leaf, "dtype", None) != np.float32:
            return leaf
        return leaf.astype(np.float64) + remainder.astype(np.float64)

    return jax.tree.map(whole, tree)


def _restrict(run: Run, inputs: Sequence[Any], free: Sequence[bool]) -> Run:
    """`run` as a function of the free inputs alone."""

    def restricted(*values: Any) -> Sequence[Any]:
        given = iter(values)
        return run(
            *(next(given) if is_free else x for x, is_free in zip(inputs, free, strict=True))
        )

    return restricted


def differentiated_in_float64(
    value: Any, function: Callable[[Any], Any], inputs: Any, anchor: Any
) -> Any:
    """`value` or, once a derivative is taken, `function(inputs)` in float64 and then rounded.

    Args:
        anchor: a flag that `vmap` batches if it batches any input.
    """
    leaves, structure = jax.tree.flatten(inputs)

    def widened(leaf: Any) -> Any:
        return jnp.asarray(leaf, np.float64) if _is_real(leaf) else leaf

    @jax.custom_jvp
    def chosen(leaves: list[Any], value: Any, anchor: Any) -> Any:
        # Under vmap, a result must be batched wherever that of its rule is.
        return select(anchor, value, value)

    def rule(primals: Any, tangents: Any) -> Any:
        leaves, value, anchor = primals

        def rounded(leaves: Sequence[Any]) -> Any:
            precise = function(jax.tree.unflatten(structure, map(widened, leaves)))
            result = jax.tree.map(lambda a, like: a.astype(like.dtype), precise, value)
            return select(anchor, result, result)

        free = [type(t) is not SymbolicZero and _is_real(t) for t in tangents[0]]
        run = _restrict(lambda *leaves: in_float64(lambda: rounded(leaves)), leaves, free)
        return jax.jvp(run, [*compress(leaves, free)], [*compress(tangents[0], free)])

    chosen.defjvp(rule, symbolic_zeros=True)
    return chosen(leaves, value, anchor)


@_scope.def_impl
def _evaluate(*inputs: Any, body: Body, avals: Any) -> Sequence[Any]:
    with jax.enable_x64(True):
        return body.run(*inputs)


def _lower(context: Any, *inputs: Any, body: Body, avals: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(body.run, multiple_results=True)(context, *inputs)


def _batch(inputs: Sequence[Any], axes: Sequence[int | None], *, body: Body, avals: Any) -> Any:
    batched = jax.vmap(body.run, in_axes=tuple(axes))
    return in_float64(lambda: batched(*inputs)), [0] * len(avals)


def _jvp(inputs: Sequence[Any], tangents: Sequence[Any], *, body: Body, avals: Any) -> Any:
    free = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    values = [x for x, is_free in zip(inputs, free, strict=True) if is_free]
    moving = [tangent for tangent in tangents if not isinstance(tangent, ad.Zero)]
    outputs, push = in_float64(lambda: jax.linearize(_restrict(body.run, inputs, free), *values))
    real = [jax.numpy.issubdtype(aval.dtype, jax.numpy.inexact) for aval in avals]
    pushed = iter(in_float64(lambda: [t for t, r in zip(push(*moving), real, strict=True) if r]))
    zeros = [ad.Zero(aval.to_tangent_aval()) for aval in avals]
    return outputs, [next(pushed) if r else zero for r, zero in zip(real, zeros, strict=True)]


def _transpose(cotangents: Sequence[Any], *inputs: Any, body: Body, avals: Any) -> Any:
    free = [ad.is_undefined_primal(x) for x in inputs]
    shapes = [x.aval for x in inputs if ad.is_undefined_primal(x)]

    def transpose() -> Any:
        transposed = jax.linear_transpose(_restrict(body.run, inputs, free), *shapes)
        return transposed([ad.instantiate_zeros(c) for c in cotangents])

    pulled = iter(in_float64(transpose))
    return [next(pulled) if is_free else None for is_free in free]


_scope.def_abstract_eval(lambda *inputs, body, avals: avals)
mlir.register_lowering(_scope, _lower)
batching.primitive_batchers[_scope] = _batch
ad.primitive_jvps[_scope] = _jvp
ad.primitive_transposes[_scope] = _transpose
