"""Four simulated devices, two real processes, and programs for accelerators that are absent."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlin as jl
from jaxlin._base import programs
from tests.helpers import problem
from tests.test_contract import CASES


def run_together(*commands):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.devices", *command],
            cwd=Path(__file__).parents[1],
            stderr=subprocess.PIPE,
            text=True,
        )
        for command in commands
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=500)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("check", ["auto", "explicit", "jobs"])
@pytest.mark.slow
def test_four_devices_agree_with_one(check):
    run_together([check])


@pytest.mark.slow
def test_two_processes_agree_with_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    run_together(["hosts", port, "0"], ["hosts", port, "1"])


@pytest.mark.parametrize("name", CASES)
def test_every_model_lowers_for_accelerators_with_its_precision(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    # What was traced for the CPU must not be reused here, nor this by later tests.
    monkeypatch.setattr(programs, "_CACHE", programs._Cache())
    case = CASES[name]
    X, y = problem("real" if case.kind == "none" else case.kind)

    @jax.jit
    def scores(X, y):
        return jl.fit(case.build(1.0), X, y).decision_function(X)

    program = jax.export.export(scores, platforms=["cuda", "tpu"])(
        X.astype(np.float32), y.astype(np.float32)
    )
    products = re.findall(r"stablehlo.dot_general.*f32>", program.mlir_module())
    assert products and not [line for line in products if "HIGHEST" not in line]
