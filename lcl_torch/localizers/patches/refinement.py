"""The M step: one softmax over all classes and the background, fitted to the current masks."""

import numpy as np
import torch
from torch import Tensor

from lcl_torch.learners.linear import SoftLabels, SoftmaxClassifier
from lcl_torch.localizers.patches.patches import BATCH, Patches
from lcl_torch.runtime.records import Records
from lcl_torch.structures.tags import ABSENT

RATE = 40.0
TYPICAL_AREA, LEAST_AREA = 0.25, 0.005  # shares of an image


def fit_softmax(patches: Patches, masks: Records, title: str, sweeps: int, penalty: float) -> Tensor:
    """[classes + 1, D + 1], the background last. A record of `masks` holds `mask` [H, W, tags] bool."""
    batches, background = patches.batches(title), len(patches.tags.classes)
    untagged = np.setdiff1d(np.arange(len(patches.tags)), patches.tags.pairs[:, 0])
    untagged = untagged[patches.tags.rest[untagged] == ABSENT]

    def draw(step: int) -> np.ndarray:
        empty = patches.stage.rng(title, step).choice(untagged, min(len(untagged), BATCH // 5), replace=False)
        return np.union1d(batches.pairs(step)[:, 0], empty)

    def load(images: np.ndarray, step: int) -> SoftLabels:
        batch, classes = patches.load_tagged(images), batches.classes(step)
        grids = patches.features.backbone.grids(patches.features.images.sizes[images])
        padded = np.zeros((len(images), *batch.tokens.attention.shape[1:], batch.labels.shape[1]), bool)
        for slot, image, (rows, columns) in zip(padded, images, grids, strict=True):
            if record := masks.get(image):
                slot[:rows, :columns, : record["mask"].shape[2]] = record["mask"]
        mask = patches.put(padded).flatten(1, 2).float()  # [B, N, T]
        outside = batch.tokens.valid.flatten(1) * (1 - mask.amax(dim=2))
        # Small objects weigh more for each patch. Tags that this step does not serve give no loss.
        area = mask.sum(dim=1, keepdim=True) / batch.tokens.valid.sum(dim=(1, 2))[:, None, None]
        weight = mask / mask.sum(dim=2, keepdim=True).clamp_min(1) * (TYPICAL_AREA / area.clamp_min(LEAST_AREA)).sqrt()
        target = weight @ (batch.labels[..., None] == patches.put(classes)).float()
        target = torch.cat([target, outside[..., None]], dim=2).flatten(0, 1).T
        return SoftLabels(batch.x.flatten(0, 1), target, patches.put(np.append(classes, background)))

    steps = sweeps * batches.steps_per_sweep
    softmax = SoftmaxClassifier(background + 1, len(patches.mean), steps, RATE, penalty)
    return patches.stage.fit(title, softmax, steps, draw, load).models
