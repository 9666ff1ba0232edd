"""The ONNX files find what the PyTorch model finds."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lcl_torch
from lcl_torch.data.images import Images
from lcl_torch.detectors.head import training
from lcl_torch.ops.boxes import vote_after_nms, vote_and_suppress
from lcl_torch.outputs.exports import export, onnx_export
from lcl_torch.outputs.exports.onnx_check import onnx_boxes, open_session
from lcl_torch.structures.boxes import Boxes
from lcl_torch.tiles.detection import predict_whole
from lcl_torch.tiles.grid import cut_tiles
from lcl_torch.tiles.seams import join_one_image, join_tiles
from tests.conftest import ROOT, TINY
from tests.outputs_support import found, read_json, rows_of, run_command
from tests.test_stored_models import STORED, rebuild

EXACT = onnx_export.TOLERANCES["onnx"]


@pytest.fixture(scope="module")
def traced_once():
    """Tracing is slow, and every model here has the same weights."""
    traces, trace = [], onnx_export.trace_detector

    def first_trace(detector):
        traces.extend([] if traces else [trace(detector)])
        return traces[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_export, "trace_detector", first_trace)
        yield


@pytest.fixture(scope="module")
def run(demo, tmp_path_factory, traced_once):
    """Its head has enlarged its input, so that the model's size is not that of the run's settings."""
    out, settings = tmp_path_factory.mktemp("onnx") / "run", TINY | {"detector.enlarge": 1.25}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "ENOUGH_PATCHES", 99)
        return lcl_torch.train(demo, out=out, export=["onnx", "onnx_int8"], **settings)


@cache
def session_of(run, name="onnx"):
    return open_session((run / "export" / name / "model.onnx").read_bytes())


def images_of(*pictures):
    names = [str(at) for at in range(len(pictures))]
    return Images(names, list(pictures), np.array([picture.size for picture in pictures]), names)


def share_matched(run, pictures, tile=None):
    session, module = session_of(run), lcl_torch.load(run, precision="32-true", accelerator="cpu").module
    thresholds = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    expected = predict_whole(module, images_of(*pictures), tile, onnx_export.CPU)
    matches = EXACT.matches(expected, onnx_boxes(session, map(np.asarray, pictures)), thresholds)
    assert len(matches) > 10
    return matches.float().mean()


@pytest.mark.parametrize("name", ["onnx", "onnx_int8"])
def test_the_file_keeps_its_contract(run, name):
    content, session = (run / "export" / name / "model.onnx").read_bytes(), session_of(run, name)
    onnx.checker.check_model(content, full_check=True)
    assert [(own.name, own.type, own.shape) for own in session.get_inputs()] == [
        ("image", "tensor(uint8)", ["height", "width", 3])
    ]
    assert [own.name for own in session.get_outputs()] == ["boxes", "scores", "labels"]
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == read_json(run / "model/model.json")["classes"]
    assert read_json(run / "export" / name / "check.json")["matched"] > 0
    assert str(ROOT).encode() not in content and sys.prefix.encode() not in content


def test_an_enlarged_model_finds_what_it_found_in_training(run, demo, tmp_path):
    assert read_json(run / "model/model.json")["backbone"]["size"] == 160 != TINY["backbone.size"]
    name, label, *box = rows_of(run / "boxes.json")[0]
    shared = [f"run={run}", "min_score=0", "report=false", "cache=none"]
    assert run_command("predict", *shared, f"images={demo / name}", f"out={tmp_path / 'found'}") == 0
    assert run_command("evaluate", *shared, f"data.path={demo}", "data.split=train", f"out={tmp_path / 'scores'}") == 0
    (own,) = lcl_torch.load(run).predict(demo / name, min_score=0)
    rows = [row for out in ("found", "scores") for row in rows_of(tmp_path / out / "boxes.json")]
    best = [next(row[2:] for row in rows if row[:2] == (file, label)) for file in (name, name.rpartition("/")[2])]
    np.testing.assert_allclose([*best, own.boxes[own.labels.index(label)]], [box] * 3, atol=0.1)


def test_the_int8_file_is_smaller(run):
    full, small = ((run / "export" / name / "model.onnx").stat().st_size for name in ("onnx", "onnx_int8"))
    assert small < 0.9 * full


def test_any_size_gives_the_same_boxes(run, demo):
    sizes = [(1, 1), (3, 900), (900, 3), (128, 128), (128, 96), (160, 160), (50, 77), (701, 333), (256, 80), (256, 112)]
    picture = Image.open(demo / "JPEGImages/val_0000.jpg")
    assert share_matched(run, [picture.resize(size) for size in sizes]) >= EXACT.share


def test_the_example_needs_neither_torch_nor_this_package(run, demo):
    photo, example = demo / "JPEGImages/val_0000.jpg", run / "export/onnx/example.py"
    without = "import sys, runpy; sys.modules.update(torch=None, lcl_torch=None, onnx=None); del sys.argv[0]; "
    line = [sys.executable, "-c", without + "runpy.run_path(sys.argv[0])", example, photo]
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout.splitlines()
    (expected,) = lcl_torch.load(run, precision="32-true").predict(np.asarray(Image.open(photo)))
    assert printed[0].split()[0] == expected.labels[0]
    np.testing.assert_allclose(np.array(printed[0].split()[2:], float), expected.boxes[0], atol=0.5)


def test_a_tiled_model_is_exported_whole(run, demo, tmp_path):
    from lcl_torch.model import load_model

    tiled = shutil.copytree(run, tmp_path / "run")
    replace(load_model(run, onnx_export.CPU)[0], tile=200).save(tiled / "model")
    lcl_torch.export(tiled, "onnx", overwrite=True)
    picture = Image.open(demo / "JPEGImages/val_0001.jpg")
    pictures = [picture.resize(size) for size in [(500, 380), (150, 420), (90, 60)]]
    assert share_matched(tiled, pictures, tile=200) >= EXACT.share


def test_nothing_found_gives_empty_outputs(run, tmp_path):
    lcl_torch.export(run, "onnx", out=tmp_path, min_score=1)
    outputs = session_of(tmp_path).run(None, {"image": np.zeros((40, 50, 3), np.uint8)})
    assert [own.shape for own in outputs] == [(0, 4), (0,), (0,)]


def test_a_file_that_differs_is_not_written(run, tmp_path, monkeypatch):
    def shifted(*given):
        boxes = predict_whole(*given)
        return replace(boxes, xyxy=boxes.xyxy + 20)

    monkeypatch.setattr(onnx_export, "predict_whole", shifted)
    with pytest.raises(lcl_torch.UserError, match=r"failed its check.*only \d+ of \d+ boxes"):
        lcl_torch.export(run, "onnx", out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_check_counts_boxes_that_either_side_lacks():
    ours = found((0, 0, 0, 0, 9, 9, 0.9), (0, 0, 20, 20, 29, 29, 0.8), (0, 0, 40, 40, 49, 49, 0.51))
    theirs = found((0, 0, 0, 0, 9, 9, 0.9), (0, 1, 20, 20, 29, 29, 0.8))
    assert EXACT.matches(ours, theirs, [0.5, 0.5]).tolist() == [True, False, False]


def test_what_cannot_be_exported_is_refused(run, demo, tmp_path, monkeypatch):
    for detector, cause in {"none": "leave out detector=none", "dpm": "cannot be exported to ONNX"}.items():
        with pytest.raises(lcl_torch.UserError, match=cause):
            lcl_torch.train(demo, out=tmp_path / "early", detector=detector, export="onnx")
    with pytest.raises(lcl_torch.UserError, match="use lcl-export"):
        lcl_torch.evaluate(run, demo, out=tmp_path / "early", export="onnx")
    assert not (tmp_path / "early").exists()
    other = shutil.copytree(run, tmp_path / "run")
    rebuild(json.loads((STORED / "dpm-3.json").read_text()), other / "model")
    with pytest.raises(lcl_torch.UserError, match=r"dpm detector .* cannot be exported"):
        lcl_torch.export(other, "onnx", overwrite=True)
    monkeypatch.setattr(export, "find_spec", lambda name: name != "onnxscript")
    with pytest.raises(lcl_torch.UserError, match=r"needs onnxscript: install the extra lcl_torch\[onnx\]"):
        lcl_torch.export(run, "onnx")


def random_boxes(count, extent, seed):
    rng = torch.Generator().manual_seed(seed)
    corners = torch.rand(count, 2, generator=rng) * extent * 0.6
    return torch.cat([corners, corners + extent * (0.25 + 0.15 * torch.rand(count, 2, generator=rng))], dim=1), rng


@given(st.integers(0, 999), st.integers(1, 80), st.integers(1, 30), st.integers(0, 6))
def test_nms_and_one_matrix_vote_as_the_loop_does(seed, count, limit, fewest):
    boxes, rng = random_boxes(count, 10, seed)
    given = boxes[None, None], 0.01 + torch.rand(1, 3, count, generator=rng), limit, 0.5, 0.7, 0.6, fewest
    looped, direct = vote_and_suppress(*given), vote_after_nms(*given)
    for ours, theirs in zip(looped, direct, strict=True):
        torch.testing.assert_close(ours[looped[1] > 0], theirs[direct[1] > 0])


@given(st.integers(0, 999), st.integers(1, 90))
def test_tensor_operations_join_tiles_as_prediction_does(seed, count):
    tiles = cut_tiles(images_of(Image.new("RGB", (230, 150))), 100)
    xyxy, rng = random_boxes(count, 100, seed)
    tile, labels = torch.randint(len(tiles), (count,), generator=rng), torch.randint(2, (count,), generator=rng)
    scores = torch.rand(count, generator=rng)
    (expected,) = join_tiles(Boxes(tile, labels, xyxy, scores), tiles).by_image(1)
    joined, scores, speaks = join_one_image(xyxy, scores, labels, tile, torch.from_numpy(tiles.windows).float())
    assert joined[speaks][scores[speaks].argsort(descending=True)].equal(expected.xyxy)
