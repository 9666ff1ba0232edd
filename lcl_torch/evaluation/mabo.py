"""MABO: how closely does the best of many boxes fit each object?"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lcl_torch.evaluation.matching import best_overlaps
from lcl_torch.evaluation.scores import metric
from lcl_torch.ops.boxes import box_iou
from lcl_torch.structures.boxes import Boxes, GroundTruth

PROTOCOL = (
    "each ground-truth box's best IoU with {}; difficult objects count; mean over a class's boxes, then over classes"
)


def _by_class(best: Tensor, truth: GroundTruth, classes: int) -> Tensor:
    return torch.bincount(truth.label, best.double(), classes) / torch.bincount(truth.label, minlength=classes)


def mabo(boxes: Boxes, truth: GroundTruth, classes: int) -> Tensor:
    """[classes] in 0..1, of boxes that have a class; NaN for a class with no ground-truth box."""
    return _by_class(best_overlaps(truth, boxes)[0], truth, classes)


def proposal_mabo(proposals: Iterable[np.ndarray], truth: GroundTruth, classes: int) -> Tensor:
    """As `mabo`, of each image's boxes [R, 4] in turn, which have no class."""
    best = torch.zeros(len(truth))
    images, order = truth.image.sort()
    for image, boxes in enumerate(proposals):
        rows = order[slice(*torch.searchsorted(images, torch.tensor([image, image + 1])).tolist())]
        best[rows] = box_iou(truth.xyxy[rows, None], torch.tensor(boxes)).amax(dim=1)
    return _by_class(best, truth, classes)


def mabo_metrics(
    boxes: Boxes, records: Iterable[Mapping[str, np.ndarray]], truth: GroundTruth, classes: Sequence[str]
) -> dict[str, Any]:
    """Of a localizer's boxes, and of the `proposals` in its records, one for each image, if it keeps them."""
    metrics = {"mabo": metric(mabo(boxes, truth, len(classes)), classes, PROTOCOL.format("a box of its class"))}
    if proposals := [record["proposals"] for record in records if "proposals" in record]:
        values = proposal_mabo(proposals, truth, len(classes))
        metrics["proposal_mabo"] = metric(values, classes, PROTOCOL.format("any proposal"))
    return metrics
