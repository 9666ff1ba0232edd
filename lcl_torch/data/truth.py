"""Make annotated boxes fit the images that they were drawn on."""

from dataclasses import replace

import numpy as np
import torch

from lcl_torch.data.images import Images
from lcl_torch.data.wording import counted, some
from lcl_torch.structures.boxes import GroundTruth

SLACK = 1.5  # pixels past the edge that are only a tool's rounding, or its zero-based counting


def fit_to_images(truth: GroundTruth, images: Images, fractional: bool) -> tuple[GroundTruth, list[str]]:
    """Boxes in pixels, cut to the image, without those that have no area; and what was changed."""
    frame = torch.from_numpy(images.sizes)[truth.image].repeat(1, 2).float()  # [boxes, 4]
    given = truth.xyxy * frame if fractional else truth.xyxy
    inside = given.clamp(min=0).minimum(frame)
    flat = (inside[:, 2:] <= inside[:, :2]).any(dim=1)
    cut = ((given - inside).abs() > SLACK).any(dim=1) & ~flat
    notes = []
    for rows, sentence in ((flat, "Left out {} with no area"), (cut, "Cut {} at the image's edge")):
        if rows.any():
            where = [images.names[image] for image in truth.image[rows].unique().tolist()]
            notes.append(f"{sentence.format(counted(int(rows.sum()), 'true box', 'true boxes'))}: {some(where, 2)}.")
    return replace(truth, xyxy=inside)[~flat], notes


def size_notes(images: Images, annotated: np.ndarray | None) -> list[str]:
    if annotated is None:
        return []
    rows = np.flatnonzero(annotated.all(axis=1) & (annotated != images.sizes).any(axis=1))
    if not len(rows):
        return []
    return [
        f"The annotations give another size than the upright image has, so the true boxes may be off, for "
        f"{counted(len(rows), 'image')}: {some([images.names[row] for row in rows], 2)}."
    ]


def once_per_image(truth: GroundTruth, into: np.ndarray) -> GroundTruth:
    """Renumber copies of an image to one. For each class, the first copy that has boxes gives them."""
    truth = truth[truth.image.argsort(stable=True)]
    copy, label = truth.image.numpy(), truth.label.numpy()
    _, first, pair = np.unique(into[copy] * (label.max(initial=0) + 1) + label, return_index=True, return_inverse=True)
    return truth[torch.from_numpy(copy == copy[first][pair])].renumbered(images=into)
