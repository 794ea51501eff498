"""A converged fit has a right gradient, in float32 and on degenerate data too."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from tests.helpers import data_file, problem, variants


def gradient_of(model):
    def outcome(X, y, new, tol=None):
        fit = jl.fit(model, X, y, tol=tol)
        return jnp.tanh(fit.decision_function(new).reshape(len(new), -1)[:, 0]).sum(), fit.converged

    return jax.jit(jax.vmap(jax.value_and_grad(outcome, has_aux=True), (0, 0, 0, None)))


def assert_right_in_float32(model, X, y, new):
    """Against float64, and that against central differences."""
    (_, converged), single = gradient_of(model)(X, y, new, None)
    assert converged.all()
    along, run = np.random.default_rng(0).normal(size=X.shape), gradient_of(model)
    with jax.enable_x64(True):
        y = y.astype(float) if y.dtype.kind == "f" else y
        (_, double), ((above, _), _), ((below, _), _) = (
            jax.device_get(run(X + t * along, y, new.astype(float), 1e-11))
            for t in (0, 1e-6, -1e-6)
        )
    sizes = np.linalg.norm(double, axis=(1, 2))
    assert (np.linalg.norm(np.asarray(single) - double, axis=(1, 2)) < 0.01 * sizes).all()
    assert (abs((above - below) / 2e-6 - (double * along).sum((1, 2))) < 0.01 * sizes).all()


@pytest.mark.slow
def test_an_svm_head_on_a_real_network():
    head = np.load(data_file("svm_head.npz"))
    assert_right_in_float32(jl.linear_svm(4.0), *(head[name][None] for name in "XyT"))


KINKED = {
    "SVM": (jl.linear_svm(4.0), 25, 5),
    "no free support vector": (jl.linear_svm(0.01), 24, 12),
    "nearly hard margin": (jl.linear_svm(1e4), 25, 5),
    "tall SVM": (jl.linear_svm(100.0), 150, 30),
    "linear kernel": (jl.kernel_svm(kernels.linear(), 4.0), 25, 5),
    "RBF": (jl.kernel_svm(kernels.rbf(0.02), 4.0), 25, 5),
    "one-vs-rest": (jl.one_vs_rest(jl.linear_svm(4.0)), 25, 5),
    "squared hinge": (jl.linear_model(losses.squared_hinge(), penalties.l2(0.01)), 25, 5),
    "L1 logistic": (jl.logistic(l1=0.01), 25, 5),
    "SVR": (jl.kernel_svr(kernels.rbf(0.02), 4.0), 24, None),
    "one-class": (jl.one_class_svm(kernels.rbf(0.02), 0.31), 24, None),
    "quantile": (jl.linear_model(losses.quantile(0.3), penalties.l2(0.01)), 24, None),
    "tube": (jl.linear_model(losses.epsilon_insensitive(0.1), penalties.l2(0.01)), 150, None),
    "lasso": (jl.lasso(0.01), 24, None),
    "groups": (
        jl.linear_model(losses.squared(), penalties.group_lasso(0.02, np.arange(64) // 4)),
        150,
        None,
    ),
    "bounds": (
        jl.linear_model(losses.squared(), penalties.bounds(-0.03, 0.03) + penalties.l2(0.01)),
        24,
        None,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", variants(*KINKED))
def test_low_rank_features(name):
    model, rows, positives = KINKED[name]

    def task(seed):
        random = np.random.default_rng(seed)
        Z = np.tanh(random.normal(size=(rows + 10, 8)) @ random.normal(size=(8, 64)) / 2)
        real = (random.normal(size=rows) + Z[:rows, 0]).astype(np.float32)
        y = real if positives is None else (np.arange(rows) < positives).astype(np.int32)
        return Z[:rows].astype(np.float32), y, Z[rows:].astype(np.float32)

    assert_right_in_float32(model, *map(np.array, zip(*map(task, range(40)), strict=True)))


X, Y = problem("real", 30, 50)
TALL = problem("real")[0][:30]


@pytest.mark.slow
@pytest.mark.parametrize(
    "features",
    variants(
        lambda t: X + t * X[::-1] ** 2,
        lambda t: jnp.column_stack([TALL, (1 + t) * TALL[:, 0] + t * TALL[:, 1]]),
        lambda t: (TALL + t * TALL**2) @ (X[:4] + t),
    ),
)
def test_the_solution_of_least_norm_turns_with_the_rows(features):
    weights = np.arange(30) % 3 + 1.0

    def expected(t):
        Z = np.asarray(features(t))
        Z = (Z - np.average(Z, 0, weights)) * weights[:, None] ** 0.5
        return np.linalg.pinv(Z, 1e-10) @ (Y * weights**0.5)

    with jax.enable_x64(True):
        found = jax.jit(
            jax.jacrev(
                lambda t: jl.fit(jl.least_squares(), features(t), Y, weights=weights).params.w
            )
        )(0.3)
        assert_allclose(found, (expected(0.3 + 1e-6) - expected(0.3 - 1e-6)) / 2e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (jl.pipeline(jl.pca(3), jl.ridge(0.1)), {}),
        (jl.lda(0.3), {}),
        (jl.ridge(0.1), {"solver": optax.sgd(0.02), "max_steps": 20}),
    ],
    ids=["wide PCA", "wide LDA", "optax"],
)
def test_a_row_of_weight_zero_has_its_one_sided_derivative(model, settings):
    y, weights = Y > 0 if model.target.has_classes else Y, (np.arange(30) > 2) * 1.0

    def outcome(weights):
        return jnp.sin(jl.fit(model, X, y, weights=weights, **settings).decision_function(X)).sum()

    with jax.enable_x64(True):
        value, slopes = jax.jit(jax.value_and_grad(outcome))(weights)
        assert_allclose(
            slopes[1], (outcome(weights + 1e-7 * np.eye(30)[1]) - value) / 1e-7, rtol=1e-3
        )


def low_rank(random, noise):
    return random.normal(size=(70, 4)) @ random.normal(size=(4, 12)) + noise * random.normal(
        size=(70, 12)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "draw"),
    [
        (jl.linear_model(losses.quantile(0.37)), lambda random: low_rank(random, 0.01)),
        (jl.linear_svm(1000.0), lambda random: low_rank(random, 0.01)),
        (jl.linear_svm(), lambda random: 0.01 * random.normal(size=(70, 12))),
        (jl.kernel_svm(kernels.rbf(), 0.01), lambda random: low_rank(random, 0.01)),
    ],
    ids=["unpenalised quantile", "large C", "small features", "small C"],
)
def test_supports_that_float32_cannot_tell(model, draw):
    def task(seed):
        random = np.random.default_rng(seed)
        Z = draw(random).astype(np.float32)
        real = (Z[:60, 0] / Z[:60, 0].std() + random.normal(size=60)).astype(np.float32)
        return Z[:60], real > 0.7 if model.target.has_classes else real, Z[60:]

    X, y, new = map(np.array, zip(*map(task, range(20)), strict=True))
    (_, converged), single = gradient_of(model)(X, y, new, None)
    with jax.enable_x64(True):
        y = y.astype(float) if y.dtype.kind == "f" else y
        double = np.asarray(gradient_of(model)(X.astype(float), y, new.astype(float), 1e-9)[1])
    errors, sizes = (np.linalg.norm(a, axis=(1, 2)) for a in (np.asarray(single) - double, double))
    assert converged.all() and (errors < 0.01 * sizes).all()


@pytest.mark.slow
def test_a_penalty_of_zero_is_no_penalty():
    def slopes(model):
        return jax.jacfwd(lambda t: jl.fit(model, X + t * X[::-1] ** 2, Y).params.w)(0.3)

    with jax.enable_x64(True):
        assert_allclose(slopes(jl.ridge(0.0)), slopes(jl.least_squares()), atol=1e-8)


@pytest.mark.parametrize("metric", [jl.metrics.mse, jl.metrics.r2])
def test_a_metric_has_its_one_sided_derivative_at_weight_zero(metric):
    weights, found = (np.arange(30) > 2) * 1.0, np.where(np.arange(30) == 0, np.nan, X[:, 0])

    def outcome(weights):
        return metric(Y, found, weights=weights)

    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(outcome))(weights)
    step = outcome(weights + 1e-7 * np.eye(30)[1]) - outcome(weights)
    assert_allclose(slopes[:2], [0, step / 1e-7], rtol=1e-4)


@pytest.mark.parametrize("metric", [jl.metrics.auc, jl.metrics.average_precision])
def test_a_ranking_metric_has_it_too(metric):
    weights = (np.arange(30) > 5) * 1.0

    def outcome(weights):
        return metric(Y > 0, X[:, 0], weights=weights)

    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(outcome))(weights)
    steps = [outcome(weights + 1e-7 * row) - outcome(weights) for row in np.eye(30)[:6]]
    assert_allclose(slopes[:6], np.array(steps) / 1e-7, atol=1e-6)
