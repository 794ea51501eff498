"""Plots draw the right numbers, and leave the user's text as it is."""

import io
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin import metrics, plots
from tests.helpers import problem

AWKWARD = ["$\\nonsense$", "_hidden", "a\\$b"]
X, Y = problem(2, features=2)
FRAME, LABELS = pd.DataFrame(X, columns=AWKWARD[:2]), np.array(AWKWARD)[Y]


@pytest.fixture
def ax():
    return Figure().subplots()


def rendered_text(ax):
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    texts = ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")
    return {text.text.lstrip("\N{ZERO WIDTH SPACE}") for text in texts if text.text}


def test_importing_jaxlin_leaves_matplotlib_alone():
    code = "import sys, jaxlin; jaxlin.plots.roc; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_decision_regions_of_an_svm(ax):
    fit = jl.fit(jl.linear_svm(), FRAME, LABELS)
    tests = {"X_test": FRAME[:5] + 1, "y_test": LABELS[:5]}
    assert plots.decision_regions(fit, FRAME, LABELS, resolution=30, ax=ax, **tests) is ax
    assert {*AWKWARD[:2], "margin", "test"} <= rendered_text(ax)
    rings = next(dots for dots in ax.collections if dots.get_label() == "support vector")
    assert_array_equal(rings.get_offsets(), X[fit.details.support])
    margins = [c for c in ax.collections if list(getattr(c, "levels", ())) in ([-1], [1])]
    scores = [fit.decision_function(line.get_paths()[0].vertices) for line in margins]
    assert_allclose(abs(np.concatenate(scores)), 1)
    with pytest.raises(ValueError, match="training rows"):
        plots.decision_regions(fit, X[:5], LABELS[:5], ax=ax)
    with pytest.raises(ValueError, match="not among the classes"):
        plots.decision_regions(fit, X, Y, ax=ax)
    with pytest.raises(ValueError, match="optax"):
        plots.loss_history(fit, ax=ax)


def test_lda_regions_and_projections():
    X, y = problem(3, features=2)
    first, second, third = Figure().subplots(3)
    fit = jl.fit(jl.lda(), X, y)
    plots.decision_regions(fit, X, y, resolution=60, ax=first)
    regions = [c.get_paths()[0] for c in first.collections if getattr(c, "filled", False)]
    assert_array_equal(np.argmax([r.contains_points(X) for r in regions], 0), fit.predict(X))
    plots.lda_projection(fit, X, y, ax=second)
    assert_array_equal(second.collections[2].get_offsets(), fit.transform(X)[y == 2])
    plots.lda_projection(jl.fit(jl.lda(), FRAME, LABELS), FRAME, LABELS, ax=third)
    assert [bars.get_data().values.sum() for bars in third.patches] == np.bincount(Y).tolist()
    with pytest.raises(ValueError, match="two features"):
        plots.decision_regions(fit, np.ones((90, 3)), y, ax=first)


def test_loss_history_makes_its_own_axes():
    matplotlib.use("agg")
    fit = jl.fit(jl.logistic(), X, Y, solver=optax.sgd(0.1), max_steps=5)
    ax = plots.loss_history(fit, label="_sgd")
    assert_array_equal(ax.lines[0].get_ydata(), fit.history)
    assert "_sgd" in rendered_text(ax)
    pyplot.close(ax.figure)


def test_coefficient_path(ax):
    path = jl.path(jl.ridge(1.0), FRAME, X @ [1, 5], [10, 1, 0.1])
    plots.coefficient_path(path, ax=ax)
    assert_array_equal(ax.lines[0].get_ydata(), path.fits.params.w[::-1, 1])
    assert set(AWKWARD[:2]) <= rendered_text(ax) and ax.get_xscale() == "log"


def test_curves_share_axes(ax):
    plots.roc(LABELS, X[:, 0], label="_first", ax=ax)
    plots.roc(LABELS, X[:, 1], label="$2$", ax=ax)
    assert_array_equal(ax.lines[0].get_data(), metrics.roc_curve(Y, X[:, 0])[:2])
    areas = [metrics.auc(Y, column) for column in X.T]
    assert {f"_first: AUC {areas[0]:.3f}", f"$2$: AUC {areas[1]:.3f}"} <= rendered_text(ax)
    with pytest.raises(ValueError, match="invalid fit"):
        plots.roc(Y, X[:, 0] * np.nan, ax=ax)


def test_a_curve_for_each_class(ax):
    scores, y = problem(3, features=3)
    plots.precision_recall(np.array(AWKWARD)[y], scores, ax=ax)
    areas = metrics.average_precision(y, scores, average=None)
    assert {f"{n}: AP {a:.3f}" for n, a in zip(AWKWARD, areas, strict=True)} <= rendered_text(ax)


def test_confusion_matrix(ax):
    plots.confusion_matrix(AWKWARD, AWKWARD[:2] + AWKWARD[:1], [1, 2, 3000], ax=ax)
    assert " ".join(text.get_text() for text in ax.texts) == "1 0 0 0 2 0 3,000 0 0"
    assert set(AWKWARD) <= rendered_text(ax)


def test_validation_curve():
    scores = np.arange(12.0).reshape(6, 2)
    settings = {"C": np.repeat([100, 1, 0.01], 2), "_kind": np.tile(["$a$", "b"], 3)}
    search = SimpleNamespace(
        settings=settings,
        scores=scores,
        train_scores=scores + 1,
        metric="$f$",
        values={"C": 0.01, "_kind": np.str_("b")},
    )
    first, second = Figure().subplots(2)
    plots.validation_curve(search, ax=first)
    assert_array_equal(first.lines[0].get_data(), [[0.01, 1, 100], [8.5, 4.5, 0.5]])
    assert_array_equal(first.lines[1].get_ydata(), [9.5, 5.5, 1.5])
    plots.validation_curve(search, "_kind", train=False, ax=second)
    assert_array_equal(second.lines[2].get_data(), [[0, 1], [8.5, 10.5]])
    assert {"_kind = $a$", "$a$", "$f$", "C = 100", "best: b"} <= rendered_text(first)
    with pytest.raises(ValueError, match="not 'gamma'"):
        plots.validation_curve(search, "gamma", ax=first)
