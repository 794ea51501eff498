"""Arrays on an accelerator stay there. Only a real one makes `jax.transfer_guard` object."""

import contextlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from tests.helpers import problem, variants
from tests.test_contract import CASES, log_cosh

pytestmark = pytest.mark.usefixtures("accelerator")
ROWS, FEW = 90, 16


@contextlib.contextmanager
def no_copies():
    """Refuses implicit copies to the host, and explicit ones of more than a few numbers."""
    fetch = jax.device_get

    def few(tree):
        assert all(np.size(leaf) <= FEW for leaf in jax.tree.leaves(tree))
        return fetch(tree)

    with pytest.MonkeyPatch.context() as patch, jax.transfer_guard_device_to_host("disallow"):
        patch.setattr(jax, "device_get", few)
        yield


def rows_for(kind):
    X, y = problem("real" if kind == "none" else kind, ROWS)
    return X.astype("f4"), y.astype("f4" if y.dtype.kind == "f" else "i4")


def assert_stays(model, X, y, atol=5e-3, **settings):
    on_host = jl.fit(model, X, y, **settings)
    arrays = {name: settings.pop(name) for name in ("weights", "extras") if name in settings}
    rows, labels, arrays = jax.device_put((X, y, arrays))
    with no_copies():
        fit = jl.fit(model, rows, labels, **arrays, **settings)
        results = fit.params, fit.details, fit.decision_function(rows), fit.predict(rows)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(results))
    assert fit.status is on_host.status
    assert_allclose(fit.objective, on_host.objective, rtol=1e-4)
    assert_allclose(results[2], on_host.decision_function(X), atol=atol)
    assert_array_equal(results[3], fit.predict(X)) if fit.classes is not None else None
    assert_array_equal(fit.classes, on_host.classes)
    return fit, on_host


@pytest.mark.parametrize(
    "name", variants("softmax", *(name for name in CASES if name != "softmax"))
)
def test_every_model_stays(name):
    weights = np.random.default_rng(0).integers(0, 3, ROWS).astype("f4")
    assert_stays(CASES[name].build(1.0), *rows_for(CASES[name].kind), weights=weights)


@pytest.mark.parametrize("sampler", [jl.smote(), jl.undersample()], ids=repr)
@pytest.mark.slow
def test_a_sampler_stays(sampler):
    X, y = rows_for(3)
    assert_stays(jl.pipeline(sampler, jl.logistic(l2=0.1)), X, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", variants(jl.logistic(l2=0.1), jl.one_vs_rest(jl.kernel_svm(kernels.rbf()))), ids=repr
)
def test_an_optax_run_stays(model):
    assert_stays(model, *rows_for(3), solver=optax.sgd(0.5), max_steps=30)


@pytest.mark.slow
def test_own_functions_stay():
    X, y = rows_for(3)
    assert_stays(jl.one_vs_one(jl.linear_model(log_cosh, penalties.l2(0.1))), X, y)
    own = jl.kernel_svm(lambda a, b: jnp.exp(-((a - b) ** 2).sum()))
    assert_stays(jl.pipeline(jl.standardize(), own), X, y > 0)


@pytest.mark.slow
def test_counts_with_exposure_stay():
    X, y = rows_for(3)
    model = jl.linear_model(losses.poisson(), penalties.l2(0.1))
    assert_stays(model, X, y, extras={"exposure": np.linspace(1, 2, ROWS, dtype="f4")})


@pytest.mark.slow
def test_a_sparse_matrix_and_a_path_stay():
    X, y = rows_for("real")
    rows, values = jax.device_put((jl.sparse(scipy.sparse.csr_array(X * (X > 0))), y))
    with no_copies():
        fits = jl.path(jl.lasso(1.0), rows, values, 5).fits
        results = fits.predict(rows), fits[2].params.w
    assert all(isinstance(result, jax.Array) for result in results)
    assert len(list(fits)) == 5
    expected = jl.path(jl.lasso(1.0), X * (X > 0), y, 5).fits.predict(X * (X > 0))
    assert_allclose(results[0], expected, atol=1e-3)


@pytest.mark.slow
def test_support_vectors_are_read_pickled_and_stored(tmp_path):
    X, y = rows_for(2)
    fit, on_host = assert_stays(jl.kernel_svm(kernels.rbf(0.3)), X, 5 * y - 2, tol=1e-5)
    jl.save(fit, tmp_path / "fit")
    for each in (fit, jl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(each.details.support, on_host.details.support)
        assert_array_equal(each.details.support_vectors, X[on_host.details.support])
        assert_array_equal(each.predict(X), on_host.predict(X))
    assert_array_equal(jax.jit(lambda fit: fit.details.support)(fit), on_host.details.support)
    assert fit.predict(jnp.asarray(X[:0])).shape == (0,)


@pytest.mark.slow
def test_a_fit_that_needs_float64_stays_until_its_numbers_are_read():
    X, y = rows_for("real")
    X = np.column_stack([X, X[:, 0]])
    rows, values = jax.device_put((X, y))
    with no_copies():
        fit = jl.fit(jl.least_squares(), rows, values)
    assert_allclose(fit.predict(rows), X @ fit.params.w + fit.params.b, atol=1e-12)
    assert_allclose(fit.params.w, jl.fit(jl.least_squares(), X, y).params.w, atol=1e-9)


@pytest.mark.parametrize(
    "labels",
    [np.arange(ROWS) % 2 > 0, np.arange(ROWS, dtype="f4") % 20 - 7, np.arange(ROWS) % 2 * 2],
    ids=["bool", "many floats", "a class is absent"],
)
@pytest.mark.slow
def test_labels_are_found_as_on_the_host(labels):
    X, model = rows_for(2)[0], jl.logistic(l2=0.1, n_classes=3 if labels.max() == 2 else None)
    on_host, fit = jl.fit(model, X, labels), jl.fit(model, *jax.device_put((X, labels)))
    assert_array_equal(fit.classes, on_host.classes)
    assert_array_equal(fit.predict(jnp.asarray(X)), on_host.predict(X))


@pytest.mark.slow
def test_a_loss_is_evaluated_in_place():
    (X, y), model = rows_for(3), jl.logistic(l2=0.1)
    params = jl.fit(model, X, y).params
    resident = jax.device_put((params, X, y))
    with no_copies():
        value = model(*resident)
    assert_allclose(value, model(params, X, y), rtol=1e-6)


def spoilt(array, value):
    return jnp.asarray(array, "float32").at[7].set(value)


def test_bad_input_is_named():
    (X, y), ones = jax.device_put(rows_for(3)), np.ones(ROWS)
    softmax, counts = CASES["softmax"].build(1.0), jl.linear_model(losses.poisson())
    for words, model, rows, labels, weights in [
        ("X has a missing value .* row 7", softmax, spoilt(X, np.nan), y, jnp.ones(ROWS)),
        ("y has a missing value .* row 7", softmax, X, spoilt(y, np.nan), None),
        ("continuous value .0\\.5. in row 7", softmax, X, spoilt(y, 0.5), None),
        ("only one class", jl.logistic(), X, y, y == 1),
        ("negative value in row 7", softmax, X, y, spoilt(ones, -1)),
        ("weights has an infinite value in row 7", softmax, X, y, spoilt(ones, np.inf)),
        ("all zero", softmax, X, y, jnp.zeros(ROWS)),
        ("y has an infinite value in row 7", counts, X, spoilt(y, np.inf), None),
        ("which row 7 breaks", counts, X, spoilt(y, -1), None),
    ]:
        with pytest.raises(ValueError, match=words):
            jl.fit(model, rows, labels, weights=weights)
