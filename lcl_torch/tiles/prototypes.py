"""A few vectors for each tile, so that all of a large image fits in one bag of a multiple-instance scorer."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.statistics import token_moments
from lcl_torch.features.tokens import TokenBatch, stack_padded
from lcl_torch.ops.kmeans import nearest_centre, sum_by_cluster
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

PER_TILE, ROUNDS = 16, 2


@dataclass(frozen=True)
class Prototypes:
    records: Records
    parent: np.ndarray  # [tiles]
    width: int
    stage: Stage

    @classmethod
    def compute(cls, features: FeatureBank, parent: np.ndarray, stage: Stage) -> "Prototypes":
        mean, _ = token_moments(features, stage)["last"]

        def summarise(tokens: TokenBatch) -> list[Arrays]:
            centres = distinct_centres(tokens.unit(mean), tokens.valid.flatten(1))
            return [{"x": own} for own in centres.half().cpu().numpy()]

        order, chunk = features.backbone.order(features.images), features.chunk_size()
        return cls(stage.map("prototypes", order, features.tokens, summarise, chunk), parent, len(mean), stage)

    def of_tiles(self, tiles: np.ndarray) -> np.ndarray:
        """[tiles, PER_TILE, D] unit vectors."""
        return np.stack([record["x"] for record in self.records.each(tiles)])

    def of_images(self, images: np.ndarray, counted: np.ndarray) -> tuple[Tensor, Tensor]:
        """On the device, those of each image's `counted` [tiles] tiles [B, N, D], and which are not padding [B, N]."""
        spans = self.parent.searchsorted(np.stack([images, images + 1], axis=1))
        bags = [self.of_tiles(first + np.flatnonzero(counted[first:end])) for first, end in spans]
        x = stack_padded(bags, self.stage.hardware).flatten(1, 2)
        counts = self.stage.hardware.put(torch.tensor([[len(bag) * PER_TILE] for bag in bags]))
        return x.float(), torch.arange(x.shape[1], device=x.device) < counts


def distinct_centres(x: Tensor, valid: Tensor) -> Tensor:
    """Unit points [B, N, D] to [B, PER_TILE, D]. K-means from the farthest points keeps a centre on a rare thing."""
    nearness = (x @ F.normalize(x.sum(dim=1), dim=1)[..., None])[..., 0].masked_fill(~valid, torch.inf)
    starts = []
    for _ in range(PER_TILE):
        starts.append(x.take_along_dim(nearness.argmin(dim=1)[:, None, None], dim=1))
        nearness = nearness.maximum((starts[-1] @ x.mT)[:, 0])
    centres = torch.cat(starts, dim=1)
    for _ in range(ROUNDS):
        centres = F.normalize(sum_by_cluster(x, nearest_centre(x, centres), valid.float(), PER_TILE)[0], dim=2)
    return centres
