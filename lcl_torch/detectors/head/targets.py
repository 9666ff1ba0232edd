"""What the head should say at every patch, and its loss: focal for classes, GIoU for boxes, and predicted IoU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from lcl_torch.detectors.head.network import Dense
from lcl_torch.features.tokens import TokenBatch, stack_padded
from lcl_torch.ops.boxes import box_iou_and_giou, centredness
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import UNKNOWN

TYPICAL_AREA = 64.0  # patches of an object whose patches weigh 1 each
BOX_WEIGHT = 12.0


class Targets(NamedTuple):
    label: Tensor  # [B, H, W]: -1 for the background
    boxes: Tensor  # [B, H, W, 4], in patches
    weight: Tensor  # [B, H, W]: 0 for the background
    box_weight: Tensor  # [B, H, W]: lower where the box is less sure to be exact
    known: Tensor  # [B, classes] bool: whether a patch outside the class's objects is a negative

    @classmethod
    def collate(cls, scenes: Sequence[Arrays], states: np.ndarray, hardware: Hardware) -> "Targets":
        """From scenes and their tags [B, classes]."""
        maps = []
        for scene in scenes:
            area = np.bincount(scene["owner"].ravel() + 1, minlength=len(scene["label"]) + 1)[1:]
            weight = np.sqrt(TYPICAL_AREA / area.clip(2))  # small objects have few patches to speak for them
            table = np.column_stack([scene["label"] + 1, scene["boxes"], weight, scene["box_weight"]])
            maps.append(np.concatenate([table, np.zeros((1, 7))]).astype(np.float32)[scene["owner"]])
        dense, known = stack_padded(maps, hardware), hardware.put(states != UNKNOWN)
        return cls(dense[..., 0].long() - 1, dense[..., 1:5], dense[..., 5], dense[..., 6], known)


def head_losses(dense: Dense, targets: Targets, tokens: TokenBatch, batch_size: int) -> dict[str, Tensor]:
    """Sums over this share of the batch, divided by a constant, so that ranks can add them."""
    positive = targets.label[..., None] == torch.arange(dense.logits.shape[-1], device=dense.logits.device)
    weight = torch.where(positive, targets.weight[..., None], targets.known[:, None, None] & tokens.valid[..., None])
    classes = sigmoid_focal_loss(dense.logits, positive.float(), alpha=-1, gamma=2) * weight

    iou, giou = box_iou_and_giou(dense.boxes, targets.boxes)
    box_weight = targets.weight * targets.box_weight
    boxes = (1 - giou) * box_weight * centredness(tokens.cells.flip(-1) + 0.5, targets.boxes)
    quality = F.binary_cross_entropy_with_logits(dense.quality, iou.detach(), box_weight, reduction="sum")
    patches = batch_size * TYPICAL_AREA
    return {
        "class_loss": classes.sum() / patches,
        "box_loss": BOX_WEIGHT * boxes.sum() / patches,
        "quality_loss": quality / patches,
    }
