"""Fits to few rows of many features, and to rows that repeat."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlin as jl
import jaxlin.sklearn as ours
from jaxlin import kernels
from tests.helpers import problem, variants


@pytest.mark.parametrize("dtype", variants(np.float64, np.float32))
@pytest.mark.parametrize(
    ("draw", "kernel"),
    variants(
        (lambda random: random.random((500, 3)) < 0.1, kernels.rbf()),
        (lambda random: random.poisson(0.3, (500, 3)) + 1000, kernels.laplacian()),
        (lambda random: random.normal(size=(500, 3)), kernels.rbf(50.0)),
    ),
)
def test_at_most_nu_of_the_rows_are_outside(draw, kernel, dtype):
    X = draw(np.random.default_rng(0)).astype(dtype)
    for nu in (0.01, 0.1, 0.5):
        assert np.mean(jl.fit(jl.one_class_svm(kernel, nu), X).predict(X) < 0) <= nu


def refitted(X, y, weights, l2):
    """Each row's prediction with up to one unit of its weight left out, by an SVD."""

    def without(row):
        rest = weights - np.eye(len(X))[row] * min(weights[row], 1)
        mean, level = np.average(X, 0, rest), np.average(y, weights=rest)
        U, values, V = np.linalg.svd((X - mean) * rest[:, None] ** 0.5, full_matrices=False)
        gains = np.where(values > 1e-12 * values[0], values / (values**2 + l2 * rest.sum()), 0)
        return level + (X[row] - mean) @ V.T @ (gains * (U.T @ ((y - level) * rest**0.5)))

    return [*map(without, range(len(X)))]


WIDE, TARGET = problem("real", 30, 80)


@pytest.mark.parametrize(
    ("X", "weights"),
    variants(
        (WIDE, None),
        (WIDE * 1e6, None),
        (WIDE + 100, np.linspace(0.2, 2.5, 30)),
        (np.c_[WIDE[:, :5], np.eye(30)[:, :2]], None),
        (WIDE[:, :29], None),
    ),
)
def test_leave_one_out_is_refitting_at_any_strength(X, weights):
    strengths = [1, 1e-7, 1e-14]
    found = jl.ridge_loo(X, TARGET, strengths, weights=weights)
    weights = np.ones(30) if weights is None else weights
    assert_allclose(
        found.predictions, [refitted(X, TARGET, weights, l2) for l2 in strengths], rtol=1e-5
    )


def test_ridge_cv_on_wide_data_with_tiny_alphas():
    alphas = np.array([1e-14, 1e-6, 10])
    errors = [np.mean((refitted(WIDE, TARGET, np.ones(30), a / 29) - TARGET) ** 2) for a in alphas]
    assert_allclose(-ours.RidgeCV(alphas).fit(WIDE, TARGET).best_score_, min(errors))


def gaussian_classes(kind, rows, features, classes, seed):
    random, y = np.random.default_rng(seed), np.arange(rows) % classes
    X = random.normal(size=(rows, features))
    if kind == "independent":
        return X + 3 * np.eye(classes, features)[y] * 2**-0.5 * 1.2, y
    # The classes differ only where strongly correlated features do not vary.
    X = (
        0.1 * X
        + np.sin(np.arange(features) * np.arange(1, 6)[:, None])
        .T.dot(random.normal(size=(5, rows)))
        .T
    )
    return X + 0.25 * np.eye(classes, features)[y], y


@pytest.mark.parametrize(
    ("kind", "features", "classes", "sizes"),
    variants(
        ("independent", 100, 2, (102, 110)),
        ("independent", 100, 2, (101, 130, 200, 500, 1000, 1100)),
        ("correlated", 40, 2, (42, 48, 80, 160, 390)),
        ("independent", 30, 4, (34, 40, 90, 280)),
    ),
)
def test_default_lda_is_near_the_better_of_plain_and_shrunk(kind, features, classes, sizes):
    new, truth = gaussian_classes(kind, 2000, features, classes, 99)
    for rows in sizes:
        samples = [gaussian_classes(kind, rows, features, classes, seed) for seed in range(5)]
        default, *others = (
            np.mean([jl.fit(model, *each).predict(new) == truth for each in samples])
            for model in (jl.lda(), jl.lda(1e-9), jl.lda("ledoit_wolf"))
        )
        assert default > max(others) - 0.025


def test_no_shrinkage_is_the_textbooks_and_a_stream_chooses_as_a_fit_does():
    X, y = gaussian_classes("independent", 110, 100, 2, 0)
    expected = LinearDiscriminantAnalysis().fit(X, y).predict(X + 1)
    assert (jl.fit(jl.lda(0.0), X, y).predict(X + 1) == expected).all()
    streamed = jl.fit_stream(jl.lda(), [(X[:40], y[:40]), (X[40:], y[40:])])
    assert_allclose(streamed.details.shrinkage, jl.fit(jl.lda(), X, y).details.shrinkage)
    assert streamed.details.shrinkage > 0.5


@pytest.mark.slow
def test_leave_one_out_on_smooth_spectra_is_refitting():
    random = np.random.default_rng(1)
    peaks = random.uniform(size=22)
    X = np.exp(-((np.linspace(0, 1, 50)[None] - peaks[:, None]) ** 2) / 0.05)
    y = np.sin(6 * peaks) + 0.3 * random.normal(size=22)

    def refitted(strength, row):
        A, b = np.delete(X, row, 0), np.delete(y, row)
        stacked = np.vstack([A - A.mean(0), np.sqrt(21 * strength) * np.eye(50)])
        w = np.linalg.lstsq(stacked, np.append(b - b.mean(), np.zeros(50)), 1e-18)[0]
        return (X[row] - A.mean(0)) @ w + b.mean()

    expected = [[refitted(strength, row) for row in range(22)] for strength in (1e-10, 1e-4)]
    assert_allclose(jl.ridge_loo(X, y, [1e-10, 1e-4]).predictions, expected, atol=1e-4)
