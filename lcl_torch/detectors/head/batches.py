"""The head's training batches: real images, and composites."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.detectors.head.examples import DRAWN_ODDS, Examples
from lcl_torch.detectors.head.scenes import found_scene
from lcl_torch.detectors.head.targets import Targets
from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import PRESENT, UNKNOWN, Tags

MOST_EMPTY = 0.4  # of the real images drawn have no tag, however many such images there are


class Batch(NamedTuple):
    tokens: TokenBatch
    targets: Targets
    keep: Tensor  # [B, ΣD]: dropout of input channels


class Batches:
    """Items are the images, and after them the composites. Half of a batch is composites, if there are any."""

    def __init__(
        self,
        features: FeatureBank,
        examples: Examples,
        composites: tuple[Records, int],
        stage: Stage,
        size: int,
        layers: Sequence[str],
        dropout: float,
    ) -> None:
        self.features, self.examples, self.tags, self.stage = features, examples, examples.tags, stage
        (self.composites, self.count), self.size, self.layers, self.dropout = composites, size, layers, dropout
        self.grids = features.backbone.grids(features.images.sizes)
        # Upright and wide images are batched apart, to save padding.
        odds, upright = _odds(self.tags, examples.drawn), self.grids[:, 0] > self.grids[:, 1]
        self.ladders = [np.cumsum(odds * side) for side in (upright, ~upright)]

    def draw(self, step: int) -> np.ndarray:
        rng, (upright, wide) = self.stage.rng("batch", step), self.ladders
        ladder = upright if rng.random() * (upright[-1] + wide[-1]) < upright[-1] else wide
        pasted = self.size // 2 if self.count else 0
        images = np.searchsorted(ladder, rng.random(self.size - pasted) * ladder[-1], side="right")
        return np.concatenate([images, len(self.tags) + rng.integers(max(1, self.count), size=pasted)])

    def load(self, items: np.ndarray, step: int) -> Batch:
        features, tags, hardware = self.features, self.tags, self.stage.hardware
        images, made = items[items < len(tags)], list(self.composites.each(items[items >= len(tags)] - len(tags)))
        scenes = [
            found_scene(self.examples.objects(own), features.images.sizes[own], self.grids[own]) for own in images
        ]
        unknown = [(tags.states(scene["backdrops"]) == UNKNOWN).any(axis=0, keepdims=True) for scene in made]
        states = np.concatenate([tags.states(images), *(np.where(own, UNKNOWN, PRESENT) for own in unknown)])
        tokens = TokenBatch.collate([*features.read(features.backbone, images), *made], self.layers, hardware)
        width = sum(tokens.arrays[layer].shape[-1] for layer in self.layers)
        chance = np.stack([self.stage.rng("dropout", step, int(item)).random(width, np.float32) for item in items])
        keep = hardware.put(torch.from_numpy(chance >= self.dropout) / (1 - self.dropout))
        return Batch(tokens, Targets.collate([*scenes, *made], states, hardware), keep)


def _odds(tags: Tags, boxed: np.ndarray) -> np.ndarray:
    """[images]: how often each is drawn. Those of rare classes come more often, as do those that a person `boxed`."""
    image, label = tags.pairs.T
    counts, odds = np.bincount(label), np.zeros(len(tags))
    np.maximum.at(odds, image, np.sqrt(counts.mean() / counts[label]).clip(1))
    total = odds.sum()
    odds[boxed] *= DRAWN_ODDS
    odds *= total / odds.sum()  # the images with no tag keep their share
    empty = odds == 0
    return np.where(empty, min(1, odds.sum() * MOST_EMPTY / (1 - MOST_EMPTY) / max(1, empty.sum())), odds)
