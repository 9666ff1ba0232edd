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
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import PRESENT, UNKNOWN, Tags

MOST_EMPTY = 0.4  # of the real images drawn have no tag, however many such images there are
AIMED_SHARE = 0.6  # of the windows hold an object; the others lie anywhere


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
        window: int,
    ) -> None:
        """An image is cut down to `window` patches a side."""
        self.features, self.examples, self.tags, self.stage = features, examples, examples.tags, stage
        (self.composites, self.count), self.size, self.layers, self.dropout = composites, size, layers, dropout
        self.grids, self.window = features.backbone.grids(features.images.sizes), window
        # Upright and wide images are batched apart, to save padding.
        odds, upright = np.zeros(len(self.tags)), self.grids[:, 0] > self.grids[:, 1]
        odds[examples.images] = _odds(self.tags.select(examples.images), np.isin(examples.images, examples.drawn))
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
        real = zip(images.tolist(), features.read(features.backbone, images), strict=True)
        shown = [*(self._windowed(image, arrays, step) for image, arrays in real), *made]
        unknown = [(tags.states(scene["backdrops"]) == UNKNOWN).any(axis=0, keepdims=True) for scene in made]
        states = np.concatenate([tags.states(images), *(np.where(own, UNKNOWN, PRESENT) for own in unknown)])
        tokens = TokenBatch.collate(shown, self.layers, hardware)
        width = sum(tokens.arrays[layer].shape[-1] for layer in self.layers)
        chance = np.stack([self.stage.rng("dropout", step, int(item)).random(width, np.float32) for item in items])
        keep = hardware.put(torch.from_numpy(chance >= self.dropout) / (1 - self.dropout))
        return Batch(tokens, Targets.collate(shown, states, hardware), keep)

    def _windowed(self, image: int, tokens: Arrays, step: int) -> Arrays:
        """The tokens and the scene of a part of the image."""
        grid, rng = self.grids[image], self.stage.rng("window", step, image)
        scene = found_scene(self.examples.objects(image), self.features.images.sizes[image], grid)
        sides = grid.clip(max=self.window)
        start = rng.random(2) * (grid - sides)
        if len(scene["boxes"]) and rng.random() < AIMED_SHARE:
            first, last = rng.choice(scene["boxes"]).reshape(2, 2)[:, ::-1]
            start = first + rng.random(2) * (last - first - sides)
        top, left = start.round().clip(0, grid - sides).astype(int).tolist()
        maps = {name: array for name, array in (tokens | {"owner": scene["owner"]}).items() if array.ndim > 1}
        parts = {name: array[top : top + sides[0], left : left + sides[1]] for name, array in maps.items()}
        return tokens | scene | parts | {"boxes": scene["boxes"] - (left, top, left, top)}


def _odds(tags: Tags, boxed: np.ndarray) -> np.ndarray:
    """[images]: how often each is drawn. Those of rare classes come more often, as do those marked in `boxed`."""
    image, label = tags.pairs.T
    counts, odds = np.bincount(label), np.zeros(len(tags))
    np.maximum.at(odds, image, np.sqrt(counts.mean() / counts[label]).clip(1))
    total = odds.sum()
    odds[boxed] *= DRAWN_ODDS
    odds *= total / odds.sum()  # the images with no tag keep their share
    empty = odds == 0
    return np.where(empty, min(1, odds.sum() * MOST_EMPTY / (1 - MOST_EMPTY) / max(1, empty.sum())), odds)
