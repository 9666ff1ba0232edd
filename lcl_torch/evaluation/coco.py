"""COCO's average precision, by pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

from lcl_torch.structures.boxes import Boxes, GroundTruth

MOST_BOXES = 100  # of a class in an image


def coco_average_precision(boxes: Boxes, truth: GroundTruth, classes: int) -> Tensor:
    """[10, classes] in 0..1, at IoU 0.5, 0.55 … 0.95; NaN for a class with nothing to find."""
    images = torch.cat([boxes.image, truth.image]).unique().tolist()
    with redirect_stdout(io.StringIO()):  # it reports its every step
        true = _as_coco(truth, "iscrowd", truth.difficult, images, classes)
        scoring = COCOeval(true, _as_coco(boxes, "score", boxes.score, images, classes), "bbox")
        scoring.params.areaRng, scoring.params.maxDets = [[0, float("inf")]], [MOST_BOXES]
        scoring.evaluate()
        scoring.accumulate()
    ap = torch.from_numpy(scoring.eval["precision"])[..., 0, 0].mean(dim=1)
    return ap.masked_fill(ap < 0, torch.nan)


def _as_coco(boxes: Boxes | GroundTruth, key: str, values: Tensor, images: list[int], classes: int) -> Any:
    corners = boxes.xyxy.double()
    xywh = torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], dim=1)
    rows = zip(*(column.tolist() for column in (boxes.image, boxes.label, xywh, values)), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": [  # an id of 0 would mean "no match"
            {"id": number, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], key: value}
            for number, (image, label, box, value) in enumerate(rows, 1)
        ],
    }
    coco.createIndex()
    return coco
