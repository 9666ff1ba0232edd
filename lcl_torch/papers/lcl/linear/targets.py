"""Which regions are a class's positives and negatives, given the boxes that a localizer found."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from lcl_torch.ops.boxes import box_iou
from lcl_torch.runtime.store import Arrays


def object_tables(records: Iterable[Arrays], classes: np.ndarray, min_score: float) -> list[np.ndarray]:
    """For each image, [M, 4 + G]: the boxes worth learning from, and which of `classes` each is of. M is at least 1."""
    tables = []
    for record in records:
        label, score = record["label"], record["score"]
        best = score >= np.where(label[:, None] == label, score, 0).max(axis=1, initial=0)
        table = np.hstack([record["xyxy"], label[:, None] == classes])[best | (score >= min_score)]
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
