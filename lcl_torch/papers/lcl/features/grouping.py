"""Selective search (Uijlings et al., 2013) in rounds, each of which merges many pairs of regions at once.

Two segmentations carry four hierarchies each. All eight are one graph, so a round serves them all.
Worker processes import this, so it stays free of torch. It uses no matrix product, whose threads would fight theirs.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from lcl_torch.papers.lcl.features.segments import neighbours, segment
from lcl_torch.runtime.memory import keep_freed_memory

SPACES = (cv2.COLOR_RGB2HSV, cv2.COLOR_RGB2Lab)
COLOUR_BINS, DIRECTIONS, STRENGTHS = 16, 8, (16, 48, 144)  # of each channel; of gradients; the steps of their size
HALF_CONTRAST = 30  # the step in Lab across a border whose contrast is one half
READY_SHARE = 0.5  # of a hierarchy's borders, the weakest, may be crossed in one round
LEVELS = (np.arange(256)[:, None, None] * COLOUR_BINS // 256 + np.arange(3) * COLOUR_BINS).astype(np.uint8)
APART = 8.0  # exceeds the range of likeness, so that one sort orders the borders within each hierarchy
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
    hierarchy: np.ndarray  # [R] uint8, rising


class Borders(NamedTuple):
    sides: np.ndarray  # [2, n]: the regions that meet
    length: np.ndarray  # [n]
    contrast: np.ndarray  # [n]: summed along the border

    def joined(self) -> "Borders":
        """One border for each two regions that meet, in the order of the first, and none within a region."""
        outer = np.flatnonzero(self.sides[0] != self.sides[1])
        a, b = self.sides.take(outer, axis=1)
        pairs, border = np.unique(np.minimum(a, b) << 32 | np.maximum(a, b), return_inverse=True)
        length, contrast = (np.bincount(border, column[outer]) for column in self[1:])
        return Borders(np.stack([pairs >> 32, pairs & 0xFFFFFFFF]), length, contrast)


def grouped_boxes(pixels: np.ndarray, scale: int) -> np.ndarray:
    """[height, width, 3] uint8 RGB to the distinct `xyxy` boxes [N, 4] int64 of all regions, sorted."""
    keep_freed_memory()
    gradients, (_, contrast) = _gradient_bins(pixels), neighbours(_contrast(pixels))
    regions, borders, count = list[Regions](), list[Borders](), 0
    for space in SPACES:
        colours = cv2.cvtColor(pixels, space)
        segments = segment(colours, scale)
        reach = np.array([(-x.start, -y.start, x.stop, y.stop) for y, x in ndimage.find_objects(segments + 1)])
        area = np.bincount(segments.ravel())
        sides, length, steps = Borders(np.stack(neighbours(segments)), np.ones_like(contrast), contrast).joined()
        levels = cv2.LUT(colours, LEVELS)
        colour = _histograms(segments, levels, 3 * COLOUR_BINS)
        texture = _histograms(segments, gradients[..., None], DIRECTIONS * (len(STRENGTHS) + 1))
        for cues in HIERARCHIES:
            looks = np.hstack([cues.colour * colour, cues.texture * texture])
            regions.append(Regions(reach, area, looks, np.full(len(area), len(regions), np.uint8)))
            borders.append(Borders(sides + count, length, cues.contrast * steps))
            count += len(area)
    all_regions = Regions(*map(np.concatenate, zip(*regions, strict=True)))
    made = _merge_all(all_regions, Borders(*map(np.hstack, zip(*borders, strict=True))), gradients.size)
    return np.unique(np.concatenate([*(each.reach for each in regions[:: len(HIERARCHIES)]), *made]) * OUTWARDS, axis=0)


def _gradient_bins(pixels: np.ndarray) -> np.ndarray:
    """[height, width]: each pixel's gradient, by its direction and size."""
    across, down = cv2.spatialGradient(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    size, angle = cv2.cartToPolar(across.astype(np.float32), down.astype(np.float32))
    direction = (angle * (DIRECTIONS / (2 * np.pi)) + 0.5).astype(np.int32) % DIRECTIONS
    return direction + DIRECTIONS * sum(size > step for step in STRENGTHS)


def _contrast(pixels: np.ndarray) -> np.ndarray:
    """[height, width] in 0..1. Hue counts for more than lightness, which shadows change."""
    smooth = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab), (0, 0), 1)
    steps = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    step = cv2.transform(steps.astype(np.float32), np.array([[1, 2, 2]], np.float32))
    return step / (step + HALF_CONTRAST)


def _histograms(segments: np.ndarray, bins: np.ndarray, width: int) -> np.ndarray:
    """[R, width], each of sum 1. `bins` has some entries for each pixel, in its last axis."""
    counts = np.bincount((segments[..., None] * width + bins).ravel(), minlength=(segments.max() + 1) * width)
    shares = counts.reshape(-1, width).astype(np.float32)
    return shares / shares.sum(axis=1, keepdims=True)


def _merge_all(regions: Regions, borders: Borders, pixels: int) -> list[np.ndarray]:
    """The `reach` of every region that is made; `regions` are used up. Two merge if each is the other's likest."""
    (reach, area, looks, hierarchy), made = regions, []
    while borders.sides.size:
        a, b = borders.sides
        union = np.maximum(reach.take(a, axis=0), reach.take(b, axis=0))
        # The paper's size and fill add up to the box around both.
        around = (union[:, 0] + union[:, 2]) * (union[:, 1] + union[:, 3]) / pixels
        like = np.einsum("nb->n", np.minimum(looks.take(a, axis=0), looks.take(b, axis=0)))
        own = hierarchy[a]
        order, sizes = np.argsort(around + borders.contrast / borders.length - like + APART * own), np.bincount(own)
        ready = order[np.arange(len(a)) <= np.repeat(sizes.cumsum() - (1 - READY_SHARE) * sizes, sizes)]
        a, b, rank, first = a[ready], b[ready], np.arange(len(ready)), np.full(len(area), len(ready))
        np.minimum.at(first, a, rank)
        np.minimum.at(first, b, rank)
        chosen = ready[(first[a] == rank) & (first[b] == rank)]

        a, b = borders.sides[:, chosen]
        area[a] += area[b]
        looks[a] += (area[b] / area[a])[:, None] * (looks[b] - looks[a])
        reach[a] = union[chosen]
        made.append(reach[a])
        successor = np.arange(len(area))
        successor[b] = a
        borders = borders._replace(sides=successor[borders.sides]).joined()
    return made
