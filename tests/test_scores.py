import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lcl_torch.evaluation.corloc import corloc
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.evaluation.scores import AP_PROTOCOLS, ap_metric, coco_metrics, misses_metric
from lcl_torch.ops.boxes import box_iou
from lcl_torch.structures.tags import UNKNOWN, Tags
from tests.outputs_support import found, true

SQUARE = (0, 0, 100, 100)


def ap(boxes, truth, protocol):
    return ap_metric(boxes, truth, ["a"], protocol)["mean"]


def scorer_of(truth, images, classes="ab", protocol="voc"):
    return Scorer(Tags.from_pairs(classes, images, truth.image.numpy(), truth.label.numpy()), truth, protocol)


def detection(scorer, boxes):
    return scorer.detection(boxes, boxes[boxes.score >= 0.5], [0.5, 0.5])


def test_corloc_judges_the_top_box_of_each_image_that_holds_the_class():
    truth = true((0, 0, *SQUARE), (0, 0, 200, 0, 300, 100), (1, 0, *SQUARE), (2, 0, *SQUARE), (3, 0, *SQUARE, 1))
    boxes = found(
        (0, 0, 200, 0, 300, 100, 0.9),  # right, on the second object
        *((1, 0, *SQUARE, 0.2), (1, 0, 500, 0, 600, 100, 0.3)),  # the right box is not the top one
        (2, 1, *SQUARE, 0.9),  # of another class, so this image has no box
        (3, 0, *SQUARE, 0.1),  # right: difficult objects count
        (4, 0, *SQUARE, 0.9),  # in an image without the class, which does not count
    )
    assert corloc(boxes, truth, 2).tolist() == pytest.approx([2 / 4, np.nan], nan_ok=True)


def test_an_iou_of_exactly_a_half_is_a_hit_for_ap_and_a_miss_for_corloc():
    boxes, truth = found((0, 0, 0, 0, 100, 50, 0.9)), true((0, 0, *SQUARE))
    assert (ap(boxes, truth, "voc"), corloc(boxes, truth, 1).item()) == (100, 0)


def test_voc_ap_ignores_difficult_objects_and_counts_a_second_hit_as_false():
    truth = true((0, 0, *SQUARE), (1, 0, *SQUARE, 1), (2, 0, *SQUARE))
    boxes = found((0, 0, *SQUARE, 0.9), (0, 0, *SQUARE, 0.8), (1, 0, *SQUARE, 0.7), (2, 0, *SQUARE, 0.6))
    assert ap(boxes, truth, "voc") == pytest.approx(100 * (1 + 2 / 3) / 2, abs=1e-3)
    assert ap(boxes, truth, "voc07") == pytest.approx(100 * (6 + 5 * 2 / 3) / 11, abs=1e-3)


def test_ilsvrc_asks_less_of_a_small_object():
    truth = true((0, 0, 10, 10, 20, 20))  # its threshold is 100 / 400
    assert [ap(found((0, 0, 5, 5, 25, 25, 1)), truth, protocol) for protocol in ("ilsvrc", "voc")] == [100, 0]
    assert ap(found((0, 0, 5, 5, 26, 25, 1)), truth, "ilsvrc") == 0


def test_ilsvrc_lets_a_box_take_the_next_best_object():
    truth, boxes = true((0, 0, *SQUARE), (0, 0, 10, 0, 110, 100)), found((0, 0, *SQUARE, 0.9), (0, 0, *SQUARE, 0.8))
    assert [ap(boxes, truth, protocol) for protocol in ("ilsvrc", "voc")] == [100, 50]


def one_by_one(boxes, truth, protocol):
    """All-points AP of one class, as the devkits describe it."""
    taken, hits = set(), []
    for row in np.argsort(-boxes.score.numpy(), kind="stable"):
        candidates = []
        for other in (truth.image == boxes.image[row]).nonzero().flatten().tolist():
            width, height = (truth.xyxy[other, 2:] - truth.xyxy[other, :2]).tolist()
            least = min(0.5, width * height / ((width + 10) * (height + 10))) if protocol == "ilsvrc" else 0.5
            iou = box_iou(boxes.xyxy[row].double(), truth.xyxy[other].double()).item()
            if iou >= least and not (protocol == "ilsvrc" and other in taken):
                candidates.append((-iou, other))
        hits.append(bool(candidates) and min(candidates)[1] not in taken)
        taken |= {min(candidates)[1]} if candidates else set()
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return 100 * sum(precision[rank:].max() for rank in np.flatnonzero(hits)) / len(truth)


@given(seed=st.integers(0, 10**6), protocol=st.sampled_from(["voc", "ilsvrc"]))
def test_batched_ap_equals_matching_one_by_one(seed, protocol):
    rng = np.random.default_rng(seed)

    def rows(count):
        corner, sides = rng.integers(0, 10, (count, 2)), rng.integers(8, 30, (count, 2))
        return np.c_[rng.integers(0, 3, count), np.zeros(count), corner, corner + sides]

    truth, boxes = true(*rows(6).tolist()), found(*np.c_[rows(15), rng.integers(0, 8, 15) / 8].tolist())
    assert ap(boxes, truth, protocol) == pytest.approx(one_by_one(boxes, truth, protocol), abs=1e-3)


def test_coco_ap_averages_over_overlaps_and_ignores_boxes_in_a_crowd():
    truth = true((0, 0, *SQUARE), (0, 0, 200, 0, 600, 400, 1))
    scores = coco_metrics(found((0, 0, 210, 10, 250, 50, 0.9), (0, 0, 0, 0, 100, 72, 0.5)), truth, ["a", "b"])
    assert {key: own["per_class"] for key, own in scores.items()} == {
        "ap": {"a": 50},
        "ap50": {"a": 100},
        "ap75": {"a": 0},
    }


