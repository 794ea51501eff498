"""Each public function says what it takes and gives, and its example is right."""

import doctest
import inspect

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxlin as jl

plt.switch_backend("agg")
MODULES = jl, jl.codes, jl.kernels, jl.losses, jl.metrics, jl.penalties, jl.plots, jl.solvers
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if callable(getattr(module, name))
}


def test_each_function_names_its_arguments_and_has_an_example():
    lacking = []
    for name, function in PUBLIC.items():
        if inspect.isfunction(function):
            parts = [f"\n    {each}: " for each in inspect.signature(function).parameters]
            parts += ["Example:"] if function is jl.save else ["Returns:", "Example:"]
            lacking += [(name, part) for part in parts if part not in inspect.getdoc(function)]
    assert not lacking


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, each in PUBLIC.items() if ">>>" in each.__doc__])
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"jax": jax, "jnp": jnp, "np": np, "jl": jl, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example)
    plt.close("all")
    assert results.attempted and not results.failed
