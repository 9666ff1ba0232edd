"""A detector is one module from pixels to boxes, whoever calls it."""

import hashlib
import json
import tempfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lcl_torch
from lcl_torch.data.images import Images
from lcl_torch.ops.boxes import box_iou
from tests.outputs_support import rows_of, run_command
from tests.test_stored_models import STORED, rebuild


@pytest.fixture(scope="module")
def predictor(tiny_run):
    return lcl_torch.load(tiny_run, precision="32-true")


def test_the_module_finds_in_raw_pixels_what_predict_finds(predictor, demo, monkeypatch):
    pixels = np.array(Image.open(demo / "JPEGImages/val_0000.jpg").resize((701, 333)))
    (expected,) = predictor.predict(pixels, min_score=0)
    with monkeypatch.context() as patch, torch.no_grad():
        patch.setattr(torch.Tensor, "numpy", lambda *_, **__: pytest.fail("the module left torch"))
        _, found = predictor.module([torch.zeros(9, 40, 3, dtype=torch.uint8), torch.from_numpy(pixels)])
    assert found.scores[0] == pytest.approx(expected.scores[0], abs=0.005)
    assert box_iou(found.boxes, torch.from_numpy(expected.boxes[0])).max() > 0.97


@given(st.integers(1, 700), st.integers(1, 700))
def test_it_resizes_as_the_backbone_does_and_only_once(predictor, width, height):
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8))
    picture = picture.resize((width, height))
    module = predictor.module
    loaded = torch.tensor(module.load(Images(["a"], [picture], np.array([picture.size]), ["a"]), 0))
    assert (module.resize(torch.tensor(np.asarray(picture))).int() - loaded).abs().max() <= 2
    assert module.resize(loaded).equal(loaded)


def test_predicting_decodes_once_and_neither_hashes_nor_writes(predictor, demo, monkeypatch):
    decodings, decoder = [], Image._getdecoder
    monkeypatch.setattr(Image, "_getdecoder", lambda *given: (decodings.append(given[1]), decoder(*given))[1])
    for module, name in [(hashlib, "sha256"), (hashlib, "file_digest"), (tempfile, "mkdtemp")]:
        monkeypatch.setattr(module, name, lambda *_, name=name, **__: pytest.fail(f"{name} was called"))
    assert len(predictor.predict(demo / "JPEGImages/val_000[012].jpg")) == decodings.count("jpeg") == 3


@pytest.mark.parametrize("filled", [False, True], ids=["cut", "filled with zeros"])
def test_a_truncated_file_is_refused_by_name(predictor, demo, tmp_path, filled):
    whole = (demo / "JPEGImages/val_0000.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2] + bytes(filled * len(whole) // 2))
    with pytest.raises(lcl_torch.UserError, match=r"cut\.jpg: cannot be decoded.*truncated"):
        predictor.predict(tmp_path / "cut.jpg")


@pytest.mark.parametrize("kind", ["head", "linear", "dpm"])
def test_every_way_to_a_stored_detector_gives_the_same_boxes(demo, tmp_path, kind):
    """The JPEG is large enough to be decoded at a reduced size, which changes its pixels a little."""
    (folder := tmp_path / "model").mkdir()
    rebuild(json.loads((STORED / f"{kind}-3.json").read_text()), folder)
    with Image.open(demo / "JPEGImages/val_0000.jpg") as small:
        small.resize((701, 523)).save(file := tmp_path / "large.jpg")
        pixels = np.array(small.resize((128, 96)))
    settings = [f"backbone.weights={folder}", "trainer.precision=32-true", "tile=null", "min_score=0", "report=false"]
    assert run_command("predict", f"run={folder}", f"images={file}", f"out={tmp_path / 'out'}", *settings) == 0
    predictor = lcl_torch.load(folder, weights=folder, precision="32-true", tile=None)
    from_file, from_pixels = predictor.predict([file, pixels], min_score=0)
    assert len(from_file) and len(from_pixels)
    np.testing.assert_allclose([row[2:] for row in rows_of(tmp_path / "out/boxes.json")], from_file.boxes, atol=0.02)
    with torch.no_grad():
        (raw,) = predictor.module([torch.from_numpy(pixels)])
    np.testing.assert_allclose(raw.scores.sort(descending=True).values, from_pixels.scores, atol=1e-4)
