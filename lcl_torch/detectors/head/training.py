"""Train the head on the found objects and on composites of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.data.tags import ABSENT, PRESENT, UNKNOWN, Tags
from lcl_torch.detectors.head.composites import Composer
from lcl_torch.detectors.head.detector import Decoding, HeadDetector
from lcl_torch.detectors.head.network import HeadNetwork
from lcl_torch.detectors.head.targets import Targets, head_losses, object_masks, owner_map
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.statistics import token_moments
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.learners.network import NetworkLearner
from lcl_torch.localizers.base import Localization
from lcl_torch.runtime.prefetch import prefetch
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays


class Batch(NamedTuple):
    tokens: TokenBatch
    targets: Targets
    keep: Tensor  # [B, ΣD]: dropout of input channels


@dataclass(frozen=True)
class HeadTrainer:
    """The settings are described in conf/detector/head.yaml."""

    layers: list[str]
    channels: int
    dilations: list[int]
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float
    composites: int
    composite_share: float
    real_trust: float
    min_object_score: float

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone]

    def train(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> HeadDetector:
        network = self._network(features, len(tags.classes), stage)
        composites = self._composites(features, tags, found, stage)
        return self._fit(network, features, tags, found, composites, stage)

    def _fit(self, network, features, tags, found, composites, stage):
        hardware, real = stage.hardware, len(tags)
        grids = features.backbone.grids(features.images.sizes)

        # Rare classes are drawn more often. Upright and wide images are batched apart, to save padding.
        rarity = np.ones(real)
        counts = np.bincount(tags.pairs[:, 1])
        np.maximum.at(rarity, tags.pairs[:, 0], np.sqrt(counts.mean() / counts[tags.pairs[:, 1]]))
        upright = grids[:, 0] > grids[:, 1]
        ladders = [np.cumsum(rarity * side) for side in (upright, ~upright)]
        pasted = round(self.batch_size * self.composite_share) if self.composites else 0

        def draw(step: int) -> np.ndarray:
            rng = stage.rng("batch", step)
            ladder = ladders[int(rng.random() * rarity.sum() >= ladders[0][-1])]
            images = np.searchsorted(ladder, rng.random(self.batch_size - pasted) * ladder[-1], side="right")
            return np.concatenate([images, real + rng.integers(max(1, self.composites), size=pasted)])

        def load(items: np.ndarray, step: int) -> Batch:
            images, made = items[items < real], list(composites.each(items[items >= real] - real))
            states = tags.states(images)
            scenes = [
                self._scene(found.objects[i], features.images.sizes[i], grids[i], s)
                for i, s in zip(images, states, strict=True)
            ]
            states = np.concatenate([states, *(_composite_states(tags, scene) for scene in made)])
            tokens = TokenBatch.collate([*features.read(features.backbone, images), *made], self.layers, hardware)
            chance = np.stack(
                [stage.rng("dropout", step, int(item)).random(len(network.mean), np.float32) for item in items]
            )
            keep = torch.from_numpy(chance >= self.dropout) / (1 - self.dropout)
            return Batch(tokens, Targets.collate([*scenes, *made], states, items < real, hardware), hardware.put(keep))

        def losses(batch: Batch) -> dict[str, Tensor]:
            with hardware.autocast():
                dense = network(batch.tokens, batch.keep)
            return head_losses(dense, batch.targets, batch.tokens.valid, self.batch_size)

        learner = NetworkLearner(network, losses, self.steps, self.learning_rate, self.weight_decay)
        stage.fit("detection head", learner, self.steps, draw, load)
        return HeadDetector(network, Decoding())

    def _network(self, features: FeatureBank, classes: int, stage: Stage) -> HeadNetwork:
        moments = token_moments(features, stage, self.layers)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(stage.rng("weights").integers(2**63)))
            widths = {layer: len(mean) for layer, (mean, _) in moments.items()}
            network = HeadNetwork(widths, classes, self.channels, self.dilations).to(stage.hardware.device)
        network.mean, network.std = (torch.cat(values) for values in zip(*moments.values(), strict=True))
        return network

    def _scene(self, objects: Arrays, size: np.ndarray, grid: np.ndarray, states: np.ndarray) -> Arrays:
        """A real image's scene for `Targets`."""
        best = np.zeros(len(states), np.float32)
        np.maximum.at(best, objects["label"], objects["score"])
        sure = (states[objects["label"]] == PRESENT) & (
            objects["score"] >= np.minimum(self.min_object_score, best[objects["label"]])
        )
        return {
            "owner": owner_map(object_masks(objects, size, grid.tolist())[sure]),
            "label": objects["label"][sure],
            "boxes": objects["xyxy"][sure] * np.tile(grid[::-1] / size, 2),
            "trust": np.full(sure.sum(), self.real_trust),
        }

    def _composites(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> Records:
        """Each composite's tokens and scene. They have the shape of the set's typical image."""
        backbone, sizes = features.backbone, features.images.sizes
        typical = sizes[np.argsort(sizes[:, 0] / sizes[:, 1], kind="stable")[len(sizes) // 2]]
        rows, columns = backbone.grids(typical).tolist()
        composer = Composer(
            features.images, tags, found, (rows, columns), backbone.stride, self.real_trust, self.min_object_score
        )
        composer._cutouts

        def compose(number: int) -> tuple[np.ndarray, Arrays]:
            return composer.compose(stage.rng("composite", int(number)))

        def compute(chunks: Sequence[np.ndarray]) -> Iterator[list[Arrays]]:
            made = prefetch(compose, chain.from_iterable(chunks), stage.hardware.loaders, 2 * backbone.chunk_size)
            for chunk in chunks:
                pixels, scenes = zip(*islice(made, len(chunk)), strict=True)
                yield [tokens | scene for tokens, scene in zip(backbone.compute(pixels), scenes, strict=True)]

        return stage.stream("composites", np.arange(self.composites), compute, backbone.chunk_size)


def _composite_states(tags: Tags, scene: Arrays) -> np.ndarray:
    """[1, classes]: a class is absent from a composite only if it is absent from every backdrop."""
    behind = tags.states(scene["backdrops"])
    states = np.where((behind == PRESENT).any(axis=0), PRESENT, ABSENT)
    return np.where((behind == UNKNOWN).any(axis=0), UNKNOWN, states).astype(np.int8)[None]
