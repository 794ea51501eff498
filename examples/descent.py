"""One regression by closed form and by batch, mini-batch and stochastic gradient descent."""

import jax
import matplotlib.pyplot as plt
import optax
from sklearn.datasets import load_diabetes

import jaxlin as jl

X, y = load_diabetes(return_X_y=True, scaled=False)
model, steps = jl.least_squares(), 2000
best = jl.fit(model, X, y).objective
print(f"closed form: {best:.1f}")
rates = 0.001 * 3.0 ** jax.numpy.arange(4.0)
hold_then_decay = optax.linear_schedule(1.0, 0.0, steps // 2, transition_begin=steps // 2)


def descend(rate, batch_size, schedule=lambda step: 1.0):
    solver = optax.sgd(lambda step: rate * schedule(step))
    return jl.fit(model, X, y, solver=solver, max_steps=steps, batch_size=batch_size)


_, axes = plt.subplots(1, 3, figsize=(15, 4.5), sharey=True, layout="constrained")
for ax, (name, size) in zip(
    axes, {"batch": None, "mini-batch": 32, "stochastic": 1}.items(), strict=True
):
    fits = jax.vmap(descend, (0, None))(rates, size)
    for index, rate in enumerate(rates):
        print(f"{name}, rate {rate:.3f}: {fits.objective[index]:.1f}")
        jl.plots.loss_history(fits[index], window=100, ax=ax, label=f"rate {rate:.3f}").set_title(
            name
        )
print(f"stochastic, hold then decay: {descend(rates[-1], 1, hold_then_decay).objective:.1f}")
plt.show()
