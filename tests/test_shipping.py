"""Results in other tools' hands, and a model on a machine with no network."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import lcl_torch
from lcl_torch.features import weights
from tests.test_stored_models import STORED, rebuild


@pytest.fixture(scope="module")
def predictor(tiny_run):
    return lcl_torch.load(tiny_run)


@pytest.mark.parametrize("min_score", [0, 1], ids=["some", "none"])
def test_results_convert_to_supervision(predictor, demo, min_score):
    (found,) = predictor.predict(demo / "JPEGImages/val_0000.jpg", min_score)
    converted = found.to_supervision()
    assert bool(len(converted)) == (min_score == 0)
    assert np.array_equal(converted.xyxy, found.boxes) and np.array_equal(converted.confidence, found.scores)
    assert [predictor.classes[at] for at in converted.class_id] == list(converted["class_name"]) == found.labels


def test_results_draw_themselves_on_a_copy(predictor, demo):
    file = demo / "JPEGImages/val_0000.jpg"
    picture = Image.open(file)
    pixels = np.array(picture)
    from_file, from_pixels = predictor.predict([file, pixels], min_score=0.05)
    drawn = np.array(from_file.draw())
    assert (drawn != pixels).any()
    assert all(np.array_equal(from_file.draw(given), drawn) for given in (picture, pixels))
    assert np.array_equal(picture, pixels) and np.array_equal(pixels, Image.open(file))
    with pytest.raises(lcl_torch.UserError, match="pass their image"):
        from_pixels.draw()
    with pytest.raises(lcl_torch.UserError, match="this one has"):
        from_pixels.draw(pixels[:50])


def test_a_packed_model_needs_no_download_and_no_image(tiny_run, demo, tmp_path, monkeypatch):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("model", "image_root.txt"))
    (run / "model").mkdir()
    rebuild(json.loads((STORED / "head-4.json").read_text()), run / "model")
    (backbone := tmp_path / "weights").mkdir()
    (run / "model/model.safetensors").rename(backbone / "model.safetensors")
    photo = demo / "JPEGImages/val_0000.jpg"
    (expected,) = lcl_torch.load(run, weights=backbone).predict(photo, min_score=0)
    lcl_torch.export(run, "packed", backbone={"weights": backbone})
    elsewhere = (run / "export/packed").rename(tmp_path / "elsewhere")
    shutil.rmtree(run)
    shutil.rmtree(backbone)
    monkeypatch.setattr(weights, "download", lambda *_, **__: pytest.fail("it tried to download"))
    (found,) = lcl_torch.load(elsewhere).predict(photo, min_score=0)
    assert len(found) and np.array_equal(found.boxes, expected.boxes)
