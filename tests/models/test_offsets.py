"""An offset is a column whose weight is fixed at 1, wherever rows go."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlin as jl
from jaxlin import losses, penalties
from tests.helpers import problem, variants

X, REAL = problem("real")
COUNTS, LABELS = np.random.default_rng(0).poisson(np.exp(REAL / 3)), REAL > 0
KNOWN = np.array([0.5, 0, -1, 0])
EXTRAS = {"offset": X @ KNOWN}
CASES = {
    "poisson": (losses.poisson(), COUNTS),
    "squared": (losses.squared(), REAL),
    "huber": (losses.huber(), REAL),
    "quantile": (losses.quantile(0.37), REAL),
    "logistic": (losses.cross_entropy(), LABELS),
    "hinge": (losses.hinge(), LABELS),
}


@pytest.mark.parametrize("name", variants(*CASES))
@pytest.mark.parametrize("is_traced", [False, True])
def test_an_offset_in_the_span_of_the_features_only_moves_the_weights(name, is_traced):
    model, y = jl.linear_model(CASES[name][0]), CASES[name][1]

    def fitted(offset):
        return jl.fit(model, X, y, extras={"offset": offset}, tol=1e-9)

    with jax.enable_x64(True):
        found = (jax.jit(fitted) if is_traced else fitted)(EXTRAS["offset"])
        scores = found.decision_function(X, extras=EXTRAS)
    plain = jl.fit(model, X, y, tol=1e-9)
    assert_allclose(found.params.w + KNOWN, plain.params.w, atol=1e-5)
    assert_allclose(scores, plain.decision_function(X), atol=1e-5)


def test_predictions_need_the_offset_but_not_the_exposure(tmp_path):
    years, model = np.linspace(1, 2, 90), jl.linear_model(losses.poisson())
    jl.save(jl.fit(model, X, COUNTS, extras=EXTRAS | {"exposure": years}), tmp_path / "fit")
    fit = jl.load(tmp_path / "fit")
    rate = np.exp(X @ (fit.params.w + KNOWN) + fit.params.b)
    assert_allclose(fit.predict(X, extras=EXTRAS), rate)
    both = EXTRAS | {"exposure": years}
    assert_allclose(fit.predict(X, extras=both), rate * years)
    assert_allclose(fit.decision_function(X, extras=both), np.log(rate * years))
    with pytest.raises(ValueError, match="fitted with an offset"):
        fit.predict(X)
    with pytest.raises(ValueError, match=r"offset has a missing value .* row 3"):
        fit.predict(X, extras={"offset": np.where(np.arange(90) == 3, np.nan, 0)})


def test_probabilities_of_a_pipeline_have_the_offset():
    fit = jl.fit(jl.pipeline(jl.standardize(), jl.logistic(l2=0.1)), X, LABELS, extras=EXTRAS)
    (w, b), found = fit.params[-1], fit.predict_proba(X, extras=EXTRAS)
    assert_allclose(found[:, 1], expit(fit.transform(X) @ w + b + EXTRAS["offset"]))


@pytest.mark.parametrize("name", variants("poisson", "squared"))
def test_it_reaches_paths_searches_and_streams(name):
    (loss, y), offset = CASES[name], EXTRAS["offset"]

    def build(l2):
        return jl.linear_model(loss, penalties.l2(l2))

    whole = jl.fit(build(0.1), X, y, extras=EXTRAS)
    path = jl.path(build(1.0), X, y, [1, 0.1], extras=EXTRAS)
    assert_allclose(path.fits.predict(X, extras=EXTRAS)[1], whole.predict(X, extras=EXTRAS), 1e-6)
    batches = [(X[part], y[part], None, {"offset": offset[part]}) for part in np.s_[:40, 40:]]
    streamed = jl.fit_stream(build(0.1), batches)
    assert_allclose(streamed.predict(X, extras=EXTRAS), whole.predict(X, extras=EXTRAS), 1e-6)
    with pytest.raises(jl.BatchError, match="lack one"):
        jl.fit_stream(build(0.1), [batches[0], (X, y)])
    found = jl.cross_validate(build(0.1), X, y, np.arange(90) >= 40, extras=EXTRAS)
    early = jl.fit(build(0.1), *batches[0][:2], extras=batches[0][3])
    assert_allclose(found.predictions[40:], early.predict(X[40:], extras=batches[1][3]), 1e-6)


@pytest.mark.slow
def test_it_reaches_tune_as_exposure_does():
    def tuned(extras):
        def build(l2):
            return jl.linear_model(losses.poisson(), penalties.l2(l2))

        return jl.tune(build, X, COUNTS, start={"l2": 1.0}, steps=3, folds=2, extras=extras).losses

    assert_allclose(tuned(EXTRAS), tuned({"exposure": np.exp(EXTRAS["offset"])}), rtol=1e-8)


def test_a_loss_that_takes_the_offset_deals_with_it_itself():
    fit = jl.fit(
        jl.linear_model(lambda s, y, offset: (s + offset - y) ** 2), X, REAL, extras=EXTRAS
    )
    assert_allclose(fit.params.w + KNOWN, jl.fit(jl.least_squares(), X, REAL).params.w, atol=1e-7)
    assert fit.predict(X).shape == (90,)


def test_other_models_refuse_it():
    with pytest.raises(TypeError, match="offset is for a linear model"):
        jl.fit(jl.one_vs_rest(jl.logistic()), X, LABELS, extras=EXTRAS)
    with pytest.raises(ValueError, match="column for each of the 3 classes"):
        jl.fit(jl.logistic(), *problem(3), extras=EXTRAS)
