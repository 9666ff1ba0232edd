"""Which pixels a mask of patches means, and whether they are one object. On the CPU, one object at a time."""

from typing import NamedTuple

import cv2
import numpy as np

LEVELS, ROUNDS = 12, 3  # of each colour channel; of EM
UNSEEN_SHARE, MOST_EVIDENCE = 0.003, 3.0  # a colour's least share in a histogram; its largest log odds
PRIOR_SLOPE, PRIOR_EDGE = 3.0, 0.75  # a mask's own edge, at one half, lies out in its halo
FINEST, COARSEST, WINDOW = 14, 3, 200  # pixels to a patch, and on a window's long side


class Window(NamedTuple):
    """The part of an image around an object, in whole patches of `cell` pixels."""

    rows: slice
    columns: slice
    cell: int
    inside: np.ndarray  # [height, width] float32: each pixel's probability of being the object's

    def box(self, pixels: np.ndarray) -> np.ndarray | None:
        """Around `pixels` [height, width] bool, specks aside: xyxy in patches of the image."""
        across, down = (np.flatnonzero(pixels.sum(axis=axis) > self.cell / 5) for axis in (0, 1))
        if not len(across) or not len(down):
            return None
        corners = np.array([[across[0], down[0]], [across[-1] + 1, down[-1] + 1]])
        return (corners / self.cell + (self.columns.start, self.rows.start)).ravel()

    def by_patch(self, pixels: np.ndarray) -> np.ndarray:
        """[rows, columns]: the mean of `pixels` [height, width] in each of the window's patches."""
        size = self.columns.stop - self.columns.start, self.rows.stop - self.rows.start
        return cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def outline(pixels: np.ndarray, mask: np.ndarray) -> Window:
    """`mask` [rows, columns] uint8 spans all of `pixels` [height, width, 3] uint8.

    EM on two colour histograms, the object's and that of the ring around it, with the mask as the prior.
    On a plain background the colours decide, which removes the halo. In clutter the mask does.
    """
    used = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    rows, columns = (slice(max(0, at[0] - 1), min(end, at[-1] + 2)) for at, end in zip(used, mask.shape, strict=True))
    prior, (down, across) = mask[rows, columns], np.divide(pixels.shape[:2], mask.shape)
    cell = int(np.clip(min(WINDOW // max(prior.shape), np.ceil(max(down, across))), COARSEST, FINEST))
    size = prior.shape[1] * cell, prior.shape[0] * cell
    top, left = int(rows.start * down), int(columns.start * across)
    crop = pixels[top : max(top + 1, round(rows.stop * down)), left : max(left + 1, round(columns.stop * across))]
    levels = cv2.resize(crop, size, interpolation=cv2.INTER_AREA).astype(np.int32) * LEVELS >> 8
    colour = (levels[..., 0] * LEVELS + levels[..., 1]) * LEVELS + levels[..., 2]

    prior = cv2.resize(prior, size).astype(np.float32) / 255
    inside = (prior > 0.5).astype(np.float32)
    near = cv2.dilate(inside, np.ones((2 * cell + 1,) * 2, np.uint8)) > 0
    log_odds, seen = np.where(prior < 0.02, -np.float32(12), PRIOR_SLOPE * (prior - PRIOR_EDGE)), colour[near]
    for _ in range(ROUNDS):
        own, ring = (np.bincount(seen, weights, LEVELS**3) for weights in (inside[near], 1 - inside[near]))
        ratio = (own / max(own.sum(), 1) + UNSEEN_SHARE) / (ring / max(ring.sum(), 1) + UNSEEN_SHARE)
        evidence = np.log(ratio).clip(-MOST_EVIDENCE, MOST_EVIDENCE).astype(np.float32)[colour]
        inside = 1 / (1 + np.exp(-log_odds - cv2.GaussianBlur(evidence, (0, 0), max(0.3, cell / 14))))
    return Window(rows, columns, cell, inside)


def split_at_necks(window: Window, sure: float, neck: float, least_share: float, least_area: float) -> np.ndarray:
    """[height, width]: for each pixel, the nearest core (0, 1, ...). Cores are the parts of the object that
    are `sure`, once bridges narrower than `neck` patches are cut. `least_area` is in patches."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(neck * window.cell) | 1,) * 2)
    cores = cv2.morphologyEx((window.inside > sure).astype(np.uint8), cv2.MORPH_OPEN, disc)
    _, numbered, statistics, _ = cv2.connectedComponentsWithStats(cores)
    area = statistics[1:, cv2.CC_STAT_AREA]
    large = np.append(False, area >= max(least_area * window.cell**2, least_share * area.max(initial=0)))
    if large.sum() < 2:
        return np.zeros(cores.shape, np.int32)
    elsewhere = (~large[numbered.astype(np.intp)]).astype(np.uint8)
    distance, nearest = cv2.distanceTransformWithLabels(elsewhere, cv2.DIST_L2, 3)
    return np.where(distance < window.cell, nearest - 1, -1)


def coherence(pull: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each of the regions `weights` [M, rows, columns]: how well its patches' attention points to its centre.

    `pull` [rows, columns, heads, 2] is where each head looks, from the patch, as (x, y). The result is a
    correlation: near 1 within one object, and less across several, whose patches each look at their own.
    """
    place = np.indices(weights.shape[1:])[::-1].reshape(2, -1).T
    pull, weights = pull.reshape(len(place), -1, 2), weights.reshape(len(weights), -1)
    weights = weights / weights.sum(axis=1, keepdims=True).clip(1e-9)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.tensordot(weights, values, 1)

    spread = (mean(place**2) - mean(place) ** 2 + 1 / 12)[:, None]  # [M, 1, 2]; a patch has a width of its own
    covariance = mean(pull * place[:, None]) - mean(pull) * mean(place)[:, None]
    correlation = -covariance / np.sqrt(spread * (mean(pull**2) - mean(pull) ** 2 + 0.01))
    return (correlation * spread).mean(axis=1).sum(axis=1) / spread.sum(axis=(1, 2))
