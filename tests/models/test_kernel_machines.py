import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import log_loss, pairwise
from sklearn.svm import SVC, SVR, OneClassSVM

import jaxlin as jl
from jaxlin import kernels
from tests.helpers import dataset, problem, variants

X, Y = problem(2)
RBF = kernels.rbf(0.3)
HARD = pytest.mark.parametrize(
    "model", [jl.linear_svm(np.inf), jl.kernel_svm(kernels.linear(), np.inf)], ids=repr
)


@HARD
@pytest.mark.slow
def test_hard_margin(model):
    fit = jl.fit(model, [[1, 1], [3, 3], [4, 3]], [-1, 1, 1])
    details = fit.details
    assert_allclose(
        [*details.w, fit.params.b, *details.multipliers], [0.5, 0.5, -2, 0.25, 0.25, 0], atol=1e-6
    )
    assert_allclose(
        [details.margin, details.primal_objective, details.dual_objective],
        [8**0.5, 0.25, 0.25],
        atol=1e-6,
    )
    assert_array_equal(details.support, [0, 1])
    assert_array_equal(details.support_vectors, [[1, 1], [3, 3]])
    peer = SVC(C=1e8, kernel="linear", tol=1e-6).fit(X, X[:, 0] > X[:, 1])
    assert_allclose(
        jl.fit(model, X.astype(np.float32), X[:, 0] > X[:, 1]).details.w, peer.coef_[0], atol=0.05
    )


@HARD
@pytest.mark.parametrize(
    "data", [([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]), (X, Y)], ids=["xor", "noisy"]
)
def test_inseparable_hard_margin(model, data):
    with pytest.warns(jl.ConvergenceWarning, match="no plane separates"):
        assert jl.fit(model, *data).status == jl.Status.INSEPARABLE


@pytest.mark.parametrize("model", [jl.linear_svm(2), jl.kernel_svm(kernels.linear(), 2)], ids=repr)
def test_soft_margin_details(model):
    details, peer = (
        jl.fit(model, X, Y, tol=1e-9).details,
        SVC(C=2, kernel="linear", tol=1e-9).fit(X, Y),
    )
    slacks = np.maximum(1 - (2 * Y - 1) * peer.decision_function(X), 0)
    assert_array_equal(details.support, np.sort(peer.support_))
    assert_allclose(details.multipliers[peer.support_], abs(peer.dual_coef_[0]), atol=1e-3)
    assert_allclose(details.slacks, slacks, atol=1e-4)
    assert_allclose(details.margin, 2 / np.linalg.norm(peer.coef_), rtol=1e-4)
    objective = (peer.coef_**2).sum() / 2 + 2 * slacks.sum()
    assert_allclose([details.primal_objective, details.dual_objective], objective, rtol=1e-5)
    assert details.kkt_violation < 1e-5


def test_a_wrapper_keeps_only_support_vectors():
    X, y = problem(3, 2000)
    X = X + 4 * np.eye(4)[y]
    fit = jl.fit(jl.one_vs_one(jl.kernel_svm(kernels.rbf(0.05))), X, y, tol=1e-6)
    assert_array_equal(fit.details.support, np.sort(SVC(gamma=0.05, tol=1e-6).fit(X, y).support_))
    assert fit._predictor.columns.vectors.size < X.size / 3 and fit.details.margin.shape == (3,)


def angle(a, b):
    return a @ b + jnp.linalg.norm(a) * jnp.linalg.norm(b)


NORMS = np.linalg.norm(X, axis=1)
MATRICES = {
    kernels.laplacian(0.2): pairwise.laplacian_kernel(X, gamma=0.2),
    kernels.rbf(): pairwise.rbf_kernel(X, gamma=1 / X.var(0).sum()),
    kernels.rbf(np.arange(1, 5) / 9): pairwise.rbf_kernel(
        X * np.sqrt(np.arange(1, 5)), gamma=1 / 9
    ),
    kernels.sigmoid(0.01, -1): pairwise.sigmoid_kernel(X, gamma=0.01, coef0=-1),
    2 * RBF * kernels.linear() + angle: 2 * pairwise.rbf_kernel(X, gamma=0.3) * (X @ X.T)
    + X @ X.T
    + np.outer(NORMS, NORMS),
    angle: X @ X.T + np.outer(NORMS, NORMS),
}


@pytest.mark.parametrize("kernel", variants(*MATRICES), ids=lambda kernel: repr(kernel)[:15])
def test_kernels(kernel):
    peer = SVC(kernel="precomputed", tol=1e-8).fit(MATRICES[kernel], Y)
    scores = jl.fit(jl.kernel_svm(kernel), X, Y, tol=1e-8).decision_function(X)
    assert_allclose(scores, peer.decision_function(MATRICES[kernel]), atol=1e-4)


