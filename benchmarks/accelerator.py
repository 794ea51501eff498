"""Runs the contract suite, and times fits to arrays that lie on whatever device is present."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
from sklearn.datasets import make_classification, make_regression

import jaxlin as jl
from benchmarks import turns
from benchmarks.harness import timed

SUITE = ["tests/test_contract.py", "tests/host/test_resident.py"]
MOST_CPU_ROWS = 20_000


class Row(NamedTuple):
    call: object
    rows: int
    features: int
    classes: int
    cuml_ms: float | None = None
    """From cuML's documentation, on an RTX PRO 6000, with data and settings unknown to us."""


def fitting(model):
    return partial(jl.fit, model, progress=False)


def search(build, grid):
    return lambda X, y: jl.grid_search(build, X, y, grid, progress=False).best


SVC = fitting(jl.kernel_svm(jl.kernels.rbf()))
LOGISTIC, RIDGE = fitting(jl.logistic(l2=1e-5)), fitting(jl.ridge(1e-5))
ROWS = [
    ("ridge", Row(RIDGE, 19_531, 128, 0, 4.1)),
    ("ridge", Row(RIDGE, 195_312, 128, 0, 22.7)),
    ("logistic", Row(LOGISTIC, 19_531, 128, 2, 4.9)),
    ("logistic", Row(LOGISTIC, 195_312, 128, 2, 13.3)),
    ("RBF SVM", Row(SVC, 19_531, 128, 2, 65.5)),
    ("RBF SVM", Row(SVC, 195_312, 128, 2, 980)),
    ("RBF SVM, C = 10", Row(fitting(turns.JOBS["RBF SVM, C = 10"].model), 5000, 20, 2)),
    ("lasso", Row(fitting(jl.lasso(0.01)), 1000, 200, 0)),
    ("one-vs-one RBF SVM", Row(fitting(jl.one_vs_one(jl.kernel_svm(turns.RBF))), 5000, 20, 10)),
    ("logistic search", Row(search(jl.logistic, {"l2": [1e-4, 1e-3, 0.01, 0.1]}), 19_531, 128, 2)),
]


def dataset(row):
    if row.cuml_ms is None:
        return turns.dataset(row.rows, row.features, row.classes)
    make = make_classification if row.classes else make_regression
    X, y = make(row.rows, row.features, random_state=0, **({} if row.classes else {"noise": 1.0}))
    return X.astype("f4"), y.astype("i4" if row.classes else "f4")


def run_suite():
    """Before this process takes the device, whose memory the tests' workers share."""
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "-m", "", *SUITE]
    settings = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return subprocess.run(command, cwd=Path(__file__).parents[1], env=settings).returncode


def print_rows(parts):
    device = jax.devices()[0]
    print(f"\n{device.device_kind}, jax {jax.__version__}, float32\n")
    print("| job | shape | ms | cuML's ms | share of it | steps | first call, s |")
    print("| --- " * 7 + "|")
    for name, row in ROWS:
        too_long = device.platform == "cpu" and row.rows > MOST_CPU_ROWS
        if too_long or not any(part in name for part in parts):
            continue
        X, y = jax.block_until_ready(jax.device_put(dataset(row)))
        times, fit = timed(lambda: jax.block_until_ready(row.call(X, y)), compiles=True)  # noqa: B023
        ms = 1000 * statistics.median(times[1:] or times)
        cells = [
            name if fit.converged else f"{name} ({fit.status.name})",
            f"{row.rows:,} x {row.features}",
            f"{ms:.3g}" if ms < 1000 else f"{ms:,.0f}",
            f"{row.cuml_ms or ''}",
            f"{ms / row.cuml_ms:.2f}" if row.cuml_ms else "",
            f"{fit.steps}",
            f"{times[0]:.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--only", nargs="+", help="parts of job names; this skips the tests")
    only, start = parser.parse_args().only, time.monotonic()
    failed = 0 if only else run_suite()
    print_rows(only or [""])
    print(f"\n{time.monotonic() - start:.0f} s in all" + ("; tests FAILED" if failed else ""))
    sys.exit(failed)


if __name__ == "__main__":
    main()
