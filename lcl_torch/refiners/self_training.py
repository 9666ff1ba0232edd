"""Self-training: a briefly trained head, the teacher, labels the training images anew.

The teacher has learned from copy-paste augmentation to part neighbours, and trains too briefly to learn the
localizer's merged boxes by heart. So its boxes are the better labels. Each patch goes to the box that it votes for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor

from lcl_torch.data.sampling import sample_per_class
from lcl_torch.detectors.base import DetectorTrainer, present_in
from lcl_torch.detectors.head.detector import HeadDetector
from lcl_torch.detectors.head.examples import LEAST_SCORE
from lcl_torch.detectors.head.scenes import object_masks
from lcl_torch.detectors.head.training import HeadTrainer
from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.localizers.base import Localization
from lcl_torch.ops.boxes import box_intersection, box_iou
from lcl_torch.ops.masks import mask_boxes
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import Instances, has_masks
from lcl_torch.structures.tags import PRESENT, Tags

SAMPLE = 40  # images of a class, from which the typical score of its top box is taken
LEAST_SHARE = 0.7  # of that, for any box but the top one
TYPICAL_SCORE = 0.7  # what that becomes, in every class
LEAST_VOTE = 0.2  # the IoU of a patch's own box with the box that it goes to
SAME_OBJECT = 0.55  # the IoU of a box with one of the localizer's
# Factors on the quality of a box that the localizer did not find, and did. The teacher also parts what belongs
# together, such as a plant and its pot, and such pieces must not be pasted as whole objects.
AGREEMENT = (0.55, 1.2)
PEAKS, PEAK = (0.3, 0.7), 0.7  # the focal loss keeps probabilities low: a peak within the first becomes the second


class TeacherOutput(NamedTuple):
    """What the teacher makes of one image, on the host."""

    instances: Instances
    maps: dict[int, Tensor]  # for each of its tags [rows, columns]: each patch's probability of the class
    votes: Tensor  # [rows, columns, 4]: each patch's own box, in patches


@dataclass(frozen=True)
class SelfTraining:
    """Keeps only the instances of trusted tags. It needs masks, and a `teacher` that is a head with a `draft_share`."""

    teacher: DetectorTrainer | None
    for_detector: ClassVar[bool] = True

    def refine(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> Sequence[Instances]:
        if not (isinstance(self.teacher, HeadTrainer) and self.teacher.draft_share and has_masks(found.instances)):
            return found.instances
        stage, sizes, put = stage.then("draft"), features.images.sizes, stage.hardware.put
        teacher = self.teacher.train(features, tags, found, stage, as_teacher=True)
        typical, grids = _typical_scores(teacher, features, tags, stage), features.backbone.grids(sizes)

        def label(images: np.ndarray, tokens: TokenBatch) -> list[Arrays]:
            present, dense = present_in(tags, images, len(tags.classes)), teacher.dense(tokens)
            predicted = teacher.decode(dense, tokens, put(sizes[images]), put(present))
            tagged = put(np.argwhere(present))
            maps, votes = iter(dense.logits[tagged[:, 0], :, :, tagged[:, 1]].sigmoid().cpu()), dense.boxes.cpu()
            records = []
            for row, (image, (rows, columns)) in enumerate(zip(images.tolist(), grids[images].tolist(), strict=True)):
                own = {label: next(maps)[:rows, :columns] for label in np.flatnonzero(present[row]).tolist()}
                output = TeacherOutput(predicted[row].instances(), own, votes[row, :rows, :columns])
                records.append(relabel(output, found.instances[image], typical, sizes[image]).record())
            return records

        return teacher.map_tokens("self-training", features, stage, label)


def _typical_scores(teacher: HeadDetector, features: FeatureBank, tags: Tags, stage: Stage) -> np.ndarray:
    """[classes]: the median score of the top box in a class's own images."""
    sample = np.unique(np.concatenate(sample_per_class(tags, SAMPLE, stage.rng("typical"))))
    top = teacher.detect(features.select(sample), stage, tags.select(sample)).renumbered(images=sample)
    top = top[top.is_best() & torch.from_numpy(tags.state_of(top.image.numpy(), top.label.numpy()) == PRESENT)]
    typical, labels = np.ones(len(tags.classes), np.float32), np.unique(top.label.numpy())
    if len(labels):
        typical[labels] = ndimage.median(top.score.numpy(), top.label.numpy(), labels)
    return typical.clip(1e-6)


