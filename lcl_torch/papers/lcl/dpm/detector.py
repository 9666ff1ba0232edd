"""The trained part models: from every window's score to scored boxes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lcl_torch.data.images import Images
from lcl_torch.detectors.base import TAIL_SCORE, Detector, Predictions, present_in
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.ops.boxes import box_area, box_intersection, vote_and_suppress
from lcl_torch.papers.lcl.dpm.model import CLASSES_AT_ONCE, PartModel
from lcl_torch.papers.lcl.dpm.pictures import draw_filters
from lcl_torch.papers.lcl.dpm.pyramid import Pyramid
from lcl_torch.papers.lcl.dpm.scanning import Scanner
from lcl_torch.papers.lcl.dpm.views import Scales
from lcl_torch.papers.lcl.pixels import as_images
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances, StoredInstances
from lcl_torch.structures.tags import Tags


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


class PartModelDetector(Detector):
    """It caches nothing: a pyramid is megabytes to store, and quick to make next to scanning it."""

    kind = "dpm"

    labels: Tensor  # [C] int64: the model's classes. One that had no object has no filters.

    def __init__(
        self, model: PartModel, labels: Tensor, scales: Scales, decoding: Decoding, hardware: Hardware
    ) -> None:
        super().__init__()
        self.scales, self.decoding, self.hardware, self.long_side = scales, decoding, hardware, scales.size
        for name, value in {**model.tensors(), "labels": labels}.items():
            self.register_buffer(name, value.to(hardware.device))

    @property
    def model(self) -> PartModel:
        return PartModel(
            **{name: value for name, value in self.named_buffers(remove_duplicate=False) if name != "labels"}
        )

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor], backbone: Backbone) -> Self:
        model = PartModel(**{name: value for name, value in weights.items() if name != "labels"})
        scales, decoding = Scales(**settings["scales"]), Decoding(**settings["decoding"])
        return cls(model, weights["labels"], scales, decoding, backbone.hardware)

    def settings(self) -> dict[str, Any]:
        return {"scales": asdict(self.scales), "decoding": asdict(self.decoding)}

    def pictures(self, classes: Sequence[str]) -> dict[str, np.ndarray]:
        """Each class's filters, as in figure 6 of the LCL paper."""
        names = (classes[label] for label in self.labels.tolist())
        model = self.model.to("cpu")
        return {f"Part model of {name}": draw_filters(model[at : at + 1]) for at, name in enumerate(names)}

    def forward(self, images: Sequence[Tensor]) -> list[Predictions]:
        pictures, scanners = as_images(images), self._scanners()
        return [self._find(self._pyramid(pictures, at), scanners, []) for at in range(len(pictures))]

    def predict(self, images: Images, hardware: Hardware) -> Iterator[Instances]:
        """A pyramid's levels follow from the image's full size, which `forward` would not see of a reduced JPEG."""
        scanners = self._scanners()
        return (self._find(self._pyramid(images, at), scanners, []).instances() for at in range(len(images)))

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        count, scanners = len(features.images), self._scanners()

        def load(chunk: np.ndarray) -> tuple[Pyramid, list[int]]:
            return self._pyramid(features.images, chunk[0]), np.flatnonzero(present_in(tags, chunk, 0)).tolist()

        def find(loaded: tuple[Pyramid, list[int]]) -> list[Arrays]:
            return [self._find(loaded[0], scanners, loaded[1]).instances().record()]

        return Boxes.from_instances(StoredInstances(stage.map("detecting", np.arange(count), load, find, 1), count))

    def _scanners(self) -> list[Scanner]:
        starts = range(0, len(self.labels), CLASSES_AT_ONCE)
        return [Scanner(self.model[start : start + CLASSES_AT_ONCE], self.hardware.dtype) for start in starts]

    def _pyramid(self, images: Images, image: int) -> Pyramid:
        return Pyramid.of([self.scales.whole(images, image)], self.hardware)

    def _find(self, pyramid: Pyramid, scanners: list[Scanner], present: list[int]) -> Predictions:
        """Each of the `present` classes keeps its best box, however weak."""
        windows = zip(*(scanner.best_windows(pyramid, self.decoding.windows) for scanner in scanners), strict=True)
        boxes, scores, labels = (part.cpu() for part in (*self.decoding.decode(*map(torch.cat, windows)), self.labels))
        keep = scores >= TAIL_SCORE
        keep[:, 0] |= torch.isin(labels, torch.tensor(present, dtype=torch.int64))
        return Predictions(boxes[keep], labels[keep.nonzero()[:, 0]], scores[keep])
