"""The trained linear detectors: from regions to scored boxes."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from lcl_torch.detectors.base import TAIL_SCORE
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.papers.lcl.features.regions import RegionBank, Regions, RegionSettings
from lcl_torch.papers.lcl.learners.hinge import svm_scores
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import PRESENT, Tags

SLOPE = math.log(1 / TAIL_SCORE - 1)  # of the sigmoid that turns the paper's cut at -1 into the tail's score
MOST_CANDIDATES, MOST_BOXES = 1000, 100  # in one image, before and after suppression
CONTEXT_SCALE = 0.5  # of the context's values beside the features, whose mean square length is 1


def with_context(regions: Regions, scores: Tensor) -> Tensor:
    """[B, R, D + 4 + C]: the features, the box as shares of the image, and each class's best score in the image."""
    size = regions.xyxy[..., 2:].amax(dim=1, keepdim=True)  # the whole image is always among the regions
    best = scores.masked_fill(~regions.valid[..., None], -torch.inf).amax(dim=1, keepdim=True).mul(2).sigmoid()
    context = torch.cat([regions.xyxy / size.repeat(1, 1, 2) - 0.5, best.expand_as(scores)], dim=2)
    return torch.cat([regions.x, (CONTEXT_SCALE * context).to(regions.x.dtype)], dim=2)


@dataclass(frozen=True)
class LinearDetector:
    kind: ClassVar[str] = "linear"
    redraws: ClassVar[bool] = False

    regions: RegionSettings
    gain: float
    nms_iou: float
    mean: Tensor  # the data set's mean token
    models: Tensor  # [C, D + 1]
    context: Tensor | None = None  # [C, D + 4 + C + 1]: its score is added to that of `models`

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor]) -> Self:
        regions = RegionSettings(**{"search": "opencv"} | settings["regions"])  # before format 3 there was no other
        return cls(regions, settings["gain"], settings["nms_iou"], **weights)

    def settings(self) -> dict[str, Any]:
        return {"regions": asdict(self.regions), "gain": self.gain, "nms_iou": self.nms_iou}

    def weights(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "models": self.models} | ({} if self.context is None else {"context": self.context})

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return self.regions.needs(backbone)

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        hardware, count = stage.hardware, len(features.images)
        weights = {name: value.to(hardware.device) for name, value in self.weights().items()}
        describe = self.regions.describer(features, weights["mean"])
        bank = RegionBank(describe, hardware, self.gain, self.models.shape[1] - 1, self.regions.most)

        def find(images: np.ndarray) -> list[Arrays]:
            regions = bank.load(images)
            scores = svm_scores(regions.x, weights["models"])
            if "context" in weights:
                scores += svm_scores(with_context(regions, scores), weights["context"])
            scores = scores.masked_fill_(~regions.valid[..., None], -torch.inf).mT.cpu()
            present = np.zeros(scores.shape[:2], bool) if tags is None else tags.states(images) == PRESENT
            return list(map(self._record, scores, regions.xyxy.cpu(), torch.from_numpy(present)))

        order = self.regions.order(features)
        records = stage.map("detecting", order, lambda images: images, find, bank.chunk_size(len(self.models)))
        return Boxes.from_records(records.each(range(count)))

    def _record(self, scores: Tensor, boxes: Tensor, present: Tensor) -> Arrays:
        """One image's scores [C, R] to its detections. A present class keeps its best region, whatever its score."""
        from torchvision.ops import batched_nms

        forced = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, scores.argmax(1, True), present[:, None])
        priority, at = scores.masked_fill(forced, 1e9).flatten().topk(min(MOST_CANDIDATES, scores.numel()))
        label, row = torch.unravel_index(at[priority > -1], scores.shape)
        score, boxes = (SLOPE * scores[label, row]).sigmoid(), boxes[row]
        kept = batched_nms(boxes, priority[priority > -1], label, self.nms_iou)[: max(MOST_BOXES, int(present.sum()))]
        return {"label": label[kept].numpy(), "xyxy": boxes[kept].numpy(), "score": score[kept].numpy()}
