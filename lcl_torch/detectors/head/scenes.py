"""A scene: which object owns each patch of an image.

It holds `owner` [rows, columns] and, for each object, its `label`, its box in patches (`boxes`) and
that box's loss weight (`box_weight`).
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from lcl_torch.ops.boxes import box_cover
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import Instances


def found_scene(objects: Instances, size: np.ndarray, grid: np.ndarray) -> Arrays:
    """The scene of a training image, from its `Examples.objects`."""
    assert objects.weights is not None
    return {
        "owner": owner_map(object_masks(objects, size, grid.tolist())),
        "label": objects.labels,
        "boxes": objects.boxes * np.tile(grid[::-1] / size, 2),
        "box_weight": objects.weights,
    }


def object_masks(objects: Instances, size: np.ndarray, grid: Sequence[int]) -> np.ndarray:
    """[M, rows, columns] in 0..1: the masks, or else the filled boxes, on another grid."""
    if objects.masks is not None and len(objects):
        masks = torch.tensor(objects.masks)[None] / 255
        if masks.shape[2:] != tuple(grid):
            masks = F.interpolate(masks, tuple(grid), mode="bilinear", antialias=True)
        return masks[0].numpy()
    boxes = objects.boxes * np.tile(np.array(grid[::-1]) / size, 2)
    cover = box_cover(torch.from_numpy(boxes), *grid).float().numpy()
    return cover * (1 - cover.mean(axis=(1, 2), keepdims=True) / 4)  # where boxes overlap, the smaller one wins


def owner_map(masks: np.ndarray) -> np.ndarray:
    """[rows, columns] int16: the object that each patch belongs to, or -1. Each object gets its best patch."""
    floor = np.minimum(0.5, masks.max(axis=(1, 2), keepdims=True, initial=0)).clip(1e-6)
    claims = np.concatenate([np.zeros((1, *masks.shape[1:]), np.float32), masks * (masks >= floor)])
    return (claims.argmax(axis=0) - 1).astype(np.int16)
