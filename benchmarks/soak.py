"""Fits of ever new shapes, lambdas and optimizers in one process, on Linux.

`python -m benchmarks.soak [fits]` prints the memory and the mappings as it goes, and fails if they
still grow in the second half of the run.
"""

import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlin as jl


def footprint():
    """Resident MiB, and memory mappings."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) // 1024, len(
        Path("/proc/self/maps").read_text().splitlines()
    )


def one_fit(turn, random):
    """Three turns in four need a program that no earlier one did."""
    kind, size = turn % 4, turn // 4
    X = random.normal(size=(60, 3 if kind % 2 else 2 + size))
    y = X[:, 0] + random.normal(size=60)
    if kind == 0:
        return jl.fit(jl.kernel_svm(jl.kernels.rbf()), X, y > 0).predict(X)
    if kind == 1:
        return jl.fit(
            jl.ridge(0.1), X, y, solver=optax.adam(0.01 + size / 1e4), max_steps=20
        ).predict(X)
    if kind == 2:
        return jl.fit(jl.logistic(l2=0.1), X, y > 0).predict(X)
    # A power is a part of the program, unlike a factor.
    power = 1 + size / 1e3
    model = jl.linear_model(lambda s, y: (1 + (s - y) ** 2) ** power, link=lambda s: jnp.tanh(s))
    return jl.fit(model, X, y).predict(X)


def main(count):
    random, own, seen, began = np.random.default_rng(0), jax.jit(lambda x: x + 1), [], time.time()
    own(1.0)
    print("fits  seconds  MiB  mappings")
    for turn in range(count):
        one_fit(turn, random)
        seen.append(footprint())
        if (turn + 1) % (count // 20) == 0:
            print(
                f"{turn + 1:4}  {time.time() - began:7.0f}  {seen[-1][0]:4}  {seen[-1][1]:6}",
                flush=True,
            )
    early, late = np.max(seen[: count // 2], 0), np.max(seen[count // 2 :], 0)
    print(
        f"peaks in the two halves: {early[0]} and {late[0]} MiB; {early[1]} and {late[1]} mappings"
    )
    if (late > 1.1 * early).any() or own._cache_size() != 1:
        sys.exit("the process grew, or lost a program of its own")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
