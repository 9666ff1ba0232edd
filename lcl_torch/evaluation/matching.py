"""Pair each box with the true boxes of its image and class, without a loop over either."""

import torch
from torch import Tensor

from lcl_torch.data.boxes import Boxes, TrueBoxes
from lcl_torch.ops.boxes import box_iou


def best_overlaps(boxes: Boxes | TrueBoxes, others: Boxes | TrueBoxes) -> tuple[Tensor, Tensor]:
    """For each box, its highest IoU with one of `others` in its image and class, and that one's row or -1."""
    classes = int(torch.cat([boxes.label, others.label, torch.zeros(1, dtype=torch.int64)]).max()) + 1
    keys, order = (others.image * classes + others.label).sort(stable=True)
    wanted = boxes.image * classes + boxes.label
    first = torch.searchsorted(keys, wanted)
    counts = torch.searchsorted(keys, wanted, right=True) - first
    box = torch.repeat_interleave(counts)
    other = order[torch.arange(len(box)) + (first - counts.cumsum(0) + counts)[box]]
    iou = box_iou(boxes.xyxy[box].double(), others.xyxy[other].double())
    best = torch.zeros(len(boxes), dtype=torch.float64).scatter_reduce_(0, box, iou, "amax")
    winners = iou == best[box]
    row = torch.full((len(boxes),), -1).scatter_reduce_(0, box[winners], other[winners], "amin", include_self=False)
    return best, row
