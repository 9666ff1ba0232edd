"""The trained linear detectors: from regions to scored boxes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lcl_torch.data.images import Images
from lcl_torch.detectors.base import TAIL_SCORE, Detector, Predictions, present_in
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.papers.lcl.features.regions import RegionBank, Regions, RegionSettings
from lcl_torch.papers.lcl.learners.hinge import svm_scores
from lcl_torch.papers.lcl.pixels import as_images
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances, StoredInstances
from lcl_torch.structures.tags import Tags

SLOPE = math.log(1 / TAIL_SCORE - 1)  # of the sigmoid that turns the paper's cut at -1 into the tail's score
MOST_CANDIDATES, MOST_BOXES = 1000, 100  # in one image, before and after suppression
CONTEXT_SCALE = 0.5  # of the context's values beside the features, whose mean square length is 1


def with_context(regions: Regions, scores: Tensor) -> Tensor:
    """[B, R, D + 4 + C]: the features, the box as shares of the image, and each class's best score in the image."""
    size = regions.xyxy[..., 2:].amax(dim=1, keepdim=True)  # the whole image is always among the regions
    best = scores.masked_fill(~regions.valid[..., None], -torch.inf).amax(dim=1, keepdim=True).mul(2).sigmoid()
    context = torch.cat([regions.xyxy / size.repeat(1, 1, 2) - 0.5, best.expand_as(scores)], dim=2)
    return torch.cat([regions.x, (CONTEXT_SCALE * context).to(regions.x.dtype)], dim=2)


class LinearDetector(Detector):
    kind = "linear"
    opens_files = True  # for the search, and for the features

    mean: Tensor  # the data set's mean token
    models: Tensor  # [C, D + 1]
    context: Tensor | None  # [C, D + 4 + C + 1]: its score is added to that of `models`

    def __init__(
        self, backbone: Backbone, regions: RegionSettings, gain: float, nms_iou: float, **weights: Tensor | None
    ) -> None:
        super().__init__()
        self.backbone, self.regions, self.gain, self.nms_iou = backbone, regions, gain, nms_iou
        for name, value in {
            "mean": weights["mean"],
            "models": weights["models"],
            "context": weights.get("context"),
        }.items():
            self.register_buffer(name, value)
        self.to(backbone.hardware.device)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor], backbone: Backbone) -> Self:
        regions = RegionSettings(**{"search": "opencv"} | settings["regions"])  # before format 3 there was no other
        return cls(backbone, regions, settings["gain"], settings["nms_iou"], **weights)

    def settings(self) -> dict[str, Any]:
        return {"regions": asdict(self.regions), "gain": self.gain, "nms_iou": self.nms_iou}

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return self.regions.needs(backbone)

    def forward(self, images: Sequence[Tensor]) -> list[Predictions]:
        return list(self._find_all(as_images(images)))

    def predict(self, images: Images, hardware: Hardware) -> Iterator[Instances]:
        return (own.instances() for own in self._find_all(images))

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        bank, order = self._bank(features), self.regions.order(features)

        def find(images: np.ndarray) -> list[Arrays]:
            return [own.instances().record() for own in self._find(bank, images, tags)]

        records = stage.map("detecting", order, lambda images: images, find, bank.chunk_size(len(self.models)))
        return Boxes.from_instances(StoredInstances(records, len(order)))

    def _find_all(self, images: Images) -> Iterator[Predictions]:
        bank = self._bank(FeatureBank(images, self.backbone, Engine(self.backbone.hardware), cache=None))
        for chunk in chunked(np.arange(len(images)), bank.chunk_size(len(self.models))):
            yield from self._find(bank, chunk, None)

    def _bank(self, features: FeatureBank) -> RegionBank:
        describe = self.regions.describer(features, self.mean)
        return RegionBank(describe, self.backbone.hardware, self.gain, self.models.shape[1] - 1, self.regions.most)

    def _find(self, bank: RegionBank, images: np.ndarray, tags: Tags | None) -> list[Predictions]:
        regions = bank.load(images)
        scores = svm_scores(regions.x, self.models)
        if self.context is not None:
            scores += svm_scores(with_context(regions, scores), self.context)
        scores = scores.masked_fill_(~regions.valid[..., None], -torch.inf).mT.cpu()
        present = torch.from_numpy(present_in(tags, images, len(self.models)))
        return list(map(self._decode, scores, regions.xyxy.cpu(), present))

    def _decode(self, scores: Tensor, boxes: Tensor, present: Tensor) -> Predictions:
        """One image's scores [C, R] to its detections. A present class keeps its best region, whatever its score."""
        from torchvision.ops import batched_nms

        forced = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, scores.argmax(1, True), present[:, None])
        priority, at = scores.masked_fill(forced, 1e9).flatten().topk(min(MOST_CANDIDATES, scores.numel()))
        label, row = torch.unravel_index(at[priority > -1], scores.shape)
        score, boxes = (SLOPE * scores[label, row]).sigmoid(), boxes[row]
        kept = batched_nms(boxes, priority[priority > -1], label, self.nms_iou)[: max(MOST_BOXES, int(present.sum()))]
        return Predictions(boxes[kept], label[kept], score[kept])
