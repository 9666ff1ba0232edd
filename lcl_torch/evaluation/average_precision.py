"""Average precision as PASCAL VOC and ILSVRC compute it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.evaluation.matching import match_voc
from lcl_torch.structures.boxes import Boxes, GroundTruth

Match = Callable[[Boxes, GroundTruth, float], Tensor]


class Curve(NamedTuple):
    """One class's detections, from the highest score down."""

    score: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


def precision_recall(
    boxes: Boxes, truth: GroundTruth, classes: int, min_iou: float = 0.5, matcher: Match = match_voc
) -> list[Curve | None]:
    """Each class's curve; None where it has nothing to find. Tied scores keep their order."""
    order = np.lexsort((-boxes.score.numpy(), boxes.label.numpy()))
    match = matcher(boxes, truth, min_iou).numpy()[order]
    counted = ~np.append(truth.difficult.numpy(), False)[match]
    hit = np.zeros(len(match), bool)
    hit[np.unique(match, return_index=True)[1]] = True  # a second hit on an object is false
    hit, label, score = (
        (hit & (match >= 0))[counted],
        boxes.label.numpy()[order][counted],
        boxes.score.numpy()[order][counted],
    )
    objects = np.bincount(truth.label[~truth.difficult].numpy(), minlength=classes)
    ends = np.searchsorted(label, np.arange(1, classes))
    return [
        Curve(scores, hits.cumsum() / np.arange(1, len(hits) + 1), hits.cumsum() / count) if count else None
        for scores, hits, count in zip(np.split(score, ends), np.split(hit, ends), objects, strict=True)
    ]


def area_under(curve: Curve, eleven_points: bool) -> float:
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    if eleven_points:
        return float(np.append(envelope, 0)[np.searchsorted(curve.recall, np.arange(11) / 10)].mean())
    return float((envelope * np.diff(curve.recall, prepend=0)).sum())


def average_precision(curves: list[Curve | None], eleven_points: bool) -> Tensor:
    """[classes] in 0..1; NaN for a class with nothing to find."""
    return torch.tensor([torch.nan if c is None else area_under(c, eleven_points) for c in curves], dtype=torch.float64)
