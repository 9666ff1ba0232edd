"""Pair each box with the ground-truth boxes of its image and class, without a loop over either."""

import numpy as np
import torch
from torch import Tensor

from lcl_torch.ops.boxes import box_area, box_intersection, box_iou
from lcl_torch.structures.boxes import Boxes, GroundTruth


def rivals(boxes: Boxes | GroundTruth, others: Boxes | GroundTruth) -> tuple[Tensor, Tensor]:
    """The rows of every pair of a box and one of `others` that share their image and class."""
    classes = int(torch.cat([boxes.label, others.label, torch.zeros(1, dtype=torch.int64)]).max()) + 1
    keys, order = (others.image * classes + others.label).sort(stable=True)
    wanted = boxes.image * classes + boxes.label
    first = torch.searchsorted(keys, wanted)
    counts = torch.searchsorted(keys, wanted, right=True) - first
    box = torch.repeat_interleave(counts)
    return box, order[torch.arange(len(box)) + (first - counts.cumsum(0) + counts)[box]]


def best_overlaps(boxes: Boxes | GroundTruth, others: Boxes | GroundTruth) -> tuple[Tensor, Tensor]:
    """For each box, its highest IoU with one of `others` in its image and class, and that one's row or -1."""
    box, other = rivals(boxes, others)
    iou = box_iou(boxes.xyxy[box].double(), others.xyxy[other].double())
    best = torch.zeros(len(boxes), dtype=torch.float64).scatter_reduce_(0, box, iou, "amax")
    winners = iou == best[box]
    row = torch.full((len(boxes),), -1).scatter_reduce_(0, box[winners], other[winners], "amin", include_self=False)
    return best, row


def match_voc(boxes: Boxes, truth: GroundTruth, min_iou: float) -> Tensor:
    """[boxes]: the ground-truth box that each overlaps most, taken or not, or -1 if that is too little."""
    iou, row = best_overlaps(boxes, truth)
    return torch.where(iou >= min_iou, row, -1)


def match_ilsvrc(boxes: Boxes, truth: GroundTruth, min_iou: float) -> Tensor:
    """[boxes]: from the highest score down, each takes the best ground-truth box that is still free, or -1.

    A small object asks for less: the IoU of a box that is five pixels too wide on every side.
    """
    box, other = rivals(boxes, truth)
    true = truth.xyxy[other].double()
    iou, sides = box_iou(boxes.xyxy[box].double(), true), true[:, 2:] - true[:, :2]
    close = iou >= (sides.prod(dim=1) / (sides + 10).prod(dim=1)).clamp_max(min_iou)
    return _take_in_turn(boxes, box[close], other[close], -iou[close], torch.zeros_like(truth.difficult))


def match_coco(boxes: Boxes, truth: GroundTruth, min_iou: float) -> Tensor:
    """[boxes]: as `match_ilsvrc`, but any number of boxes that find no object may match a crowd that they lie in."""
    box, other = (rows.flip(0) for rows in rivals(boxes, truth))  # of two equally good objects COCO takes the last
    own, true, crowd = boxes.xyxy[box].double(), truth.xyxy[other].double(), truth.difficult[other]
    iou = torch.where(crowd, box_intersection(own, true) / box_area(own).clamp_min(1e-9), box_iou(own, true))
    close = iou >= min_iou
    return _take_in_turn(boxes, box[close], other[close], (crowd.double() - iou)[close], truth.difficult)


def _take_in_turn(boxes: Boxes, box: Tensor, other: Tensor, cost: Tensor, shared: Tensor) -> Tensor:
    """Greedy matching of the pairs of rows `box` and `other`. Ground truth that is `shared` stays free."""
    order = torch.from_numpy(np.lexsort((cost.numpy(), box.numpy(), -boxes.score[box].numpy())))
    matches, taken, stays_free = [-1] * len(boxes), set[int](), shared.tolist()
    for row, true_row in zip(box[order].tolist(), other[order].tolist(), strict=True):  # each depends on those before
        if matches[row] < 0 and (true_row not in taken or stays_free[true_row]):
            matches[row] = true_row
            taken.add(true_row)
    return torch.tensor(matches, dtype=torch.int64)
