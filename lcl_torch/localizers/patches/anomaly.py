"""Anomaly scores as in PatchCore (Roth et al., 2022): each patch's distance to its nearest neighbour among the
patches of the most similar images that lack the class.

Where those show the same part or site, what they cannot explain is the object, however small it is.
Among unrelated photos nearly everything is anomalous, and the cue is not trusted.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags

POOL, REFERENCES = 4096, 6  # images among which references are sought, and those that an image is compared with
GLANCE, TRIAL = 5, 24  # images of a class by which its scenes are judged familiar, and then the cue is tried
ORDINARY = 0.9  # a quantile
# Trust falls from 1 to 0 between each two values.
FAMILIAR = (0.1, 0.18)  # the distance of a tagged image's median patch
KNOWN = (0.15, 0.3)  # the same, for each image on its own
TELLING = (0.75, 0.55)  # how often a tagged image's peak is above that of an image without the tag


@dataclass(frozen=True)
class AnomalyCue:
    """The maps of all the tags whose class trusts them."""

    tags: Tags
    trust: np.ndarray  # [classes] in 0..1
    ordinary: np.ndarray  # [classes]: a peak that few images without the class reach
    records: Records  # by `_pair_numbers`

    def trust_in(self, image: int, label: int) -> float:
        """The class's trust, less if this image's scene is in none of the others."""
        if not self.trust[label]:
            return 0
        return self.trust[label] * _ramp(self.records[_pair_numbers(self.tags, image, label)]["usual"][0], *KNOWN)

    def map_of(self, image: int, label: int) -> np.ndarray:
        """[rows, columns]: distances beyond the image's median one."""
        return self.records[_pair_numbers(self.tags, image, label)]["map"]


class _Compared(NamedTuple):
    tokens: TokenBatch  # [P]
    references: TokenBatch  # [P × R]
    usable: Tensor  # [P, R] bool: there may be too few


@dataclass(frozen=True)
class AnomalyScorer:
    features: FeatureBank
    tags: Tags
    stage: Stage
    origin: np.ndarray  # [images]: tiles of one image share a number, and never explain each other
    pool: np.ndarray
    looks: Tensor  # [pool, D]

    @classmethod
    def among(cls, features: FeatureBank, tags: Tags, stage: Stage, origin: np.ndarray) -> "AnomalyScorer":
        pool = np.sort(stage.rng("references").choice(len(tags), min(POOL, len(tags)), replace=False))

        def describe(tokens: TokenBatch) -> list[Arrays]:
            return [{"look": look} for look in _looks(tokens).cpu().numpy()]

        records = stage.map("references", pool, features.tokens, describe, features.chunk_size())
        looks = torch.from_numpy(np.stack([record["look"] for record in records.each(pool)]))
        return cls(features, tags, stage, origin, pool, stage.hardware.put(looks))

    def cue(self) -> AnomalyCue:
        """A class trusts the anomaly score if its scenes are familiar, and its images peak higher than the others."""
        (trust, ordinary), pairs = np.zeros((2, len(self.tags.classes))), self.tags.pairs
        labels = np.intersect1d(np.flatnonzero(self.tags.absent_counts), pairs[:, 1])
        for label, (usual, _) in zip(labels, self._try(labels, PRESENT, GLANCE), strict=True):
            trust[label] = _ramp(np.median(usual), *FAMILIAR)
        labels = np.flatnonzero(trust)
        tagged, others = self._try(labels, PRESENT, TRIAL), self._try(labels, ABSENT, TRIAL)
        for label, (usual, high), (_, low) in zip(labels, tagged, others, strict=True):
            trust[label] = _ramp(np.median(usual), *FAMILIAR) * _ramp((high[:, None] > low).mean(), *TELLING)
            ordinary[label] = np.quantile(low, ORDINARY)
        return AnomalyCue(self.tags, trust, ordinary, self._maps(pairs[trust[pairs[:, 1]] > 0]))

    def _try(self, labels: np.ndarray, state: int, count: int) -> list[np.ndarray]:
        """For each class [2, n]: the median distance and the peak in some images, each with all its tiles."""
        if not len(labels):
            return []
        everyone, drawn = np.arange(len(self.tags)), []
        for label in labels.tolist():
            fitting = everyone[self.tags.state_of(everyone, np.full_like(everyone, label)) == state]
            origins = self.stage.rng("trial", label, state).permutation(np.unique(self.origin[fitting]))[:count]
            drawn.append(fitting[np.isin(self.origin[fitting], origins)])
        records, results = (
            self._maps(np.column_stack([np.concatenate(drawn), labels.repeat([len(own) for own in drawn])])),
            [],
        )
        for label, images in zip(labels, drawn, strict=True):
            own = records.each(_pair_numbers(self.tags, images, label))
            usual, peak = np.array([(record["usual"][0], record["map"].max()) for record in own]).T
            origin = self.origin[images]
            index = np.unique(origin)
            results.append(np.array([ndimage.median(usual, origin, index), ndimage.maximum(peak, origin, index)]))
        return results

    def _maps(self, pairs: np.ndarray) -> Records:
        """Adds those of `pairs` [P, 2], each an image and a class, to the stage's one store of maps."""
        features = self.features  # each reference adds its tokens, and a distance to each of its patches
        chunk = features.chunk_size(REFERENCES * (3 * features.backbone.widths["last"] + features.most_patches))
        return self.stage.map("anomaly maps", _pair_numbers(self.tags, *pairs.T), self._load, self._compare, chunk)

    def _load(self, numbers: np.ndarray) -> _Compared:
        images, labels = np.divmod(numbers, len(self.tags.classes))
        tokens = self.features.tokens(images)
        states = self.tags.state_of(np.tile(self.pool, len(images)), labels.repeat(len(self.pool)))
        allowed = (states.reshape(len(images), -1) == ABSENT) & (self.origin[images, None] != self.origin[self.pool])
        likeness = (_looks(tokens) @ self.looks.T).masked_fill(~self.stage.hardware.put(allowed), -2)
        nearest = likeness.topk(min(REFERENCES, len(self.pool)), dim=1)
        return _Compared(
            tokens, self.features.tokens(self.pool[nearest.indices.cpu().numpy().ravel()]), nearest.values > -2
        )

    def _compare(self, batch: _Compared) -> list[Arrays]:
        x = F.normalize(batch.tokens.layer(), dim=-1)
        known = F.normalize(batch.references.layer(), dim=-1).flatten(1, 2).unflatten(0, batch.usable.shape)
        known = (known * batch.usable[..., None, None]).flatten(1, 2)
        with self.stage.hardware.autocast():
            nearest = (x.flatten(1, 2) @ known.mT).amax(dim=2)
        distance = (1 - nearest.float()).clamp_min(0).unflatten(1, x.shape[1:3]).cpu().numpy()
        maps = [own[:rows, :columns] for own, (rows, columns) in zip(distance, batch.tokens.grid.tolist(), strict=True)]
        return [{"usual": np.median(own)[None], "map": (own - np.median(own)).clip(0)} for own in maps]


def _pair_numbers(tags: Tags, image: Any, label: Any) -> Any:
    return image * len(tags.classes) + label


def _ramp(value: float, full: float, none: float) -> float:
    return float(np.clip((value - none) / (full - none), 0, 1))


def _looks(tokens: TokenBatch) -> Tensor:
    """[B, D]: the mean patch tells the scene, where the class token would tell the object."""
    return F.normalize(tokens.layer().sum(dim=(1, 2)), dim=1)
