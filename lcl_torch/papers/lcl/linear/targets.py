"""Which regions are a class's positives and negatives, given the boxes that a localizer found."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from lcl_torch.ops.boxes import box_iou
from lcl_torch.structures.instances import Instances


def object_tables(images: Iterable[Instances], classes: np.ndarray, min_score: float) -> list[np.ndarray]:
    """For each image, [M, 4 + G]: the boxes worth learning from, and which of `classes` each is of. M is at least 1."""
    tables = []
    for found in images:
        table = np.hstack([found.boxes, found.labels[:, None] == classes])[found.confident(min_score)]
        tables.append(np.pad(table, ((0, 1), (0, 0))).astype(np.float32))
    return tables


def sides(xyxy: Tensor, objects: Tensor, positive_iou: float, negative_iou: float) -> tuple[Tensor, Tensor]:
    """[B, R, G], for regions [B, R, 4] and padded `object_tables`: weights as positives, and which are negatives.

    An object's closest region is a positive however poorly it fits. A negative shows part of an object, or much
    else besides. A region clear of every found object is neither: it may show another one.
    """
    iou, member = box_iou(xyxy[:, :, None], objects[:, None, :, :4]), objects[..., 4:]
    fit = iou * (iou >= iou.amax(dim=1, keepdim=True).clamp_max(positive_iou))
    positive, near, touches = (side.float() @ member for side in (fit, iou >= negative_iou, iou))
    return positive / positive.sum(dim=1, keepdim=True).clamp_min(1e-9), (touches > 0) & (near + positive == 0)
