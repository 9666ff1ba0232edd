"""CorLoc: in how many of a class's images is the top box right?"""

import torch
from torch import Tensor

from lcl_torch.data.boxes import Boxes, TrueBoxes
from lcl_torch.evaluation.matching import best_overlaps

PROTOCOL = "top box has IoU > 0.5 with a true box of the class; difficult objects count; mean over classes"


def corloc(boxes: Boxes, truth: TrueBoxes, classes: int) -> Tensor:
    """[classes] in 0..1; NaN for a class that no image holds. An image with no box is a miss."""
    top = boxes[boxes.is_best()]
    hits = torch.bincount(top.label[best_overlaps(top, truth)[0] > 0.5], minlength=classes)
    holding = torch.bincount((truth.image * classes + truth.label).unique() % classes, minlength=classes)
    return hits.double() / holding
