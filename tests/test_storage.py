"""Stored files keep opening, and bad ones are refused. The contract suite has the round trips."""

import dataclasses
import json
import os
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from jaxlin.storage import schema
from tests.stored_models import FOLDER, FRAME, LABELS, OWN_CODE, REAL, X, outputs

FILES = sorted(FOLDER.glob("*/*.safetensors"))
PIPELINE = FOLDER / "1" / "pipeline.safetensors"


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_predicts_as_it_did(path):
    fit = jl.load(path, **OWN_CODE.get(path.stem, {}))
    found = outputs(path.stem, fit)
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    assert_allclose(found["scores"], expected["scores"], rtol=1e-6)
    numeric = np.asarray(found["labels"]).dtype.kind == "f"
    (assert_allclose if numeric else assert_array_equal)(found["labels"], expected["labels"])


def test_the_table_has_each_types_fields_and_the_files_have_each_tag():
    for kind in schema.TAGS:
        own = (
            [f.name for f in dataclasses.fields(kind)] if hasattr(kind, "replace") else kind._fields
        )
        assert set(schema.attributes(kind).values()) == set(own), kind
    structures = (safetensors.safe_open(path, "numpy").metadata()["structure"] for path in FILES)
    assert set(re.findall(r'"type":"(\w+)"', "".join(structures))) == {"Fit", *schema.TYPES}


def test_the_table_has_every_public_loss_penalty_kernel_and_metric():
    stored = {*schema.TAGS, *schema.FUNCTIONS.values()}
    bases = {"Loss", "PiecewiseLinear", "Penalty", "NonSmooth", "Kernel", "Metric"}
    builders = {"metric", "elastic_net", "group_lasso"}
    for module in (jl.losses, jl.penalties, jl.kernels, jl.metrics, jl.codes):
        assert {getattr(module, name) for name in {*module.__all__} - bases - builders} <= stored


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_stored_state_goes_on_and_names_come_back(version):
    assert jl.load(PIPELINE).feature_names == tuple(FRAME)
    assert jl.partial_fit(jl.load(FOLDER / version / "online.safetensors"), X, LABELS).steps == 2
    resumed = jl.fit_stream(jl.load(FOLDER / version / "stream.safetensors"), [(X, LABELS)])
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


def test_saving_keeps_the_files_mode(tmp_path):
    (path := tmp_path / "fit").touch(0o600)
    jl.save(jl.load(PIPELINE), path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("version", ["1", "2", "3"])
@pytest.mark.parametrize(("old", "new"), [(b"F64", b"I64"), (b"F64", b"U64")])
def test_a_changed_dtype_is_refused(version, old, new, tmp_path):
    whole = (FOLDER / version / "ecoc.safetensors").read_bytes()
    (tmp_path / "fit").write_bytes(whole.replace(old, new, 1))
    with pytest.raises(ValueError, match="damaged"):
        jl.load(tmp_path / "fit")


@pytest.mark.slow
def test_what_could_not_be_loaded_is_refused_before_writing(tmp_path):
    (path := tmp_path / "fit").write_bytes(b"old")
    names = [letter * 51_000_000 for letter in "ab"]
    with pytest.raises(ValueError, match="102 MB"):
        jl.save(jl.fit(jl.min_max(), pd.DataFrame(X, columns=names)), path)
    with pytest.raises(TypeError, match="Interval"):
        jl.save(jl.fit(jl.lda(), X, pd.cut(REAL, 2)), path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


class scaled(jl.losses.Loss):
    factor: float

    def __call__(self, scores, y):
        return (self.factor * scores - y) ** 2


def test_a_subclass_is_asked_for_once_and_keeps_its_numbers(tmp_path):
    jl.save(jl.fit(jl.linear_model(scaled(2.0)), X, REAL), tmp_path / "fit")
    assert jl.load(tmp_path / "fit", scaled=scaled(7.0)).model.loss.factor == 2