@pytest.mark.slow
def test_precomputed_through_a_wrapper():
    (X, y), new = problem(5, 200), problem(5, 30, seed=1)[0]
    given = jl.fit(
        jl.one_vs_one(jl.kernel_svm(kernels.precomputed())),
        pairwise.rbf_kernel(X, gamma=0.3),
        y,
        tol=1e-8,
    )
    computed = jl.fit(jl.one_vs_one(jl.kernel_svm(RBF)), X, y, tol=1e-8)
    assert_allclose(
        given.column_scores(pairwise.rbf_kernel(new, X, gamma=0.3)),
        computed.column_scores(new),
        atol=1e-6,
    )
    with pytest.raises(ValueError, match="must be square"):
        jl.fit(jl.kernel_svm(kernels.precomputed()), X, y > 1)


def test_an_indefinite_kernel_ends():
    assert jl.fit(jl.kernel_svm(kernels.sigmoid(3, 1), C=100), X, Y).converged


@pytest.mark.slow
def test_svr_and_one_class_are_libsvms():
    y = 1e3 + problem("real")[1]
    fit = jl.fit(jl.kernel_svr(RBF, 3, 0.4), X, y, tol=1e-8)
    peer = SVR(gamma=0.3, C=3, epsilon=0.4, tol=1e-8).fit(X, y)
    assert_allclose(fit.predict(X), peer.predict(X), atol=1e-4)
    assert_array_equal(fit.details.support, peer.support_)
    assert_allclose(fit.details.primal_objective, fit.details.dual_objective)
    for kernel, same in [(RBF, {"gamma": 0.3}), (kernels.linear(), {"kernel": "linear"})]:
        fit, peer = (
            jl.fit(jl.one_class_svm(kernel, 0.21), X + 2, tol=1e-8),
            OneClassSVM(nu=0.21, tol=1e-8, **same).fit(X + 2),
        )
        assert_allclose(fit.decision_function(X + 1.9), peer.decision_function(X + 1.9), atol=1e-4)
        assert_array_equal(fit.predict(X + 1.9), peer.predict(X + 1.9))
        assert_allclose(fit.details.primal_objective, fit.details.dual_objective)


@pytest.mark.parametrize(("rows", "l2", "memory"), variants((90, 1e-7, None), (1200, 1e-4, 2**22)))
def test_kernel_ridge_solves_its_linear_system(rows, l2, memory):
    X, y = problem("real", rows)
    K, one = pairwise.rbf_kernel(X, gamma=0.3), np.ones((rows, 1))
    system = np.block([[K + rows * l2 * np.eye(rows), one], [one.T, 0]])
    expected = np.linalg.solve(system, np.append(y, 0))
    assert_allclose(
        jl.fit(jl.kernel_ridge(RBF, l2), X, y, memory=memory).predict(X),
        K @ expected[:-1] + expected[-1],
        atol=1e-6,
    )


@pytest.mark.parametrize(
    "model",
    variants(jl.kernel_svm(RBF), jl.kernel_svr(RBF, 1, 0.3), jl.one_class_svm(RBF, 0.3)),
    ids=repr,
)
def test_optax_reaches_smos_solution(model):
    y = Y if model.target.has_classes else problem("real")[1]
    exact = jl.fit(model, X, y, tol=1e-9)
    fit = jl.fit(
        model, X, y, solver=optax.adam(optax.cosine_decay_schedule(0.05, 5000)), max_steps=5000
    )
    assert_allclose(fit.params.b, exact.params.b, atol=1e-3)
    assert_allclose(fit.params.alpha, exact.params.alpha, atol=1e-2)
    assert_array_equal(fit.details.support, exact.details.support)


