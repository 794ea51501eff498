"""The code in the README, the docs and the examples runs."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import problem

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text(encoding="utf-8")
    exec(
        compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), page.name, "exec"),
        {"__name__": "page"},
    )
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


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
def test_a_gradient_beats_the_plain_way(name, monkeypatch, capsys):
    output = run_example(name, monkeypatch, capsys)
    plain, by_gradient = re.search(r"plain (\S+), by gradient (\S+)", output).groups()
    assert float(by_gradient) > float(plain) + 0.1
