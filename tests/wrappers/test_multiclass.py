import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import jaxlin as jl
from jaxlin import codes, kernels
from tests.helpers import problem, variants

RBF_SVM = jl.kernel_svm(kernels.rbf(0.3), C=2)
CODE = np.array([[1, 1, 0, 1], [-1, 1, 1, 0], [0, -1, 1, -1], [-1, 0, -1, 1]])
X, Y = problem(4, 160)


@pytest.mark.parametrize(("rows", "features"), variants((160, 4), (2500, 4), (500, 300)))
def test_one_vs_one_is_libsvms(rows, features):
    """The larger cases run on several threads, and from one shared kernel matrix."""
    X, y = problem(5, rows, features)
    fit = jl.fit(jl.one_vs_one(jl.kernel_svm(kernels.rbf(1 / features), 2)), X, y, tol=1e-6)
    peer = SVC(C=2, gamma="auto", tol=1e-7, decision_function_shape="ovo", break_ties=False).fit(
        X, y
    )
    assert_allclose(fit.column_scores(X), -peer.decision_function(X), atol=1e-4)
    assert_allclose(fit.params.alpha[:, peer.support_], abs(peer.dual_coef_), atol=1e-2)


@pytest.mark.parametrize("memory", variants(None, 2**20))
def test_one_vs_rest_is_scikit_learns(memory):
    X, y = problem(4, 400)
    fit = jl.fit(jl.one_vs_rest(RBF_SVM), X, y, tol=1e-6, memory=memory)
    peer = OneVsRestClassifier(SVC(C=2, gamma=0.3, tol=1e-7)).fit(X, y)
    assert_allclose(fit.decision_function(X), peer.decision_function(X), atol=1e-4)


@pytest.mark.parametrize(
    "machine", variants(jl.linear_svm(class_weight="balanced"), RBF_SVM), ids=repr
)
def test_each_column_is_its_own_binary_fit(machine):
    scores = jl.fit(jl.ecoc(machine, CODE), X, Y, tol=1e-8).column_scores(X)
    for column, signs in zip(scores.T, CODE[Y].T, strict=True):
        alone = jl.fit(machine, X, signs, weights=signs != 0, tol=1e-8)
        assert_allclose(column, alone.decision_function(X), atol=1e-5)


def manhattan(scores, code):
    return abs(scores[:, None] - code[None]).sum(2)


DISTANCES = {
    "hamming": lambda s, code: ((1 - np.sign(s[:, None] * code)) / 2).sum(2) - 1e-3 * s @ code.T,
    "euclidean": lambda s, code: np.linalg.norm(s[:, None] - code, axis=2),
    "loss": lambda s, code: np.logaddexp(0, -s[:, None] * code).sum(2),
    manhattan: manhattan,
}


@pytest.mark.parametrize("decoding", variants(*DISTANCES), ids=lambda d: getattr(d, "__name__", d))
def test_decoding(decoding):
    fit = jl.fit(jl.ecoc(jl.logistic(l2=0.01), CODE, decoding), X, Y)
    distances = DISTANCES[decoding](fit.column_scores(X), CODE)
    # Some Manhattan distances are tied, so the class itself is up to rounding.
    assert_allclose(distances[np.arange(len(X)), fit.predict(X)], distances.min(1), rtol=1e-13)


@pytest.mark.slow
def test_tied_votes_are_decided_by_margin():
    X, y = problem(3, 40, 2, seed=1)
    fit = jl.fit(jl.one_vs_one(jl.linear_svm()), X, y)
    grid = np.random.default_rng(0).normal(size=(20_000, 2))
    scores, code = fit.column_scores(grid), codes.one_vs_one(3)
    tied = (np.sign(scores) @ code.T == 0).all(1)
    winners = fit.predict(grid)[tied]
    assert set(winners) == {0, 1, 2}
    assert_array_equal(winners, (scores @ code.T)[tied].argmax(1))


@pytest.mark.parametrize("make", [codes.dense_random, codes.sparse_random, codes.exhaustive])
@pytest.mark.parametrize("classes", [2, 3, 4, 5, 6, 10])
def test_codes_are_not_degenerate(make, classes):
    code = make(classes)
    assert ((code == 1).any(0) & (code == -1).any(0)).all()
    assert len({tuple(c) for c in (*code.T, *-code.T)}) == 2 * code.shape[1]
    assert all((a * b == -1).any() for a, b in itertools.combinations(code, 2))


