"""Linear probes for all classes, and each image's scores under those that never saw its fold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.audit.descriptors import BATCH, Descriptors
from lcl_torch.audit.mixture import HISTOGRAM_BINS, HISTOGRAM_RANGE
from lcl_torch.learners.base import Totals
from lcl_torch.learners.ridge import FoldBatch, HeldOutRidge
from lcl_torch.runtime.learner import Sums
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags

FEWEST_EXAMPLES = 4  # a probe that saw fewer images of its class gives no score
TOP_CLASSES = 10  # of an image's scores below their thresholds, only its best few are kept


class HeldOutScores(NamedTuple):
    own: np.ndarray  # [pairs]: of each tag; NaN where there is no probe
    image: np.ndarray  # [n]: this and the next two list every image's higher scores
    label: np.ndarray
    score: np.ndarray


@dataclass(frozen=True)
class Probes:
    descriptors: Descriptors
    tags: Tags
    fold: np.ndarray  # [images]
    models: Tensor  # [folds, classes, D]: those that hold out each fold; NaN where there is none

    @classmethod
    def fit(cls, descriptors: Descriptors, tags: Tags, fold: np.ndarray, penalty: float) -> "Probes":
        stage, batches, folds = descriptors.stage, _batches(fold), range(fold.max() + 1)

        def load(images: np.ndarray, _: int) -> FoldBatch:
            member = stage.hardware.put(tags.states(images) == PRESENT)
            return FoldBatch(descriptors.load(images), member, int(fold[images[0]]))

        ridge = HeldOutRidge(len(folds), len(tags.classes), descriptors.load(batches[0][:1]).shape[1])
        stage.fit("tag probes", ridge, len(batches), batches.__getitem__, load)
        models, seen = map(torch.stack, zip(*(ridge.without(own, penalty) for own in folds), strict=True))
        return cls(descriptors, tags, fold, models.masked_fill(seen[..., None] < FEWEST_EXAMPLES, torch.nan))

    def _score(self, images: np.ndarray) -> tuple[Tensor, Tensor]:
        """The scores and the tags' states, both [B, classes], of images that are sorted by fold."""
        folds, counts = np.unique(self.fold[images], return_counts=True)
        parts = self.descriptors.load(images).split(counts.tolist())
        scores = torch.cat([x @ self.models[own].T for own, x in zip(folds.tolist(), parts, strict=True)])
        return scores, self.descriptors.stage.hardware.put(self.tags.states(images))

    def histograms(self) -> np.ndarray:
        """[2, classes, bins]: the scores of the images in which each class is absent, and present."""
        classes, batches, (low, high) = len(self.tags.classes), _batches(self.fold), HISTOGRAM_RANGE

        def measure(batch: tuple[Tensor, Tensor]) -> Sums:
            scores, states = (part.T for part in batch)
            bins = ((scores.nan_to_num() - low) * (HISTOGRAM_BINS / (high - low))).clamp(0, HISTOGRAM_BINS - 1).long()
            sides = (torch.stack([states == ABSENT, states == PRESENT]) & ~scores.isnan()).float()
            return {"counts": sides.new_zeros(2, classes, HISTOGRAM_BINS).scatter_add_(2, bins.expand_as(sides), sides)}

        totals = Totals(measure, counts=(2, classes, HISTOGRAM_BINS))
        stage = self.descriptors.stage
        stage.fit("probe scores", totals, len(batches), batches.__getitem__, lambda images, _: self._score(images))
        return totals["counts"].cpu().numpy()

    def held_out(self, thresholds: np.ndarray) -> HeldOutScores:
        stage, count = self.descriptors.stage, len(self.tags)
        cuts = stage.hardware.put(thresholds)

        def keep(batch: tuple[Tensor, Tensor]) -> list[Arrays]:
            scores, states = batch
            least = scores.nan_to_num(-torch.inf).topk(min(TOP_CLASSES, len(cuts))).values[:, -1:]
            arrays = (part.cpu().numpy() for part in (scores, states == PRESENT, scores >= least.minimum(cuts)))
            return [
                {"own": row[tagged], "label": np.flatnonzero(kept), "score": row[kept]}
                for row, tagged, kept in zip(*arrays, strict=True)
            ]

        records = stage.map("checking tags", np.argsort(self.fold, kind="stable"), self._score, keep, BATCH)
        blocks = []  # a small array for every image of a large set would take ten times the memory
        for images in chunked(np.arange(count), BATCH):
            own, label, score = zip(*((r["own"], r["label"], r["score"]) for r in records.each(images)), strict=True)
            image = np.repeat(images, list(map(len, label)))
            blocks.append((np.concatenate(own), image, np.concatenate(label), np.concatenate(score)))
        return HeldOutScores(*map(np.concatenate, zip(*blocks, strict=True)))


def _batches(fold: np.ndarray) -> list[np.ndarray]:
    """All images, in batches that each lie in one fold."""
    return [batch for own in range(fold.max() + 1) for batch in chunked(np.flatnonzero(fold == own), BATCH)]
