import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

import lcl_torch
from lcl_torch.data.readers import DataSource
from lcl_torch.detectors.head.detector import HeadDetector
from lcl_torch.features.backbone import Backbone
from lcl_torch.runtime import stage
from lcl_torch.runtime.learner import Learner
from tests.conftest import TINY


def boxes_of(run):
    """Every box of a run, by the image's file name without its folder."""
    coco = json.loads((run / "boxes.json").read_text())
    names = {image["id"]: image["file_name"].rpartition("/")[2] for image in coco["images"]}
    return sorted((names[a["image_id"]], a["category_id"], a["bbox"], a["score"]) for a in coco["annotations"])


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def tags_by_name(demo):
    listing = DataSource(str(demo)).read("train")
    tags = listing.tags
    return {name: [tags.classes[c] for i, c in tags.pairs if i == image] for image, name in enumerate(listing.names)}


def test_tags_alone_give_right_boxes_and_a_detector(demo, tmp_path):
    settings = {"experiment": "tags_only", "backbone.size": 224, "detector.steps": 120, "detector.composites": 40}
    run = lcl_torch.train(demo, out=tmp_path, **settings)
    assert metrics_of(run)["localizer"]["corloc"]["mean"] > 70
    assert metrics_of(run)["detector"]["corloc"]["mean"] > 85
    val = DataSource(str(demo)).read("val")
    found = lcl_torch.load(run).predict([demo / name for name in val.names])
    right = [set(f.labels) == {val.tags.classes[c] for i, c in val.tags.pairs if i == n} for n, f in enumerate(found)]
    assert np.mean(right) > 0.7


def test_each_tag_gets_a_box_and_no_other_class_does(tiny_run, demo):
    coco = COCO(tiny_run / "boxes.json")
    found = {image["file_name"]: set() for image in coco.imgs.values()}
    for box in coco.anns.values():
        image, (left, top, width, height) = coco.imgs[box["image_id"]], box["bbox"]
        assert 0 <= left < left + width <= image["width"] + 0.01
        assert 0 <= top < top + height <= image["height"] + 0.01
        assert 0 <= box["score"] <= 1
        found[image["file_name"]].add(coco.cats[box["category_id"]]["name"])
    assert found == {name: set(tags) for name, tags in tags_by_name(demo).items()}
    assert not (tiny_run / "state").exists()


def test_a_table_with_no_xml_in_reach_gives_the_same_boxes(tiny_run, demo, tmp_path):
    shutil.copytree(demo / "JPEGImages", tmp_path / "data" / "JPEGImages")
    rows = [f"{name},{';'.join(tags)}" for name, tags in reversed(tags_by_name(demo).items())]
    (tmp_path / "data" / "tags.csv").write_text("\n".join(["image,tags", *rows]))
    assert boxes_of(lcl_torch.train(tmp_path / "data", out=tmp_path / "run", **TINY)) == boxes_of(tiny_run)


@pytest.mark.parametrize("cache_setting", ["cold", "none"])
def test_the_same_seed_gives_the_same_boxes_whatever_the_cache(tiny_run, demo, tmp_path, cache_setting):
    cache = tmp_path / "cache" if cache_setting == "cold" else "none"
    assert boxes_of(lcl_torch.train(demo, out=tmp_path / "run", cache=cache, **TINY)) == boxes_of(tiny_run)


def test_another_seed_gives_other_boxes(tiny_run, demo, tmp_path):
    assert boxes_of(lcl_torch.train(demo, out=tmp_path, seed=1, **TINY)) != boxes_of(tiny_run)


def test_a_second_run_passes_no_image_through_the_backbone(tiny_run, demo, tmp_path, monkeypatch):
    monkeypatch.setattr(Backbone, "load", lambda *_: pytest.fail("an image was loaded for the backbone"))
    assert metrics_of(lcl_torch.train(demo, out=tmp_path, **TINY))["features_computed"] == {
        "backbone features": 0,
        "proposals": 0,
    }


@pytest.mark.parametrize("count", [1, 8])
def test_one_class_with_no_negatives(demo, tmp_path, count):
    (tmp_path / "data" / "ball").mkdir(parents=True)
    for name in [name for name, tags in tags_by_name(demo).items() if tags == ["ball"]][:count]:
        shutil.copy(demo / name, tmp_path / "data" / "ball")
    run = lcl_torch.train(tmp_path / "data", out=tmp_path / "run", **TINY)
    assert {box[0] for box in boxes_of(run)} == {file.name for file in (tmp_path / "data" / "ball").iterdir()}


def interrupt(monkeypatch, owner, method, calls):
    """Make a method fail, as on a full disk, once it has been called this often."""
    original, left = getattr(owner, method), iter(range(calls))

    def failing(*arguments, **options):
        if next(left, None) is None:
            raise OSError("No space left on device")
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, failing)


@pytest.mark.parametrize(("owner", "method"), [(Learner, "learn"), (stage.ArrayStore, "append")])
@pytest.mark.parametrize("share", [0.2, 0.6, 0.9])
def test_an_interrupted_run_goes_on_to_the_same_result(tiny_run, demo, tmp_path, owner, method, share):
    def count_calls(out):
        with pytest.MonkeyPatch.context() as patch:
            original, calls = getattr(owner, method), []
            patch.setattr(owner, method, lambda *a, **k: (calls.append(1), original(*a, **k))[1])
            lcl_torch.train(demo, out=out, **TINY)
        return len(calls)

    whole = count_calls(tmp_path / "whole")
    done = int(share * whole)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(stage, "SAVE_EVERY_SECONDS", 0)
        interrupt(patch, owner, method, done)
        lcl_torch.train(demo, out=tmp_path / "run", **TINY)
    assert not (tmp_path / "run" / "metrics.json").exists()
    assert count_calls(tmp_path / "run") == whole - done
    assert boxes_of(tmp_path / "run") == boxes_of(tiny_run)


@pytest.mark.parametrize("change", [{"localizer.K": 5}, {"seed": 3}, {"backbone.size": 96}, {"data.split": "val"}])
def test_saved_state_of_other_settings_is_not_mixed_in(tiny_run, demo, tmp_path, change):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        interrupt(patch, HeadDetector, "detect", 0)
        lcl_torch.train(demo, out=tmp_path, **TINY | change)
    assert boxes_of(lcl_torch.train(demo, out=tmp_path, **TINY)) == boxes_of(tiny_run)
