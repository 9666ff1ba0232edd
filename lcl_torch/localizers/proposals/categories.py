"""Each class's latent categories, for the report: the kinds of region that were in the running."""

import numpy as np
import torch
from torch import Tensor

from lcl_torch.data.sampling import sample_per_class
from lcl_torch.localizers.base import Category
from lcl_torch.localizers.proposals.cues import Evidence
from lcl_torch.localizers.proposals.selection import Selection
from lcl_torch.ops.kmeans import move_centres, nearest_centre, spread_out, sum_by_cluster
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

IMAGES, REGIONS, EXAMPLES = 32, 3, 6  # the likeliest regions of some of a class's images, and those shown of a category
ROUNDS = 8


def describe_categories(
    evidence: Evidence, selection: Selection, sizes: np.ndarray, count: int, stage: Stage
) -> list[Category]:
    """Up to `count` for each class, first the one that holds most of the posterior."""
    sample = sample_per_class(evidence.tags, IMAGES, stage.rng("categories"))

    def cluster(label: int) -> list[Arrays]:
        batch = evidence.load(sample[label])
        own = batch.label == label
        weight, best = selection.posterior(batch)[own].topk(min(REGIONS, batch.x.shape[1]), dim=1)
        x, boxes = (values.take_along_dim(best[..., None], dim=1) for values in (batch.x, batch.regions["boxes"]))
        draws = stage.hardware.put(stage.rng("centres", label).random((count, 2), np.float32))
        columns = {
            "category": _k_means(x.flatten(0, 1), draws),
            "weight": weight.flatten(),
            "boxes": boxes.flatten(0, 1),
        }
        return [{name: values.cpu().numpy() for name, values in columns.items()}]

    labels, categories = np.unique(evidence.tags.pairs[:, 1]), []
    records = stage.map("latent categories", labels, np.ndarray.item, cluster, 1)
    for label, record in zip(labels.tolist(), records.each(labels), strict=True):
        images = sample[label].repeat(len(record["weight"]) // len(sample[label]))
        boxes, mass = record["boxes"] * np.tile(sizes[images], 2), np.bincount(record["category"], record["weight"])
        order = np.argsort(-record["weight"], kind="stable")
        for category in np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]:
            shown = order[record["category"][order] == category][:EXAMPLES]
            examples = list(zip(images[shown].tolist(), boxes[shown].tolist(), strict=True))
            categories.append(Category(label, float(mass[category] / mass.max()), examples))
    return categories


def _k_means(x: Tensor, draws: Tensor) -> Tensor:
    """[points]: the cluster of each of `x` [points, D]."""
    centres, ones = x[spread_out(x, draws)], torch.ones_like(x[:, 0])
    for _ in range(ROUNDS):
        sums, counts = sum_by_cluster(x, nearest_centre(x, centres), ones, len(centres))
        centres, _ = move_centres(centres, counts, sums, counts, memory=0, spherical=True)
    return nearest_centre(x, centres)
