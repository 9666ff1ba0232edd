"""A linear patch scorer for each class, learned from tags alone."""

import numpy as np
from torch import Tensor

from lcl_torch.data.tags import ABSENT, PRESENT
from lcl_torch.learners.linear import BagClassifier, Bags
from lcl_torch.localizers.patches.patches import BATCH, Patches

RATE = 8.0


def fit_scorer(patches: Patches, sweeps: int, penalty: float, top_share: float) -> Tensor:
    """[classes, D]. A class with no negative image has no scorer, and a row of zeros."""
    tags, batches = patches.tags, patches.batches("scorer")
    has_negatives = patches.put(tags.absent_counts > 0)
    steps = sweeps * batches.steps_per_sweep if tags.absent_counts.any() else 0
    # Other classes' images are negatives already. These add the untagged ones, and stand in when classes are few.
    extra = min(len(tags), max(BATCH // 5, BATCH // len(tags.classes)))

    def draw(step: int) -> np.ndarray:
        anywhere = patches.stage.rng("negatives", step).choice(len(tags), extra, replace=False)
        return np.union1d(batches.pairs(step)[:, 0], anywhere)

    def load(images: np.ndarray, step: int) -> Bags:
        classes = batches.classes(step)
        states = tags.states(images)[:, classes]
        sides = np.stack([states == PRESENT, states == ABSENT]).astype(np.float32)
        tokens, x = patches.load(images)
        return Bags(x, tokens.valid.flatten(1), patches.put(sides), patches.put(classes))

    scorer = BagClassifier(len(tags.classes), len(patches.mean), steps, RATE, penalty, top_share)
    return patches.stage.fit("patch scorer", scorer, steps, draw, load).models[:, :-1] * has_negatives[:, None]
