"""Functions and subclasses of the user: staged on each call, kept in the fit, never guessed at."""

import copy
import pickle
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from tests.helpers import counting_compiles, problem, variants

X, Y = problem("real")
LABELS = Y > 0
G = SimpleNamespace(value=1.0)
"""Stands for any global."""


@pytest.fixture(autouse=True)
def reset():
    G.value = 1.0


def chosen_loss(scores, y):
    plain, shifted = (scores - y) ** 2, (scores - y - 1) ** 2
    return plain if G.value == 1 else shifted


def cauchy(a, b):
    return (1 + ((a - b) ** 2).sum()) ** -int(G.value)


def gaussian(a, b):
    return jnp.exp(-0.2 * G.value * ((a - b) ** 2).sum())


@jax.custom_jvp
def with_rule(residual):
    return residual**2 / 2


with_rule.defjvp(lambda r, t: (with_rule(*r), (r[0] - (G.value - 1)) * t[0]))


class Bare:
    def init(self, X, y):
        return jnp.zeros(X.shape[1])

    def __call__(self, w, X, y):
        return jnp.mean((X @ w - y) ** 2)

    def decision_function(self, w, X):
        return (G.value * X @ w[:, None]).squeeze()


class shifted(losses.Loss):
    def __call__(self, scores, y):
        return (scores - y - G.value) ** 2


class widened(kernels.Kernel):
    def pairwise(self, A, B):
        return jnp.exp(-0.2 * G.value * ((A[:, None] - B[None]) ** 2).sum(2))


class Squashed(jl.Transform):
    def learn(self, data):
        return data.counts @ data.X / data.counts.sum()

    def transform(self, params, X):
        return jnp.tanh(G.value * (X - params[None]))


SCHEDULED = optax.sgd(lambda step: 0.1 * G.value)
FITS = {
    "kernel's constant": lambda: jl.fit(jl.kernel_ridge(gaussian, 0.01), X, Y),
    "bare scores": lambda: jl.fit(Bare(), X, Y),
    "kernel's power": lambda: jl.fit(jl.kernel_ridge(cauchy, 0.01), X, Y),
    "kernel subclass": lambda: jl.fit(jl.kernel_ridge(widened(), 0.01), X, Y),
    "step subclass": lambda: jl.fit(jl.pipeline(Squashed(), jl.ridge(0.1)), X, Y),
    "link": lambda: jl.fit(jl.linear_model(losses.squared(), link=lambda s: s * G.value), X, Y),
    "ensemble": lambda: jl.fit(jl.easy_ensemble(jl.kernel_svm(gaussian), 2), X, LABELS),
}
CHANGES = FITS | {
    "returned value": lambda: jl.fit(jl.linear_model(chosen_loss), X, Y),
    "schedule": lambda: jl.partial_fit(jl.ridge(0.1), X, Y, solver=SCHEDULED),
    "loss subclass": lambda: jl.fit(jl.linear_model(shifted()), X, Y),
    "stream": lambda: jl.fit_stream(jl.linear_model(chosen_loss), [(X, Y)]),
    "search": lambda: (
        jl.grid_search(
            lambda l2: jl.kernel_ridge(cauchy, l2), X, Y, {"l2": [1, 0.01]}, folds=2
        ).best
    ),
}
QUICK = ("kernel's constant", "bare scores", "returned value", "schedule")


def named(cases):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in cases]


def outputs(fit, rows=X):
    return fit.predict(rows) if fit.classes is None else fit.decision_function(rows)


@pytest.mark.parametrize("name", named(CHANGES))
def test_a_changed_function_is_fitted_as_it_is_now(name, monkeypatch):
    before = outputs(CHANGES[name]())
    G.value = 2.0
    after = outputs(CHANGES[name]())
    assert abs(after - before).max() > 0.05
    # With no program kept from before, nothing can be stale.
    monkeypatch.setattr(jl._jax.programs, "_CACHE", jl._jax.programs._Cache())
    assert_allclose(after, outputs(CHANGES[name]()), atol=1e-9)


def test_a_changed_derivative_rule_is_seen():
    def intercept():
        model = jl.linear_model(lambda s, y: with_rule(s - y))
        return jl.fit(model, X, Y, solver=optax.sgd(0.5), max_steps=100).params.b

    before, G.value = intercept(), 1.2
    assert_allclose(intercept() - before, 0.2, atol=1e-6)