@pytest.mark.parametrize("protocol", AP_PROTOCOLS)
def test_no_detections_score_zero(protocol):
    scores = detection(scorer_of(true((0, 0, *SQUARE)), 2, protocol=protocol), found())
    assert [scores[key]["mean"] for key in ("ap", "corloc", "recall", "f1")] == [0, 0, 0, 0]


@pytest.mark.parametrize("protocol", AP_PROTOCOLS)
def test_data_with_no_ground_truth_box_has_no_mean(protocol):
    assert detection(scorer_of(true(), 1, protocol=protocol), found((0, 0, *SQUARE, 1)))["ap"]["mean"] is None


@given(seed=st.integers(0, 10**6))
def test_coco_ap_equals_pycocotools(seed):
    """With crowds, tied scores, tied overlaps, and sometimes over 100 boxes of a class in an image."""
    rng = np.random.default_rng(seed)

    def rows(count):
        corner, sides = 2 * rng.integers(0, 3, (count, 2)), 2 * rng.integers(6, 11, (count, 2))
        return np.c_[rng.integers(0, 2, (count, 2)), corner, corner + sides]

    def coco(table, key):
        made = COCO()
        made.dataset = {"images": [{"id": 0}, {"id": 1}], "categories": [{"id": 0}, {"id": 1}], "annotations": []}
        for number, (image, label, x, y, right, bottom, value) in enumerate(table, 1):
            box = {"bbox": [x, y, right - x, bottom - y], "area": 1, key: value}
            made.dataset["annotations"].append({"id": number, "image_id": int(image), "category_id": int(label), **box})
        made.createIndex()
        return made

    count = 450 if seed % 5 == 0 else 25
    truth = np.c_[rows(12), (rng.random(12) < 0.2) & (np.arange(12) > 0)].tolist()
    boxes = np.c_[rows(count), rng.integers(0, 8, count) / 8].tolist()
    peer = COCOeval(coco(truth, "iscrowd"), coco(boxes, "score"), "bbox")
    peer.params.areaRng, peer.params.maxDets = [[0, np.inf]], [100]
    peer.evaluate()
    peer.accumulate()
    theirs = {
        name: 100 * ap for name, ap in zip("ab", peer.eval["precision"].mean(axis=(0, 1, 3, 4)), strict=True) if ap >= 0
    }
    assert coco_metrics(found(*boxes), true(*truth), "ab")["ap"]["per_class"] == pytest.approx(theirs, abs=1e-3)


def test_a_class_with_no_drawn_box_counts_in_the_mean_precision():
    truth, boxes = true((0, 0, *SQUARE), (1, 1, *SQUARE)), found((0, 0, *SQUARE, 0.9), (1, 1, *SQUARE, 0.1))
    scores = detection(scorer_of(truth, 2), boxes)
    assert scores["precision"]["per_class"] == scores["recognition"]["precision"]["per_class"] == {"a": 100, "b": 0}
    assert scores["precision"]["mean"] == 50


def test_a_blacklisted_pair_counts_for_nothing():
    truth, boxes = true((0, 0, *SQUARE), (1, 0, *SQUARE)), found((1, 0, 300, 0, 400, 50, 0.9), (0, 0, *SQUARE, 0.5))
    plain = scorer_of(truth, 2, protocol="ilsvrc")
    blacklisted = Scorer(plain.tags.with_state(np.array([[1, 0]]), UNKNOWN), truth, "ilsvrc")
    assert [detection(scorer, boxes)["ap"]["mean"] for scorer in (plain, blacklisted)] == [25, 100]


def test_precision_and_recall_are_of_the_drawn_boxes():
    truth = true(*((image, 0, *SQUARE) for image in range(4)))
    boxes = found((0, 0, *SQUARE, 0.9), (1, 0, 300, 0, 400, 50, 0.8), (2, 0, *SQUARE, 0.1))
    scores = detection(scorer_of(truth, 4), boxes)
    assert [scores[key]["mean"] for key in ("precision", "recall", "f1")] == pytest.approx([50, 25, 100 / 3], abs=1e-3)


@pytest.mark.parametrize(
    ("box", "kind"),
    [
        ((5, 5, 100, 100), "right"),
        ((10, 10, 50, 50), "part_only"),
        ((0, 0, 250, 100), "several_merged"),
        ((0, 0, 140, 300), "too_loose"),
        ((80, 80, 140, 200), "elsewhere"),
        (None, "no_box"),
    ],
)
def test_kinds_of_miss(box, kind):
    truth = true((0, 0, *SQUARE), (0, 0, 150, 0, 250, 100))
    counts = misses_metric(found(*([(0, 0, *box, 0.9)] if box else [])), truth, ["a", "b"])
    assert {name: count for name, count in counts["total"].items() if count} == {kind: 1}
    assert counts["per_class"] == {"a": counts["total"]}


def test_scores_do_not_depend_on_the_order_of_the_ground_truth_boxes():
    truth = true((1, 1, *SQUARE), (0, 0, *SQUARE), (1, 0, 50, 50, 90, 90))
    boxes = found((1, 0, 50, 50, 90, 90, 0.4), (1, 1, *SQUARE, 0.7), (0, 0, 0, 0, 9, 9, 0.8))
    scores = [detection(scorer_of(own, 2), boxes) for own in (truth, truth[torch.tensor([2, 0, 1])])]
    assert scores[0] == scores[1]
    assert scores[0]["ap"]["per_class"] == {"a": 25, "b": 100}
