"""Latent training: in turn, read the objects and search for false alarms with the model, and refit it."""

from dataclasses import dataclass

import numpy as np
import torch

from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.papers.lcl.dpm.detector import Decoding, PartModelDetector
from lcl_torch.papers.lcl.dpm.examples import Examples
from lcl_torch.papers.lcl.dpm.fitting import refit
from lcl_torch.papers.lcl.dpm.hog import CELL
from lcl_torch.papers.lcl.dpm.mining import Miner
from lcl_torch.papers.lcl.dpm.model import CLASSES_AT_ONCE, LONGEST, SHORTEST, PartModel
from lcl_torch.papers.lcl.dpm.objects import Objects, findable
from lcl_torch.papers.lcl.dpm.starts import blank_model, facing_one_way, with_parts
from lcl_torch.papers.lcl.dpm.views import Scales
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import Tags

GROWTH = 1.25  # each round searches this many times as many images as the last, as false alarms get rarer
ROOT_SHARE = 0.3  # of `negative_images`: what the rounds before the parts search
FIXED_SHARE = 0.6  # of the root rounds: those that keep the first windows, as a weak model would lead them astray
MOST = {"root_area": LONGEST**2, "size": 2000, "min_overlap": 1}


@dataclass(frozen=True)
class PartModelTrainer:
    """The settings are described in conf/detector/dpm.yaml."""

    components: int
    parts: int
    root_area: int
    size: int
    scales_per_octave: int
    root_rounds: int
    part_rounds: int
    steps: int
    cost: float
    min_overlap: float
    min_object_score: float
    max_objects: int
    negative_images: int
    max_negatives: int

    def __post_init__(self) -> None:
        counts = ("components", "scales_per_octave", "root_rounds", "part_rounds")
        require_at_least(1, "detector", self, *counts, "max_objects", "negative_images", "max_negatives")
        least = {"parts": 0, "min_overlap": 0, "cost": 1e-6, "steps": 10, "root_area": SHORTEST**2, "size": 64}
        for name, lowest in least.items():
            require_at_least(lowest, "detector", self, name)
        for name, most in MOST.items():
            if getattr(self, name) > most:
                raise UserError(f"detector.{name}={getattr(self, name)} is too large: the most is {most}.")

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return []

    def train(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> PartModelDetector:
        boxes = findable(found.boxes, features.images.sizes, self.root_area * (CELL / self.size) ** 2)
        objects = Objects.choose(boxes, tags, self.min_object_score, self.max_objects, self.components)
        if not len(objects.label):
            raise UserError(
                "The localizer found no box for any trusted tag, so detector=dpm has nothing to learn from."
            )
        scales, known, models = Scales(self.size, self.scales_per_octave), np.unique(objects.label), []
        for labels in chunked(known, CLASSES_AT_ONCE):
            own, step = objects.of_classes(labels), stage.then(f"{stage.name}-{labels[0]}")
            miner = Miner(features.images, tags, found, labels, own, scales, self.root_area, self.min_overlap, step)
            models.append(self._train_group(miner).to("cpu"))
        return PartModelDetector(PartModel.join(models), torch.from_numpy(known), scales, Decoding(), stage.hardware)

    def _train_group(self, miner: Miner) -> PartModel:
        shapes = miner.objects.root_shapes(len(miner.labels), self.components, self.root_area)
        model = blank_model(shapes, self.root_area, miner.stage.rng("roots")).to(miner.stage.hardware.device)
        images = self.negative_images * (ROOT_SHARE if self.parts else 1)
        model = self._alternate("roots", model, miner, self.root_rounds, images)
        if self.parts:
            model = self._alternate(
                "parts", with_parts(model, self.parts), miner, self.part_rounds, self.negative_images
            )
        return model

    def _alternate(self, phase: str, model: PartModel, miner: Miner, rounds: int, images: float) -> PartModel:
        """The rounds search `images` images between them. The hardest negatives are carried along."""
        stage, shares, negatives = miner.stage, GROWTH ** np.arange(rounds), Examples.none(model)
        queue = stage.rng("negatives", phase).permutation(miner.negative_images())
        for number, count in enumerate(np.ceil(images * shares / shares.sum()).astype(int), start=1):
            title = f"{phase} {number} of {rounds}"
            if model.part_count or number > max(1, rounds * FIXED_SHARE):
                positives = miner.positives(f"{title}, objects", model)
            elif number == 1:
                positives = facing_one_way(miner.positives(f"{title}, objects", model, first=True), model)
            candidates = miner.negatives(f"{title}, negatives", model, queue[:count], negatives)
            negatives, queue = candidates.hardest(self.max_negatives, len(negatives)), np.roll(queue, -count)
            model, negatives = refit(f"{title}, filters", model, positives, negatives, self.cost, self.steps, stage)
        return model
