"""The patches of tagged images, in the forms that the localizer's steps read them."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lcl_torch.data.sampling import ClassBatches
from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import PRESENT, Tags

BATCH = 40  # images in a step


def as_pairs(images_of: list[np.ndarray]) -> np.ndarray:
    """Each class's images as [pairs, 2]: an image and its class."""
    labels = np.repeat(np.arange(len(images_of)), [len(images) for images in images_of])
    return np.stack([np.concatenate(images_of), labels], axis=1)


class TaggedPatches(NamedTuple):
    """Images with their own tags only, so that the work does not grow with the number of classes."""

    images: np.ndarray  # [B]
    tokens: TokenBatch
    x: Tensor  # [B, N, D]: unit tokens
    labels: Tensor  # [B, T]: each image's tags, then -1


@dataclass(frozen=True)
class Patches:
    features: FeatureBank
    tags: Tags
    stage: Stage
    mean: Tensor  # [D]
    sample: list[np.ndarray]  # for each class, the images that it is learned from

    def put(self, array: np.ndarray) -> Tensor:
        return self.stage.hardware.put(array)

    def batches(self, title: str) -> ClassBatches:
        return ClassBatches(self.sample, BATCH, partial(self.stage.rng, title))

    def load(self, images: np.ndarray) -> tuple[TokenBatch, Tensor]:
        tokens = self.features.tokens(images)
        return tokens, tokens.unit(self.mean)

    def labels(self, images: np.ndarray) -> np.ndarray:
        """[B, T]: each image's tags in ascending order, then -1."""
        present = self.tags.states(images) == PRESENT
        order = np.argsort(~present, axis=1, kind="stable")[:, : max(1, present.sum(axis=1).max())]
        return np.where(np.take_along_axis(present, order, axis=1), order, -1)

    def load_tagged(self, images: np.ndarray) -> TaggedPatches:
        return TaggedPatches(images, *self.load(images), self.put(self.labels(images)))
