"""From the machines' scores (n, M) and a code (K, M) to each row's distance from each class."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxlin.data.dataset import Data
from jaxlin.data.products import matmul
from jaxlin.interfaces.component import Component

NAMES = ("hamming", "euclidean", "loss")


def hamming(scores: Array, code: Array) -> Array:
    """Disagreements in sign, with a zero counting a half. The margin only breaks ties."""
    margin = matmul(scores, code.T)
    disagreements = (code.shape[1] - matmul(jnp.sign(scores), code.T)) / 2
    return disagreements - margin / (1 + jnp.abs(margin)) / 5


def euclidean(scores: Array, code: Array) -> Array:
    """The squared distance, less `|scores|**2`, which is the same for every class."""
    return (code * code).sum(1)[None, :] - 2 * matmul(scores, code.T)


def by_loss(scores: Array, code: Array, loss: Callable[[Array, int], Array]) -> Array:
    """What the machines would lose if the class were true (Allwein, Schapire and Singer 2000)."""
    flat, most = scores.ravel(), jnp.finfo(scores.dtype).max / (2 * code.shape[1])
    distance = ((code == 0).sum(1, dtype=scores.dtype) * loss(jnp.zeros(1, scores.dtype), 1))[None]
    for sign in (-1, 1):
        losses = jnp.minimum(loss(flat, sign), most).reshape(scores.shape)
        distance += matmul(losses, (code == sign).T.astype(scores.dtype))
    return distance


def margin_loss(machine: Component, scores: Array, sign: int) -> Array:
    """What a binary model loses on each score if the truth is `sign`; by default the hinge."""
    loss, target = machine.traits.loss, machine.target
    if loss is None:
        return jax.nn.relu(1 - sign * scores)
    data = Data(scores, jnp.full(len(scores), sign > 0, jnp.int32))
    y = sign * jnp.ones_like(scores) if target.kind == "real" else target.encoded(data).y
    return loss(jnp.stack([-scores, scores], axis=1) / 2 if target.kind == "class" else scores, y)
