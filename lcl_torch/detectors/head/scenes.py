"""A scene: which object owns each patch of an image.

It holds `owner` [rows, columns] and, for each object, its `label`, its box in patches (`boxes`) and
the `trust` in that box.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from lcl_torch.data.tags import PRESENT
from lcl_torch.runtime.store import Arrays

# In a box that was found, which may span a crowd, against one that was pasted. Much lower, and the head learns
# to tell composites from photos and fits only the former: at 0.03, mAP on VOC fell by 5 to 25 points.
FOUND_TRUST = 0.22
LEAST_SCORE = 0.25  # of an object that is not its class's best in the image
MOST_OBJECTS = 256


def sure_objects(objects: Arrays, states: np.ndarray, most: int = MOST_OBJECTS) -> Arrays:
    """Those of a `Localization` record that are worth teaching, given the image's tags [classes]."""
    label, score, best = objects["label"], objects["score"], np.zeros(len(states), np.float32)
    np.maximum.at(best, label, score)
    sure = np.flatnonzero((states[label] == PRESENT) & (score >= np.minimum(LEAST_SCORE, best[label])))
    sure = sure[np.argsort(-score[sure], kind="stable")[:most]]
    return {name: objects[name][sure] for name in ("label", "xyxy", "mask") if name in objects}


def found_scene(objects: Arrays, states: np.ndarray, size: np.ndarray, grid: np.ndarray) -> Arrays:
    """The scene of a training image, from its `Localization` record."""
    objects = sure_objects(objects, states)
    return {
        "owner": owner_map(object_masks(objects, size, grid.tolist())),
        "label": objects["label"],
        "boxes": objects["xyxy"] * np.tile(grid[::-1] / size, 2),
        "trust": np.full(len(objects["label"]), FOUND_TRUST),
    }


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
