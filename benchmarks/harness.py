"""Time jaxlin beside its peers, each in a fresh process, from NumPy input to a ready result."""

import argparse
import multiprocessing
import pickle
import resource
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import threadpoolctl

from benchmarks.jobs import EVERYDAY, JOBS

COLUMNS = [
    "job",
    "seconds",
    "beside",
    "its seconds",
    "speed-up",
    "excess",
    "first call",
    "fusions",
    "peak MiB",
]
COMPILED_PEERS = "skglm", "JAX by hand", "the fit alone", "separate fits"
REPEAT_SECONDS, MOST_REPEATS = 1.0, 200
ANSWER_SLACK = 0.01
"""A peer whose objective is worse by more than this share counts only if it is the best."""
SLOW_SECONDS = 5
"""A peer that takes this long is timed once, and so is jaxlin at six times as long."""


class Timing(NamedTuple):
    first: float
    repeat: float
    peak_bytes: int
    fusions: int
    answer: object


def timed(call, compiles, seconds=REPEAT_SECONDS):
    times = []
    while not times or (
        sum(times[compiles or times[0] < SLOW_SECONDS :]) < seconds and len(times) <= MOST_REPEATS
    ):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if times[0] > 6 * SLOW_SECONDS:
            break
    return times, result


def count_fusions():
    """In the programs that this process holds. Unlike their time to compile, it has no noise."""
    from jax.extend.backend import get_backend

    programs = get_backend().live_executables()
    return sum(each.hlo_modules()[0].to_string().count(" fusion(") for each in programs)


def measure(job_name, contender, folder):
    """The first call, then the median of as many repeats as fit in a second."""
    if not (ours := contender.startswith(("jaxlin", "jl."))):
        warnings.simplefilter("ignore")
    with Path(folder, "arrays").open("rb") as file:
        arrays = pickle.load(file)
    if JOBS[job_name].as_frame:
        import pandas as pd

        arrays["X"], arrays["y"] = (
            pd.DataFrame(arrays["X"]),
            pd.Series(arrays["y"]).map("c{}".format),
        )
    call, read = JOBS[job_name].task.contenders()[contender](**arrays)
    times, result = timed(call, ours or contender in COMPILED_PEERS)
    repeat = statistics.median(times[1:] or times)
    if not ours and times[0] < SLOW_SECONDS:
        # On few cores, BLAS's and OpenMP's threads can get in each other's way.
        with threadpoolctl.threadpool_limits(1):
            repeat = min(repeat, statistics.median(timed(call, ours, REPEAT_SECONDS / 2)[0]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    answer = read(result)
    # Workers that joblib keeps would hold this process open.
    for worker in multiprocessing.active_children():
        worker.terminate()
    return Timing(times[0], repeat, peak, count_fusions() if ours else 0, answer)


def run_job(name, data_folder, pool, arguments):
    job = JOBS[name]
    arrays = job.load(data_folder) if job.needs_data else job.load()
    arrays = {
        k: v.astype(job.dtype or arguments.dtype) if v.dtype.kind == "f" else v
        for k, v in arrays.items()
    }
    contenders = [
        c for c in job.task.contenders() if not any(map(c.__contains__, arguments.without))
    ]
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "arrays").open("wb") as file:
            pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)
        timings = {c: pool.submit(measure, name, c, folder).result() for c in contenders}
    exact = {k: v.astype(np.float64) if v.dtype.kind == "f" else v for k, v in arrays.items()}
    peers = [c for c in contenders if not c.startswith("jaxlin")]
    scores = {c: job.task.objective(timings[c].answer, **exact) for c in contenders}
    bar = scores[contenders[0]] + ANSWER_SLACK * abs(scores[contenders[0]])
    sound = [c for c in peers if scores[c] <= bar] or sorted(peers, key=scores.get)[:1]
    fastest = min(sound, key=lambda c: timings[c].repeat, default=contenders[0])
    for contender, timing in timings.items():
        if arguments.every_peer or contender not in peers:
            excess = (scores[contender] - scores[fastest]) / (abs(scores[fastest]) or 1)
            cells = [
                name if contender == "jaxlin" else f"{name}; {contender.removeprefix('jaxlin ')}",
                f"{timing.repeat:.3g}",
                fastest,
                f"{timings[fastest].repeat:.3g}",
                f"{timings[fastest].repeat / timing.repeat:.2f}",
                f"{excess:+.0e}",
                f"{timing.first:.2g}",
                f"{timing.fusions}",
                f"{timing.peak_bytes / 2**20:.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="without it, only synthetic jobs run")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of job names")
    parser.add_argument("--everyday", action="store_true", help="only the everyday jobs")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--every-peer", action="store_true", help="also print the slower peers")
    parser.add_argument("--without", nargs="+", default=[], help="parts of peers' names")
    arguments = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |")
    print("| --- " * len(COLUMNS) + "|")
    # A process that is spawned directly would inherit this one's peak memory.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in EVERYDAY if arguments.everyday else JOBS:
            wanted = any(part in name for part in arguments.only)
            if wanted and (arguments.data or not JOBS[name].needs_data):
                run_job(name, arguments.data, pool, arguments)
