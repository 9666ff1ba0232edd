"""What keeps a large set within a small machine: a sample to learn from, blocks, and a survey that is kept."""

import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lcl_torch
from lcl_torch.data import survey, survey_memory
from lcl_torch.data.sample import learning_sample
from lcl_torch.detectors.head.detector import HeadDetector
from lcl_torch.features.backbone import Backbone
from lcl_torch.runtime.seeds import key_of
from lcl_torch.structures import boxes
from lcl_torch.structures.tags import Tags
from lcl_torch.tiles import detection
from tests.conftest import TINY
from tests.test_pipeline import boxes_of, interrupt, metrics_of, tags_by_name


@given(st.lists(st.sets(st.sampled_from("abc")), min_size=1, max_size=30), st.integers(1, 5))
def test_a_sample_serves_every_class_and_stays_as_the_set_grows(names, most):
    digests = [key_of(number) for number in range(len(names))]
    sample = learning_sample(Tags.from_names(names), digests, most, seed=0)
    assert len(sample) <= 4 * most
    for belongs in [lambda own: not own, *(lambda own, name=name: name in own for name in "abc")]:
        assert sum(belongs(names[image]) for image in sample) >= min(most, sum(map(belongs, names)))
    grown = learning_sample(Tags.from_names([*names, {"a"}]), [*digests, key_of("new")], most, seed=0)
    assert len(np.setdiff1d(sample, grown)) <= 1


def test_max_per_class_caches_the_sample_and_boxes_every_tag(demo, tmp_path):
    run = lcl_torch.train(demo, out=tmp_path / "run", cache=tmp_path / "cache", **TINY, **{"data.max_per_class": 3})
    metrics, coco = metrics_of(run), json.loads((run / "boxes.json").read_text())
    assert metrics["features_computed"] == dict.fromkeys(["backbone features", "proposals"], metrics["learned_from"])
    assert metrics["learned_from"] <= 15 < metrics["images"]
    assert metrics["localizer"]["misses"]["total"]["no_box"] == metrics["detector"]["misses"]["total"]["no_box"] == 0
    pairs = [
        (coco["images"][a["image_id"] - 1]["file_name"], coco["categories"][a["category_id"] - 1]["name"])
        for a in coco["annotations"]
    ]
    assert set(pairs) == {(name, tag) for name, tags in tags_by_name(demo).items() for tag in tags}
    audited = {pair for pair, box in zip(pairs, coco["annotations"], strict=True) if "wrong_probability" in box}
    assert len(audited) == metrics["audit"]["tags"] < len(set(pairs))


@pytest.mark.parametrize("settings", [{"data.max_per_class": 0}, {"data.max_per_class": 3, "detector": "none"}])
def test_a_sample_that_cannot_work_is_refused(demo, tmp_path, settings):
    with pytest.raises(lcl_torch.UserError, match="max_per_class"):
        lcl_torch.train(demo, out=tmp_path, **settings)


def test_prediction_in_blocks_resumes_and_finds_the_same_boxes(tiny_run, demo, tmp_path, monkeypatch):
    def predict(out):
        settings = [f"run={tiny_run}", f"images={demo / 'JPEGImages'}", f"out={out}", "cache=none", "report=false"]
        settings += ["min_score=0.01", "trainer.precision=32-true"]
        return lcl_torch.config.execute("predict", lcl_torch.config.compose_config("predict", settings))

    whole = boxes_of(predict(tmp_path / "whole"))
    monkeypatch.setattr(detection, "BLOCK", 16)
    monkeypatch.setattr(boxes, "RECORDS_AT_ONCE", 5)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        interrupt(patch, HeadDetector, "detect", 2)
        predict(tmp_path / "blocks")
    loaded, load = [], Backbone.load
    monkeypatch.setattr(Backbone, "load", lambda *arguments: (loaded.append(1), load(*arguments))[1])
    resumed = boxes_of(predict(tmp_path / "blocks"))
    assert len(loaded) == 52 - 2 * 16
    assert len(whole) > 52
    assert [box[:2] for box in resumed] == [box[:2] for box in whole]
    np.testing.assert_allclose([box[2] for box in resumed], [box[2] for box in whole], atol=0.02)


def test_a_second_survey_reads_only_the_files_that_changed(demo, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(survey_memory, "FEWEST_FILES", 1)
    monkeypatch.setattr(survey_memory, "SETTLED_SECONDS", -1)
    files = [shutil.copy(demo / "JPEGImages" / f"val_000{number}.jpg", tmp_path) for number in range(3)]
    first, _, _ = survey.survey(files, files, engine, tmp_path / "cache")

    times = os.stat(files[1])  # noqa: PTH116
    Image.new("RGB", (30, 20)).save(files[1])
    os.utime(files[1], ns=(times.st_atime_ns, times.st_mtime_ns))
    read, inspect = [], survey.inspect_image
    monkeypatch.setattr(survey, "inspect_image", lambda file, quick: (read.append(file), inspect(file))[1])
    second, _, _ = survey.survey(files, files, engine, tmp_path / "cache")
    assert read == [files[1]]
    assert [old == new for old, new in zip(first.digests, second.digests, strict=True)] == [True, False, True]
    assert second.sizes.tolist() == [[320, 240], [30, 20], [320, 240]]
