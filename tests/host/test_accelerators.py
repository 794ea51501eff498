"""Programs for a GPU or TPU: what they hold, and how many turns their loops make."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import jaxlin as jl
from benchmarks import turns
from benchmarks.counting import counted
from jaxlin import kernels
from jaxlin._jax import devices, programs
from jaxlin.problems.kernel_matrix import Computed
from tests.helpers import problem, variants
from tests.test_contract import CASES

# What JAX lowers its decompositions to on a TPU, beside the operations of StableHLO.
TPU_CALLS = {"Eigh", "Qr", "ProductOfElementaryHouseholderReflectors", "LuDecomposition"}
TPU_CALLS |= {"mhlo.topk", "Sharding"}
SVM_JOBS = [("RBF SVM, C = 1", 3000), ("RBF SVM, C = 10", 3000)]


def take_for(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)


def lowered(function, platform, *arrays):
    return jax.jit(function).trace(*arrays).lower(lowering_platforms=(platform,)).as_text()


def products(text):
    return re.findall(r"stablehlo.dot_general.*f32>", text)


def rough_products(text):
    return [line for line in products(text) if "HIGHEST" not in line]


def scores_and_gradients(case):
    def total(a, X, weights, y):
        return jl.fit(case.build(a), X, y, weights=weights).decision_function(X).sum()

    X, y = problem("real" if case.kind == "none" else case.kind)
    arrays = np.float32(1), X.astype("f4"), np.ones(len(X), "f4"), y.astype("f4")
    return jax.value_and_grad(total, (0, 1, 2)), arrays


@pytest.mark.parametrize(
    "name", variants("RBF SVM", *(name for name in CASES if name != "RBF SVM"))
)
def test_a_float32_program_suits_a_tpu(name, monkeypatch):
    take_for("tpu", monkeypatch)
    function, arrays = scores_and_gradients(CASES[name])
    text = lowered(function, "tpu", *arrays)
    assert not re.findall(r".*f64>.*", text)
    assert set(re.findall(r"custom_call @([\w.]+)", text)) <= TPU_CALLS
    assert products(text) and not rough_products(text)


@pytest.mark.parametrize("name", variants("lasso", *(name for name in CASES if name != "lasso")))
def test_products_on_a_gpu_ask_for_full_precision(name, accelerator):
    case = CASES[name]
    X, y = (a.astype("f4") for a in problem("real" if case.kind == "none" else case.kind))
    text = lowered(lambda X, y: jl.fit(case.build(1.0), X, y).decision_function(X), "cuda", X, y)
    assert products(text) and not rough_products(text)


@pytest.mark.slow
def test_float64_goes_to_the_cpu_or_is_refused_on_a_tpu(monkeypatch):
    X, y = problem("real")
    X, expected = X + 1e9, jl.fit(jl.ridge(0.1), X, y).predict(X)
    take_for("tpu", monkeypatch)
    platforms, bring = [], programs.brought

    def watched(arrays):
        if any(getattr(array, "dtype", None) == np.float64 for array in arrays):
            platforms.append(devices.platform())
        return bring(arrays)

    monkeypatch.setattr(programs, "brought", watched)
    assert_allclose(jl.fit(jl.ridge(0.1), X, y).predict(X), expected, atol=1e-5)
    single = np.float32(X - 1e9), np.float32(y)
    jl.summary(jl.fit(jl.least_squares(), *single), *single)
    jl.vif(single[0])
    jl.fit_stream(jl.ridge(0.1), [single])
    assert set(platforms) == {"cpu"}
    with pytest.raises(TypeError, match="a TPU has no float64"):
        jax.jit(lambda a: jl.fit(jl.ridge(a), X, y))(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", variants("logistic", "sparse softmax", "RBF SVM"))
def test_a_users_precision_reaches_the_steps_and_not_the_proof(name, accelerator):
    model, (X, y) = CASES[name].build(1.0), problem(CASES[name].kind, 600, 10)

    def run(X):
        return jl.fit(model, X, y, memory=2**21)

    X, exact = X.astype("f4"), run(X)
    with jax.default_matmul_precision("BF16_BF16_F32"):
        assert "bf16" in lowered(run, "cuda", X)
        fit = jax.jit(run)(X)
    # Products in bfloat16 are wrong in their third digit.
    assert fit.converged
    assert_allclose(fit.objective, exact.objective, rtol=1e-5)
    assert_allclose(model(fit.params, X.astype(float), y), exact.objective, rtol=1e-5)


@pytest.mark.parametrize(
    "kernel", variants(kernels.sigmoid(0.1, -1.0), kernels.polynomial(3, 0.3, -1.0)), ids=repr
)
def test_admm_reaches_a_stationary_point_of_an_indefinite_kernel(kernel):
    X, y = problem(2, 300, seed=1)
    fit = jl.fit(jl.kernel_svm(kernel, 10.0), X, y, solver=jl.solvers.admm())
    margins, alpha = (2 * y - 1) * fit.decision_function(X), fit.params.alpha
    assert fit.converged and fit.steps < 50
    assert margins[alpha < 10].min() > 1 - 2e-3 and margins[alpha > 0].max() < 1 + 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("model", variants("RBF SVM", "SVR", "one-class SVM", "linear SVM"))
def test_admm_on_working_sets_agrees_with_smo(model):
    case = CASES[model]
    X, y = problem("real" if case.kind == "none" else case.kind, 700)
    few, pairs = (
        jl.fit(case.build(2.0), X, y, solver=solver, tol=1e-6, memory=2**22)
        for solver in (jl.solvers.admm(), jl.solvers.smo())
    )
    assert few.converged
    assert_allclose(few.objective, pairs.objective, rtol=1e-6)
    assert_allclose(few.decision_function(X), pairs.decision_function(X), atol=1e-4)


@pytest.mark.slow
def test_admm_lets_a_regression_row_take_either_side():
    """Early fits are far off, so a row's residual does not tell on which side it will end."""
    X = np.random.default_rng(1).normal(size=(3000, 4))
    y = X[:, 0] * X[:, 1] + np.random.default_rng(2).normal(size=3000)
    model = jl.kernel_svr(kernels.rbf(0.02), 10.0)
    fit = jl.fit(model, X, y, solver=jl.solvers.admm(), memory=2**24)
    assert fit.converged and fit.steps < 40


