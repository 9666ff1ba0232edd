"""Each region as an exemplar classifier: does something like it turn up with the tag, and not without?

A region is matched to its most similar region in each of some other images, so every cue here is held out.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import ABSENT, Tags

SPACES = ("look", "inside")
MOST_POSITIVES, MOST_NEGATIVES, MOST_UNTAGGED = 48, 96, 32  # images that a class's regions are matched in
LEAST_VARIANCE = 1e-3


class _References(NamedTuple):
    regions: dict[str, Tensor]  # in each space [R, N, D]: the positives, the negatives, then the untagged images
    positives: np.ndarray
    counts: list[int]  # of the three


def match_exemplars(regions: Records, tags: Tags, stage: Stage) -> Records:
    """For each of `tags.pairs`, by its position, the cues [N] of the image's regions."""
    hardware = stage.hardware
    untagged = np.setdiff1d(np.flatnonzero(tags.rest == ABSENT), tags.pairs[:, 0])

    def load(images: np.ndarray) -> dict[str, Tensor]:
        records = list(regions.each(images))
        return {space: hardware.put(np.stack([own[space] for own in records])).to(hardware.dtype) for space in SPACES}

    @lru_cache(maxsize=1)  # the pairs come class by class
    def references(label: int) -> _References:
        rng, absent = stage.rng("exemplars", label), tags.images_without(label)
        sides = (tags.images_of[label], MOST_POSITIVES), (absent, MOST_NEGATIVES), (untagged, MOST_UNTAGGED)
        drawn = [rng.choice(images, min(most, len(images)), replace=False) for images, most in sides]
        return _References(load(np.concatenate(drawn)), drawn[0], [len(images) for images in drawn])

    def match(chunk: np.ndarray) -> list[Arrays]:
        records, (images, labels) = [], tags.pairs[chunk].T
        for label in np.unique(labels).tolist():
            own, known = images[labels == label], references(label)
            others, cues = hardware.put(own[:, None, None] != known.positives), dict[str, np.ndarray]()
            for space, x in load(own).items():
                cosines = (x @ known.regions[space].flatten(0, 1).T).unflatten(2, (-1, x.shape[1]))  # [P, N, R, N]
                positive, negative, empty = cosines.amax(dim=3).float().split(known.counts, dim=2)
                each = exemplar_cues(positive, negative, empty, others)
                cues |= {f"{space}_{name}": values.cpu().numpy() for name, values in each.items()}
            records += [{name: values[row] for name, values in cues.items()} for row in range(len(own))]
        return records

    count = len(regions[0]["boxes"])
    chunk = hardware.chunk_size(4 * count**2 * (MOST_POSITIVES + MOST_NEGATIVES + MOST_UNTAGGED), most=64)
    return stage.map("exemplars", np.argsort(tags.pairs[:, 1], kind="stable"), lambda pairs: pairs, match, chunk)


def exemplar_cues(positive: Tensor, negative: Tensor, untagged: Tensor, others: Tensor) -> dict[str, Tensor]:
    """From cosines [P, N, images] to the nearest region in each kind of image, to cues [P, N].

    `others` [P, 1, positives] marks the positives that are not the region's own image. A cue that has no images is 0.
    """
    count = others.sum(dim=2).clamp_min(1)
    mean = (positive * others).sum(dim=2) / count
    variance = ((positive - mean[..., None]).square() * others).sum(dim=2) / count
    # A class may look several ways, so only the closer half of its images speaks for a region.
    ranked = positive.masked_fill(~others, -1).sort(dim=2, descending=True).values
    half = (count // 2).clamp_min(1)
    closer = torch.arange(ranked.shape[2], device=ranked.device) < half[..., None]
    cues = {"with": (ranked * closer).sum(dim=2) / half} | dict.fromkeys(("without", "contrast", "untagged"), 0 * mean)
    if negative.shape[2]:
        cues["without"] = negative.topk(max(1, negative.shape[2] // 10), dim=2).values.mean(dim=2)
        spread = ((variance + negative.var(dim=2, correction=0)) / 2 + LEAST_VARIANCE).sqrt()
        cues["contrast"] = (mean - negative.mean(dim=2)) / spread  # Cohen's d
    if untagged.shape[2]:
        cues["untagged"] = untagged.amax(dim=2)
    return cues
