"""The regions of images and their features, of whichever kind, in padded batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.tokens import stack_padded
from lcl_torch.features.weights import RANDOM
from lcl_torch.ops.masks import diffuse
from lcl_torch.ops.tokens import quantize
from lcl_torch.papers.lcl.features.fc6 import TRUE_CROPS, WarpedRegions
from lcl_torch.papers.lcl.features.pooling import pool_contrast
from lcl_torch.papers.lcl.features.proposals import Search, SelectiveSearch, thinned
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.store import Arrays

MOST_ATTENTION, ATTENTION_TEMPERATURE = 2.0, 0.1
MOST_IMAGES = 32  # in a chunk
PADDING = 64  # regions are padded to a multiple of this: a CPU compiles its bf16 products anew for each shape

# A record for each image: `xyxy` [R, 4], and the features `x` [R, D] int8 with their `scale` [R, 1].
Describe = Callable[[np.ndarray], list[Arrays]]
_warped_regions: Callable[..., Extractor] = lru_cache(maxsize=1)(WarpedRegions)  # the stages of a run share one network


@dataclass(frozen=True)
class RegionSettings:
    """The `regions` settings, described in conf/localizer/regions.yaml."""

    features: Literal["tokens", "vgg16", "alexnet"]
    search: Search
    search_size: int
    search_scale: int
    min_width: int
    most: int
    ring: float
    ring_weight: float
    area_power: float
    crop: int
    weights: str | None

    def __post_init__(self) -> None:
        require_at_least(64, "regions", self, "search_size", "crop")
        require_at_least(1, "regions", self, "search_scale", "min_width", "most")
        require_at_least(0, "regions", self, "ring", "ring_weight", "area_power")

    @property
    def pools_tokens(self) -> bool:
        return self.features == "tokens"

    def require_true_fc6(self, group: str) -> None:
        """Before training. A model that was trained with another crop still loads."""
        if not self.pools_tokens and self.weights != RANDOM and self.crop not in TRUE_CROPS:
            raise UserError(
                f"{group}.regions.crop={self.crop} does not give the fc6 of {self.features}, which takes "
                f"{TRUE_CROPS[0]} to {TRUE_CROPS[-1]} pixels: for a quicker run, pass {group}.regions.features=tokens."
            )

    def needs(self, backbone: Backbone, proposals: Extractor | None = None) -> list[Extractor]:
        proposals = proposals or SelectiveSearch(self.search_size, self.search_scale, self.min_width, self.search)
        if self.pools_tokens:
            return [proposals, backbone]
        return [_warped_regions(proposals, self.most, self.features, self.weights, self.crop, backbone.hardware)]

    def order(self, features: FeatureBank) -> np.ndarray:
        return features.backbone.order(features.images) if self.pools_tokens else np.arange(len(features.images))

    def describer(self, features: FeatureBank, mean: Tensor, proposals: Extractor | None = None) -> Describe:
        """`mean` is the data set's mean token, which only token features use."""
        extractor = self.needs(features.backbone, proposals)[0]
        if not self.pools_tokens:
            return lambda images: features.read(extractor, images)
        # An image takes three float32 matrices that weigh each patch: for every patch, and then for every region.
        patches = int(features.backbone.grids(features.images.sizes).max(axis=0, initial=0).prod())
        chunk_size = features.engine.hardware.chunk_size(3 * 4 * patches * (patches + self.most))
        return lambda images: [
            record
            for chunk in chunked(images, chunk_size)
            for record in self._pool(features, mean, chunk, features.read(extractor, chunk))
        ]

    def _pool(self, features: FeatureBank, mean: Tensor, images: np.ndarray, proposed: list[Arrays]) -> list[Arrays]:
        hardware, tokens = features.engine.hardware, features.tokens(images)
        boxes = [thinned(record["xyxy"], self.most) for record in proposed]
        patches = tokens.grid.flip(1) / hardware.put(features.images.sizes[images])
        unit, valid = tokens.unit(mean).to(hardware.dtype), tokens.valid.flatten(1)
        # Context can tell a class as well as the object does, but the class token looks at objects.
        attention = tokens.attention.flatten(1)[:, None].clamp_max(MOST_ATTENTION).to(hardware.dtype)
        weighted = unit * diffuse(attention, unit, valid, ATTENTION_TEMPERATURE, 1).mT.to(hardware.dtype)
        grid, padded = weighted.unflatten(1, tokens.valid.shape[1:]), _padded(boxes, hardware)
        pooled = pool_contrast(
            grid, padded * patches.repeat(1, 2)[:, None], self.ring, self.ring_weight, self.area_power
        )
        x, scale = (part.cpu().numpy() for part in quantize(pooled))
        return [{"xyxy": own, "x": x[at, : len(own)], "scale": scale[at, : len(own)]} for at, own in enumerate(boxes)]


def _padded(arrays: Sequence[np.ndarray], hardware: Hardware) -> Tensor:
    rows = -(-max(map(len, arrays)) // PADDING) * PADDING
    return stack_padded([*arrays, np.zeros((rows, arrays[0].shape[1]), arrays[0].dtype)], hardware)[:-1]


class Regions(NamedTuple):
    x: Tensor  # [B, R, D], in the hardware's type for products; zero in the padding
    xyxy: Tensor  # [B, R, 4]
    valid: Tensor  # [B, R] bool


@dataclass(frozen=True)
class RegionBank:
    describe: Describe = field(repr=False)
    hardware: Hardware
    gain: float  # brings the features' mean square length to 1. Each keeps its own length, which tells of its contrast
    width: int
    most: int  # regions of one image

    def chunk_size(self, models: int) -> int:
        """Images to `load` at a time, with room for copies of their features and of the scores of so many models."""
        return self.hardware.chunk_size(3 * 4 * self.most * (self.width + models), most=MOST_IMAGES)

    def _features(self, x: Tensor, scale: Tensor) -> Tensor:
        return x.to(self.hardware.dtype).mul_((scale * self.gain).to(self.hardware.dtype))

    def load(self, images: np.ndarray) -> Regions:
        records = self.describe(images)
        x, scale, xyxy = (
            _padded([record[name] for record in records], self.hardware) for name in ("x", "scale", "xyxy")
        )
        return Regions(self._features(x, scale), xyxy, scale[..., 0] > 0)

    def counts(self, images: np.ndarray) -> list[int]:
        return [len(record["xyxy"]) for record in self.describe(images)]

    def pick(self, images: np.ndarray, rows: Sequence[np.ndarray]) -> Tensor:
        """[N, D]: the features of the given rows of each image, one image after another."""
        pairs = list(zip(self.describe(images), rows, strict=True))
        x, scale = (np.concatenate([record[name][own] for record, own in pairs]) for name in ("x", "scale"))
        return self._features(self.hardware.put(x), self.hardware.put(scale))
