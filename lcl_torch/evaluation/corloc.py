"""CorLoc: in how many of a class's images is the top box right?"""

from torch import Tensor

from lcl_torch.evaluation.misses import KINDS, count_misses
from lcl_torch.structures.boxes import Boxes, GroundTruth

PROTOCOL = "top box has IoU > 0.5 with a ground-truth box of the class; difficult objects count; mean over classes"


def corloc(boxes: Boxes, truth: GroundTruth, classes: int) -> Tensor:
    """[classes] in 0..1; NaN for a class that no image holds. An image with no box is a miss."""
    counts = count_misses(boxes, truth, classes)
    return counts[:, KINDS.index("right")].double() / counts.sum(dim=1)
