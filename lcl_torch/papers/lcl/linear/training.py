"""Train the linear detectors on the boxes of any localizer."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from lcl_torch.data.sampling import ClassBatches
from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.tokens import stack_padded
from lcl_torch.localizers.base import Localization
from lcl_torch.papers.lcl.features.region_training import training_bank
from lcl_torch.papers.lcl.features.regions import RegionBank, RegionSettings
from lcl_torch.papers.lcl.learners.hinge import svm_scores
from lcl_torch.papers.lcl.linear.detector import LinearDetector, with_context
from lcl_torch.papers.lcl.linear.learner import HardNegativeSVM, RegionBatch
from lcl_torch.papers.lcl.linear.targets import object_tables, sides
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags

# Of a class's loss: its objects, the regions around them, and the images that lack it.
POSITIVE_SHARE, NEAR_MISS_SHARE, ABSENT_SHARE = 0.2, 0.2, 0.6


@dataclass(frozen=True)
class LinearTrainer:
    """The settings are described in conf/detector/linear.yaml."""

    regions: RegionSettings
    sweeps: int
    batch_size: int
    penalty: float
    hard_negatives: int
    positive_iou: float
    negative_iou: float
    min_object_score: float
    context: bool
    nms_iou: float

    def __post_init__(self) -> None:
        require_at_least(1, "detector", self, "sweeps", "batch_size", "hard_negatives")
        require_at_least(0, "detector", self, "penalty", "min_object_score", "negative_iou")
        self.regions.require_true_fc6("detector")
        if not all(0 < iou <= 1 for iou in (self.positive_iou, self.nms_iou)):
            raise UserError("detector.positive_iou and detector.nms_iou must be above 0 and at most 1.")

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return self.regions.needs(backbone)

    def train(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> LinearDetector:
        bank, mean = training_bank(self.regions, features, stage)
        models = self._fit("linear detectors", bank, tags, found, stage)
        context = self._fit("context", bank, tags, found, stage, models) if self.context else None
        return LinearDetector(
            features.backbone, self.regions, bank.gain, self.nms_iou, mean=mean, models=models, context=context
        )

    def _fit(
        self, title: str, bank: RegionBank, tags: Tags, found: Localization, stage: Stage, first: Tensor | None = None
    ) -> Tensor:
        """The detectors or, given those as `first`, the models that rescore them."""
        batches = ClassBatches(tags.images_of, self.batch_size, partial(stage.rng, title))
        count, steps = len(tags.classes), self.sweeps * batches.steps_per_sweep
        # Other classes' images are negatives already. These add the untagged ones, and stand in when classes are few.
        extra = min(len(tags), max(self.batch_size // 4, self.batch_size // count))

        put = stage.hardware.put

        def draw(step: int) -> np.ndarray:
            return np.union1d(batches.pairs(step)[:, 0], stage.rng(title, step).choice(len(tags), extra, replace=False))

        def load(images: np.ndarray, step: int) -> RegionBatch:
            classes, regions = batches.classes(step), bank.load(images)
            states, everywhere = tags.states(images)[:, classes], tags.states(draw(step))[:, classes]
            # Each image's share is of the global batch, so that ranks add up to what one device would get.
            present, absent = (
                put(((states == state) / (everywhere == state).sum(axis=0).clip(1)).astype(np.float32))
                for state in (PRESENT, ABSENT)
            )
            tables = object_tables((found.instances[image] for image in images), classes, self.min_object_score)
            objects = stack_padded(tables, stage.hardware)
            positive, negative = sides(regions.xyxy, objects, self.positive_iou, self.negative_iou)
            positive = POSITIVE_SHARE * positive * present[:, None]
            negative = (negative | (absent > 0)[:, None]) & regions.valid[..., None]
            weight, rows = NEAR_MISS_SHARE * present + ABSENT_SHARE * absent, put(classes)
            if first is None:
                return RegionBatch(regions.x, 0.0, positive, negative, weight, rows)
            scores = svm_scores(regions.x, first)
            return RegionBatch(with_context(regions, scores), scores[..., rows], positive, negative, weight, rows)

        width = bank.width if first is None else bank.width + 4 + count
        svm = HardNegativeSVM(count, width, self.penalty, steps, self.hard_negatives)
        if first is None:  # a class with no image is never served, and must then find nothing
            svm.models[[len(images) == 0 for images in tags.images_of], -1] = -1
        return stage.fit(title, svm, steps, draw, load).models
