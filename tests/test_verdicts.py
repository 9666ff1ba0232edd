"""A row for every image, and the scores of counts."""

import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lcl_torch
from lcl_torch.evaluation.counts import count_metrics
from lcl_torch.structures.tags import Tags
from tests.outputs_support import found, read_json, rows_of, run_command, true

BOX, OTHER = (0, 0, 10, 10), (50, 50, 60, 60)


def verdicts(folder):
    with (folder / "verdicts.csv").open(encoding="utf-8") as table:
        return list(csv.DictReader(table))


def assert_tells_the_boxes(folder):
    rows, boxes = verdicts(folder), rows_of(folder / "boxes.json")
    assert list(rows[0]) == ["image", "found", "score", "classes", "count"]
    assert [row["image"] for row in rows] == [im["file_name"] for im in read_json(folder / "boxes.json")["images"]]
    for row in rows:
        own = [box[1] for box in boxes if box[0] == row["image"]]
        assert (row["found"], row["count"]) == (str(int(bool(own))), str(len(own)))
        assert row["classes"] == ";".join(dict.fromkeys(own))
    return rows


def test_training_scores_the_images_without_a_tag_too(tiny_run):
    empty = [row for row in assert_tells_the_boxes(tiny_run) if row["found"] == "0"]
    assert empty and all(float(row["score"]) > 0 for row in empty)


def test_an_image_without_a_find_has_the_score_of_its_top_box(tiny_run, demo, tmp_path):
    images = demo / "JPEGImages/val_000[0-5].jpg"
    tops = [float(own.scores[0]) for own in lcl_torch.load(tiny_run).predict(images, min_score=0)]
    least = np.median(tops)
    assert run_command("predict", f"run={tiny_run}", f"images={images}", f"out={tmp_path}", f"min_score={least}") == 0
    rows = assert_tells_the_boxes(tmp_path)
    assert [float(row["score"]) for row in rows] == pytest.approx(tops, abs=1e-4)
    assert Counter(row["found"] for row in rows) == {"0": 3, "1": 3}
    assert "<b>3</b>no box" in (tmp_path / "report.html").read_text()


def test_evaluation_scores_the_counts(tiny_run, demo, tmp_path):
    """With nothing drawn, every count is short by all its objects."""
    scores = read_json(lcl_torch.evaluate(tiny_run, demo, out=tmp_path, min_score=1) / "metrics.json")["detector"]
    assert scores["exact_count"]["mean"] == 0
    assert scores["count_error"]["mae"] == -scores["count_error"]["bias"] >= 1
    assert f"<b>{scores['count_error']['mae']:.2f}</b>mean absolute" in (tmp_path / "report.html").read_text()
    assert len(assert_tells_the_boxes(tmp_path)) == 12


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=6))
def test_count_errors_are_those_of_a_plain_loop(counts):
    boxes = found(*[(image, 0, *BOX, 0.5) for image, (drawn, _) in enumerate(counts) for _ in range(drawn)])
    truth = true(*[(image, 0, *OTHER) for image, (_, objects) in enumerate(counts) for _ in range(objects)])
    tags = Tags.from_names([["a"] * bool(objects) for _, objects in counts] + [["b"]]).with_classes(["a", "b"])[0]
    scores = count_metrics(boxes, truth, tags, "voc", 0.5)
    if errors := [drawn - objects for drawn, objects in counts if drawn or objects]:
        expected = {"mae": np.abs(errors).mean(), "bias": np.mean(errors)}
        assert scores["count_error"]["per_class"] == {"a": pytest.approx(expected, abs=1e-4)}
        assert scores["exact_count"]["mean"] == pytest.approx(100 * errors.count(0) / len(errors), abs=1e-3)
    else:
        assert scores["count_error"]["mae"] is scores["exact_count"]["mean"] is None


@pytest.mark.parametrize("protocol", ["voc", "coco"])
def test_difficult_objects_and_tags_without_a_box_are_not_counted(protocol):
    truth = true((0, 0, *BOX), (0, 0, *OTHER, 1), (1, 0, *BOX), (1, 0, *OTHER, 1))
    boxes = found((0, 0, *BOX, 0.9), (0, 0, *OTHER, 0.8), (1, 0, *BOX, 0.9), (2, 0, *BOX, 0.9))
    scores = count_metrics(boxes, truth, Tags.from_names([["a"]] * 3), protocol, 0.5)
    assert (scores["exact_count"]["mean"], scores["count_error"]["mae"]) == (100, 0)
