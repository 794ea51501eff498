"""Linear probes on each of 24 layers at 10 strengths: a layer at a time, to bound the memory."""

import jax
import numpy as np

import jaxlin as jl

# Generated activations, in which the label is clearest half way up the network.
random, layers, rows, width = np.random.default_rng(0), 24, 1000, 64
y = random.integers(0, 2, rows)
clarity = 3 * np.sin(np.linspace(0, np.pi, layers)) ** 2
directions = random.normal(size=(layers, 1, width)) * clarity[:, None, None] / width**0.5
activations = (random.normal(size=(layers, rows, width)) + y[:, None] * directions).astype(
    "float32"
)
strengths, split = np.geomspace(10, 1e-3, 10), [(range(800), range(800, rows))]


def probe(X):
    return jl.grid_search(
        lambda l2: jl.logistic(l2=l2), X, y, {"l2": strengths}, split, memory=2**28
    ).mean


# lax.map holds one layer's work at a time, where vmap would hold all 24.
accuracy = np.asarray(jax.lax.map(probe, activations))
for layer in range(0, layers, 4):
    best = accuracy[layer].argmax()
    print(f"layer {layer:>2}: {accuracy[layer, best]:.3f} at l2 = {strengths[best]:.3g}")
print("best layer:", accuracy.max(1).argmax())
