"""A linear patch scorer for each class, learned from tags alone by top-k multiple-instance learning."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from lcl_torch.data.sampling import ClassBatches
from lcl_torch.learners.linear import BagClassifier, Bags
from lcl_torch.localizers.patches.patches import Patches
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags

RATE = 8.0


def fit_scorer(patches: Patches, sweeps: int, penalty: float, top_share: float) -> Tensor:
    def points(images: np.ndarray) -> tuple[Tensor, Tensor]:
        tokens, x = patches.load(images)
        return x, tokens.valid.flatten(1)

    batches, width = patches.batches("scorer"), len(patches.mean)
    return fit_bag_scorer(patches.tags, batches, points, width, patches.stage, sweeps, penalty, top_share)


def fit_bag_scorer(
    tags: Tags,
    batches: ClassBatches,
    points: Callable[[np.ndarray], tuple[Tensor, Tensor]],
    width: int,
    stage: Stage,
    sweeps: int,
    penalty: float,
    top_share: float,
) -> Tensor:
    """[classes, D]. A class with no negative image has no scorer, and a row of zeros.

    `points` gives some images' unit vectors [B, N, D], and which of them are not padding [B, N].
    """

    put = stage.hardware.put
    has_negatives = put(tags.absent_counts > 0)
    steps = sweeps * batches.steps_per_sweep if tags.absent_counts.any() else 0
    # Other classes' images are negatives already. These add the untagged ones, and stand in when classes are few.
    extra = min(len(tags), max(batches.size // 5, batches.size // len(tags.classes)))

    def draw(step: int) -> np.ndarray:
        anywhere = stage.rng("negatives", step).choice(len(tags), extra, replace=False)
        return np.union1d(batches.pairs(step)[:, 0], anywhere)

    def load(images: np.ndarray, step: int) -> Bags:
        classes = batches.classes(step)
        states = tags.states(images)[:, classes]
        sides = np.stack([states == PRESENT, states == ABSENT]).astype(np.float32)
        return Bags(*points(images), put(sides), put(classes))

    scorer = BagClassifier(len(tags.classes), width, steps, RATE, penalty, top_share)
    return stage.fit("patch scorer", scorer, steps, draw, load).models[:, :-1] * has_negatives[:, None]
