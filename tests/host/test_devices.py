"""Four simulated devices, and two real processes."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest


def run_together(*commands):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.devices", *command],
            cwd=Path(__file__).parents[2],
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


@pytest.mark.parametrize("check", ["auto", "explicit", "jobs", "accelerators"])
@pytest.mark.slow
def test_four_devices_agree_with_one(check):
    run_together([check])


@pytest.mark.slow
def test_two_processes_agree_with_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    run_together(["hosts", port, "0"], ["hosts", port, "1"])
