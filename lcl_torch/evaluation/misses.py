"""What went wrong where CorLoc counts a miss."""

import torch
from torch import Tensor

from lcl_torch.evaluation.matching import best_overlaps, rivals
from lcl_torch.ops.boxes import box_area, box_intersection
from lcl_torch.structures.boxes import Boxes, GroundTruth

KINDS = ("right", "part_only", "several_merged", "too_loose", "elsewhere", "no_box")
PROTOCOL = (
    "the top box in each image that holds the class: right at IoU > 0.5; else several_merged if it covers over half "
    "of two objects; part_only if over half of it lies in a larger object; too_loose if it covers over half of one"
)


def count_misses(boxes: Boxes, truth: GroundTruth, classes: int) -> Tensor:
    """[classes, KINDS]: how many of the images that hold a class have a top box of each kind."""
    top = boxes[boxes.is_best()]
    iou, nearest = best_overlaps(top, truth)
    box, other = rivals(top, truth)
    own, true = box_area(top.xyxy[box]), box_area(truth.xyxy[other])
    shared = box_intersection(top.xyxy[box], truth.xyxy[other])
    covered = torch.bincount(box[2 * shared > true], minlength=len(top))
    within = torch.bincount(box[(2 * shared > own) & (true > own)], minlength=len(top))
    kind = torch.full((len(top),), KINDS.index("elsewhere"))
    # A later rule overrides an earlier one.
    rules = {"too_loose": covered == 1, "part_only": within > 0, "several_merged": covered > 1, "right": iou > 0.5}
    for name, holds in rules.items():
        kind[holds] = KINDS.index(name)
    cells = (top.label * len(KINDS) + kind)[nearest >= 0]
    counts = torch.bincount(cells, minlength=classes * len(KINDS)).view(classes, len(KINDS))
    holding = torch.bincount((truth.image * classes + truth.label).unique() % classes, minlength=classes)
    counts[:, KINDS.index("no_box")] = holding - counts.sum(dim=1)
    return counts
