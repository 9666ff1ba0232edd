"""From an image's maps, one for each tag, to its scored objects."""

import numpy as np
import torch
from torch import Tensor

from lcl_torch.ops.boxes import shrink_boxes
from lcl_torch.ops.masks import mask_boxes, split_components
from lcl_torch.structures.instances import Instances

MOST_OBJECTS = 24  # of one class in one image


def find_objects(maps: Tensor, labels: Tensor, size: np.ndarray, threshold: float | Tensor, halo: float) -> Instances:
    """`maps` [T, H, W] are probabilities on the CPU; `threshold` may be [T, 1, 1]."""
    peak = maps.amax(dim=(1, 2), keepdim=True)
    relative = (maps + 1e-12) / (peak + 1e-12)  # a peak of 1, so that every tag gets a box
    soft = torch.where(relative > threshold, 1 - (1 - relative) / (2 - 2 * threshold), relative / (2 * threshold))
    source, masks = split_components(soft, MOST_OBJECTS)
    inside = masks > 0.5
    mass = (maps[source] * inside).sum(dim=(1, 2))
    largest = torch.zeros(len(maps)).scatter_reduce_(0, source, mass, "amax")[source]
    score = mass / inside.sum(dim=(1, 2)) * (mass / largest.clamp_min(1e-12)).sqrt()

    # Tokens see a little past their patch, so masks have a halo. There is none at the image's edge.
    grid = torch.tensor(maps.shape[:0:-1])
    boxes = shrink_boxes(mask_boxes(masks), halo, grid)
    boxes = boxes * (torch.from_numpy(size) / grid).repeat(2)
    return Instances(boxes.numpy(), labels[source].numpy(), score.clamp(0, 1).numpy(), (masks * 255).round().numpy())
