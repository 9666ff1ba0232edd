"""The detector's false alarms and misses, in images that it did not learn from."""

from typing import NamedTuple

import numpy as np
import torch

from lcl_torch.evaluation.matching import best_overlaps
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.evaluation.scores import MATCHERS
from lcl_torch.outputs.results import Results
from lcl_torch.structures.boxes import Boxes, GroundTruth
from lcl_torch.structures.tags import ABSENT, UNKNOWN


class Mistakes(NamedTuple):
    """Those that the tags show come one to an image and class, and those that ground truth shows one to a box."""

    untagged: Boxes  # the top drawn box of a class that the image lacks
    unfound: Boxes  # for a tag with no drawn box, its top box, or an empty one with the score 0
    false_boxes: Boxes  # drawn, but on no object, or on one that a surer box has found
    missed_objects: Boxes  # scored by 1 less their best IoU with a drawn box


def find_mistakes(results: Results) -> Mistakes | None:
    """Training is judged by the tags of the held-out images, and evaluation by ground truth where it has some."""
    tags, none = results.data.tags, Boxes.joined([])
    if held := results.held_out:
        boxes, images, scorer = held.boxes, held.images, None
        drawn = boxes[boxes.score >= torch.tensor(results.thresholds)[boxes.label]]
    elif results.command == "evaluate":
        boxes, drawn, images, scorer = results.all_boxes, results.boxes, np.arange(len(tags)), results.scorer
    else:
        return None

    def numbers(table: Boxes | GroundTruth) -> np.ndarray:
        return results.pair_numbers(table.image.numpy(), table.label.numpy())

    annotated, by_truth = np.empty(0, np.int64), (none, none)
    if scorer and scorer.truth is not None:
        known = scorer.truth[torch.from_numpy(_states(results, scorer.truth) != UNKNOWN)]
        annotated = numbers(known)
        by_truth = _against(drawn[torch.from_numpy(np.isin(numbers(drawn), annotated))], known, scorer)

    absent = (_states(results, drawn) == ABSENT) & ~np.isin(numbers(drawn), annotated)
    wanted = np.isin(tags.pairs[:, 0], images) & ~np.isin(results.tagged, np.concatenate([numbers(drawn), annotated]))
    image, label = torch.from_numpy(tags.pairs[wanted]).T
    nothing = Boxes(image, label, torch.zeros(len(image), 4), torch.zeros(len(image)))
    faint = Boxes.joined([boxes[torch.from_numpy(np.isin(numbers(boxes), results.tagged[wanted]))], nothing])
    return Mistakes(drawn[drawn.is_best() & torch.from_numpy(absent)], faint[faint.is_best()], *by_truth)


def _states(results: Results, table: Boxes | GroundTruth) -> np.ndarray:
    return results.data.tags.state_of(table.image.numpy(), table.label.numpy())


def _against(drawn: Boxes, truth: GroundTruth, scorer: Scorer) -> tuple[Boxes, Boxes]:
    """As for AP, a difficult object is never missed, and no box on it is false."""
    drawn = drawn[drawn.score.argsort(descending=True, stable=True)]
    match = MATCHERS[scorer.protocol](drawn, truth, scorer.iou).numpy()
    first = np.isin(np.arange(len(match)), np.unique(match, return_index=True)[1]) & (match >= 0)
    false = ~first & ~np.append(truth.difficult.numpy(), False)[match]
    missed = truth[~truth.difficult & torch.from_numpy(~np.isin(np.arange(len(truth)), match))]
    distance = 1 - best_overlaps(missed, drawn)[0].float()
    return drawn[torch.from_numpy(false)], Boxes(missed.image, missed.label, missed.xyxy, distance)