@pytest.mark.parametrize("C", [0.1, 1, 10])
@pytest.mark.slow
@pytest.mark.usefixtures("for_optax")
def test_the_penalised_dual_in_a_users_own_loop(C):
    X, y = problem(2, 200)
    X, model = X.astype(np.float32), jl.kernel_svm(RBF, C)
    adam = optax.adam(optax.cosine_decay_schedule(C / 30, 12_000))

    def step(carry, _):
        updates, state = adam.update(jax.grad(model)(carry[0], X, y), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    start = model.init(X, y)
    params = jax.lax.scan(step, (start, adam.init(start)), length=12_000)[0][0]
    own, exact = jl.fit(model, X, y, init=params, max_steps=0), jl.fit(model, X, y)
    assert abs(own.decision_function(X) - exact.decision_function(X)).mean() < 0.05
    assert (own.predict(X) == exact.predict(X)).mean() >= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("factor", variants(1.3, 1 / 1.3))
def test_a_warm_start_over_c_saves_steps(factor):
    X, y = problem(2, 1500)
    previous, model = jl.fit(jl.kernel_svm(RBF, 1), X, y), jl.kernel_svm(RBF, factor)
    cold, warm = jl.fit(model, X, y), jl.fit(model, X, y, init=previous.params)
    assert_allclose(warm.objective, cold.objective, rtol=1e-6)
    assert warm.steps < cold.steps / 2


@pytest.mark.slow
def test_linear_svm_without_room_for_a_square_matrix():
    X, y = problem(2, 300, 400)
    small = jl.fit(jl.linear_svm(0.01), X + 5, y, memory=2**20, tol=1e-8)
    roomy = jl.fit(jl.linear_svm(0.01), X + 5, y, tol=1e-9)
    assert_allclose(small.objective, roomy.objective, rtol=1e-6)
    assert_allclose(small.decision_function(X + 5), roomy.decision_function(X + 5), atol=1e-4)


@pytest.mark.slow
def test_nystroem():
    fit = jl.fit(jl.nystroem(RBF, 30), X, key=jax.random.key(1))
    features, peer = (
        fit.transform(X),
        Nystroem(gamma=0.3, n_components=30).fit(fit.params).transform(X),
    )
    assert_allclose(features @ features.T, peer @ peer.T, atol=1e-8)
    assert len(np.unique(fit.params, axis=0)) == 30 and np.isin(fit.params, X).all()
    assert (fit.params != jl.fit(jl.nystroem(RBF, 30), X, key=jax.random.key(2)).params).any()
    features = jl.fit(jl.nystroem(RBF, 500), X).transform(X)
    scores = jl.fit(jl.linear_svm(), features, Y).decision_function(features)
    assert_allclose(
        scores, jl.fit(jl.kernel_svm(RBF), X, Y, tol=1e-8).decision_function(X), atol=1e-3
    )


@pytest.mark.slow
def test_calibration_follows_the_real_class_ratio():
    X, scores = problem("real", 3000)
    y = scores > np.quantile(scores, 0.9)
    inner = jl.linear_svm(class_weight="balanced")
    fit, new = jl.fit(jl.calibrated(inner), X[:2000], y[:2000]), X[2000:]
    probabilities = fit.predict_proba(new)
    assert jl.fit(inner, X[:2000], y[:2000]).predict(new).mean() > 1.5 * y.mean()
    assert abs(probabilities[:, 1].mean() - y[2000:].mean()) < 0.02
    peer = CalibratedClassifierCV(SVC(kernel="linear", class_weight="balanced"), ensemble=False)
    assert_allclose(probabilities, peer.fit(X[:2000], y[:2000]).predict_proba(new), atol=0.03)
    assert_array_equal(fit.predict(new), probabilities.argmax(1))


@pytest.mark.parametrize("wrap", [jl.one_vs_one, jl.one_vs_rest])
@pytest.mark.slow
def test_multiclass_probabilities_are_as_good_as_libsvms(wrap):
    X, y = problem(4, 1200)
    fit = jl.fit(jl.calibrated(wrap(jl.kernel_svm(kernels.rbf(0.1)))), X[:600], y[:600])
    ours, theirs = (
        fit.predict_proba(X[600:]),
        SVC(gamma=0.1, probability=True, random_state=0)
        .fit(X[:600], y[:600])
        .predict_proba(X[600:]),
    )
    assert_allclose(ours.sum(1), 1)
    assert_array_equal(fit.predict(X[600:]), ours.argmax(1))
    if wrap is jl.one_vs_one:
        assert abs(ours - theirs).mean() < 0.01
    assert log_loss(y[600:], ours) < 1.15 * log_loss(y[600:], theirs)


@pytest.mark.slow
def test_calibration_uses_scores_from_outside_the_fold():
    X, noise = problem(2, 400, 30)[0], np.random.default_rng(5).integers(0, 2, 400)
    inner = jl.kernel_svm(kernels.rbf(), 100)
    assert (jl.fit(inner, X, noise).predict(X) == noise).all()
    assert jl.fit(jl.calibrated(inner), X, noise).predict_proba(X).max() < 0.7


@pytest.mark.slow
@pytest.mark.parametrize(("gamma", "C"), [(0.5, 300.0), (2.0, 100.0)])
def test_a_float32_proof_counts_the_rounding_of_rows_far_from_the_centre(gamma, C):
    data = dataset("mammography")
    rows = np.random.default_rng(0).permutation(len(data["y"]))[:6500]
    X, y = data["X"][rows].astype(np.float32), data["y"][rows] == data["y"].max()
    fit = jl.fit(jl.kernel_svm(jl.kernels.rbf(gamma), C), X, y, solver=jl.solvers.smo())
    alpha, signs = np.float64(fit.params.alpha), 2 * y - 1
    kernel = np.exp(-gamma * cdist(X, X[alpha > 0], "sqeuclidean"))
    residuals = signs - kernel @ (signs * alpha)[alpha > 0]
    rises, falls = np.where(y, alpha < C, alpha > 0), np.where(y, alpha > 0, alpha < C)
    assert residuals[rises].max() - residuals[falls].min() <= 1e-3
