"""One class's images and regions, as one batch for offline learners or a stream of small ones for online learners."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.papers.lcl.features.regions import RegionBank
from lcl_torch.papers.lcl.learners.svm import Examples, OnlineSVM, solve
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import ABSENT, Tags

ONLINE_IMAGES = 8  # positive ones in a step, and as many negative ones


class Sample(NamedTuple):
    """Regions drawn at random, those of positive images first."""

    x: Tensor  # [N, D]
    positives: int
    image: np.ndarray  # [N]
    row: np.ndarray  # [N]: the region's place among its image's
    trains: Tensor  # [N, folds]: whether each fold's models may learn from it


@dataclass(frozen=True)
class Schedule:
    """The localizer's settings of the same names."""

    online: bool
    images_per_class: int
    regions_per_image: int
    folds: int
    svm_steps: int
    online_steps: int


class _Side(NamedTuple):
    every: np.ndarray  # all positive, or all negative, images
    chosen: np.ndarray  # at most `images_per_class` of them


class ClassRegions:
    def __init__(self, bank: RegionBank, tags: Tags, label: int, schedule: Schedule, stage: Stage) -> None:
        self.bank, self.label, self.schedule, self.stage = bank, label, schedule, stage
        rng, everything = stage.rng("images", label), np.arange(len(tags))
        absent = everything[tags.state_of(everything, np.full(len(tags), label)) == ABSENT]
        shuffled = rng.permutation(tags.images_of[label]), rng.permutation(absent)
        self._sides = [_Side(images, np.sort(images[: schedule.images_per_class])) for images in shuffled]
        self.images = np.concatenate([side.chosen for side in self._sides])
        self.positives = len(self._sides[0].chosen)

        # Near twins share a fold. A class too small to spare images is scored on those that it learned from.
        groups = [rng.permutation(np.unique(tags.group[side.chosen])) for side in self._sides]
        self.folds = schedule.folds if min(map(len, groups)) >= 2 * schedule.folds else 1
        fold_of_group = rng.integers(self.folds, size=tags.group.max() + 1)
        for own in reversed(groups):
            fold_of_group[own] = np.arange(len(own)) % self.folds
        self._fold = fold_of_group[tags.group]

    def put(self, array: np.ndarray) -> Tensor:
        return self.stage.hardware.put(array)

    @property
    def has_negatives(self) -> bool:
        return self.positives < len(self.images)

    @cached_property
    def positive(self) -> Tensor:
        """[images] bool."""
        return self.put(np.arange(len(self.images)) < self.positives)

    def fold(self, images: np.ndarray) -> Tensor:
        """The fold whose models did not learn from each image."""
        return self.put(self._fold[images])

    def trains(self, images: np.ndarray) -> Tensor:
        return self.put(self._trains(images))

    def _trains(self, images: np.ndarray) -> np.ndarray:
        return (self._fold[images, None] != np.arange(self.folds)) | (self.folds == 1)

    def _draw(self, positives: np.ndarray, negatives: np.ndarray, rng: np.random.Generator) -> Sample:
        images = np.concatenate([positives, negatives])
        rows = [rng.permutation(count)[: self.schedule.regions_per_image] for count in self.bank.counts(images)]
        image = np.repeat(images, [len(own) for own in rows])
        ahead = sum(len(own) for own in rows[: len(positives)])
        return Sample(self.bank.pick(images, rows), ahead, image, np.concatenate(rows), self.trains(image))

    @cached_property
    def _whole(self) -> Sample:
        return self._draw(self._sides[0].chosen, self._sides[1].chosen, self.stage.rng("regions", self.label))

    def samples(self, chosen_only: bool = False) -> Iterator[Sample]:
        """Offline, the one batch. Online, `online_steps` batches from all the images, unless `chosen_only`."""
        if not self.schedule.online:
            yield self._whole
            return
        pools = [side.chosen if chosen_only else side.every for side in self._sides]
        for step in range(self.schedule.online_steps):
            rng = self.stage.rng("regions", self.label, step)
            positives, negatives = (rng.choice(pool, min(len(pool), ONLINE_IMAGES), replace=False) for pool in pools)
            yield self._draw(positives, negatives, rng)

    def fit_svms(self, batches: Iterable[Examples], count: int, penalty: float) -> Tensor:
        """[folds, count, D + 1], from batches made of `samples` with a target for each fold and model."""
        schedule = self.schedule
        if schedule.online:
            svm = OnlineSVM(self.folds * count, self.bank.width, penalty, schedule.online_steps)
            svm.to(self.stage.hardware.device)
            for batch in batches:
                svm.learn(batch)
            return svm.models.unflatten(0, (self.folds, count))
        ((x, target),), models = batches, []
        for trains, own in zip(self._trains(self._whole.image).T, target.split(count, dim=1), strict=True):
            rows = self.put(np.flatnonzero(trains))  # the others have no weight in this fold
            models.append(solve(Examples(x.index_select(0, rows), own[rows]), penalty, schedule.svm_steps))
        return torch.stack(models)
