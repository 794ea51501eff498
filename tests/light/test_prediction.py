"""A linear model's predictions on the host, against those of its compiled program."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests.helpers import counting_compiles, problem

pytestmark = pytest.mark.usefixtures("light_only")


@pytest.mark.parametrize(
    ("model", "kind", "method"),
    [
        (jl.lasso(0.3, intercept=False), "real", "predict"),
        (jl.linear_model(jl.losses.poisson()), 3, "predict"),
        (jl.logistic(l2=0.1), 2, "predict_proba"),
        (jl.logistic(l2=0.1), 3, "predict_proba"),
        (jl.logistic(l2=0.1), 3, "predict"),
    ],
)
def test_they_agree_and_compile_nothing(model, kind, method):
    X, y = problem(kind)
    predict = getattr(jl.fit(model, np.float32(X), np.float32(y)), method)
    with counting_compiles() as compiles:
        found = predict(np.float32(X[:37]))
    assert not compiles and found.dtype == np.float32
    assert_allclose(found, jax.jit(predict)(np.float32(X[:37])), rtol=1e-4, atol=1e-4)


def test_a_bad_cell_is_named_though_its_weight_is_zero():
    X, y = problem("real")
    fit = jl.fit(jl.lasso(1e9), X, y)
    X[5, 2] = np.inf
    with pytest.raises(ValueError, match="row 5, column 2"):
        fit.predict(X)
