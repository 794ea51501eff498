import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

import jaxlin as jl
from jaxlin import losses
from tests.helpers import data_file, dataset, problem, variants

X, Y = problem("real")
COUNTS = 1 + np.arange(90) % 3


def assert_agrees(ours, theirs, aic=True):
    assert_allclose(ours.coef, theirs.params, rtol=1e-5)
    assert_allclose(ours.stderr, theirs.bse, rtol=1e-5)
    assert_allclose(ours.p_value, theirs.pvalues, atol=1e-5)
    assert_allclose(
        ours.interval,
        np.reshape(np.moveaxis(theirs.conf_int(), 0, -2), ours.interval.shape),
        rtol=1e-4,
    )
    if aic:
        assert_allclose(ours.statistics["aic"], theirs.aic, rtol=1e-8)


def explained(model, X, y, errors=None, weight_kind=None, **rows):
    return jl.summary(
        jl.fit(model, X, y, **rows), X, y, errors=errors, weight_kind=weight_kind, **rows
    )


def test_watermelon():
    table = np.loadtxt(data_file("watermelon_3a.csv"), delimiter=",", skiprows=1)
    summary = explained(jl.logistic(), table[:, -3:-1], table[:, -1])
    assert_allclose(summary.stderr, [2.880440, 4.053252, 6.880107], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("errors", "cov_type"), variants(("classical", "nonrobust"), ("sandwich", "HC0"))
)
def test_california_and_credit_default(errors, cov_type):
    data = dataset("california")
    ours = explained(jl.least_squares(), data["X"], data["y"], errors)
    theirs = sm.OLS(data["y"], sm.add_constant(data["X"])).fit(cov_type=cov_type)
    assert_agrees(ours, theirs)
    assert_allclose(ours.statistics["r_squared"], theirs.rsquared)
    data = dataset("credit_default")
    ours = explained(jl.logistic(), data["X"], data["y"], errors)
    theirs = sm.GLM(data["y"], sm.add_constant(data["X"]), sm.families.Binomial()).fit(
        cov_type=cov_type, tol=1e-13
    )
    assert_agrees(ours, theirs)
    assert_allclose(
        [*ours.odds_ratio, ours.statistics["deviance"]],
        [*np.exp(theirs.params), -2 * theirs.llf],
        rtol=1e-5,
    )


@pytest.mark.parametrize(("errors", "cov_type"), [("classical", "nonrobust"), ("sandwich", "HC0")])
def test_counts_and_precisions(errors, cov_type):
    ours = explained(jl.least_squares(), X, Y, errors, "precisions", weights=COUNTS)
    assert_agrees(ours, sm.WLS(Y, sm.add_constant(X), COUNTS).fit(cov_type=cov_type))
    ours = explained(jl.least_squares(), X, Y, errors, "counts", weights=COUNTS)
    assert_agrees(
        ours, sm.OLS(Y.repeat(COUNTS), sm.add_constant(X.repeat(COUNTS, 0))).fit(cov_type=cov_type)
    )


@pytest.mark.slow
def test_poisson_gamma_and_softmax():
    Z, counts = sm.add_constant(X), np.floor(np.exp(Y))
    ours = explained(
        jl.linear_model(losses.poisson()), X, counts, extras={"exposure": 1.0 * COUNTS}
    )
    assert_agrees(ours, sm.GLM(counts, Z, sm.families.Poisson(), exposure=COUNTS).fit())
    theirs = sm.GLM(np.exp(Y), Z, sm.families.Gamma(sm.families.links.Log())).fit(
        use_t=True, tol=1e-14
    )
    assert_agrees(explained(jl.linear_model(losses.gamma()), X, np.exp(Y)), theirs)
    labels = problem(3)[1]
    assert_agrees(explained(jl.logistic(), X, labels), sm.MNLogit(labels, Z).fit(disp=0))


def test_a_users_loss_through_autodiff():
    from jax.scipy.special import log_ndtr

    probit = jl.linear_model(lambda s, y: -log_ndtr(y * s), target="sign")
    theirs = sm.Probit(Y > 0, sm.add_constant(X))
    assert_agrees(explained(probit, X, Y > 0, "classical"), theirs.fit(disp=0))
    assert_agrees(explained(probit, X, Y > 0), theirs.fit(disp=0, cov_type="HC0"), aic=False)


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (jl.lasso(0.1), Y, "selected"),
        (jl.ridge(0.1), Y, "biases"),
        (jl.logistic(class_weight="balanced"), Y > 0, "class weights"),
        (jl.linear_model(losses.quantile()), Y, "no curvature"),
    ],
)
def test_invalid_p_values_are_refused(model, y, words):
    summary = explained(model, X, y)
    assert words in repr(summary) and "stderr" not in repr(summary) and summary.coef.shape == (5,)
    with pytest.raises(ValueError, match=words):
        _ = summary.p_value


def test_weights_must_be_given_and_named():
    fit = jl.fit(jl.least_squares(), X, Y, weights=COUNTS)
    with pytest.raises(ValueError, match="that the model was fitted on"):
        jl.summary(fit, X, Y)
    with pytest.raises(ValueError, match="'counts' or 'precisions'"):
        jl.summary(fit, X, Y, weights=COUNTS)


def test_collinear_columns_are_marked():
    summary = explained(jl.least_squares(), np.column_stack([X, 3 * X[:, 1]]), Y)
    assert np.isnan(summary.stderr).tolist() == [False, False, True, False, False, True]
    assert_allclose(
        summary.stderr[[0, 1, 3, 4]], explained(jl.least_squares(), X, Y).stderr[[0, 1, 3, 4]]
    )
    assert "cannot be estimated" in repr(summary)


def test_names_are_shown_and_stay_text():
    frame = pd.DataFrame(X, columns=["age", "<script>", "c", "d"])
    summary = explained(jl.logistic(), frame, np.where(Y > 0, "<b>", "&"))
    assert "<script>" in repr(summary) and "odds ratio" in repr(summary)
    html = summary._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html and "<b>" not in html
    for row in (frame.iloc[7, ::-1], frame.iloc[[7]], jnp.asarray(X[7])):
        parts = summary.contributions(row)["contribution"]
        assert_allclose(parts.sum(), summary.fit.decision_function(X)[7], rtol=1e-6)
        assert_allclose(parts[1:], summary.coef[1:] * (X[7] - X.mean(0)), rtol=1e-5)


def test_vif():
    features = np.column_stack([X, X[:, 0] + Y / 20])
    table = jl.vif(features + 1e6)
    expected = [variance_inflation_factor(sm.add_constant(features), j) for j in range(1, 6)]
    assert_allclose(table["vif"], expected, rtol=1e-6)
    assert table["high"] == ["*", "", "", "", "*"]
    assert np.isinf(jl.vif(np.column_stack([X, X[:, 0], 0 * Y]))["vif"]).tolist() == [
        1,
        0,
        0,
        0,
        1,
        1,
    ]


def test_a_coefficient_that_runs_away_gets_no_p_value():
    rare = (Y > 0) & (np.arange(90) < 12)
    summary = explained(jl.logistic(), np.column_stack([X, rare]), Y > 0, "sandwich")
    assert np.isnan(summary.p_value).tolist() == [False] * 5 + [True]
