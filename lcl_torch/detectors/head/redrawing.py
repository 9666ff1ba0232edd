"""The found objects, drawn anew by a draft of the head.

The draft has learned from composites to part neighbours, and is too briefly trained to learn the localizer's merged
boxes by heart. So its boxes are the better teacher. Each patch goes to the box that it votes for.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor

from lcl_torch.data.sampling import sample_per_class
from lcl_torch.detectors.blocks import detect_in_blocks
from lcl_torch.detectors.head.detector import HeadDetector, Sighting
from lcl_torch.detectors.head.examples import LEAST_SCORE
from lcl_torch.detectors.head.scenes import object_masks
from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.ops.boxes import box_intersection, box_iou
from lcl_torch.ops.masks import mask_boxes
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import PRESENT, Tags

SAMPLE = 40  # images of a class, from which the typical score of its top box is taken
LEAST_SHARE = 0.7  # of that, for any box but the top one
TYPICAL_SCORE = 0.7  # what that becomes, in every class
LEAST_VOTE = 0.2  # the IoU of a patch's own box with the box that it goes to
SAME_OBJECT = 0.55  # the IoU of a box with one of the localizer's
# Factors on the soundness of a box that the localizer did not find, and did. The draft also parts what belongs
# together, such as a plant and its pot, and such pieces must not be pasted as whole objects.
AGREEMENT = (0.55, 1.2)
PEAKS, PEAK = (0.3, 0.7), 0.7  # the focal loss keeps probabilities low: a peak within the first becomes the second


def redraw_objects(
    draft: HeadDetector, features: FeatureBank, tags: Tags, found: Localization, stage: Stage
) -> Localization:
    typical = _typical_scores(draft, features, tags, stage)

    def redraw(sighting: Sighting) -> Arrays:
        return redraw_image(sighting, found.objects[sighting.image], typical, features.images.sizes[sighting.image])

    return Localization(draft.look(features, stage, tags, "redrawing", redraw), found.count)


def _typical_scores(draft: HeadDetector, features: FeatureBank, tags: Tags, stage: Stage) -> np.ndarray:
    """[classes]: the median score of the top box in a class's own images."""
    sample = np.unique(np.concatenate(sample_per_class(tags, SAMPLE, stage.rng("typical"))))
    top = detect_in_blocks(draft, features, sample, stage, Boxes.is_best, None, tags)
    top = top[torch.from_numpy(tags.state_of(top.image.numpy(), top.label.numpy()) == PRESENT)]
    typical, labels = np.ones(len(tags.classes), np.float32), np.unique(top.label.numpy())
    if len(labels):
        typical[labels] = ndimage.median(top.score.numpy(), top.label.numpy(), labels)
    return typical.clip(1e-6)


def redraw_image(sighting: Sighting, found: Arrays, typical: np.ndarray, size: np.ndarray) -> Arrays:
    """A `Localization` record with masks and soundness, for the classes of `sighting.maps`."""
    drawn, (rows, columns) = sighting.record, sighting.votes.shape[:2]
    patch = np.tile(size / (columns, rows), 2).astype(np.float32)
    masks = object_masks(found, size, (rows, columns))
    parts = [_record(0, np.empty((0, 4)), [], [], torch.empty(0, rows, columns))]
    for label, probability in sighting.maps.items():
        former, own = found["label"] == label, drawn["label"] == label
        score = drawn["score"][own] / typical[label]
        sure = score >= min(LEAST_SHARE, score.max(initial=0))
        xyxy, score = drawn["xyxy"][own][sure], score[sure] * TYPICAL_SCORE
        # Where the class is: the localizer's and the draft's say, in equal parts.
        seen = (probability * PEAK / probability.max().clamp(*PEAKS)).clamp_max(1)
        extent = (torch.from_numpy(masks[former].max(axis=0, initial=0)) + seen) / 2
        shares = _shares(torch.from_numpy(xyxy / patch), sighting.votes) * extent
        kept = shares.amax(dim=(1, 2)) > 0.5
        xyxy, agreement = _reconciled(xyxy, found["xyxy"][former])
        soundness = score.clip(max=1) * np.interp(agreement, (0, 1), AGREEMENT)
        claiming = _record(label, xyxy, score, soundness, shares)
        parts.append({name: column[kept.numpy()] for name, column in claiming.items()})
        # What no box claims is still of the class, but teaches no box.
        rest = (extent * (shares[kept].sum(dim=0) == 0))[None]
        if rest.max() > 0.5 or not kept.any():
            rest = rest / rest.max().clamp(1e-9, PEAK) * PEAK
            parts.append(_record(label, mask_boxes(rest).numpy() * patch, [LEAST_SCORE], [0], rest))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _reconciled(drawn: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The draft's boxes [M, 4], and each one's best IoU with the localizer's.

    Where both mean the same object, their mean is better than either: the localizer's edges come from the pixels.
    """
    if not len(found):
        return drawn, np.zeros(len(drawn))
    overlap = box_iou(torch.tensor(drawn)[:, None], torch.tensor(found)).numpy()
    best = overlap.max(axis=1)
    return np.where(best[:, None] > SAME_OBJECT, (drawn + found[overlap.argmax(axis=1)]) / 2, drawn), best


def _shares(boxes: Tensor, votes: Tensor) -> Tensor:
    """[M, H, W]: how far each patch, whose own box is `votes` [H, W, 4], belongs to each of `boxes` [M, 4]."""
    corners = torch.from_numpy(np.indices(votes.shape[:2])).flip(0).permute(1, 2, 0)
    cover = box_intersection(boxes[:, None, None], torch.cat([corners, corners + 1], dim=-1))
    overlap = box_iou(boxes[:, None, None], votes) * (cover > 0)
    wins = overlap >= torch.from_numpy(overlap.numpy().max(axis=0, initial=LEAST_VOTE))
    return wins * (2 * cover / cover.amax(dim=(1, 2), keepdim=True).clamp_min(1e-9)).clamp_max(1)


def _record(label: int, xyxy: np.ndarray, score: ArrayLike, soundness: ArrayLike, masks: Tensor) -> Arrays:
    return {
        "label": np.full(len(masks), label, np.int64),
        "xyxy": xyxy.astype(np.float32),
        "score": np.clip(score, 0, 1).astype(np.float32),
        "soundness": np.clip(soundness, 0, 1).astype(np.float32),
        "mask": (masks * 255).round().byte().numpy(),
    }
