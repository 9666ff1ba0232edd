"""Which images are held out of the trial, and what it finds in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import Tags

ENOUGH, ENOUGH_PER_CLASS = 500, 30  # held-out images; a large set gives a smaller share
FEWEST_TAGGED = 5  # fewer would score nothing but chance


@dataclass(frozen=True)
class HeldOut:
    images: np.ndarray  # sorted
    boxes: Boxes  # the trial's in them: those that are drawn, and the top one of each class


def pass_or_fail(tagged: np.ndarray, empty: np.ndarray, found: np.ndarray) -> dict[str, Any]:
    """From the top scores of the tagged images and of the empty ones, and whether each tagged one has a drawn box."""
    return {
        "auroc": {
            "share": round(100 * auroc(tagged, empty), 4) if len(empty) else None,
            "protocol": "area under the ROC curve of each image's top score, tagged images against empty ones",
        },
        "recall": {"share": round(100 * float(found.mean()), 4), "protocol": "tagged images in which a box is drawn"},
    }


def auroc(positive: np.ndarray, negative: np.ndarray) -> float:
    """The chance that a positive scores above a negative. A tie counts half."""
    negative = np.sort(negative)
    below = negative.searchsorted(positive) + negative.searchsorted(positive, "right")
    return float(below.mean() / (2 * len(negative)))


def hold_out(tags: Tags, share: float, allowed: np.ndarray, order: np.ndarray) -> np.ndarray:
    """About `share` of each class's images and of the empty ones, sorted, or none if they would be too few.

    Groups go whole, and only if all their images are `allowed` [images]. Those first in `order` [images] go first.
    """
    (image, label), classes = tags.pairs.T, len(tags.classes)
    share = min(share, max(ENOUGH, ENOUGH_PER_CLASS * classes) / len(tags))
    _, group, size = np.unique(tags.group, return_inverse=True, return_counts=True)
    stratum, place = tags.strata(group), np.full(len(size), order.max())
    np.minimum.at(place, group, order)
    quota = share * np.bincount(stratum, size)[stratum]

    free = np.flatnonzero((np.bincount(group, ~allowed) == 0) & (size <= np.ceil(quota)))
    free = free[np.lexsort((place[free], stratum[free]))]
    before = size[free].cumsum() - size[free]
    before -= before[stratum[free].searchsorted(stratum[free])]
    held = np.isin(group, free[before + size[free] / 2 <= quota[free]])
    unlearned = np.bincount(label, ~held[image], classes) == 0
    held &= ~np.isin(group, group[image[unlearned[label]]])
    return np.flatnonzero(held & (len(np.unique(image[held[image]])) >= FEWEST_TAGGED))