def test_random_codes_follow_the_key_and_refuse_impossible_lengths():
    first, again, other = (codes.dense_random(16, 4, jax.random.key(s)) for s in (0, 0, 1))
    assert_array_equal(first, again)
    assert len(np.unique(first, axis=0)) == 16 and (first != other).any()
    for make, length in [
        (codes.dense_random, 8),
        (codes.dense_random, 1),
        (codes.sparse_random, 26),
    ]:
        with pytest.raises(ValueError, match=f"length of {length} cannot be had"):
            make(4, length)
    with pytest.raises(ValueError, match="limit is 12 classes"):
        codes.exhaustive(40)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda m: jl.ecoc(m, [[1, 1], [-1, 1]]), "column 1 needs both"),
        (lambda m: jl.ecoc(m, [[1], [-1], [1]]), "rows 0 and 2"),
        (lambda m: jl.ecoc(m, [[2], [-1]]), "-1, 0 and"),
        (lambda m: jl.ecoc(m, CODE[:3, :2]), "4 classes but the model has 3"),
        (lambda m: jl.ecoc(m, "random"), "code must be"),
        (lambda m: jl.ecoc(m, decoding="cosine"), "decoding must be"),
        (lambda m: jl.ecoc(m, decoding=lambda scores, code: scores), "each row and class"),
        (lambda m: jl.one_vs_one(jl.one_vs_rest(m)), "needs a binary model"),
        (lambda m: jl.one_vs_one(jl.linear_svm(class_weight={0: 2})), "to the wrapper"),
        (lambda m: m, "wrap it in one_vs_rest"),
        (jl.multilabel, r"shape \(rows, labels\)"),
    ],
)
def test_bad_wrappers_are_named(build, words):
    with pytest.raises(ValueError, match=words):
        jl.fit(build(jl.linear_svm()), X, Y)


class OwnModel:
    target = "sign"

    def init(self, X, y):
        return {"w": jnp.zeros(X.shape[1]), "b": 0.0}

    def decision_function(self, params, X):
        return X @ params["w"] + params["b"]

    def __call__(self, params, X, y, weights=None):
        losses = jax.nn.softplus(-y * self.decision_function(params, X))
        return jnp.average(losses, weights=weights) + 0.01 * params["w"] @ params["w"] / 2


def own_linear(loss, target, l2=0.01, **more):
    return jl.linear_model(loss, jl.penalties.l2(l2), target, **more)


@pytest.mark.slow
@pytest.mark.parametrize(
    "machine",
    variants(
        OwnModel(),
        own_linear(lambda s, y: jax.nn.softplus(-y * s), "sign"),
        own_linear(optax.losses.sigmoid_binary_cross_entropy, "binary"),
        own_linear(lambda s, y: jax.nn.softplus(-y * s), "real"),
        own_linear(optax.losses.softmax_cross_entropy_with_integer_labels, "class", l2=0.02),
    ),
    ids=["object", "sign", "binary", "real", "class"],
)
def test_a_users_own_binary_model(machine):
    own, built_in = (jl.fit(jl.one_vs_one(m), X, Y) for m in (machine, jl.logistic(l2=0.01)))
    assert_allclose(own.column_scores(X), built_in.column_scores(X), atol=1e-6)


@pytest.mark.slow
def test_one_vs_rest_probabilities():
    fit = jl.fit(jl.one_vs_rest(jl.logistic(l2=0.01)), X, Y)
    each = 1 / (1 + np.exp(-fit.decision_function(X)))
    assert_allclose(fit.predict_proba(X), each / each.sum(1, keepdims=True))
    with pytest.raises(AttributeError, match="no probabilities"):
        jl.fit(jl.one_vs_one(RBF_SVM), X, Y).predict_proba(X)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", variants(jl.one_vs_one, jl.one_vs_rest))
def test_classes_masked_out_of_a_traced_fit_are_never_predicted(wrap):
    keep = np.isin(Y, (1, 3))
    masked = jax.jit(lambda weights: jl.fit(wrap(RBF_SVM), X, Y, weights=weights))(keep)
    assert masked.converged
    assert_array_equal(masked.predict(X), jl.fit(RBF_SVM, X[keep], Y[keep]).predict(X))


def test_multilabel_fits_each_column_and_allows_constant_ones():
    X, labels = problem("labels")
    labels = np.column_stack([labels[:, :2], np.zeros(len(X)), np.ones(len(X))]).astype(bool)
    fit = jl.fit(jl.multilabel(jl.logistic(l2=0.01)), X, labels)
    alone = jl.fit(jl.logistic(l2=0.01), X, labels[:, 1])
    assert_allclose(fit.predict_proba(X)[:, 1], alone.predict_proba(X)[:, 1], atol=1e-7)
    assert_array_equal(fit.predict(X)[:, 2:], labels[:, 2:])
    assert_array_equal(fit.predict_proba(X)[:, 2:], labels[:, 2:])


@pytest.mark.slow
def test_a_warm_start_reaches_every_machine():
    model = jl.one_vs_one(RBF_SVM)
    cold = jl.fit(model, X, Y, tol=1e-6)
    warm = jl.fit(model, X, Y, init=cold.params, max_steps=0)
    assert warm.converged
    assert_allclose(warm.decision_function(X), cold.decision_function(X), atol=1e-5)