@pytest.mark.slow
@pytest.mark.parametrize("solver", [jl.solvers.smo(), jl.solvers.admm()], ids=repr)
def test_float32_proves_a_one_class_fit_whose_scores_are_large(solver):
    X = np.random.default_rng(0).normal(size=(500, 4)).astype("f4")
    model, weights = jl.one_class_svm(kernels.rbf(0.05)), np.full(500, 100, "f4")
    fit = jax.jit(lambda X: jl.fit(model, X, weights=weights, solver=solver))(X)
    alpha = np.asarray(fit.params.alpha, float)
    scores = rbf_kernel(X.astype(float), gamma=0.05) @ alpha
    assert fit.converged
    assert scores[alpha > 0].max() - scores[alpha < 100].min() < 1e-6 * scores.max()


@pytest.mark.parametrize("held", variants("whole", "computed"))
def test_float32_keeps_the_long_sums_of_a_proof(held, accelerator):
    """Thousands of terms of both signs, in rows that are sorted by class, nearly cancel."""
    X = np.random.default_rng(0).normal(size=(4000, 3)).astype("float32")
    beta, order = np.repeat(np.float32([-10, 10]), 2000), np.random.default_rng(1).permutation(4000)
    kernel = kernels.rbf(0.02)

    def product(X):
        matrix = Computed(kernel, kernel.embed(X, 0 * X[0]), 2**28)
        chosen = matrix.whole() if held == "whole" else matrix
        return chosen.combine(jnp.asarray(order), jnp.asarray(beta[order]), None)[0]

    exact = rbf_kernel(X.astype(float), gamma=0.02) @ beta
    assert abs(np.asarray(jax.jit(product)(X)) - exact).max() < 5e-4


