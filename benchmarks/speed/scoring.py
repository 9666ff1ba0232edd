"""VOC average precision beside pycocotools, held to one threshold, one range of areas and one limit."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

from benchmarks.speed.inputs import Bench
from benchmarks.speed.timing import Race, Unmatched
from lcl_torch.evaluation.scores import COCO_MOST_BOXES, ap_metric
from lcl_torch.runtime.seeds import torch_rng
from lcl_torch.structures.boxes import Boxes, GroundTruth

CLASSES, OBJECTS, DETECTIONS = 20, 3, 100  # the last two in each image
LEEWAY = 1  # point of AP: COCO samples the curve, and matches a little differently


def scenes(images: int) -> tuple[Boxes, GroundTruth]:
    """Each detection is an object's box, blurred the more the lower it scores. Most have another class."""
    rng, objects, count = torch_rng(0), images * OBJECTS, images * DETECTIONS
    corner, sides = 300 * torch.rand(objects, 2, generator=rng), 30 + 170 * torch.rand(objects, 2, generator=rng)
    label = torch.randint(CLASSES, (objects,), generator=rng)
    xyxy = torch.cat([corner, corner + sides], dim=1)
    truth = GroundTruth(torch.arange(objects) // OBJECTS, label, xyxy, torch.zeros(objects, dtype=torch.bool))
    source = truth[torch.randint(objects, (count,), generator=rng).sort().values]
    right, score = torch.rand(count, generator=rng) < 0.1, torch.rand(count, generator=rng)
    shift = 40 * (1 - score[:, None]) * torch.randn(count, 2, generator=rng)
    label = source.label.where(right, torch.randint(CLASSES, (count,), generator=rng))
    return Boxes(source.image, label, source.xyxy + shift.repeat(1, 2), score.where(right, score / 2)), truth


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


def ap(bench: Bench, large: bool) -> Race:
    images = bench.images or (2500 if large else 250)
    (boxes, truth), ids = scenes(images), list(range(images))
    with redirect_stdout(io.StringIO()):
        true = _as_coco(truth, "iscrowd", truth.difficult, ids, CLASSES)
        found = _as_coco(boxes, "score", boxes.score, ids, CLASSES)

    def peer() -> float:
        with redirect_stdout(io.StringIO()):
            scoring = COCOeval(true, found, "bbox")
            settings = scoring.params
            settings.iouThrs, settings.areaRng, settings.maxDets = np.array([0.5]), [[0, np.inf]], [COCO_MOST_BOXES]
            scoring.evaluate()
            scoring.accumulate()
        precision = scoring.eval["precision"]
        return 100 * precision[precision >= 0].mean()

    def ours() -> float:
        return ap_metric(boxes, truth, list(map(str, range(CLASSES))), "voc")["mean"]

    own, theirs = ours(), peer()
    note = f"{len(boxes):,} detections: AP {own:.2f} against {theirs:.2f} of pycocotools"
    if abs(own - theirs) > LEEWAY:
        raise Unmatched(note)
    return Race(ours, peer, note)
