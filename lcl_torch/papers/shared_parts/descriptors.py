"""The two kinds of local descriptors that visual words are made from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.errors import require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.statistics import token_moments
from lcl_torch.papers.shared_parts.mser import TYPICAL_REGIONS, MserSift
from lcl_torch.runtime.stage import Stage


class Descriptors(NamedTuple):
    """Of a batch of images, padded to N ≥ 1 for each."""

    x: Tensor  # [B, N, D], of length 1
    valid: Tensor  # [B, N] bool
    extras: dict[str, Tensor]  # [B, N, ...]: `position`, and whatever else is kept beside a word


Describe = Callable[[np.ndarray], Descriptors]


@dataclass(frozen=True)
class MserWords:
    """The paper's: SIFT descriptors of MSER regions."""

    count: int
    side: int

    def __post_init__(self) -> None:
        require_at_least(1, "localizer.words", self, "count")
        require_at_least(16, "localizer.words", self, "side")

    def extractor(self, backbone: Backbone) -> Extractor:
        return MserSift(self.side)

    def per_image(self, features: FeatureBank) -> int:
        """How many descriptors to make room for. A batch is padded to its most textured image."""
        return 4 * TYPICAL_REGIONS

    def describer(self, features: FeatureBank, stage: Stage) -> Describe:
        def describe(images: np.ndarray) -> Descriptors:
            records = features.read(MserSift(self.side), images)
            sift, position = (stack_rows([r[name] for r in records], stage) for name in ("sift", "position"))
            valid = stack_rows([np.ones(len(record["sift"]), bool) for record in records], stage)
            return Descriptors(F.normalize(sift.float(), dim=2), valid, {"position": position})

        return describe


@dataclass(frozen=True)
class TokenWords:
    """The backbone's patch tokens, each with its `attention` and whether it is on the `border`."""

    count: int

    def __post_init__(self) -> None:
        require_at_least(1, "localizer.words", self, "count")

    def extractor(self, backbone: Backbone) -> Extractor:
        return backbone

    def per_image(self, features: FeatureBank) -> int:
        return int(features.backbone.grids(features.images.sizes).max(axis=0).prod())

    def describer(self, features: FeatureBank, stage: Stage) -> Describe:
        mean, _ = token_moments(features, stage)["last"]

        def describe(images: np.ndarray) -> Descriptors:
            tokens = features.tokens(images)
            position = ((tokens.cells + 0.5) / tokens.grid[:, None, None] - 0.5).flip(-1)
            extras = {"position": position, "attention": tokens.attention, "border": tokens.border}
            flat = {name: value.flatten(1, 2) for name, value in extras.items()}
            return Descriptors(tokens.unit(mean), tokens.valid.flatten(1), flat)

        return describe


def stack_rows(arrays: list[np.ndarray], stage: Stage, fill: int = 0) -> Tensor:
    """Arrays [n, ...] of any lengths as one tensor [B, N ≥ 1, ...] on the device."""
    batch = np.full((len(arrays), max(1, *map(len, arrays)), *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array
    return stage.hardware.put(batch)
