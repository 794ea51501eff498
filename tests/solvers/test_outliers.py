"""One outlier neither moves a robust fit nor blinds its proof, and a hard start is no stall."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from tests.helpers import variants

HUBER = jl.linear_model(losses.huber())
ROBUST = {
    "quantile": jl.linear_model(losses.quantile(0.5)),
    "Huber": HUBER,
    "SVR": jl.kernel_svr(kernels.linear()),
    "high quantile": jl.linear_model(losses.quantile(0.9), penalties.l2(0.01)),
    "tube": jl.linear_model(losses.epsilon_insensitive(0.1)),
    "sparse Huber": jl.linear_model(losses.huber(), penalties.l1(0.01)),
    "own": jl.linear_model(lambda s, y: jnp.logaddexp(s - y, y - s)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "outlier"), variants((np.float32, 1e10), (np.float64, 1e12)))
@pytest.mark.parametrize(("rows", "features", "level"), variants((101, 1, 1), (900, 6, -300)))
@pytest.mark.parametrize("name", ["quantile", "Huber", *variants(*list(ROBUST)[2:])])
def test_an_outlier_counts_as_much_however_far_out(name, rows, features, level, dtype, outlier):
    random = np.random.default_rng(0)
    X = random.uniform(-5, 5, (rows, features))
    y = X @ np.arange(2, features + 2) + level + 0.3 * random.normal(size=rows)
    near, far = (np.where(np.arange(rows) == 30, y + each, y) for each in (20, outlier))
    expected = jl.fit(ROBUST[name], X, near).predict(X)
    fit = jl.fit(ROBUST[name], X.astype(dtype), far.astype(dtype))
    assert fit.converged
    assert_allclose(fit.predict(X), expected, atol=0.05)


@pytest.mark.slow
def test_an_outlier_does_not_blind_a_bare_function_or_a_traced_fit():
    X = np.linspace(-5, 5, 101, dtype=np.float32)[:, None]
    y = np.where(np.arange(101) == 30, 1e10, 2 * X[:, 0] + 1).astype(np.float32)

    def huber(p, X, y):
        return losses.huber()(p[0] * X[:, 0] + p[1], y).mean()

    assert_allclose(
        jl.fit(huber, X, y, init=np.zeros(2)).params,
        jnp.hstack(jl.fit(HUBER, X, y).params),
        atol=1e-3,
    )
    for solver in (None, jl.solvers.dual_gradient()):
        model = jl.linear_model(losses.quantile(0.5), penalties.l2(0.01))
        traced = jax.jit(
            lambda X, y, solver=solver, model=model: jl.fit(model, X, y, solver=solver)
        )(X, y)
        assert traced.converged and traced.params.w == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(("spacing", "slope"), [(1000, 2e-3), (1, 0.5), (60_000, -3e-7)])
def test_huber_on_an_exact_line_over_timestamps(spacing, slope):
    times = spacing * np.arange(200.0)
    fit = jl.fit(HUBER, 1.7e12 + times[:, None], 3 + slope * times)
    assert fit.converged and fit.params.w == pytest.approx(slope, rel=1e-9)


@pytest.mark.parametrize(
    ("shape", "level", "scale"),
    variants(((1500, 140), 1e5, 1), ((1500, 140), 1e5, 1e3), ((300, 40), -1e8, 30)),
)
def test_huber_far_from_zero(shape, level, scale):
    random = np.random.default_rng(0)
    X = random.normal(size=shape)
    y = level + scale * (X @ random.normal(size=shape[1]) + random.normal(size=shape[0]))
    fit = jl.fit(HUBER, X, y)
    assert fit.converged
    assert abs(np.c_[X, np.ones(len(X))].T @ np.clip(fit.predict(X) - y, -1, 1)).max() < 1e-3


@pytest.mark.parametrize(
    ("level", "spoilt"),
    variants(
        (0.5, lambda rows: rows % 7 == 3),
        (0.5, lambda rows: np.random.default_rng(3).random(len(rows)) < 0.3),
        (0.2, lambda rows: np.random.default_rng(1).random(len(rows)) < 0.55),
    ),
)
def test_many_outliers_count_as_much_however_far_out(level, spoilt):
    x = np.linspace(0, 10, 147, dtype=np.float32)
    y = 2 * x + 1 + 0.1 * np.random.default_rng(0).normal(size=147).astype(np.float32)
    model, bad = jl.linear_model(losses.quantile(level)), spoilt(np.arange(147))
    near, far = (jl.fit(model, x[:, None], np.where(bad, value, y)) for value in (50, 1e10))
    assert far.converged
    assert_allclose(far.predict(x[:, None]), near.predict(x[:, None]), atol=0.02)


@pytest.mark.parametrize("loss", variants(losses.squared(), losses.huber()), ids=repr)
def test_a_sparse_fit_to_an_exact_line_far_from_zero(loss):
    steps = np.arange(200.0)
    model = jl.linear_model(loss, penalties.l1(1e-3))
    fit = jl.fit(model, 1.6e9 + 3600 * steps[:, None], 1e9 + 1e4 * steps)
    assert fit.converged and fit.params.w == pytest.approx(1e4 / 3600, rel=1e-9)


@pytest.mark.parametrize("kind", ["light outliers", "mostly zeros", "constant"])
def test_outliers_that_outnumber_the_other_distinct_values(kind):
    random, rows = np.random.default_rng(5), np.arange(300)
    X = np.column_stack([rows < 30, random.normal(size=300)]).astype(np.float32)
    y, bad, light = {
        "light outliers": (X @ [2, -1] + random.normal(size=300), rows >= 130, 0.01),
        "mostly zeros": (X[:, 0] * (5 + random.normal(size=300)), rows >= 265, 1),
        "constant": (np.full(300, 3), rows == 70, 1),
    }[kind]
    weights = np.where(bad, light, 1.0)
    near, far = (
        jl.fit(ROBUST["quantile"], X, np.where(bad, value, y).astype(np.float32), weights=weights)
        for value in (50, 1e12)
    )
    assert far.converged
    assert_allclose(far.predict(X), near.predict(X), atol=0.05)
