"""Make annotated boxes fit the images that they were drawn on."""

from dataclasses import replace

import numpy as np

from lcl_torch.data.listing import BoxRows, Listing
from lcl_torch.data.wording import counted, some

SLACK = 1.5  # pixels past the edge that are only a tool's rounding, or its zero-based counting


def fit_to_images(listing: Listing, sizes: np.ndarray) -> Listing:
    """With boxes in pixels, cut to the image, and without those that have no area. `sizes` is [images, 2]."""
    if (boxes := listing.boxes) is None:
        return listing
    frame = np.tile(sizes[boxes.image], 2).astype(np.float32)  # [boxes, 4]
    given = boxes.xyxy * frame if listing.fractional else boxes.xyxy
    inside = given.clip(0, frame)
    flat = (inside[:, 2:] <= inside[:, :2]).any(axis=1)
    cut = (abs(given - inside) > SLACK).any(axis=1) & ~flat
    notes = _size_notes(listing, sizes)
    for rows, sentence in ((flat, "Left out {} with no area"), (cut, "Cut {} at the image's edge")):
        if rows.any():
            where = [listing.names[image] for image in np.unique(boxes.image[rows])]
            count = counted(int(rows.sum()), "ground-truth box", "ground-truth boxes")
            notes.append(f"{sentence.format(count)}: {some(where, 2)}.")
    return replace(listing, boxes=replace(boxes, xyxy=inside)[np.flatnonzero(~flat)], fractional=False).noting(*notes)


def _size_notes(listing: Listing, sizes: np.ndarray) -> list[str]:
    if listing.sizes is None:
        return []
    rows = np.flatnonzero(listing.sizes.all(axis=1) & (listing.sizes != sizes).any(axis=1))
    if not len(rows):
        return []
    return [
        f"The annotations give another size than the upright image has, so the ground truth may be off, for "
        f"{counted(len(rows), 'image')}: {some([listing.names[row] for row in rows], 2)}."
    ]


def once_per_image(boxes: BoxRows, into: np.ndarray) -> BoxRows:
    """Renumber copies of an image to one. For each class, the first copy that has boxes gives them."""
    boxes = boxes[boxes.image.argsort(stable=True)]
    copy, label = boxes.image, boxes.label
    _, first, pair = np.unique(into[copy] * (label.max(initial=0) + 1) + label, return_index=True, return_inverse=True)
    return boxes[copy == copy[first][pair]].renumbered(images=into)
