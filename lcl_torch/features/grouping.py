"""Selective search (Uijlings et al., 2013) in rounds, each of which merges many pairs of regions at once.

A hierarchy then costs a tenth of a segmentation, so two segmentations carry eight of them.
Worker processes import this, so it stays free of torch.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

SPACES = (cv2.COLOR_RGB2HSV, cv2.COLOR_RGB2Lab)
BLUR, LEAST_AREA = 0.6, 40  # of the first segments, in pixels
COLOUR_BINS, DIRECTIONS, STRENGTHS = 16, 8, (16, 48, 144)  # of each channel; of gradients; the steps of their size
HALF_CONTRAST = 30  # the step in Lab across a border whose contrast is one half
READY_SHARE = 0.5  # of the borders, the weakest, may be crossed in one round
OUTWARDS = np.array([-1, -1, 1, 1])


class Cues(NamedTuple):
    """Their weights in one hierarchy. Size and fill weigh 1."""

    colour: float
    texture: float
    contrast: float


HIERARCHIES = (Cues(1, 1, 0), Cues(0, 1, 0), Cues(1, 0, 1), Cues(0.3, 0.3, 0.3))


class Regions(NamedTuple):
    reach: np.ndarray  # [R, 4]: the box times `OUTWARDS`, so that a union is a maximum
    area: np.ndarray  # [R]
    looks: np.ndarray  # [R, bins] float32: weighted histograms, whose intersection is the likeness


class Borders(NamedTuple):
    sides: np.ndarray  # [2, n]: the regions that meet
    length: np.ndarray  # [n]
    contrast: np.ndarray  # [n]: summed along the border

    def joined(self, count: int) -> "Borders":
        """One border for each two of `count` regions that meet, and none within a region."""
        outer = self.sides[0] != self.sides[1]
        a, b = self.sides[:, outer].astype(np.int64)
        pairs, border = np.unique(np.minimum(a, b) * count + np.maximum(a, b), return_inverse=True)
        length, contrast = (np.bincount(border, column[outer]) for column in self[1:])
        return Borders(np.stack(np.divmod(pairs, count)), length, contrast)


def grouped_boxes(pixels: np.ndarray, scale: int) -> np.ndarray:
    """[height, width, 3] uint8 RGB to the distinct `xyxy` boxes [N, 4] int64 of all regions, sorted."""
    gradients, contrast, made = _gradient_bins(pixels), _contrast(pixels), []
    for space in SPACES:
        colours = cv2.cvtColor(pixels, space)
        segments = cv2.ximgproc.segmentation.createGraphSegmentation(BLUR, scale, LEAST_AREA).processImage(colours)
        reach = np.array([(-x.start, -y.start, x.stop, y.stop) for y, x in ndimage.find_objects(segments + 1)])
        area, borders = np.bincount(segments.ravel()), _borders(segments, contrast).joined(len(reach))
        levels = colours.astype(np.int32) * COLOUR_BINS // 256 + np.arange(3) * COLOUR_BINS
        colour = _histograms(segments, levels, 3 * COLOUR_BINS)
        texture = _histograms(segments, gradients[..., None], DIRECTIONS * (len(STRENGTHS) + 1))
        made.append(reach)
        for cues in HIERARCHIES:
            looks = np.hstack([weight * own for weight, own in zip(cues, (colour, texture), strict=False) if weight])
            regions = Regions(reach.copy(), area.copy(), looks)
            made += _merge_all(regions, borders._replace(contrast=cues.contrast * borders.contrast))
    return np.unique(np.concatenate(made) * OUTWARDS, axis=0)


def _gradient_bins(pixels: np.ndarray) -> np.ndarray:
    """[height, width]: each pixel's gradient, by its direction and size."""
    across, down = cv2.spatialGradient(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    size, angle = cv2.cartToPolar(across.astype(np.float32), down.astype(np.float32))
    direction = (angle * (DIRECTIONS / (2 * np.pi)) + 0.5).astype(np.int32) % DIRECTIONS
    return direction + DIRECTIONS * sum(size > step for step in STRENGTHS)


def _contrast(pixels: np.ndarray) -> np.ndarray:
    """[height, width] in 0..1. Hue counts for more than lightness, which shadows change."""
    smooth = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab), (0, 0), 1)
    step = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) @ np.array([1, 2, 2], np.float32)
    return step / (step + HALF_CONTRAST)


def _histograms(segments: np.ndarray, bins: np.ndarray, width: int) -> np.ndarray:
    """[R, width], each of sum 1. `bins` has some entries for each pixel, in its last axis."""
    counts = np.bincount((segments[..., None] * width + bins).ravel(), minlength=(segments.max() + 1) * width)
    shares = counts.reshape(-1, width).astype(np.float32)
    return shares / shares.sum(axis=1, keepdims=True)


def _borders(segments: np.ndarray, contrast: np.ndarray) -> Borders:
    """One for each two pixels that lie side by side in different segments."""
    steps = (segments[1:], segments[:-1], contrast[1:]), (segments[:, 1:], segments[:, :-1], contrast[:, 1:])
    a, b, own = (np.concatenate([step[column][step[0] != step[1]] for step in steps]) for column in range(3))
    return Borders(np.stack([a, b]), np.ones(len(own)), own)


def _merge_all(regions: Regions, borders: Borders) -> list[np.ndarray]:
    """The `reach` of every region that is made; `regions` are used up. Two merge if each is the other's likest."""
    (reach, area, looks), pixels, made = regions, regions.area.sum(), []
    while borders.sides.size:
        a, b = borders.sides
        union = np.maximum(reach[a], reach[b])
        # The paper's size and fill add up to the box around both.
        around = (union[:, 0] + union[:, 2]) * (union[:, 1] + union[:, 3]) / pixels
        unlike = around + borders.contrast / borders.length - np.minimum(looks[a], looks[b]).sum(axis=1)
        ready = np.argsort(unlike, kind="stable")[: int(READY_SHARE * len(a)) + 1]
        first = np.zeros(2 * len(ready), bool)
        first[np.unique(borders.sides[:, ready].T, return_index=True)[1]] = True
        chosen = ready[first.reshape(-1, 2).all(axis=1)]

        a, b = borders.sides[:, chosen]
        area[a] += area[b]
        looks[a] += (area[b] / area[a])[:, None] * (looks[b] - looks[a])
        reach[a] = union[chosen]
        made.append(reach[a])
        successor = np.arange(len(area))
        successor[b] = a
        borders = borders._replace(sides=successor[borders.sides]).joined(len(area))
    return made
