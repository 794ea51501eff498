"""The code in the README, the docs and the examples runs."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxlin as jl
from tests.helpers import problem, variants

plt.switch_backend("agg")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", variants(*PAGES), ids=lambda page: page.name)
def test_page(page, request, monkeypatch, capsys):
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    if page.name in ("kernels.md", "tutorial.md", "training.md"):
        request.getfixturevalue("for_optax")
    text = page.read_text(encoding="utf-8")
    exec(
        compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), page.name, "exec"),
        {"__name__": "page"},
    )
    printed = capsys.readouterr().out
    for shown in re.findall(r"```text\n(.*?)```", text, re.S):
        assert shown in printed
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_troubleshooting_page_has_the_words_of_each_warning():
    text = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `([A-Z_]+)` \| (.*?) \|", text, re.M))
    for status in set(jl.Status) - {jl.Status.CONVERGED}:
        assert status.message.startswith(rows[status.name])


def run_example(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_multiclass_example(monkeypatch, capsys):
    output = run_example("multiclass.py", monkeypatch, capsys)
    accuracies = re.findall(r"(?:rest|one|ECOC) +(\d\.\d+)", output)
    assert len(accuracies) == 6 and min(map(float, accuracies)) > 0.9


def test_multiclass_example_names_a_bad_cell_in_the_users_file(tmp_path, monkeypatch, capsys):
    X, y = problem(3)
    X[1::2, 2] = np.nan
    np.savez(tmp_path / "own.npz", X=X, y=y)
    with pytest.raises(SystemExit):
        run_example("multiclass.py", monkeypatch, capsys, str(tmp_path / "own.npz"))
    assert "column 2" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["feature_widths.py", "flipped_labels.py", "few_shot.py"])
@pytest.mark.slow
def test_a_gradient_beats_the_plain_way(name, monkeypatch, capsys, request):
    if name == "few_shot.py":
        request.getfixturevalue("for_optax")
    output = run_example(name, monkeypatch, capsys)
    plain, by_gradient = re.search(r"plain (\S+), by gradient (\S+)", output).groups()
    assert float(by_gradient) > float(plain) + 0.1
    if name == "few_shot.py":
        assert "\n0 of 9600 heads did not converge" in output


@pytest.fixture
def numbers(monkeypatch, capsys):
    """Runs an example, and gives the decimal numbers of each line that it prints."""
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))

    def run(name):
        lines = run_example(f"{name}.py", monkeypatch, capsys).splitlines()
        return [[float(n) for n in re.findall(r"-?\d+\.\d+", line)] for line in lines]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cox", "ordinal"])
def test_a_penalised_function_agrees_with_its_peer(name, numbers):
    ours, theirs = numbers(name)
    assert 0 in ours and np.allclose(ours, theirs, atol=2e-4)


@pytest.mark.slow
def test_the_claims_study_finds_the_curve_and_no_effect_of_colour(numbers, capsys, monkeypatch):
    output = run_example("claims.py", monkeypatch, capsys)
    p_values = dict(re.findall(r"^(age|colour) +\S+ +\d +(\S+)$", output, re.M))
    assert float(p_values["age"]) < 1e-9 and float(p_values["colour"]) > 0.01
    assert "age spline 3" in output and "age spline 4" not in output


@pytest.mark.slow
def test_a_network_learns_through_a_crammer_singer_head(numbers, for_networks):
    ((plain, learnt),) = numbers("meta_learning")
    assert learnt > plain + 0.3


@pytest.mark.slow
def test_iris_overfits_at_a_large_gamma(numbers):
    linear, smooth, tight = numbers("iris")
    assert min(linear[-1], smooth[-1]) > 0.9 > tight[-1] and tight[-2] > 0.98


def test_lagrange_has_the_known_answers(numbers):
    circle, hard, *soft = numbers("lagrange")
    assert circle == pytest.approx(np.array([2, 1, 2.5]) / 5**0.5, abs=1e-4)
    assert hard == [0.5, 0.5, 0.25, 0.25] and soft[0][-1] > soft[1][-1] > soft[2][-1]


@pytest.mark.slow
def test_descent_nears_the_closed_form(numbers):
    best, *runs, stochastic, decayed = (line[-1] for line in numbers("descent"))
    assert best < min(runs) < 1.01 * best and decayed < stochastic


@pytest.mark.slow
def test_collinearity_is_tamed(numbers):
    lines = numbers("collinearity")
    assert lines[6][0] > 50 and abs(lines[-1][-1]) < abs(lines[-3][-1]) / 5


@pytest.mark.slow
def test_the_scorecard_finds_the_true_odds_and_rising_rates(numbers):
    lines = numbers("scorecard")
    assert lines[5][0] == pytest.approx(0.9, abs=0.1)
    assert lines[-4][-1] < 0.2 < lines[-3][-1] < 0.5 < lines[-2][-1]


@pytest.mark.slow
def test_every_way_with_imbalance_raises_the_recall(numbers):
    _, plain, *others = numbers("imbalance")
    assert len(others) == 8 and min(line[1] for line in others) > 2 * plain[1]


@pytest.mark.slow
def test_lda_projects_better_than_pca(numbers):
    (by_pca,), (by_lda,) = numbers("projection")
    assert by_lda > by_pca > 0.9


@pytest.mark.slow
def test_probes_peak_in_the_middle(numbers):
    accuracies = [line[0] for line in numbers("probes")[:-1]]
    assert np.argmax(accuracies) == 3 and accuracies[0] < 0.6


@pytest.mark.slow
def test_own_parts_agree_with_scikit_learn(numbers):
    ours, theirs, (difference,) = numbers("own_parts")
    assert len(ours) == 4 and ours == pytest.approx(theirs, rel=1e-3) and difference < 1e-3
