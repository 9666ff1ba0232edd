"""What becomes of a suspect tag in a whole run."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import lcl_torch
from lcl_torch.audit import TagAudit
from lcl_torch.detectors.head.training import HeadTrainer
from lcl_torch.structures.tags import UNKNOWN
from tests.conftest import TINY


def test_a_suspect_tag_keeps_its_box_is_marked_and_is_unknown_to_the_detector(demo, tmp_path, monkeypatch, capsys):
    review, train, seen = TagAudit.review, HeadTrainer.train_in_turns, {}

    def doubt_some(self, features, tags, stage):
        doubted = np.arange(len(tags.pairs)) % 9 == 0
        seen["pairs"] = tags.pairs[doubted]
        seen["names"] = {(features.images.names[image], tags.classes[label]) for image, label in seen["pairs"]}
        first, second = tags.images_without(1)[:2].tolist()
        seen["missing"] = [
            [features.images.names[at], tags.classes[1], score] for at, score in [(second, "1.2"), (first, "0.9")]
        ]
        doubts = {"wrong": np.where(doubted, 0.75, 0), "missing": {(first, 1): 0.9, (second, 1): 1.2}}
        return replace(review(self, features, tags, stage), suspect=seen["pairs"], **doubts)

    def watch(self, features, tags, *rest, **options):
        seen["states"] = tags.states(np.arange(len(tags)))
        return train(self, features, tags, *rest, **options)

    monkeypatch.setattr(TagAudit, "review", doubt_some)
    monkeypatch.setattr(HeadTrainer, "train_in_turns", watch)
    run = lcl_torch.train(demo, out=tmp_path / "run", **TINY)

    np.testing.assert_array_equal(np.argwhere(seen["states"] == UNKNOWN), seen["pairs"])
    coco = json.loads((run / "boxes.json").read_text())
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    marked = [box for box in coco["annotations"] if box["suspect"]]
    assert {(files[box["image_id"]], classes[box["category_id"]]) for box in marked} == seen["names"]
    with (run / "images.csv").open(encoding="utf-8-sig") as table:
        rows = [row for row in csv.DictReader(table) if row["suspect"] == "1"]
    assert {(row["image"], row["class"]) for row in rows} == seen["names"]
    assert [float(each["wrong_probability"]) for each in marked + rows] == pytest.approx([0.75] * len(marked + rows))
    assert json.loads((run / "metrics.json").read_text())["audit"]["suspect"] == len(seen["pairs"])

    # Missing tags are listed, and nothing else: above, only the suspect ones were unknown to the detector.
    with (run / "missing_tags.csv").open(encoding="utf-8") as table:
        assert list(csv.reader(table)) == [["image", "class", "score"], *seen["missing"]]
    listed = {image["file_name"]: image["missing_tags"] for image in coco["images"] if "missing_tags" in image}
    assert listed == {name: [label] for name, label, _ in seen["missing"]}
    assert "2 tag(s) seem to be missing" in capsys.readouterr().out
