"""Every score that a data set allows: of boxes where it has ground truth, and of whole images by their tags."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from lcl_torch.evaluation.average_precision import Curve
from lcl_torch.evaluation.counts import count_metrics
from lcl_torch.evaluation.mabo import mabo_metrics
from lcl_torch.evaluation.recognition import recognition_metric
from lcl_torch.evaluation.scores import ap_curves, ap_metric, coco_metrics, corloc_metric, metric, misses_metric
from lcl_torch.structures.boxes import Boxes, GroundTruth
from lcl_torch.structures.tags import UNKNOWN, Tags

Table = TypeVar("Table", Boxes, GroundTruth)


@dataclass(frozen=True)
class Scorer:
    """An (image, class) pair whose tag is unknown counts for nothing, as on ILSVRC's blacklist."""

    tags: Tags
    truth: GroundTruth | None
    protocol: str
    iou: float = 0.5

    def select(self, images: np.ndarray) -> "Scorer":
        """For these sorted images, numbered anew."""
        return replace(
            self, tags=self.tags.select(images), truth=None if self.truth is None else self.truth.within(images)
        )

    def without(self, images: Collection[int]) -> "Scorer":
        """These images count for nothing."""
        if not images:
            return self
        truth = None if self.truth is None else self.truth.without(images) or None
        return replace(self, tags=self.tags.overruled(dict.fromkeys(images, np.empty(0, int)), UNKNOWN), truth=truth)

    def _known(self, boxes: Table) -> Table:
        return boxes[torch.from_numpy(self.tags.state_of(boxes.image.numpy(), boxes.label.numpy()) != UNKNOWN)]

    @cached_property
    def _truth(self) -> GroundTruth | None:
        return None if self.truth is None else self._known(self.truth)

    def curves(self, boxes: Boxes) -> list[Curve | None]:
        if self._truth is None:
            return [None] * len(self.tags.classes)
        return ap_curves(self._known(boxes), self._truth, len(self.tags.classes), self.protocol, self.iou)

    def localization(self, boxes: Boxes, records: Iterable[Mapping[str, np.ndarray]] = ()) -> dict[str, Any]:
        """How well boxes fit, in the images that hold their class. `records` are a localizer's."""
        if self._truth is None:
            return {}
        boxes, given = self._known(boxes), (self._truth, self.tags.classes)
        overlaps = mabo_metrics(boxes, records, *given)
        return {"corloc": corloc_metric(boxes, *given), **overlaps, "misses": misses_metric(boxes, *given)}

    def detection(self, boxes: Boxes, drawn: Boxes, thresholds: Sequence[float]) -> dict[str, Any]:
        """Of boxes with their long tail, and of those among them that reach their class's threshold."""
        image, label, score = (column.numpy() for column in (boxes.image, boxes.label, boxes.score))
        protocol = "each image's top box of the class, found if it is drawn"
        least = np.array(thresholds, np.float32)  # compared in the scores' own type, as for drawing
        recognition = {"recognition": recognition_metric(image, label, score, self.tags, least, protocol)}
        if self._truth is None:
            return recognition
        given = self._known(boxes), self._truth, self.tags.classes
        ap = coco_metrics(*given) if self.protocol == "coco" else {"ap": ap_metric(*given, self.protocol, self.iou)}
        counts = count_metrics(self._known(drawn), self._truth, self.tags, self.protocol, self.iou)
        return ap | self.localization(boxes) | self._drawn(drawn) | counts | recognition

    def _drawn(self, boxes: Boxes) -> dict[str, Any]:
        """The end of each class's curve. A class with objects but no drawn box has precision 0."""
        curves = self.curves(boxes)
        ends = [
            (np.nan, np.nan) if c is None else (c.precision[-1], c.recall[-1]) if len(c.score) else (0, 0)
            for c in curves
        ]
        precision, recall = torch.tensor(ends, dtype=torch.float64).reshape(-1, 2).T
        f1 = torch.where(recall > 0, 2 * precision * recall / (precision + recall), recall)
        return {
            name: metric(values, self.tags.classes, f"{name} of the drawn boxes at IoU >= {self.iou}")
            for name, values in {"precision": precision, "recall": recall, "f1": f1}.items()
        }