def relabel(output: TeacherOutput, found: Instances, typical: np.ndarray, size: np.ndarray) -> Instances:
    """With masks and quality, for the classes of `output.maps`."""
    predicted, (rows, columns) = output.instances, output.votes.shape[:2]
    patch = np.tile(size / (columns, rows), 2).astype(np.float32)
    masks = object_masks(found, size, (rows, columns))
    parts = [_instances(0, np.empty((0, 4)), [], [], torch.empty(0, rows, columns))]
    for label, probability in output.maps.items():
        former, own = found.labels == label, predicted.labels == label
        score = predicted.scores[own] / typical[label]
        sure = score >= min(LEAST_SHARE, score.max(initial=0))
        xyxy, score = predicted.boxes[own][sure], score[sure] * TYPICAL_SCORE
        # Where the class is: the localizer's and the teacher's say, in equal parts.
        seen = (probability * PEAK / probability.max().clamp(*PEAKS)).clamp_max(1)
        extent = (torch.from_numpy(masks[former].max(axis=0, initial=0)) + seen) / 2
        shares = _shares(torch.from_numpy(xyxy / patch), output.votes) * extent
        kept = shares.amax(dim=(1, 2)) > 0.5
        xyxy, agreement = _reconciled(xyxy, found.boxes[former])
        quality = score.clip(max=1) * np.interp(agreement, (0, 1), AGREEMENT)
        parts.append(_instances(label, xyxy, score, quality, shares)[kept.numpy()])
        # What no box claims is still of the class, but teaches no box.
        rest = (extent * (shares[kept].sum(dim=0) == 0))[None]
        if rest.max() > 0.5 or not kept.any():
            rest = rest / rest.max().clamp(1e-9, PEAK) * PEAK
            parts.append(_instances(label, mask_boxes(rest).numpy() * patch, [LEAST_SCORE], [0], rest))
    return Instances.cat(parts)


def _reconciled(predicted: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The teacher's boxes [M, 4], and each one's best IoU with the localizer's.

    Where both mean the same object, their mean is better than either: the localizer's edges come from the pixels.
    """
    if not len(found):
        return predicted, np.zeros(len(predicted))
    overlap = box_iou(torch.tensor(predicted)[:, None], torch.tensor(found)).numpy()
    best = overlap.max(axis=1)
    return np.where(best[:, None] > SAME_OBJECT, (predicted + found[overlap.argmax(axis=1)]) / 2, predicted), best


def _shares(boxes: Tensor, votes: Tensor) -> Tensor:
    """[M, H, W]: how far each patch, whose own box is `votes` [H, W, 4], belongs to each of `boxes` [M, 4]."""
    corners = torch.from_numpy(np.indices(votes.shape[:2])).flip(0).permute(1, 2, 0)
    cover = box_intersection(boxes[:, None, None], torch.cat([corners, corners + 1], dim=-1))
    overlap = box_iou(boxes[:, None, None], votes) * (cover > 0)
    wins = overlap >= torch.from_numpy(overlap.numpy().max(axis=0, initial=LEAST_VOTE))
    return wins * (2 * cover / cover.amax(dim=(1, 2), keepdim=True).clamp_min(1e-9)).clamp_max(1)


def _instances(label: int, xyxy: np.ndarray, score: ArrayLike, quality: ArrayLike, masks: Tensor) -> Instances:
    labels, levels = np.full(len(masks), label), (masks * 255).round().numpy()
    return Instances(xyxy, labels, np.clip(score, 0, 1), levels, quality=np.clip(quality, 0, 1))
