"""Typical patches of each latent category, for the report."""

import numpy as np
import torch
from torch import Tensor

from lcl_torch.localizers.base import Category
from lcl_torch.localizers.patches.patches import BATCH, Patches, as_pairs
from lcl_torch.runtime.store import Arrays

IMAGES_PER_CLASS, EXAMPLES = 16, 6
SURROUND = 2.5  # patches shown on each side of a patch's centre


def describe_categories(patches: Patches, centres: Tensor, weights: Tensor) -> list[Category]:
    """Each class's categories, the most strongly selected first."""
    pairs = as_pairs([images[:IMAGES_PER_CLASS] for images in patches.sample])

    def closest(chunk: np.ndarray) -> list[Arrays]:
        images, labels = pairs[chunk].T
        tokens, x = patches.load(images)
        likeness, patch = (centres[patches.put(labels)] @ x.mT - 2 * ~tokens.valid.flatten(1)[:, None]).max(dim=2)
        centre, extent = tokens.cells.flatten(0, 1)[patch].flip(-1) + 0.5, tokens.grid.flip(1).repeat(1, 2)[:, None]
        shares = (torch.cat([centre - SURROUND, centre + SURROUND], dim=-1) / extent).clamp(0, 1).cpu().numpy()
        boxes = shares * np.tile(patches.features.images.sizes[images], 2)[:, None]
        return [{"likeness": own, "xyxy": box} for own, box in zip(likeness.cpu().numpy(), boxes, strict=True)]

    records = patches.stage.map("category examples", np.arange(len(pairs)), lambda chunk: chunk, closest, BATCH)
    categories = []
    for label in np.unique(pairs[:, 1]).tolist():
        rows, scores = np.flatnonzero(pairs[:, 1] == label), weights[label].tolist()
        likeness, boxes = (
            np.stack([record[name] for record in records.each(rows)], 1) for name in ("likeness", "xyxy")
        )
        for category in np.argsort(scores, kind="stable")[::-1]:
            typical = np.argsort(-likeness[category], kind="stable")[:EXAMPLES]
            examples = list(zip(pairs[rows[typical], 0].tolist(), boxes[category, typical].tolist(), strict=True))
            categories.append(Category(label, scores[category], examples))
    return categories
