"""The edges of a small object, placed from the pixels: a patch is too coarse a unit for it."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

from lcl_torch.features.bank import FeatureBank
from lcl_torch.structures.instances import Instances

SLACK, CONTROL, SURROUND = 0.3, 0.8, 2.3  # in patches from the box: may be object; shows the noise; is background
MOST_KNOWN = 2048  # pixels of the background that each is compared with
NOISE_QUANTILE, CLEAR = 0.95, 3.0  # an object stands out if its peak is this many times the noise
SHARE_OF_PEAK = 0.35
LEAST_PIECE = 0.15  # of the largest piece of the object
MOST_MOVED = 3.0  # patches, by any side: further in lies some detail of the object
MOST_SHARPENED = 8  # objects of one image
LARGEST = 7  # patches on a box's long side: those of a larger object place its edges well enough


def sharpen_boxes(objects: Instances, which: np.ndarray, features: FeatureBank, image: int) -> Instances:
    """New edges for the small ones among the objects `which` [M] bool."""
    backbone, size = features.backbone, features.images.sizes[image]
    scale = np.tile(backbone.grids(size)[::-1] * backbone.stride / size, 2)
    boxes = objects.boxes * scale
    small = np.flatnonzero(which & ((boxes[:, 2:] - boxes[:, :2]).max(axis=1) <= LARGEST * backbone.stride))
    if not len(small):
        return objects
    pixels = backbone.load(features.images, image)
    for row in small[np.argsort(-objects.scores[small], kind="stable")[:MOST_SHARPENED]]:
        boxes[row] = place_edges(pixels, boxes[row], backbone.stride)
    return replace(objects, boxes=boxes / scale)


def place_edges(pixels: np.ndarray, box: np.ndarray, stride: int) -> np.ndarray:
    """`box` (xyxy in `pixels` [H, W, 3]) drawn around the pixels in it that look like none around it.

    The box stays as it is if nothing in it stands out from a busy background.
    """
    size = np.tile(pixels.shape[1::-1], 2)
    left, top, right, bottom = (box + np.array([-1, -1, 1, 1]) * SURROUND * stride).round().clip(0, size).astype(int)
    window = torch.tensor(pixels[top:bottom, left:right]).permute(2, 0, 1).float()
    x = F.unfold(F.pad(window[None], (1, 1, 1, 1), "replicate"), 3)[0].T.unflatten(0, window.shape[1:])
    down, across = np.ogrid[top + 0.5 : bottom, left + 0.5 : right]
    away = np.maximum(np.maximum(box[0] - across, across - box[2]), np.maximum(box[1] - down, down - box[3])) / stride
    known, inside, control = x[away > CONTROL], away <= SLACK, (away > SLACK) & (away <= CONTROL)
    if not len(known) or not control.any():
        return box
    known = known[torch.linspace(0, len(known) - 1, min(MOST_KNOWN, len(known))).long()]
    distance = np.zeros(away.shape, np.float32)
    distance[away <= CONTROL] = torch.cdist(x[away <= CONTROL], known).amin(dim=1).numpy()
    peak, noise = np.quantile(distance[inside], 0.99), np.quantile(distance[control], NOISE_QUANTILE)
    if peak <= CLEAR * noise:
        return box
    numbered, count = ndimage.label(inside & (distance > SHARE_OF_PEAK * peak), np.ones((3, 3)))
    mass = ndimage.sum_labels(distance, numbered, np.arange(1, count + 1))
    rows, columns = np.isin(numbered, 1 + np.flatnonzero(mass >= LEAST_PIECE * mass.max())).nonzero()
    placed = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) + np.array([left, top] * 2)
    return placed if ((placed - box) * [1, 1, -1, -1]).max() <= MOST_MOVED * stride else box
