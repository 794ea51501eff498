"""A Lagrange multiplier by `jax.grad`, then the multipliers of an SVM, and what C does to them."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxlin as jl


def lagrangian(point):
    """For the greatest 2x + y on the unit circle."""
    x, y, multiplier = point
    return 2 * x + y - multiplier * (x**2 + y**2 - 1)


@jax.jit
def newton_step(point):
    return point - jnp.linalg.solve(jax.hessian(lagrangian)(point), jax.grad(lagrangian)(point))


point = jnp.ones(3)
for _ in range(10):
    point = newton_step(point)
print("x = {:.4f}, y = {:.4f}, multiplier = {:.4f}".format(*point))

# A hard margin has a multiplier for each row, which is 0 unless the row touches the margin.
hard = jl.fit(jl.linear_svm(C=np.inf), [[1, 1], [3, 3], [4, 3]], [-1, 1, 1])
print(
    "hard margin: w =", hard.params.w.round(4), "multipliers =", hard.details.multipliers.round(4)
)

# C caps the multipliers: the smaller it is, the wider the margin and the more rows lie within it.
y = np.repeat([-1, 1], 30)
X = np.random.default_rng(0).normal(size=(60, 2)) + 1.3 * y[:, None]
_, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
for ax, C in zip(axes, [0.01, 1, 100], strict=True):
    fit = jl.fit(jl.linear_svm(C), X, y)
    print(f"C = {C}: margin {fit.details.margin:.2f}, {len(fit.details.support)} support vectors")
    jl.plots.decision_regions(fit, X, y, ax=ax).set_title(f"C = {C}")
plt.show()
