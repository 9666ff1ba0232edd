"""A plug-in: a baseline detector that finds each class where it was on average."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lcl_torch.detectors.base import Detector, Predictions
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import Tags


class MeanBoxDetector(Detector):
    kind = "mean_box"  # its name in model.json

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.boxes = torch.nn.Buffer(torch.zeros(classes, 4))  # as shares of an image's width and height
        self.scores = torch.nn.Buffer(torch.zeros(classes))

    def settings(self) -> dict[str, int]:
        return {"classes": len(self.boxes)}

    def forward(self, images: Sequence[Tensor]) -> list[Predictions]:
        labels = self.scores.nonzero()[:, 0]
        sizes = (self.boxes.new_tensor([image.shape[1], image.shape[0]] * 2) for image in images)
        return [Predictions(self.boxes[labels] * size, labels, self.scores[labels]) for size in sizes]


@dataclass(frozen=True)
class MeanBox:
    min_score: float = 0.5  # of the boxes that it learns from

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return []  # [backbone] would cache its tokens, for features.tokens(images)

    def train(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> Detector:
        detector = MeanBoxDetector(len(tags.classes))
        boxes = found.boxes[found.boxes.is_best() | (found.boxes.score >= self.min_score)]
        shares = boxes.xyxy / torch.from_numpy(features.images.sizes).repeat(1, 2)[boxes.image]
        for label in boxes.label.unique().tolist():
            detector.boxes[label] = shares[boxes.label == label].mean(dim=0)
            detector.scores[label] = len(tags.images_of[label]) / len(tags)
        return detector
