"""Which pseudo-labels the head learns from, their loss weights, and which of them the augmentation shows again.

A fragment or a merged crowd still shows what its class looks like, but its box must not be taught.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lcl_torch.structures.instances import Instances, has_masks
from lcl_torch.structures.tags import PRESENT, Tags

LEAST_SCORE = 0.25  # of an object that is not its class's best in the image
MOST_OBJECTS = 256
# Under copy-paste, the loss weight of a found box, where a pasted or drawn one has 1. If all had next to none, the head
# would tell composites from photos and fit only the former, which cost up to 25 mAP on VOC. So some get the most.
MOST_WEIGHT, FULLY_WEIGHTED_SHARE, UNRATED_WEIGHT = 0.4, 0.2, 0.22
GOOD_QUALITY, WORTHLESS_SHARE = 0.8, 0.5  # the quality that earns the most weight; the share of it that earns none
PASTED_PER_IMAGE, CROPPED_PER_IMAGE = 0.45, 1.5  # of a class's best objects, which copy-paste and mosaics show again
DRAWN_ODDS = 3  # a drawn image or object is shown this many times as often as another


@dataclass(frozen=True)
class Examples:
    found: Sequence[Instances]
    tags: Tags
    masked: bool  # whether the instances have masks, and so can be pasted
    good: float  # the quality that earns the most weight in this data set
    cutouts: dict[int, np.ndarray]  # for each class [n, 2]: an image, and one of its instances
    extents: dict[int, np.ndarray]  # for each class [n]: the cut-outs' long sides, as shares of their images'
    drawn: np.ndarray  # the images with a drawn box
    images: np.ndarray  # those that may be shown, sorted

    @classmethod
    def choose(cls, found: Sequence[Instances], tags: Tags, sizes: np.ndarray) -> Self:
        """`sizes` are the images'. Where a localizer gives no quality, its scores choose the cut-outs."""
        columns, drawn = [], []
        for at, objects in enumerate(found):
            sure = _sure(objects, tags, at)
            drawn += [at] if objects.drawn.any() else []
            sides = (objects.boxes[sure, 2:] - objects.boxes[sure, :2]).clip(1).max(axis=1) / sizes[at].max()
            merits = np.where(objects.drawn, 1, objects.scores if objects.quality is None else objects.quality)[sure]
            columns.append(np.column_stack([np.full_like(sure, at), sure, objects.labels[sure], merits, sides]))
        table = np.concatenate(columns).T
        (image, number, label), (merit, extent) = table[:3].astype(np.int64), table[3:]
        by_person = np.isin(image, drawn)
        rows = np.lexsort((-merit, ~by_person, label))
        by_class = (own for own in np.split(rows, np.flatnonzero(np.diff(label[rows])) + 1) if len(own))
        masked = has_masks(found)
        per_image = PASTED_PER_IMAGE if masked else CROPPED_PER_IMAGE
        kept = []
        for own in by_class:
            own = own[: max(by_person[own].sum(), int(np.ceil(per_image * len(np.unique(image[own])))))]
            kept.append(own.repeat(np.where(by_person[own], DRAWN_ODDS, 1)))
        cutouts = {int(label[own[0]]): np.stack([image[own], number[own]], axis=1) for own in kept}
        good = min(GOOD_QUALITY, float(np.quantile(merit, 1 - FULLY_WEIGHTED_SHARE)))
        extents = {int(label[own[0]]): extent[own] for own in kept}
        return cls(found, tags, masked, good, cutouts, extents, np.array(drawn, np.int64), np.arange(len(tags)))

    def within(self, images: np.ndarray) -> Self:
        """Those in some of the images, which keep their numbers."""
        kept = {label: rows for label, own in self.cutouts.items() if (rows := np.isin(own[:, 0], images)).any()}
        cutouts, extents = ({label: own[label][kept[label]] for label in kept} for own in (self.cutouts, self.extents))
        return replace(self, cutouts=cutouts, extents=extents, images=images)

    @cached_property
    def images_of(self) -> list[np.ndarray]:
        """For each class, those of `images` in which it is present."""
        return [self.images[own] for own in self.tags.select(self.images).images_of]

    @property
    def all_extents(self) -> np.ndarray:
        return np.concatenate(list(self.extents.values()))

    def objects(self, image: int, most: int = MOST_OBJECTS) -> Instances:
        """The image's instances that are worth teaching, with their loss weights."""
        found = self.found[image]
        found = found[_sure(found, self.tags, image)[:most]]
        if found.weights is not None:
            return found
        if not self.masked:
            weights = ((found.scores if found.quality is None else found.quality) / max(self.good, 1e-6)).clip(max=1)
        elif found.quality is None:
            weights = np.full(len(found), UNRATED_WEIGHT)
        else:
            weights = np.interp(found.quality, [WORTHLESS_SHARE * self.good, self.good], [0, MOST_WEIGHT])
        return replace(found, weights=np.where(found.drawn, 1, weights))


def _sure(found: Instances, tags: Tags, image: int) -> np.ndarray:
    """The rows of the confident instances that have one of the image's tags, the best first."""
    sure = np.flatnonzero((tags.states(np.array([image]))[0, found.labels] == PRESENT) & found.confident(LEAST_SCORE))
    return sure[np.argsort(-found.scores[sure], kind="stable")]
