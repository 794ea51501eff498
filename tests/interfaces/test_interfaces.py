"""Models, transforms, samplers and estimators that are written outside the package."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from tests.helpers import problem

X, Y = problem("real")


class Centre(jl.Transform):
    """It does not weigh the rows, and does not say that they may be padded."""

    def learn(self, data):
        return data.X.mean(0)

    def transform(self, params, X):
        return X - params[None]


class Doubled(Centre):
    def transform(self, params, X):
        return jnp.tile(X, (1, 2))


class Logistic(jl.Model):
    l2: float

    target = jl.Target("sign")
    traits = jl.Traits(takes=lambda extra: extra == "cost")

    def zeros(self, data):
        return jnp.zeros_like(data.X[0])

    def decision_function(self, params, X):
        return X @ params

    def objective(self, params, data):
        losses = jax.nn.softplus(-data.y * (data.X @ params)) * data.extras.get("cost", 1)
        return jnp.average(losses, weights=data.counts) + self.l2 * params @ params / 2


class EveryOther(jl.Sampler):
    def sample(self, data, key):
        return data.replace(weights=np.arange(len(data), dtype=data.X.dtype) % 2)


class FirstHalf(jl.Estimator):
    def fit(self, data, options, start, driver):
        half = data.replace(weights=(np.arange(len(data)) < 45).astype(data.X.dtype))
        whole = driver.fit(self.inner, half, options, start)
        return whole._replace(model=self.replace(inner=whole.model))


def test_a_transform_sees_only_the_rows_that_were_given():
    assert_allclose(jl.fit(Centre(), X).params, X.mean(0))


def test_a_transform_of_another_width_must_say_so():
    with pytest.raises(ValueError, match="define width"):
        jl.fit(jl.pipeline(Doubled(), jl.ridge(0.1)), X, Y)


def test_a_transform_and_a_sampler_are_no_models():
    assert not callable(jl.standardize()) and not callable(jl.smote())
    with pytest.raises(TypeError, match="no objective"):
        jl.pipeline(jl.standardize()).init(X)
    with pytest.raises(TypeError, match="no objective"):
        jl.pipeline(jl.standardize())((None,), X)
    with pytest.raises(TypeError, match="nothing to fit"):
        jl.calibrated(jl.smote())


def test_a_model_declares_its_target_and_its_extras_through_any_wrapper():
    model, cost = jl.pipeline(Logistic(0.2)), np.full(len(X), 2.0)
    fit = jl.fit(model, X, np.where(Y > 0, "up", "down"), extras={"cost": cost})
    expected = jl.fit(jl.logistic(l2=0.1, intercept=False), X, Y > 0)
    assert_allclose(fit.params[-1], expected.params.w, rtol=1e-6)
    assert fit.classes.tolist() == ["down", "up"]
    with pytest.raises(TypeError, match="'price'"):
        jl.fit(model, X, Y > 0, extras={"price": cost})


@pytest.mark.slow
def test_a_sampler_and_an_estimator_choose_the_rows():
    inner = jl.logistic(l2=0.1)
    for model, rows in [
        (jl.pipeline(EveryOther(), inner), slice(1, None, 2)),
        (FirstHalf(inner), slice(45)),
    ]:
        expected = jl.fit(inner, X[rows], Y[rows] > 0).predict_proba(X)
        assert_allclose(jl.fit(model, X, Y > 0).predict_proba(X), expected, atol=1e-7)


def test_an_imputer_inside_a_wrapper_excuses_no_step_before_it():
    holed = np.where(np.arange(X.size).reshape(X.shape) == 12, np.nan, X)
    model = jl.pipeline(jl.pca(2), jl.move_threshold(jl.pipeline(jl.impute(), jl.logistic(l2=0.1))))
    with pytest.raises(ValueError, match="row 3, column 0"):
        jl.fit(model, X, Y > 0).predict(holed)


def test_a_transform_may_take_missing_values_in_some_columns():
    class Zeroed(Centre):
        traits = jl.Traits(missing=(0,))

        def learn(self, data):
            return jnp.nanmean(data.X, 0)

    holed = np.where(np.arange(X.size).reshape(X.shape) == 12, np.nan, X).astype("float32")
    found = jax.jit(lambda: jl.fit(Zeroed(), holed).params)()
    assert_allclose(found, np.nanmean(holed, 0), atol=1e-6)
    with pytest.raises(ValueError, match="row 3, column 3"):
        jl.fit(Zeroed(), holed[:, ::-1])


def test_mistakes_in_a_subclass_are_named(tmp_path):
    class Unfinished(jl.Model):
        zeros = Logistic.zeros

    with pytest.raises(NotImplementedError, match="Unfinished must define objective"):
        jl.fit(Unfinished(), X, Y)
    with pytest.raises(ValueError, match="got 'signs'"):
        jl.Target("signs")
    with pytest.raises(TypeError, match="call it"):
        jl.fit(jl.ridge(0.1), X, Y, solver=jl.solvers.newton)
    jl.save(jl.fit(Centre(), X), tmp_path / "fit")
    with pytest.raises(TypeError, match="any instance"):
        jl.load(tmp_path / "fit", Centre=Centre)
    assert_allclose(jl.load(tmp_path / "fit", Centre=Centre()).transform(X).mean(0), 0, atol=1e-12)
