"""Trains one-vs-rest, one-vs-one and ECOC SVMs, and prints their accuracy and time."""

import argparse
import time

import numpy as np

import jaxlin as jl


def load(path):
    if path is None:
        from sklearn.datasets import load_digits

        return load_digits(return_X_y=True)
    with np.load(path) as file:
        if not {"X", "y"} <= set(file):
            raise ValueError(f"{path} must hold arrays named X and y, but has {list(file)}")
        X, y = file["X"], file["y"]
    if X.ndim < 2 or len(X) != len(y):
        raise ValueError(f"X must have a row for each of the {len(y)} labels, got shape {X.shape}")
    return X.reshape(len(X), -1), y


def compare(X, y):
    held_out = np.random.default_rng(0).permutation(len(X)) < len(X) // 4
    # Statistics of the finite cells, so that fit can point to a cell that is not.
    known = np.ma.masked_invalid(X[~held_out].astype(float))
    spread = known.std(0).filled(0)
    X = ((X - known.mean(0).filled(0)) / np.where(spread > 0, spread, 1)).astype(np.float32)
    print(f"{len(X)} rows, a quarter held out; {X.shape[1]} features; {len(np.unique(y))} classes")
    machines = {
        "linear": jl.linear_svm(C=0.1),
        "RBF": jl.kernel_svm(jl.kernels.rbf(gamma=1 / X.shape[1]), C=10),
    }
    wrappers = {"one-vs-rest": jl.one_vs_rest, "one-vs-one": jl.one_vs_one, "ECOC": jl.ecoc}
    print(f"{'SVM':<22}{'accuracy':>9}{'first fit':>12}{'next fit':>11}")
    for kind, machine in machines.items():
        for scheme, wrap in wrappers.items():
            seconds = []
            for _ in range(2):
                start = time.perf_counter()
                fit = jl.fit(wrap(machine), X, y, weights=~held_out)
                seconds.append(time.perf_counter() - start)
            accuracy = np.mean(fit.predict(X)[held_out] == np.ravel(y)[held_out])
            name = f"{kind} {scheme}"
            print(f"{name:<22}{accuracy:>9.3f}{seconds[0]:>10.2f} s{seconds[1]:>9.2f} s")
    print("The first fit includes compiling.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="an .npz of X and y; by default the digits data")
    try:
        compare(*load(parser.parse_args().data))
    except (OSError, TypeError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
