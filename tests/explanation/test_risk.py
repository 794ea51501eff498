"""Risk scores and their bands."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests.helpers import problem

X, Y = problem(2)
NAMES = np.array(["bad", "good"])[Y]


def test_each_score_covers_one_percent():
    percents = np.arange(1, 101)
    for scorer in (jl.risk_scores, jax.jit(jl.risk_scores), jax.vmap(jl.risk_scores)):
        assert_array_equal(scorer(percents / 100), percents)
        assert_array_equal(scorer(percents / 100 - 0.0099), percents)
    assert jl.risk_scores([0, 1, np.nan]).tolist() == [1, 100, 0]
    assert jax.jit(jl.risk_scores)(np.array([-0.1, 1.1])).tolist() == [0, 0]
    assert jl.risk_scores([[0.2, 0.5, 0.3]], positive=2).tolist() == [30]


def test_scores_of_a_fit():
    fit = jl.fit(jl.logistic(), X, NAMES)
    expected = np.ceil(100 * fit.predict_proba(X))
    assert_array_equal(jl.risk_scores(fit, X), expected[:, 1])
    assert_array_equal(jl.risk_scores(fit, X, positive="bad"), expected[:, 0])
    assert_array_equal(jax.jit(jl.risk_scores)(fit, X), expected[:, 1])


def test_a_batch_with_traced_labels_and_an_invalid_fit():
    fits = jax.vmap(lambda y: jl.fit(jl.logistic(), X, y))(np.int32([Y, Y + 5]))
    scores = jl.risk_scores(fits, X, positive=0)
    assert_array_equal(scores[0], np.ceil(100 * fits.predict_proba(X)[0, :, 0]))
    assert not scores[1].any()


@pytest.mark.slow
def test_a_rebalanced_model_must_be_calibrated():
    model = jl.logistic(class_weight={0: 1, 1: 20})
    fit = jl.fit(model, X, Y)
    with pytest.raises(ValueError, match="calibrated"):
        jl.risk_scores(fit, X)
    assert jl.risk_scores(fit, X, allow_rebalanced=True).mean() > 100 * Y.mean() + 10
    assert abs(jl.risk_scores(jl.fit(jl.calibrated(model), X, Y), X).mean() - 100 * Y.mean()) < 5


def test_bands():
    labels = ["ok", "theft", "theft", "ok", None]
    bands = jl.risk_bands([1, 30, 71, 100, 0], labels, weights=[3, 1, 4, 2, 0])
    assert bands.band.tolist() == ["pass", "pass", "reject", "reject", None]
    expected = [[1, 31, 71], [30, 70, 100], [4, 0, 6], [0.4, 0, 0.6], [1 / 4, np.nan, 4 / 6]]
    assert_allclose(list(bands.table.columns.values()), expected)
    assert repr(bands).splitlines()[3].split() == ["review", "31", "70", "0", "0", "-"]
    own = jl.risk_bands([5, 6], bands={"low": 5, "high": 100})
    assert own.band.tolist() == ["low", "high"] and "observed rate" not in own.table.columns
    assert jl.risk_bands([1, 2, 3], list("abc"), positive="c").table["observed rate"][0] == 1 / 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.risk_scores([0.5, 2.0]), "between 0 and 1"),
        (lambda: jl.risk_scores(np.eye(3)), "positive="),
        (lambda: jl.risk_scores([0.5], X), "needs a fit"),
        (lambda: jl.risk_bands([0.3, 0.9]), "integers from 1 to 100"),
        (lambda: jl.risk_bands([1, 2], [0]), "1 rows but scores has 2"),
        (lambda: jl.risk_bands([1], bands={"low": 50, "high": 90}), "rising to 100"),
        (lambda: jax.jit(jl.risk_bands)(Y), "on the host"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