@pytest.mark.parametrize("name", named(FITS))
def test_a_fit_predicts_the_same_whatever_happens_to_the_globals(name):
    expected = outputs(FITS[name]())
    fit, G.value = FITS[name](), 30.0
    for rows in (np.s_[:1], np.tile(np.arange(90), 4)):
        assert_allclose(outputs(fit, X[rows]), expected[rows], atol=1e-9)
    assert_allclose(jax.jit(outputs)(fit), expected, atol=1e-5)


def test_a_stored_fit_keeps_what_its_function_closed_over(tmp_path):
    fit = FITS["kernel's constant"]()
    jl.save(fit, tmp_path / "fit")
    pickled, G.value = pickle.dumps(fit), 30.0
    for again in (pickle.loads(pickled), jl.load(tmp_path / "fit", gaussian=gaussian)):
        assert_array_equal(again.predict(X), fit.predict(X))


def test_an_array_that_is_edited_after_the_fit_does_not_reach_it():
    scale = np.ones(())
    fit = jl.fit(jl.linear_model(losses.squared(), link=lambda s: s * scale), X, Y)
    expected, scale[...] = fit.decision_function(X), 5
    assert_allclose(fit.predict(X), expected)


@pytest.mark.slow
def test_each_fit_of_a_batch_keeps_its_own_closure():
    def one(gamma):
        model = jl.kernel_ridge(lambda a, b: jnp.exp(-gamma * ((a - b) ** 2).sum()), 0.01)
        return jl.fit(model, X, Y)

    with jax.enable_x64(True):
        batch = jax.vmap(one)(jnp.array([0.2, 0.6]))
    expected = jl.fit(jl.kernel_ridge(kernels.rbf(0.6), 0.01), X, Y).predict(X)
    assert_allclose(batch.predict(X)[1], expected, atol=1e-6)


def test_new_lambdas_and_optimizers_compile_nothing():
    def run(k):
        model = jl.linear_model(lambda s, y: jax.nn.softplus(k * (s - y)) - k * s / 2)
        return jl.fit(model, X, Y, solver=optax.adam(k / 100), max_steps=50).params.w

    first = run(1.0)
    with counting_compiles() as compiles:
        assert_array_equal(run(1.0), first)
        assert abs(run(3.0) - first).max() > 0.01
    assert not compiles


class log_cosh(losses.squared):
    def __call__(self, scores, y):
        return jnp.logaddexp(scores - y, y - scores)


class soft_median(losses.quantile):
    def __call__(self, scores, y):
        return jnp.logaddexp(scores - y, y - scores)


class quartic(penalties.l2):
    def __call__(self, w):
        return self.strength * (w**4).sum()


@pytest.mark.parametrize(
    ("loss", "penalty", "stream"),
    variants(
        (log_cosh(), penalties.l1(0.05), False),
        (log_cosh(), None, True),
        (soft_median(), 2 * quartic(0.5), False),
        (losses.squared(), quartic(0.5), False),
    ),
)
def test_a_subclass_is_fitted_by_its_own_formula(loss, penalty, stream):
    y, model = np.where(np.arange(90) < 3, -300, Y), jl.linear_model(loss, penalty)
    fit = jl.fit_stream(model, [(X, y)]) if stream else jl.fit(model, X, y)

    def objective(theta):
        w, residuals = theta[:4], X @ theta[:4] + theta[4] - y
        rows = (
            residuals**2 / 2
            if type(loss) is losses.squared
            else np.logaddexp(residuals, -residuals)
        )
        cost = {penalties.l1: 0.05 * abs(w).sum(), quartic: (w**4).sum() / 2, type(None): 0}
        return rows.mean() + cost.get(type(penalty), (w**4).sum())

    best = minimize(objective, np.zeros(5), method="Powell", options={"xtol": 1e-9, "ftol": 1e-14})
    assert_allclose(np.append(*fit.params), best.x, atol=2e-3)


@pytest.mark.slow
def test_a_subclass_of_a_kernel_loses_its_parents_shortcuts():
    class squared_product(kernels.linear):
        def pairwise(self, A, B):
            return (A @ B.T + 1) ** 2

    own, known = (
        jl.fit(jl.kernel_ridge(kernel, 0.1), X + 1, Y).predict(X)
        for kernel in (squared_product(), kernels.polynomial(2))
    )
    assert_allclose(own, known, atol=1e-5)


class simplex(penalties.NonSmooth):
    def __call__(self, w):
        return 0 * w.sum()

    def prox(self, w, step):
        with jax.numpy_dtype_promotion("standard"):
            return optax.projections.projection_simplex(jnp.ravel(w)).reshape(jnp.shape(w))

    def face(self, w):
        return jnp.zeros_like(w), jnp.where(w > 0, jnp.inf, jnp.zeros_like(w))


