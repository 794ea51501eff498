"""Nearly all the time of these tests goes into compiling, which the settings here cut."""

import gc
import os
from collections import defaultdict
from pathlib import Path

import jax
import pytest

from jaxlin.host.light import Light
from jaxlin.interfaces.trainable import Driver

LONG_RUNS = ("test_known_answers", "test_conditioning")
NEVER_THINNED = ("test_contract", "test_known_answers", "test_docs", "test_docstrings")

# Tracing makes many short-lived objects, and the default threshold collects far too often.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption(
        "--as-accelerator", action="store_true", help="on a CPU, run the methods meant for a GPU"
    )
    parser.addoption("--whole-programs", action="store_true", help="never try a light fit")
    parser.addoption("--thinned", action="store_true", help="a third of a slow test's variants")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thinned"):
        return
    slow = defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow") and item.path.stem not in NEVER_THINNED:
            slow[item.path, item.originalname].append(item)
    spared = {item for each in slow.values() for item in each if each.index(item) % 3}
    config.hook.pytest_deselected(items=[item for item in items if item in spared])
    items[:] = [item for item in items if item not in spared]


def pytest_configure(config):
    if config.getoption("--as-accelerator"):
        jax.default_backend = lambda: "gpu"
    if config.getoption("--whole-programs"):
        Light.is_light = Driver.is_light
    # The workers already take every core.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
    # XLA hangs if batched LAPACK calls that run at once take all its threads, as on two cores.
    os.environ.setdefault("PJRT_NPROC", str(max(os.cpu_count(), 4)))
    jax.config.update("jax_compilation_cache_dir", str(Path(config.cache.mkdir("programs"))))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture(autouse=True, scope="module")
def compile_quickly(request):
    """On small inputs, optimising the code takes far longer than running it."""
    jax.config.update("jax_disable_most_optimizations", request.path.stem not in LONG_RUNS)


@pytest.fixture
def accelerator(monkeypatch):
    """The one that is present, or else the CPU taken for a GPU."""
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture
def for_optax():
    """A test that calls Adam itself: optax does not keep JAX's strict dtype promotion."""
    with jax.numpy_dtype_promotion("standard"):
        yield


@pytest.fixture
def for_networks(for_optax):
    """The layers of Equinox and NNX broadcast."""
    with jax.numpy_rank_promotion("allow"):
        yield
