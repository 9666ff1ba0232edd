"""Metrics in the form that `metrics.json` holds them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lcl_torch.evaluation import misses
from lcl_torch.evaluation.average_precision import RECALLS, Curve, average_precision, precision_recall
from lcl_torch.evaluation.corloc import PROTOCOL, corloc
from lcl_torch.evaluation.matching import match_coco, match_ilsvrc, match_voc
from lcl_torch.structures.boxes import Boxes, GroundTruth

AP_PROTOCOLS = {
    "voc07": "VOC AP, IoU >= {iou}, 11 points, difficult objects ignored",
    "voc": "VOC AP, IoU >= {iou}, all points, difficult objects ignored",
    "ilsvrc": "ILSVRC AP, IoU >= min({iou}, wh / ((w + 10)(h + 10))), all points, blacklisted pairs left out",
    "coco": "COCO AP, IoU {iou}, 101 points, up to 100 boxes of a class in an image",
}
MATCHERS = {"voc07": match_voc, "voc": match_voc, "ilsvrc": match_ilsvrc, "coco": match_coco}
COCO_IOUS, COCO_MOST_BOXES = np.linspace(0.5, 0.95, 10), 100


def metric(per_class: Tensor, classes: Sequence[str], protocol: str) -> dict[str, Any]:
    """Percentages. Classes whose value is NaN are left out, of the mean too."""
    values = {
        name: 100 * value for name, value in zip(classes, per_class.tolist(), strict=True) if not math.isnan(value)
    }
    mean = round(sum(values.values()) / len(values), 4) if values else None
    return {"mean": mean, "protocol": protocol, "per_class": {name: round(value, 4) for name, value in values.items()}}


def corloc_metric(boxes: Boxes, truth: GroundTruth, classes: Sequence[str]) -> dict[str, Any]:
    return metric(corloc(boxes, truth, len(classes)), classes, PROTOCOL)


def misses_metric(boxes: Boxes, truth: GroundTruth, classes: Sequence[str]) -> dict[str, Any]:
    """Counts of images, not percentages."""
    counts = misses.count_misses(boxes, truth, len(classes))
    rows = [dict(zip(misses.KINDS, row, strict=True)) for row in (*counts.tolist(), counts.sum(dim=0).tolist())]
    per_class = {name: row for name, row in zip(classes, rows, strict=False) if any(row.values())}
    return {"total": rows[-1], "protocol": misses.PROTOCOL, "per_class": per_class}


def ap_curves(boxes: Boxes, truth: GroundTruth, classes: int, protocol: str, iou: float = 0.5) -> list[Curve | None]:
    return precision_recall(boxes, truth, classes, MATCHERS[protocol](boxes, truth, iou))


def ap_metric(
    boxes: Boxes, truth: GroundTruth, classes: Sequence[str], protocol: str, iou: float = 0.5
) -> dict[str, Any]:
    """By one of the protocols that have a single threshold of overlap: all but COCO's."""
    per_class = average_precision(ap_curves(boxes, truth, len(classes), protocol, iou), RECALLS.get(protocol))
    return metric(per_class, classes, AP_PROTOCOLS[protocol].format(iou=iou))


def coco_metrics(boxes: Boxes, truth: GroundTruth, classes: Sequence[str]) -> dict[str, dict[str, Any]]:
    # By image, which is how COCO settles tied scores; then each box's rank in its image and class.
    boxes = boxes[torch.from_numpy(np.lexsort((-boxes.score.numpy(), boxes.label.numpy(), boxes.image.numpy())))]
    pair = boxes.image * len(classes) + boxes.label
    boxes = boxes[torch.arange(len(pair)) - torch.searchsorted(pair, pair) < COCO_MOST_BOXES]
    curves = (ap_curves(boxes, truth, len(classes), "coco", iou) for iou in COCO_IOUS.tolist())
    ap = torch.stack([average_precision(own, RECALLS["coco"]) for own in curves])
    kinds = {"ap": (ap.mean(dim=0), "0.5 to 0.95"), "ap50": (ap[0], ">= 0.5"), "ap75": (ap[5], ">= 0.75")}
    return {key: metric(own, classes, AP_PROTOCOLS["coco"].format(iou=iou)) for key, (own, iou) in kinds.items()}
