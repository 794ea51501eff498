"""Stored files keep opening, and bad ones are refused. The contract suite has the round trips."""

import json
import os
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests.stored_models import FOLDER, FRAME, LABELS, REAL, X, outputs, own_loss

FILES = sorted(FOLDER.glob("*/*.safetensors"))
PIPELINE = FOLDER / "1" / "pipeline.safetensors"


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_predicts_as_it_did(path):
    fit = jl.load(path, **({"own_loss": own_loss} if path.stem == "own_loss" else {}))
    found = outputs(path.stem, fit)
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    assert_allclose(found["scores"], expected["scores"], rtol=1e-6)
    numeric = np.asarray(found["labels"]).dtype.kind == "f"
    (assert_allclose if numeric else assert_array_equal)(found["labels"], expected["labels"])


def test_stored_state_goes_on_and_names_come_back():
    assert jl.load(PIPELINE).feature_names == tuple(FRAME)
    assert jl.partial_fit(jl.load(FOLDER / "1" / "online.safetensors"), X, LABELS).steps == 2
    resumed = jl.fit_stream(jl.load(FOLDER / "1" / "stream.safetensors"), [(X, LABELS)])
    assert_allclose(resumed.details.counts, [16, 16, 16])


class Line(NamedTuple):
    slope: object


def test_a_users_own_code_is_asked_for(tmp_path):
    fit = jl.fit(
        lambda line, X, y: ((X @ line.slope - y) ** 2).mean(), X, REAL, init=Line(np.zeros(2))
    )
    jl.save(fit, tmp_path / "fit")
    with pytest.raises(ValueError, match=r"load\(path, model=..., Line=...\)"):
        jl.load(tmp_path / "fit")
    assert_array_equal(
        jl.load(tmp_path / "fit", model=len, Line=Line(0)).params.slope, fit.params.slope
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda whole: whole[:-1], "truncated"),
        (lambda whole: b"", "truncated"),
        (lambda whole: b"a,b\n1,2\n" * 9, "not a saved jaxlin fit"),
        (lambda whole: safetensors.numpy.save({"w": X}), "does not hold a jaxlin fit"),
        (lambda whole: whole.replace(b'"version":"1"', b'"version":"9"'), "upgrade jaxlin"),
        (lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
    ],
)
def test_a_bad_file_is_refused(change, words, tmp_path):
    (tmp_path / "fit").write_bytes(change(PIPELINE.read_bytes()))
    with pytest.raises(ValueError, match=words):
        jl.load(tmp_path / "fit")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    (tmp_path / "fit").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        jl.save(jl.load(PIPELINE), tmp_path / "fit")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
