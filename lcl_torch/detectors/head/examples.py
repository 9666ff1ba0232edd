"""Which found objects the head learns from, how far it trusts their boxes, and which are cut out.

A fragment or a merged crowd still shows what its class looks like, but its box must not be taught.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lcl_torch.localizers.base import Localization
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import PRESENT, Tags

LEAST_SCORE = 0.25  # of an object that is not its class's best in the image
MOST_OBJECTS = 256
# Trust in a found box, where a pasted one has 1. With next to none in all of them, the head learns to tell composites
# from photos and fits only the former, which cost up to 25 mAP on VOC. So some share always has the most.
MOST_TRUST, TRUSTED_SHARE, UNJUDGED_TRUST = 0.4, 0.2, 0.22
SOUND, UNSOUND = 0.8, 0.5  # the soundness that earns the most trust; the share of it that earns none
CUTOUTS_PER_IMAGE = 0.45  # of a class


@dataclass(frozen=True)
class Examples:
    found: Localization
    tags: Tags
    sound: float  # the soundness that earns the most trust in this data set
    cutouts: dict[int, np.ndarray]  # for each class [n, 2]: an image, and an object in its record
    extents: dict[int, np.ndarray]  # for each class [n]: the cut-outs' long sides, as shares of their images'

    @classmethod
    def choose(cls, found: Localization, tags: Tags, sizes: np.ndarray) -> Self:
        """`sizes` are the images'. Where a localizer does not judge soundness, its scores choose the cut-outs."""
        columns = []
        for at, record in enumerate(found.objects.each(range(found.count))):
            sure = _sure(record, tags, at)
            sides = (record["xyxy"][sure, 2:] - record["xyxy"][sure, :2]).clip(1).max(axis=1) / sizes[at].max()
            merits = record.get("soundness", record["score"])[sure]
            columns.append(np.column_stack([np.full_like(sure, at), sure, record["label"][sure], merits, sides]))
        table = np.concatenate(columns).T
        (image, number, label), (merit, extent) = table[:3].astype(np.int64), table[3:]
        rows = np.lexsort((-merit, label))
        by_class = (own for own in np.split(rows, np.flatnonzero(np.diff(label[rows])) + 1) if len(own))
        kept = [own[: int(np.ceil(CUTOUTS_PER_IMAGE * len(np.unique(image[own]))))] for own in by_class]
        cutouts = {int(label[own[0]]): np.stack([image[own], number[own]], axis=1) for own in kept}
        sound = min(SOUND, float(np.quantile(merit, 1 - TRUSTED_SHARE)))
        return cls(found, tags, sound, cutouts, {int(label[own[0]]): extent[own] for own in kept})

    def objects(self, image: int, most: int = MOST_OBJECTS) -> Arrays:
        """The `label`, `xyxy`, `trust` and any `mask` of the image's objects that are worth teaching."""
        found = self.found.objects[image]
        sure = _sure(found, self.tags, image)[:most]
        trust = np.full(len(sure), UNJUDGED_TRUST)
        if "soundness" in found:
            trust = np.interp(found["soundness"][sure], [UNSOUND * self.sound, self.sound], [0, MOST_TRUST])
        return {name: found[name][sure] for name in ("label", "xyxy", "mask") if name in found} | {"trust": trust}


def _sure(found: Arrays, tags: Tags, image: int) -> np.ndarray:
    """The objects in an image's record that have its tag, and score well or are their class's best. Best first."""
    label, score, best = found["label"], found["score"], np.zeros(len(tags.classes), np.float32)
    np.maximum.at(best, label, score)
    tagged = tags.states(np.array([image]))[0, label] == PRESENT
    sure = np.flatnonzero(tagged & (score >= np.minimum(LEAST_SCORE, best[label])))
    return sure[np.argsort(-score[sure], kind="stable")]
