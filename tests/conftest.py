import gc

import jax
import pytest

LONG_RUNS = ("test_hard_cases", "test_known_answers")

# Tracing makes many short-lived objects, and the default threshold collects far too often.
gc.set_threshold(100_000)


@pytest.fixture(autouse=True, scope="module")
def compile_quickly(request):
    """On small inputs the time goes into compiling, a third of it into optimising the code."""
    jax.config.update("jax_disable_most_optimizations", request.path.stem not in LONG_RUNS)
    yield
    # Each compiled program holds memory mappings, of which a process may have only so many.
    jax.clear_caches()
