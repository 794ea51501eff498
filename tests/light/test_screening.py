"""Working sets of columns, judged by the KKT conditions written out in NumPy."""

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit

import jaxlin as jl

pytestmark = pytest.mark.usefixtures("light_only")
MEANS = {"squared": lambda s: s, "cross_entropy": expit, "poisson": np.exp}


def sample(loss, rows, features, density=None):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, features)) + random.normal(size=(rows, 1)) / 2
    if density:
        X = scipy.sparse.random_array((rows, features), density=density, rng=0, format="csr")
    scores = X[:, ::7] @ random.normal(size=X[:, ::7].shape[1])
    scores = (scores - scores.mean()) / scores.std()
    draw = {"squared": random.normal, "poisson": random.poisson}.get(
        loss, lambda p: random.binomial(1, p)
    )
    return X, draw(MEANS[loss](scores))


def violation(loss, X, y, params, l1, l2=0, weights=None):
    w, b = map(np.float64, params)
    slopes = (MEANS[loss](X @ w + b) - y) * (
        1 / len(y) if weights is None else weights / weights.sum()
    )
    gradient = slopes @ X + l2 * w
    return (
        max(
            np.where(w != 0, abs(gradient + l1 * np.sign(w)), abs(gradient) - l1).max(),
            abs(slopes.sum()),
        )
        / l1
    )


@pytest.mark.parametrize("loss", MEANS)
@pytest.mark.parametrize(("shape", "l1"), [((80, 3000), 0.01), ((1500, 6000, 0.004), 3e-4)])
def test_one_fit(loss, shape, l1):
    (X, y), weights = sample(loss, *shape), np.arange(shape[0]) % 4
    model = jl.linear_model(
        getattr(jl.losses, loss)(), jl.penalties.l1(l1) + jl.penalties.l2(l1 / 9)
    )
    fit = jl.fit(model, X, y, weights=weights)
    assert 10 < np.count_nonzero(fit.params.w) < shape[1] / 4
    assert violation(loss, X, y, fit.params, l1, l1 / 9, weights) < 1e-5


@pytest.mark.parametrize("loss", MEANS)
@pytest.mark.parametrize(("dtype", "tol"), [("float64", 1e-5), ("float32", 1e-2)])
def test_a_wide_path(loss, dtype, tol):
    X, y = sample(loss, 100, 6000)
    model, X = jl.linear_model(getattr(jl.losses, loss)(), jl.penalties.l1(1.0)), X.astype(dtype)
    strengths, fits = jl.path(model, X, y.astype(dtype), 20)
    assert not fits.params.w[0].any() and fits.params.w[1].any() and fits.params.w.dtype == dtype
    for l1, *params in zip(strengths, *fits.params, strict=True):
        assert violation(loss, X, y, params, l1) < tol


@pytest.mark.parametrize(
    "loss",
    [jl.losses.gamma(), *map(jl.losses.tweedie, (1, 1.4, 3)), jl.losses.negative_binomial(0.7)],
    ids=repr,
)
def test_a_family_on_the_host_has_its_losss_value_and_slope(loss):
    X, y = sample("poisson", 300, 40, 0.2)
    y = y + 0.5 * (repr(loss) in ("gamma()", repr(jl.losses.tweedie(3))))
    weights, years = np.arange(300) % 3, np.linspace(0.5, 2, 300)
    given = {"weights": weights, "extras": {"exposure": years, "offset": np.sin(years)}}
    fit = jl.fit(jl.linear_model(loss, jl.penalties.l2(0.01)), X, y, **given)

    def objective(params):
        each = loss(X.toarray() @ params.w + params.b + np.sin(years), y, years)
        return each @ (weights / weights.sum()) + 0.005 * params.w @ params.w

    with jax.enable_x64(True):
        value, slope = jax.value_and_grad(objective)(fit.params)
    assert abs(fit.objective / float(value) - 1) < 1e-12 and abs(np.hstack(slope)).max() < 1e-8


def test_a_family_on_many_dense_rows_is_stationary():
    X, y = sample("poisson", 9000, 260)
    fit = jl.fit(jl.linear_model(jl.losses.poisson()), X, y)
    assert violation("poisson", X, y, fit.params, 1e-300) * 1e-300 < 1e-8
