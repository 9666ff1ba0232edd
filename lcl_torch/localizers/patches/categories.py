"""Each class's latent categories of patches, and how much each belongs to the object.

Patch categories are parts and context, and context can classify as well as the object does (rails for
"train"). So no single category is chosen: each gets a weight from three cues.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.learners.base import Sums, Totals
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.learners.plsa import OnlinePLSA
from lcl_torch.localizers.patches.patches import BATCH, Patches, as_pairs
from lcl_torch.ops.kmeans import nearest_centre, sum_by_cluster, sum_by_group
from lcl_torch.ops.plsa import as_counts
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.store import Arrays

# A category is attended if its log attention is within `ATTENTION_CUT` of the best candidate's, or is
# near the average patch's anyway: an animal's face draws far more attention than its body does.
ATTENTION_CUT, ATTENTION_ENOUGH, ATTENTION_SLOPE = -0.9, -0.2, 4.0
BORDER_CUT, BORDER_SLOPE = 1.2, 5.0  # how often on the border, relative to the average patch
CANDIDATE_RESPONSE = 0.5


class Cues(NamedTuple):
    """Means over each category's patches, [classes, K]."""

    share: Tensor  # of the class's patches
    log_attention: Tensor
    border: Tensor  # how often on the image's edge, where 1 is as often as the average patch


def fit_categories(patches: Patches, count: int, sweeps: int, by_plsa: bool) -> Tensor:
    """Spherical k-means, or pLSA, on the patches of each class's images. Returns unit centres [classes, K, D]."""
    batches, first = patches.batches("categories"), _random_patches(patches, count)

    def load(pairs: np.ndarray, step: int) -> GroupedPoints:
        tokens, x = patches.load(pairs[:, 0])
        x = as_counts(x).to(patches.stage.hardware.dtype) if by_plsa else x
        weight = tokens.valid.flatten(1).float()
        return GroupedPoints(x, weight, patches.put(pairs[:, 1]), patches.put(batches.classes(step)))

    learner = OnlinePLSA(as_counts(first)) if by_plsa else OnlineKMeans(first, spherical=True)
    patches.stage.fit("latent categories", learner, sweeps * batches.steps_per_sweep, batches.pairs, load)
    if isinstance(learner, OnlineKMeans):
        return learner.centres
    positive, negative = learner.topics.chunk(2, dim=-1)
    return F.normalize(positive - negative, dim=-1)


def _random_patches(patches: Patches, count: int) -> Tensor:
    """[classes, K, D]: starting centres, each from a random place in a random image of the class."""

    def pick(label: int) -> Arrays:
        rng, own = patches.stage.rng("centres", label), patches.sample[label]
        tokens, x = patches.load(rng.choice(own if len(own) else len(patches.tags), count))
        row, column = patches.put(rng.integers(tokens.grid.cpu().numpy())).T
        return {"centres": x[torch.arange(count), row * tokens.valid.shape[2] + column].cpu().numpy()}

    classes = np.arange(len(patches.sample))
    records = patches.stage.map("first centres", classes, np.ndarray.item, lambda label: [pick(label)], 1)
    return patches.put(np.stack([record["centres"] for record in records.each(classes)]))


def measure_cues(patches: Patches, centres: Tensor) -> Cues:
    classes, count, _ = centres.shape
    chunks = chunked(as_pairs(patches.sample), BATCH)

    def measure(pairs: np.ndarray) -> Sums:
        (tokens, x), label = patches.load(pairs[:, 0]), patches.put(pairs[:, 1])
        values = torch.stack([torch.ones_like(tokens.attention), tokens.attention, tokens.border.float()], dim=-1)
        weight = tokens.valid.flatten(1).float()
        sums, _ = sum_by_cluster(values.flatten(1, 2), nearest_centre(x, centres[label]), weight, count)
        return {"cues": sum_by_group(sums, label, classes)}

    totals = Totals(measure, cues=(classes, count, 3))
    patches.stage.fit("category cues", totals, len(chunks), chunks.__getitem__, lambda pairs, _: pairs)
    size, attention, border = totals["cues"].float().unbind(-1)
    share = size / size.sum(dim=1, keepdim=True).clamp_min(1)
    border_share = border / border.sum(dim=1, keepdim=True).clamp_min(1)
    return Cues(share, (attention / size.clamp_min(1) + 1e-6).log(), border_share / share.clamp_min(1e-9))


def select_softly(centres: Tensor, scorer: Tensor, cues: Cues) -> Tensor:
    """[classes, K] weights, the best of each class at 1. Without a scorer, two cues decide."""
    used = cues.share > 0
    response = (centres @ scorer[..., None])[..., 0] * used
    best = response.amax(dim=1, keepdim=True)
    response = torch.where(best > 0, response / best, used.float()).clamp(0, 1)
    candidates = cues.log_attention.masked_fill(response < CANDIDATE_RESPONSE, -1e4)
    cut = (candidates.amax(dim=1, keepdim=True) + ATTENTION_CUT).clamp_max(ATTENTION_ENOUGH)
    attended = torch.sigmoid(ATTENTION_SLOPE * (cues.log_attention - cut))
    weights = response * attended * torch.sigmoid(BORDER_SLOPE * (BORDER_CUT - cues.border))
    return weights / weights.amax(dim=1, keepdim=True).clamp_min(1e-30)