class ball(simplex):
    def prox(self, w, step):
        return w / jnp.maximum(jnp.sqrt((w**2).sum()) / 500, 1)


class doubled(penalties.l1):
    def __call__(self, w):
        return 2 * self.strength * abs(w).sum()


@pytest.mark.parametrize(
    ("penalty", "words"),
    [(simplex(), "couples weights"), (ball(), "couples"), (doubled(0.1), "must minimise")],
    ids=["simplex", "ball", "stale prox"],
)
def test_a_prox_that_coordinate_descent_cannot_use_is_refused(penalty, words):
    with pytest.raises(ValueError, match=words):
        jl.fit(jl.linear_model(losses.squared(), penalty), X, Y)


@pytest.mark.slow
def test_such_a_prox_invalidates_a_traced_fit_and_a_right_one_does_not():
    class absolute(penalties.NonSmooth):
        def __call__(self, w):
            return (w * jnp.sign(w)).sum()

        def prox(self, w, step):
            return w - jnp.clip(w, -step, step)

        def face(self, w):
            return penalties.l1(1.0).face(w)

    def traced(penalty):
        return jax.jit(lambda: jl.fit(jl.linear_model(losses.squared(), penalty), X, Y))()

    assert traced(simplex()).status == jl.Status.INVALID
    assert_allclose(traced(0.3 * absolute()).params.w, jl.fit(jl.lasso(0.3), X, Y).params.w)


@pytest.mark.parametrize("build", [jl.logistic, jl.least_squares])
def test_a_strength_needs_its_keyword(build):
    with pytest.raises(TypeError, match="positional"):
        build(0.1)


@pytest.mark.slow
def test_two_rules_for_one_of_jaxs_functions():
    def intercept(shift):
        square = jax.custom_jvp(jnp.square)
        square.defjvp(lambda r, t: (square(*r), 2 * (r[0] - shift) * t[0]))
        model = jl.linear_model(lambda s, y: square(s - y))
        return jl.fit(model, X, Y, solver=optax.sgd(0.1), max_steps=300).params.b

    assert_allclose(intercept(0.3) - intercept(0.1), 0.2, atol=1e-6)


@pytest.mark.slow
def test_a_kernel_that_adapts_itself_stays_staged():
    class adaptive(widened):
        scale: float = 1.0

        def adapted(self, data):
            return self.replace(scale=data.X.std())

    def scores(kernel):
        return jl.cross_validate(jl.kernel_ridge(kernel, 0.1), X, Y, folds=2).scores

    scores(adaptive())
    G.value = 3.0
    assert_allclose(scores(adaptive()), scores(kernels.rbf(0.6)), rtol=1e-6)


@pytest.mark.slow
def test_static_methods():
    class plain(losses.Loss):
        @staticmethod
        def __call__(scores, y):
            return (scores - y) ** 2

    class Penalised(NamedTuple):
        strength: float

        def __call__(self, w, X, y):
            return jnp.mean((X @ w - y) ** 2) + self.strength * w @ w

        @staticmethod
        def init(X, y):
            return jnp.zeros(X.shape[1])

    expected = np.linalg.lstsq(X, Y)[0]
    assert_allclose(jl.fit(jl.linear_model(plain(), intercept=False), X, Y).params.w, expected)
    assert_allclose(jl.fit(Penalised(0.0), X, Y).params, expected)


def test_a_copy_does_not_drift_and_a_file_says_if_it_must(tmp_path):
    def kernel(a, b):
        return gaussian(a, b) if G.value == 1 else jnp.tanh(G.value * a @ b)

    fit = jl.fit(jl.kernel_ridge(kernel, 0.01), X, Y)
    before = fit.predict(X)
    jl.save(fit, tmp_path / "fit")
    G.value = 2.0
    assert_array_equal(copy.deepcopy(fit).predict(X), before)
    with pytest.warns(UserWarning, match="do not compute what they did"):
        jl.load(tmp_path / "fit", kernel=kernel)


def test_annotations_may_name_what_only_a_type_checker_imports():
    def loss(scores: Scores, y: Targets):  # noqa: F821
        return (scores - y) ** 2 / 2

    def error(y: Targets, prediction: Scores):  # noqa: F821
        return ((y - prediction) ** 2).mean()

    class typed(losses.Loss):
        def __call__(self, scores: Scores, y: Targets):  # noqa: F821
            return loss(scores, y)

    assert_allclose(*(jl.fit(jl.linear_model(each), X, Y).objective for each in (loss, typed())))
    assert jl.metrics.calling.Measure.of(error).name == "error"
