"""The trained part models: from every window's score to scored boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from lcl_torch.detectors.base import TAIL_SCORE
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.ops.boxes import box_area, box_intersection, vote_and_suppress
from lcl_torch.papers.lcl.dpm.model import CLASSES_AT_ONCE, PartModel
from lcl_torch.papers.lcl.dpm.pictures import draw_filters
from lcl_torch.papers.lcl.dpm.pyramid import Pyramid
from lcl_torch.papers.lcl.dpm.scanning import Scanner
from lcl_torch.papers.lcl.dpm.views import Scales
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import PRESENT, Tags


@dataclass(frozen=True)
class Decoding:
    """Stored with the model, so that it finds the same boxes when these defaults change."""

    windows: int = 256  # of one class in one image, that take part in suppression and voting
    boxes: int = 16  # of one class in one image
    suppress_iou: float = 0.3
    vote_iou: float = 0.4
    suppress_covered: float = 0.8  # a box goes if a better one covers this share of it
    # A box's score is sigmoid(slope × (margin − midpoint)).
    slope: float = 6.0
    midpoint: float = -0.5

    def decode(self, boxes: Tensor, margins: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's windows [C, N, 4] to its boxes [C, M, 4] and their scores [C, M], 0 for no box."""
        scores = (self.slope * (margins - self.midpoint)).sigmoid()
        boxes, scores, _ = vote_and_suppress(boxes, scores, self.boxes, self.suppress_iou, self.vote_iou, TAIL_SCORE)
        covered = box_intersection(boxes[:, :, None], boxes[:, None]) > self.suppress_covered * box_area(boxes)[:, None]
        return boxes, scores * ~covered.triu(1).any(dim=1)


@dataclass(frozen=True)
class PartModelDetector:
    kind: ClassVar[str] = "dpm"
    redraws: ClassVar[bool] = False

    model: PartModel
    labels: Tensor  # [C] int64: the model's classes. One that had no object has no filters.
    scales: Scales
    decoding: Decoding

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor]) -> Self:
        model = PartModel(**{name: value for name, value in weights.items() if name != "labels"})
        return cls(model, weights["labels"], Scales(**settings["scales"]), Decoding(**settings["decoding"]))

    def settings(self) -> dict[str, Any]:
        return {"scales": asdict(self.scales), "decoding": asdict(self.decoding)}

    def weights(self) -> dict[str, Tensor]:
        return {**self.model.tensors(), "labels": self.labels}

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return []  # a pyramid is megabytes to store, and quick to make next to scanning it

    def pictures(self, classes: Sequence[str]) -> dict[str, np.ndarray]:
        """Each class's filters, as in figure 6 of the LCL paper."""
        names = (classes[label] for label in self.labels.tolist())
        return {f"Part model of {name}": draw_filters(self.model[at : at + 1]) for at, name in enumerate(names)}

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        hardware, images, labels = stage.hardware, features.images, self.labels.numpy()
        model = self.model.to(hardware.device)
        starts = range(0, len(model), CLASSES_AT_ONCE)
        scanners = [Scanner(model[start : start + CLASSES_AT_ONCE], hardware.dtype) for start in starts]

        def load(chunk: np.ndarray) -> tuple[np.ndarray, Pyramid]:
            return chunk, Pyramid.of([self.scales.whole(images, chunk[0])], hardware)

        def find(batch: tuple[np.ndarray, Pyramid]) -> list[Arrays]:
            chunk, pyramid = batch
            windows = zip(*(scanner.best_windows(pyramid, self.decoding.windows) for scanner in scanners), strict=True)
            boxes, scores = (part.cpu().numpy() for part in self.decoding.decode(*map(torch.cat, windows)))
            keep = scores >= TAIL_SCORE
            if tags is not None:
                keep[:, 0] |= tags.states(chunk)[0, labels] == PRESENT
            return [{"label": labels[keep.nonzero()[0]], "xyxy": boxes[keep], "score": scores[keep]}]

        order = np.arange(len(images))
        return Boxes.from_records(stage.map("detecting", order, load, find, 1).each(order))
