"""Each class's latent categories of patches, and how much each belongs to the object.

Patch categories are parts and context, and context can classify as well as the object does (rails for
"train"). So no single category is chosen: each gets a weight from three cues.
"""

import os
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.learners.base import Sums, Totals
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.localizers.patches.patches import BATCH, Patches
from lcl_torch.ops.kmeans import nearest_centre, sum_by_cluster, sum_by_group
from lcl_torch.runtime.records import chunked

ATTENTION_CUT, ATTENTION_SLOPE = (
    float(os.environ.get("ACUT", -0.9)),
    float(os.environ.get("ASLOPE", 4.0)),
)  # log attention, relative to the best candidate's
BORDER_CUT, BORDER_SLOPE = (
    float(os.environ.get("BCUT", 1.2)),
    float(os.environ.get("BSLOPE", 5.0)),
)  # how often on the border, relative to the average patch
ATTENTION_ENOUGH = float(os.environ.get("AABS", -0.2))
CANDIDATE_RESPONSE = 0.5


class Cues(NamedTuple):
    """Means over each category's patches, [classes, K]."""

    share: Tensor  # of the class's patches
    log_attention: Tensor
    border: Tensor  # how often on the image's edge, where 1 is as often as the average patch


def fit_categories(patches: Patches, count: int, sweeps: int) -> Tensor:
    """Spherical k-means on the patches of each class's images. Returns centres [classes, K, D]."""
    batches = patches.batches("categories")

    def load(pairs: np.ndarray, step: int) -> GroupedPoints:
        tokens, x = patches.load(pairs[:, 0])
        weight = tokens.valid.flatten(1).float()
        return GroupedPoints(x, weight, patches.put(pairs[:, 1]), patches.put(batches.classes(step)))

    kmeans = OnlineKMeans(_random_patches(patches, count), spherical=True)
    return patches.stage.fit("latent categories", kmeans, sweeps * batches.steps_per_sweep, batches.pairs, load).centres


def _random_patches(patches: Patches, count: int) -> Tensor:
    """[classes, K, D]: starting centres, each from a random place in a random image of the class."""
    rng, classes = patches.stage.rng("centres"), len(patches.sample)
    images = np.concatenate([rng.choice(images, count) for images in patches.sample if len(images)])
    labels = np.repeat(np.flatnonzero([len(images) for images in patches.sample]), count)
    draws = np.stack(
        [images, labels * count + np.arange(len(images)) % count, rng.integers(2**31, size=len(images))], 1
    )
    chunks = chunked(draws, BATCH)

    def pick(chunk: np.ndarray) -> Sums:
        records = patches.features.read(patches.features.backbone, chunk[:, 0], ("last", "last_scale"))
        places = [
            np.unravel_index(at % r["last_scale"].size, r["last"].shape[:2])
            for r, at in zip(records, chunk[:, 2], strict=True)
        ]
        picked = np.stack([r["last"][at] * r["last_scale"][at] for r, at in zip(records, places, strict=True)])
        unit = F.normalize(patches.put(picked) - patches.mean, dim=-1)
        return {"centres": sum_by_group(unit, patches.put(chunk[:, 1]), classes * count)}

    totals = Totals(pick, centres=(classes * count, len(patches.mean)))
    patches.stage.fit("first centres", totals, len(chunks), chunks.__getitem__, lambda chunk, _: chunk)
    return totals["centres"].float().unflatten(0, (classes, count))


def measure_cues(patches: Patches, centres: Tensor) -> Cues:
    classes, count, _ = centres.shape
    labels = np.repeat(np.arange(classes), [len(images) for images in patches.sample])
    chunks = chunked(np.stack([np.concatenate(patches.sample), labels], axis=1), BATCH)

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
