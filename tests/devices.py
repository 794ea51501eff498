"""Run by `test_devices` in processes of their own, since devices are fixed at start-up."""

import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType
from numpy.testing import assert_allclose

import jaxlin as jl
from tests.helpers import problem

COLLECTIVE = r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)\S*\("
MODELS = [
    (jl.pipeline(jl.standardize(), jl.lasso(0.01)), "real"),
    (jl.one_vs_rest(jl.linear_svm(), n_classes=3), 3),
    (jl.logistic(l2=0.01, n_classes=3), 3),
]


def communicated(model, sharded):
    def fitted(X, y, weights):
        return jl.fit(model, X, y, weights=weights).params

    run = jax.jit(fitted).lower(*sharded).compile()
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(re.findall(COLLECTIVE, run.as_text())))
    return run, sum(np.prod([int(n) for n in shape.split(",") if n]) for shape in shapes)


def rows(axis_type):
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,))
    for model, kind in MODELS[: 3 if axis_type == AxisType.Auto else 1]:
        X, y = problem(kind, 20_001)
        X, y = X.astype(np.float32), y.astype(np.float32)
        expected = jl.fit(model, X, y)
        sharded = jl.shard(X, y, mesh=mesh)
        found = jl.fit(model, sharded.X, sharded.y, weights=sharded.weights)
        assert_allclose(found.objective, expected.objective, rtol=1e-4)
        assert_allclose(
            found.decision_function(sharded.X)[:-3], expected.decision_function(X), atol=0.02
        )
        run, small = communicated(model, sharded)
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=0.01), run(*sharded), expected.params)
        large = communicated(model, jl.shard(np.tile(X, (10, 1)), np.tile(y, 10), mesh=mesh))[1]
        assert 0 < small == large, (model, small, large)


def jobs():
    X, y = problem(4)
    model, grid = jl.one_vs_one(jl.kernel_svm(jl.kernels.rbf(0.3))), {"l2": [1, 0.1]}

    def both():
        search = jl.grid_search(lambda l2: jl.logistic(l2=l2), X, y, grid, metric="log_loss")
        return jl.fit(model, X, y, tol=1e-8).decision_function(X), search.scores

    expected = both()
    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"))):
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), both(), expected)
        program = jax.jit(lambda X: jl.fit(model, X, y).params).lower(X).as_text()
    assert "manual_computation" in program


def accelerators():
    """Arrays that lie on several of them, in any mix."""
    jl._jax.devices.platform = lambda: "gpu"
    (X, y), model, (a, b) = problem(2, 92), jl.logistic(l2=0.1), jax.devices()[:2]
    X, put = X.astype(np.float32), jax.device_put
    fit, sharded = jl.fit(model, put(X, b), y), jl.shard(X, y)
    assert fit.params.w.devices() == {b} and fit.predict(put(X, a)).devices() == {a}
    for other in [
        jl.fit(model, put(X, b), put(y, a), weights=put(np.ones(len(X)), a)),
        jl.fit(model, put(X, a), y, init=fit.params),
        jl.fit(model, sharded.X, sharded.y, init=fit.params),
    ]:
        assert_allclose(other.decision_function(X), fit.decision_function(sharded.X), atol=1e-4)


def hosts(port, rank):
    jax.distributed.initialize(
        f"127.0.0.1:{port}", 2, int(rank), coordinator_bind_address=f"127.0.0.1:{port}"
    )
    own = slice(333) if rank == "0" else slice(333, None)
    for model, kind in [(jl.ridge(0.1), "real"), (jl.one_vs_rest(jl.linear_svm()), 3)]:
        X, y = problem(kind, 1000)
        sharded = jl.shard(X[own], y[own])
        found = jl.fit(model, sharded.X, sharded.y, weights=sharded.weights)
        assert not sharded.X.is_fully_addressable
        assert_allclose(
            found.decision_function(X), jl.fit(model, X, y).decision_function(X), atol=1e-5
        )


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1] == "hosts" else 4)
    checks = {"auto": lambda: rows(AxisType.Auto), "explicit": lambda: rows(AxisType.Explicit)}
    (checks | {"jobs": jobs, "accelerators": accelerators, "hosts": hosts})[sys.argv[1]](
        *sys.argv[2:]
    )
