"""Graph segmentation (Felzenszwalb and Huttenlocher, 2004) in Borůvka's rounds, so that no edges are sorted.

Worker processes import this, so it stays free of torch.
"""

import cv2
import numpy as np

BLUR, LEAST_AREA = 0.6, 30  # in pixels
GAIN = 2.8  # on the scale, which then gives about as many segments as the paper's k
NO_EDGE = np.iinfo(np.int64).max


def neighbours(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[height, width] to two [n]: the values of each two pixels that lie side by side."""
    a, b = (np.concatenate([image[rows].ravel(), image[:, rows].ravel()]) for rows in (np.s_[:-1], np.s_[1:]))
    return a, b


def segment(colours: np.ndarray, scale: float) -> np.ndarray:
    """[height, width, 3] to [height, width] int64: connected segments, numbered from 0 without gaps.

    In a round, each segment crosses its lightest edge if it is too small, or if both sides bear that edge. A segment
    bears `scale` plus the edges that it has crossed, over its area. The paper takes the heaviest of them, not their
    mean, which here would merge everything: a single pixel crosses a heavy edge in the first round.
    """
    shape, smooth = colours.shape[:2], cv2.GaussianBlur(colours.astype(np.float32), (0, 0), BLUR)
    area: np.ndarray = np.ones(shape).ravel()
    a, b = neighbours(np.arange(len(area)).reshape(shape))
    weight = np.sqrt(sum(np.square(np.subtract(*neighbours(channel))) for channel in cv2.split(smooth)))
    # Such floats sort as their bits do. So one minimum finds an edge's weight and, in the lower half, its far side.
    upper = weight.view(np.int32).astype(np.int64) << 32
    crossed, numberings = np.zeros_like(area), []
    while len(a):
        lightest = np.full(len(area), NO_EDGE)
        np.minimum.at(lightest, a, upper | b)
        np.minimum.at(lightest, b, upper | a)
        far, step = lightest & 0xFFFFFFFF, (lightest >> 32).astype(np.int32).view(np.float32)
        bears = (crossed + GAIN * scale) / area
        crosses = (step <= np.minimum(bears, bears[far])) | (area < LEAST_AREA)
        if not crosses.any():
            break
        number = _trees(far, crosses)
        area, crossed = np.bincount(number, area), np.bincount(number, crossed + step * crosses)
        a, b = number[a], number[b]
        outer = np.flatnonzero(a != b)
        a, b, upper = a[outer], b[outer], upper[outer]
        numberings.append(number)
    segments = np.arange(len(area))
    for number in reversed(numberings):
        segments = segments[number]
    return segments.reshape(shape)


def _trees(parent: np.ndarray, joins: np.ndarray) -> np.ndarray:
    """The number of each node's tree. A root joins no parent, or is the first of two that are each other's."""
    own = np.arange(len(parent))
    root = ~joins | ((parent[parent] == own) & (own < parent) & joins[parent])
    parent = np.where(root, own, parent)
    while not root[parent].all():
        parent = parent[parent]
    return (np.cumsum(root) - 1)[parent]
