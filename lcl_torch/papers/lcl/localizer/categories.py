"""A class's latent categories: pLSA or k-means on the regions of its positive images (section III-B)."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from lcl_torch.ops.kmeans import sum_by_cluster
from lcl_torch.ops.plsa import as_counts
from lcl_torch.papers.lcl.learners.estimators import PLSA, KMeans
from lcl_torch.papers.lcl.localizer.samples import ClassRegions, Sample

FOLD_INS = 5
CODEBOOK_BATCHES = 16


class Categories(NamedTuple):
    assign: Callable[[Sample], Tensor]  # to the category of each of its positive images' regions
    codebook: Tensor  # [K, D]: the mean of each category's regions
    used: Tensor  # [K] bool: not empty


def learn_categories(regions: ClassRegions, method: str, count: int, iterations: int, signed: bool) -> Categories:
    """There are fewer than `count` categories if a batch has fewer regions."""
    count, online = min(count, next(regions.samples()).positives), regions.schedule.online
    precision = "bf16" if regions.stage.hardware.dtype == torch.bfloat16 else "32"
    seed = int(regions.stage.rng("categories", regions.label, count).integers(2**31))
    model = (PLSA if method == "plsa" else KMeans)(count, max_iter=iterations, seed=seed, precision=precision)

    def rows(sample: Sample) -> Tensor:
        x = sample.x[: sample.positives]
        return as_counts(x) if signed and method == "plsa" else x

    def assign(sample: Sample) -> Tensor:
        if isinstance(model, KMeans):
            return model.predict(rows(sample))
        return model.transform(rows(sample), FOLD_INS).argmax(dim=1)

    for sample in regions.samples():
        (model.partial_fit if online else model.fit)(rows(sample))
    if not online:
        assigned = assign(sample)

        def assign(sample: Sample) -> Tensor:
            return assigned

    parts = []
    for sample in islice(regions.samples(), CODEBOOK_BATCHES):
        x = sample.x[: sample.positives]
        parts.append(sum_by_cluster(x, assign(sample), torch.ones(len(x), device=x.device), count))
    sums, sizes = (torch.stack(part).sum(dim=0) for part in zip(*parts, strict=True))
    return Categories(assign, sums / sizes[:, None].clamp_min(1), sizes > 0)
