"""A study of claim counts on generated policies: from a frame to a table and a saved model."""

import pathlib
import tempfile

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxlin as jl

random, n = np.random.default_rng(1), 12_000
policies = pd.DataFrame(
    {
        "age": random.uniform(18, 85, n),
        "value": random.lognormal(9.5, 0.5, n),
        "region": random.choice(["city", "coast", "country", "suburb"], n),
        "colour": random.choice(["black", "red", "white"], n),
    }
)
year, broker = random.integers(2018, 2026, n), random.integers(0, 80, n)
rate = 0.3 * np.exp(((policies.age - 55) / 35) ** 2 + 0.4 * (policies.region == "city"))
rate *= (policies.value / 15_000) ** 0.3 * random.lognormal(0, 0.2, 80)[broker]
extras = {"exposure": random.uniform(0.2, 1, n)}
claims = random.poisson(extras["exposure"] * rate * random.gamma(2, 0.5, n))
policies.loc[random.random(n) < 0.03, "value"] = np.nan


def build(bends, loss):
    steps = jl.one_hot(drop_first=True), jl.impute("median"), jl.on_columns(np.log, "value")
    return jl.pipeline(*steps, jl.splines(bends, "age"), jl.linear_model(loss))


# Each fold predicts later years from earlier ones. The simplest curve near the best wins.
grid, folds = {"bends": [1, 3, 6], "loss": [jl.losses.poisson()]}, jl.time_folds(4, year)
search = jl.grid_search(build, policies, claims, grid, folds, extras=extras, rule="one_se")
print(search, end="\n\n")

# The counts vary more than Poisson's, and one broker's policies are alike.
model = build(search.values["bends"], jl.losses.negative_binomial())
fit = jl.fit(model, policies, claims, extras=extras)
summary = jl.summary(fit, policies, claims, extras=extras, errors="cluster", groups=broker)
print(summary, summary.terms, sep="\n\n")

with tempfile.TemporaryDirectory() as folder:
    pd.DataFrame(summary.table).to_csv(pathlib.Path(folder, "coefficients.csv"), index=False)
    jl.save(fit, path := pathlib.Path(folder, "claims.safetensors"))
    new = pd.DataFrame({"age": [20], "value": [9000], "region": ["city"], "colour": ["red"]})
    expected, (lower, upper) = jl.load(path, log=np.log).predict(new), summary.mean_interval(new)[0]
print(f"\na new policy's claims a year: {expected[0]:.2f} ({lower:.2f} to {upper:.2f})")

_, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
jl.plots.effect(summary, policies, "age", ax=axes[0])
jl.plots.effect(summary, policies, "region", ax=axes[1])
jl.plots.residuals(fit, policies, claims, extras=extras, ax=axes[2])
plt.show()
