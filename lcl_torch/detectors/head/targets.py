"""What the head should say at every patch, and its loss."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.data.tags import ABSENT, PRESENT, UNKNOWN
from lcl_torch.detectors.head.network import Dense
from lcl_torch.features.tokens import stack_padded
from lcl_torch.ops.boxes import box_iou_and_giou
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.store import Arrays

TYPICAL_AREA = 64.0  # patches of an object whose patches weigh 1 each
AREA_POWER = float(os.environ.get("AP", 0.5))
BOXW = float(os.environ.get("BOXW", 2.0))
UNSURE = float(os.environ.get("UNSURE", 1.0))
JOINT = float(os.environ.get("JOINT", 0.0))
QREAL = float(os.environ.get("QREAL", -1))
GAMMA = float(os.environ.get("GAMMA", 2))
CENTRE = float(os.environ.get("CENTRE", 0))


def object_masks(objects: Arrays, size: np.ndarray, grid: Sequence[int]) -> np.ndarray:
    """[M, rows, columns] in 0..1: a `Localization` record's masks, or its filled boxes, on another grid."""
    if "mask" in objects and len(objects["mask"]):
        masks = torch.tensor(objects["mask"])[None] / 255
        if masks.shape[2:] != tuple(grid):
            masks = F.interpolate(masks, tuple(grid), mode="bilinear", antialias=True)
        return masks[0].numpy()
    boxes = objects["xyxy"] * np.tile(np.array(grid[::-1]) / size, 2)
    spans = []
    for axis, length in enumerate(grid[::-1]):
        cell = np.arange(length)
        spans.append((np.minimum(boxes[:, axis + 2, None], cell + 1) - np.maximum(boxes[:, axis, None], cell)).clip(0))
    across, down = spans
    # Where filled boxes overlap, the smaller one wins.
    smallness = 1 - across.mean(axis=1) * down.mean(axis=1) / 4
    return (down[:, :, None] * across[:, None, :] * smallness[:, None, None]).astype(np.float32)


def owner_map(masks: np.ndarray) -> np.ndarray:
    """[rows, columns] int16: the object that each patch belongs to, or -1. Each object gets its best patch."""
    floor = np.minimum(0.5, masks.max(axis=(1, 2), keepdims=True, initial=0)).clip(1e-6)
    claims = np.concatenate([np.zeros((1, *masks.shape[1:]), np.float32), masks * (masks >= floor)])
    return (claims.argmax(axis=0) - 1).astype(np.int16)


class Targets(NamedTuple):
    label: Tensor  # [B, H, W]: -1 for the background
    boxes: Tensor  # [B, H, W, 4], in patches
    weight: Tensor  # [B, H, W]: 0 for the background
    trust: Tensor  # [B, H, W]: how exact the box is
    states: Tensor  # [B, classes]: the image's tags
    whole: Tensor  # [B] bool: a real image, which also teaches recognition

    @classmethod
    def collate(cls, scenes: Sequence[Arrays], states: np.ndarray, whole: np.ndarray, hardware: Hardware) -> "Targets":
        """A scene has `owner` [H, W] and each object's `label`, `boxes` (in patches) and `trust`."""
        maps = []
        for scene in scenes:
            area = np.bincount(scene["owner"].ravel() + 1, minlength=len(scene["label"]) + 1)[1:]
            weight = (TYPICAL_AREA / area.clip(2)) ** AREA_POWER  # small objects have few patches to speak for them
            table = np.column_stack([scene["label"] + 1, scene["boxes"], weight, scene["trust"]])
            maps.append(np.concatenate([table, np.zeros((1, 7))]).astype(np.float32)[scene["owner"]])
        dense = stack_padded(maps, hardware)
        rest = (hardware.put(torch.from_numpy(array)) for array in (states, whole))
        return cls(dense[..., 0].long() - 1, dense[..., 1:5], dense[..., 5], dense[..., 6], *rest)


def head_losses(dense: Dense, targets: Targets, valid: Tensor, batch_size: int) -> dict[str, Tensor]:
    """Sums over this share of the batch, divided by constants, so that ranks can add them."""
    iou, giou = box_iou_and_giou(dense.boxes, targets.boxes)
    states = targets.states[:, None, None]
    positive = targets.label[..., None] == torch.arange(dense.logits.shape[-1], device=valid.device)
    negative = ((states == ABSENT) + UNSURE * (states == PRESENT)) * valid[..., None]
    weight = torch.where(positive, targets.weight[..., None], negative)
    goal = positive.float()
    if JOINT:
        goal = goal * iou.detach()[..., None].clamp_min(0.01) ** JOINT
    focus = (dense.logits.sigmoid() - goal).abs() ** GAMMA if GAMMA else 1
    classes = F.binary_cross_entropy_with_logits(dense.logits, goal, reduction="none") * focus * weight

    box_weight = targets.weight * targets.trust
    quality_weight = box_weight if QREAL < 0 else targets.weight * targets.trust.clamp_min(QREAL)
    if CENTRE:
        rows, columns = valid.shape[1:]
        cx = torch.arange(columns, device=valid.device) + 0.5
        cy = torch.arange(rows, device=valid.device)[:, None] + 0.5
        b = targets.boxes
        l, t, r, d = (
            (cx - b[..., 0]).clamp_min(0.3),
            (cy - b[..., 1]).clamp_min(0.3),
            (b[..., 2] - cx).clamp_min(0.3),
            (b[..., 3] - cy).clamp_min(0.3),
        )
        box_weight = box_weight * 2 * (l.minimum(r) / l.maximum(r) * t.minimum(d) / t.maximum(d)) ** CENTRE
    quality = F.binary_cross_entropy_with_logits(dense.quality, iou.detach(), quality_weight, reduction="sum")
    known = (targets.states != UNKNOWN) & targets.whole[:, None]
    present = (targets.states == PRESENT).float()
    image = F.binary_cross_entropy_with_logits(dense.image_logits, present, known.float(), reduction="sum")
    patches = batch_size * TYPICAL_AREA
    return {
        "class_loss": classes.sum() / patches,
        "box_loss": BOXW * ((1 - giou) * box_weight).sum() / patches,
        "quality_loss": quality / patches,
        "image_loss": 0.25 * image / batch_size,
    }
