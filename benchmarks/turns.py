"""Counts, on any device, the turns of each solver's loops: as shaped for a CPU and for a GPU."""

import argparse
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

import jaxlin as jl
from benchmarks.counting import Counts, counted
from jaxlin import kernels, losses, penalties, solvers
from jaxlin.host import inputs
from jaxlin.host.settings import read_options
from jaxlin.interfaces.trainable import TRACED
from jaxlin.reading.dtypes import cast


class Job(NamedTuple):
    model: object
    rows: int
    features: int
    classes: int = 0
    solver: object = None


RBF = kernels.rbf(1 / 20)
JOBS = {
    "RBF SVM, C = 1": Job(jl.kernel_svm(RBF, 1.0), 5000, 20, 2),
    "RBF SVM, C = 10": Job(jl.kernel_svm(RBF, 10.0), 5000, 20, 2),
    "RBF SVR": Job(jl.kernel_svr(RBF), 5000, 20),
    "kernel ridge": Job(jl.kernel_ridge(RBF, 1e-3), 5000, 20),
    "one-vs-rest RBF SVM": Job(jl.one_vs_rest(jl.kernel_svm(RBF), n_classes=4), 2000, 20, 4),
    "lasso": Job(jl.lasso(0.01), 1000, 200),
    "wide lasso": Job(jl.lasso(0.05), 200, 5000),
    "group lasso": Job(
        jl.linear_model(losses.squared(), penalties.group_lasso(0.02, np.arange(200) // 5)),
        1000,
        200,
    ),
    "L1 logistic": Job(jl.logistic(l1=0.003), 1000, 200, 2),
    "ridge": Job(jl.ridge(0.01), 5000, 100),
    "logistic": Job(jl.logistic(l2=1e-3), 5000, 100, 2),
    "softmax by L-BFGS": Job(jl.logistic(l2=1e-3, n_classes=10), 5000, 100, 10, solvers.lbfgs()),
    "linear SVM": Job(jl.linear_svm(), 5000, 100, 2),
    "linear SVM by its dual": Job(jl.linear_svm(0.01), 5000, 100, 2, solvers.dual_gradient()),
    "PCA": Job(jl.pca(5), 5000, 100),
}


def dataset(rows, features, classes, seed=0):
    """Neighbouring columns have a correlation of 0.9, and the first 200 decide a noisy target."""
    generator = np.random.default_rng(seed)
    truth = generator.normal(size=(features, classes or 1)) / min(features, 200) ** 0.5
    truth *= 3 * (generator.random((features, 1)) < 0.4) * (np.arange(features)[:, None] < 200)
    X = generator.normal(size=(features, rows))
    for j in range(1, features):
        X[j] = 0.9 * X[j - 1] + 0.19**0.5 * X[j]
    scores = X.T @ truth + generator.gumbel(size=(rows, classes or 1))
    return X.T.astype("f4"), scores.argmax(1) if classes else scores[:, 0].astype("f4")


class Result(NamedTuple):
    status: jl.Status
    objective: float
    counts: Counts


def measure(name, platform, scale=1):
    job = JOBS[name]

    X, y = dataset(job.rows * scale, job.features, job.classes)

    def outcome(data):
        """A direct call's program. A traced `fit` holds derivatives, which XLA would drop."""
        solution = TRACED.fit(model, data, read_options(job.solver)).solution
        return solution.status, solution.objective

    with mock.patch.object(jax, "default_backend", lambda: platform):
        given = inputs.read(job.model, X, y, None, None)
        model = cast(given.bound(job.model), given.dtype)
        (status, objective), counts = counted(outcome, given.data)
    return Result(jl.Status(int(status)), float(objective), counts)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.turns", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of job names")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the rows")
    arguments = parser.parse_args()
    print("| job | shape | turns | steps | GFLOP | a CPU's turns | its GFLOP | excess |")
    print("| --- " * 8 + "|")
    for name, job in JOBS.items():
        if any(part in name for part in arguments.only):
            few, many = (measure(name, platform, arguments.scale) for platform in ("gpu", "cpu"))
            cells = [
                name if few.status == jl.Status.CONVERGED else f"{name} ({few.status.name})",
                f"{job.rows * arguments.scale:,} x {job.features:,}",
                f"{few.counts.turns:,}",
                f"{few.counts.steps:,}",
                f"{few.counts.flops / 1e9:.3g}",
                f"{many.counts.turns:,}",
                f"{many.counts.flops / 1e9:.3g}",
                f"{(few.objective - many.objective) / abs(many.objective):+.0e}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
