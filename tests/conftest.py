import jax
import pytest

TINY_INPUTS = ("test_contract", "test_derivatives", "test_inputs", "test_explanation")


@pytest.fixture(autouse=True, scope="module")
def compile_quickly(request):
    """On tiny inputs the time goes into compiling, a third of it into optimising the code."""
    jax.config.update("jax_disable_most_optimizations", request.path.stem in TINY_INPUTS)
    yield
    # Each compiled program holds memory mappings, of which a process may have only so many.
    jax.clear_caches()
