import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve, precision_score, recall_score

from lcl_torch.evaluation.recognition import recognition_metric
from lcl_torch.structures.tags import UNKNOWN, Tags


def recognise(rows, tags, thresholds=0.5):
    image, label, score = np.array(rows, float).reshape(-1, 3).T
    return recognition_metric(image.astype(int), label.astype(int), score, tags, thresholds, "by hand")


@given(st.integers(0, 10**6))
def test_agrees_with_scikit_learn_on_tied_scores_in_any_order(seed):
    rng = np.random.default_rng(seed)
    present = rng.random((30, 3)) < 0.3
    present[0], present[1] = True, False
    scores, thresholds = (rng.integers(0, 5, (30, 3)) + 2 * present) / 6, [0.2, 0.4, 0.3]
    rows = [(image, label, score) for (image, label), score in np.ndenumerate(scores)]
    found = recognise(rng.permutation(rows), Tags.from_pairs("abc", 30, *present.nonzero()), thresholds)
    for name, truth, score, cut in zip("abc", present.T, scores.T, thresholds, strict=True):
        precision, recall, _ = precision_recall_curve(truth, score)
        area = -(np.diff(recall) * np.maximum.accumulate(precision)[:-1]).sum()
        expected = [area, precision_score(truth, score >= cut), recall_score(truth, score >= cut)]
        assert [found[key]["per_class"][name] / 100 for key in ("ap", "precision", "recall")] == pytest.approx(
            expected, abs=1e-5
        )


def test_an_image_has_its_best_score_and_an_unlisted_one_is_missed():
    found = recognise([(0, 0, 0.1), (0, 0, 0.9), (0, 0, 0.8), (2, 0, 0.3)], Tags.from_names([["a"], ["a"], []]))
    assert [found[key]["mean"] for key in ("ap", "precision", "recall")] == [50, 100, 50]


def test_unknown_tags_are_neither_false_finds_nor_empty_images():
    tags = Tags.from_names([["a"], [], [], []]).with_state(np.array([[1, 0]]), UNKNOWN)
    found = recognise([(0, 0, 0.7), (1, 0, 0.9), (2, 0, 0.6), (3, 0, 0.4)], tags)
    assert (found["ap"]["mean"], found["precision"]["mean"]) == (100, 50)
    assert [found["false_alarms"][key] for key in ("share", "images", "empty_images")] == [50, 1, 2]


@pytest.mark.parametrize(("rows", "recall"), [([], 0), ([(0, 0, 0.9)], 50)])
def test_a_class_in_every_image_has_only_recall(rows, recall):
    found = json.loads(json.dumps(recognise(rows, Tags.from_names([["a"], ["a"]])), allow_nan=False))
    assert [found[key]["mean"] for key in ("ap", "precision", "recall")] == [None, None, recall]
    assert found["false_alarms"]["share"] is None
