"""A study of a raw frame agrees with statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import losses
from tests.helpers import problem, variants
from tests.policies import design, policies

FRAME, KNOWN = policies()
LOG = sm.families.links.Log()
FAMILIES = {
    "tweedie": (losses.tweedie(1.4), sm.families.Tweedie(LOG, 1.4), "amounts"),
    "negative binomial": (
        losses.negative_binomial(0.5),
        sm.families.NegativeBinomial(alpha=0.5),
        "counts",
    ),
    "poisson": (losses.poisson(), sm.families.Poisson(), "counts"),
    "gamma": (losses.gamma(), sm.families.Gamma(LOG), "sizes"),
    "inverse Gaussian": (losses.tweedie(3.0), sm.families.InverseGaussian(LOG), "sizes"),
}
EXTRAS = {"exposure": KNOWN["years"], "offset": KNOWN["offset"]}


def study(loss, y, weights=None, extras=None, steps=(), **settings):
    model = jl.pipeline(jl.one_hot(drop_first=True), jl.impute(), *steps, jl.linear_model(loss))
    rows = {"weights": weights, "extras": extras}
    settings.setdefault("weight_kind", None if weights is None else "counts")
    return jl.summary(jl.fit(model, FRAME, y, **rows), FRAME, y, **rows, **settings)


def centred(weights=None):
    """statsmodels loses digits to a column far from 0. Also the map back to raw coefficients."""
    Z, back = design(FRAME, weights), np.eye(8)
    back[0, 6] = -1e6
    return Z @ back, back


def assert_agrees(ours, theirs, back):
    assert_allclose(ours.coef, back @ theirs.params, rtol=1e-6)
    assert_allclose(ours.covariance, back @ theirs.cov_params() @ back.T, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("name", variants(*FAMILIES))
def test_a_family_with_weights_an_offset_and_exposure(name):
    loss, family, y = FAMILIES[name]
    weights, y = KNOWN["weights"], KNOWN[y]
    ours, (Z, back) = study(loss, y, weights, EXTRAS), centred(weights)
    theirs = sm.GLM(y, Z, family, freq_weights=weights, **EXTRAS)
    theirs = theirs.fit(tol=1e-14, tol_criterion="params", use_t=loss.likelihood == "scaled")
    assert_agrees(ours, theirs, back)
    assert_allclose(ours.p_value[1:], theirs.pvalues[1:], atol=1e-6)
    assert_allclose(ours.statistics["deviance"], theirs.deviance, rtol=1e-9)
    assert_allclose(ours.statistics["aic"], theirs.aic, rtol=1e-6)
    predicted = theirs.get_prediction(Z, **EXTRAS, which="mean")
    assert_allclose(ours.fit.predict(FRAME, extras=EXTRAS), predicted.predicted, rtol=1e-6)
    if loss.likelihood == "exact":
        assert_allclose(ours.mean_interval(FRAME, extras=EXTRAS), predicted.conf_int(), rtol=1e-6)


def test_binomial_counts():
    y, trials = KNOWN["successes"], KNOWN["trials"]
    ours, (Z, back) = study(losses.binomial(), y, extras={"trials": trials}), centred()
    theirs = sm.GLM(np.c_[y, trials - y], Z, sm.families.Binomial()).fit(tol=1e-14)
    assert_agrees(ours, theirs, back)
    found = ours.statistics
    assert_allclose([found["deviance"], found["aic"]], [theirs.deviance, theirs.aic], rtol=1e-9)
    assert_allclose(ours.fit.predict(FRAME, extras={"trials": trials}), theirs.mu * trials, 1e-6)
    with pytest.raises(ValueError, match=r"y <= trials.* row \d"):
        study(losses.binomial(), y)


def test_the_dispersion_is_that_of_maximum_likelihood():
    y, Z = KNOWN["counts"], centred()[0] / [1, 10, 1, 1, 1, 1, 1e3, 1]
    ours = study(losses.negative_binomial(), y, extras=EXTRAS)
    theirs = sm.NegativeBinomial(y, Z, **EXTRAS)
    theirs = theirs.fit(theirs.fit(disp=0).params, method="newton", tol=1e-13, disp=0)
    assert_allclose(ours.statistics["dispersion"], theirs.params[-1], rtol=1e-6)
    assert_allclose(ours.statistics["aic"], theirs.aic, rtol=1e-9)
    assert ours.fit.model.traits.loss.dispersion is None


def test_counts_that_vary_less_than_poissons_have_a_dispersion_of_0():
    X, y = problem("real")[0], 3 + np.arange(90) % 2
    fit = jl.fit(jl.linear_model(losses.negative_binomial()), X, y)
    assert fit.converged and fit.fitted_model.loss.dispersion == 0
    assert_allclose(
        fit.params.w, jl.fit(jl.linear_model(losses.poisson()), X, y).params.w, atol=1e-8
    )


@pytest.mark.parametrize("errors", ["cluster", "HC3"])
def test_robust_errors_of_least_squares(errors):
    groups = {"groups": KNOWN["groups"]} if errors == "cluster" else {}
    weights, y = KNOWN["years"], KNOWN["real"]
    ours = study(losses.squared(), y, weights, weight_kind="precisions", errors=errors, **groups)
    Z, back = centred(weights)
    theirs = sm.WLS(y, Z, weights).fit(cov_type=errors, cov_kwds=groups)
    assert_agrees(ours, theirs, back)
    assert_allclose(ours.interval[1:], theirs.conf_int()[1:], rtol=1e-6)
    test = theirs.wald_test(np.eye(8)[2:6], scalar=True)
    assert_allclose(ours.wald("region"), (test.statistic, 4, test.pvalue), rtol=1e-6)


@pytest.mark.parametrize("name", variants("poisson", "tweedie", "negative binomial"))
def test_clustered_errors_of_a_family(name):
    (loss, family, y), groups, (Z, back) = FAMILIES[name], KNOWN["groups"], centred()
    ours = study(loss, KNOWN[y], extras=EXTRAS, errors="cluster", groups=groups)
    theirs = sm.GLM(KNOWN[y], Z, family, **EXTRAS)
    settings = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "tol_criterion": "params"}
    assert_agrees(ours, theirs.fit(tol=1e-14, **settings), back)


@pytest.mark.parametrize("kind", variants("real", 3))
def test_hc3_counts_a_weight_as_copies(kind):
    (X, y), counts = problem(kind), 1 + np.arange(90) % 3
    model = jl.least_squares() if kind == "real" else jl.logistic()
    fit, copies = jl.fit(model, X, y, weights=counts), (X.repeat(counts, 0), y.repeat(counts))
    weighted = jl.summary(fit, X, y, weights=counts, weight_kind="counts", errors="HC3")
    assert_allclose(weighted.stderr, jl.summary(fit, *copies, errors="HC3").stderr, rtol=1e-8)
    assert (weighted.stderr > jl.summary(fit, *copies, errors="sandwich").stderr).all()


def test_intervals_and_tests_of_least_squares():
    ours, Z = study(losses.squared(), KNOWN["real"], level=0.9), centred()[0]
    theirs = sm.OLS(KNOWN["real"], Z).fit()
    predicted = theirs.get_prediction(Z[:9])
    assert_allclose(ours.mean_interval(FRAME[:9]), predicted.conf_int(alpha=0.1), rtol=1e-6)
    assert_allclose(ours.prediction_interval(FRAME[:9]), predicted.conf_int(True, 0.1), rtol=1e-6)
    test = theirs.f_test(np.eye(8)[[1, 7]])
    assert_allclose(ours.wald("age", "cover"), (test.fvalue, 2, test.pvalue), rtol=1e-6)


def test_a_category_with_no_baseline_has_the_same_test_and_intervals():
    y, model = KNOWN["real"], jl.pipeline(jl.one_hot(), jl.impute(), jl.least_squares())
    full, dropped = jl.summary(jl.fit(model, FRAME, y), FRAME, y), study(losses.squared(), y)
    assert_allclose(full.wald("region"), dropped.wald("region"), rtol=1e-6)
    assert_allclose(full.mean_interval(FRAME[:5]), dropped.mean_interval(FRAME[:5]), rtol=1e-6)
    assert np.isnan(full.mean_interval(FRAME[:1].assign(region="new"))).all()


def test_the_table_is_a_frame_and_names_the_baselines():
    found = study(losses.poisson(), KNOWN["counts"], steps=[jl.splines(4, "age")])
    table = pd.DataFrame(found.table).set_index("name")
    assert_allclose(table.loc["age spline 2", "stderr"], found.stderr[2])
    assert "Baselines: region=r000, cover=full." in repr(found)
    assert found.terms["df"].tolist() == [4, 4, 1, 1]


def test_a_saturated_count_model_has_errors():
    X, y = [[0.0], [1.0]], [10, 40]
    found = jl.summary(jl.fit(jl.linear_model(losses.poisson()), X, y), X, y)
    assert_allclose(found.stderr**2, [1 / 10, 1 / 10 + 1 / 40], rtol=1e-6)


def test_bad_input_is_named():
    y = KNOWN["counts"]
    with pytest.raises(ValueError, match="one cluster"):
        study(losses.poisson(), y, errors="cluster", groups=np.zeros(len(y)))
    with pytest.raises(ValueError, match=r"y >= 0.* row 7"):
        study(losses.negative_binomial(), np.where(np.arange(len(y)) == 7, -1, y))
    with pytest.raises(ValueError, match="no column 'height'"):
        study(losses.poisson(), y).wald("height")
    with pytest.raises(TypeError, match="least squares"):
        study(losses.poisson(), y).prediction_interval(FRAME)


def test_errors_that_the_rows_cannot_tell_are_nan():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=90), "c": ["a", "b"] * 44 + ["a", "rare"]})
    y, model = frame.x + random.normal(size=90), jl.least_squares()
    model = jl.pipeline(jl.one_hot(drop_first=True), model)
    lone = jl.summary(jl.fit(model, frame, y), frame, y, errors="HC3")
    assert np.isnan(lone.stderr).tolist() == [False, False, False, True]
    levels = frame[["c"]]
    within = jl.summary(jl.fit(model, levels, y), levels, y, groups=frame.c)
    assert np.isnan(within.stderr).all() and np.isnan(within.wald("c").p_value)
    few = jl.summary(lone.fit, frame, y, groups=np.arange(90) // 45)
    assert np.isnan(few.wald("c").p_value) and few.wald("x").df == 1


def test_counts_that_are_all_zero_have_no_dispersion():
    with pytest.raises(ValueError, match="every count is 0"):
        jl.fit(jl.linear_model(jl.losses.negative_binomial()), [[0], [1], [2]], [0, 0, 0])


def test_residuals_need_the_exposure_that_training_had():
    X, y, years = [[0], [1], [2]], [1, 4, 2], {"exposure": [1, 2, 0.5]}
    fit = jl.fit(jl.linear_model(jl.losses.poisson()), X, y, extras=years)
    with pytest.raises(ValueError, match="fitted with exposure"):
        jl.plots.residuals(fit, X, y)
