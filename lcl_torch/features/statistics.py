"""The data set's mean token and spread."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.learners.base import Totals
from lcl_torch.runtime.learner import Sums
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage

SAMPLE, BATCH = 512, 32  # images


def token_moments(
    features: FeatureBank, stage: Stage, layers: Sequence[str] = ("last",)
) -> dict[str, tuple[Tensor, Tensor]]:
    """Each layer's mean and standard deviation [D], from a sample of the images."""
    count = len(features.images)
    chunks = chunked(np.sort(stage.rng("moments").choice(count, min(SAMPLE, count), replace=False)), BATCH)

    def measure(tokens: TokenBatch) -> Sums:
        sums = {"count": tokens.valid.sum()}
        for layer in layers:
            x = tokens.layer(layer).flatten(0, 2)
            sums[f"{layer}_sum"], sums[f"{layer}_square"] = x.sum(dim=0), x.square_().sum(dim=0)
        return sums

    shapes = {f"{layer}_{power}": (features.backbone.widths[layer],) for layer in layers for power in ("sum", "square")}
    totals = Totals(measure, count=(), **shapes)
    stage.fit("mean token", totals, len(chunks), chunks.__getitem__, lambda images, _: features.tokens(images, layers))
    moments = {}
    for layer in layers:
        mean, square = totals[f"{layer}_sum"] / totals["count"], totals[f"{layer}_square"] / totals["count"]
        moments[layer] = mean.float(), (square - mean**2).clamp_min(1e-8).sqrt().float()
    return moments