@pytest.mark.slow
@pytest.mark.parametrize("build", variants(jl.lasso, CASES["RBF SVM"].build))
def test_a_search_in_one_batch_agrees_with_one_in_turn(build, monkeypatch):
    X, y = problem("real" if build is jl.lasso else 2)

    def scores():
        grid = {"a": [0.03, 0.3, 3.0]}
        return jl.grid_search(lambda a: build(a), X, y, grid, 3, tol=1e-8).scores

    with jax.default_device("cpu"):
        in_turn = scores()
    take_for("gpu", monkeypatch)
    assert_allclose(scores(), in_turn, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", variants("softmax", "lasso", "RBF SVM"))
def test_sparse_rows_agree_with_dense_ones(name, accelerator):
    X, y = problem(CASES[name].kind, 200, 30)
    X = X * (X > 1)
    dense, sparse = (
        jl.fit(CASES[name].build(1.0), rows, y, tol=1e-8).decision_function(rows)
        for rows in (X, scipy.sparse.csr_array(X))
    )
    assert_allclose(sparse, dense, atol=1e-5)


def test_the_default_memory_is_the_devices(accelerator, monkeypatch):
    monkeypatch.setattr(devices, "_capacity", lambda device: 3 * 2**25)
    assert jl.host.settings.read_options().memory == 2**24
    with pytest.raises(ValueError, match=r"past the limit of 0.09 GiB"):
        jl.fit(jl.pipeline(jl.polynomial(3), jl.ridge(1.0)), *problem("real", 2000, 30))


@pytest.mark.skipif("jax.devices()[0].platform == 'cpu'", reason="it needs two kinds of device")
def test_the_method_follows_the_data():
    X, y = (a.astype("f4") for a in problem(2, 500))
    model, cpu = jl.kernel_svm(kernels.rbf(0.3), 10.0), jax.devices("cpu")[0]
    there, here = jl.fit(model, jnp.asarray(X), y), jl.fit(model, jax.device_put(X, cpu), y)
    with jax.default_device(cpu):
        assert here.steps == jl.fit(model, X, y, solver=jl.solvers.smo()).steps > there.steps
    for fit in (there, here):
        assert isinstance(fit.predict(jax.device_put(X, cpu)), np.ndarray)
        assert fit.predict(jnp.asarray(X)).devices() == {jax.devices()[0]}


def test_the_count_of_turns_is_right():
    def run(x):
        def halve(x):
            return lax.cond(x[0] > 4, lambda: x / 2, lambda: lax.fori_loop(0, 5, square, x) - 1)

        def square(_, x):
            return x @ jnp.eye(3)

        return lax.while_loop(lambda x: x[0] > 2, halve, x)

    # From 16 to 8, 4, 3 and 2: five tests and four conds, two of which take five products.
    result, counts = counted(run, jnp.full(3, 16.0))
    assert result[0] == 2 and counts == (9, 10, 10 * 18)
    assert counted(jax.vmap(run), jnp.array([[16.0] * 3, [3.0] * 3]))[0][:, 0].tolist() == [2, 2]


@pytest.mark.parametrize(("job", "steps"), variants(("lasso", 1000), *SVM_JOBS))
def test_few_turns_wait_on_the_host(job, steps):
    found, on_cpu = turns.measure(job, "gpu"), turns.measure(job, "cpu")
    assert found.counts.turns <= 300 < on_cpu.counts.turns
    assert found.counts.turns + found.counts.steps <= steps
    assert found.status == jl.Status.CONVERGED
    assert_allclose(found.objective, on_cpu.objective, rtol=1e-5)
