"""Global batches that serve many classes, at a cost that does not grow with the number of classes."""

from collections.abc import Callable

import numpy as np

from lcl_torch.structures.tags import Tags

CLASSES_PER_STEP = 32


def sample_per_class(tags: Tags, most: int, rng: np.random.Generator) -> list[np.ndarray]:
    """For each class, up to `most` of its images, sorted."""
    return [np.sort(rng.choice(images, min(most, len(images)), replace=False)) for images in tags.images_of]


class ClassBatches:
    """In each sweep, every class is served by exactly one step. Classes are regrouped between sweeps."""

    def __init__(self, images_of: list[np.ndarray], size: int, rng: Callable[..., np.random.Generator]) -> None:
        self.images_of, self.size, self.rng = images_of, size, rng
        self.served = np.flatnonzero([len(images) for images in images_of])
        self.steps_per_sweep = -(-len(self.served) // CLASSES_PER_STEP)

    def classes(self, step: int) -> np.ndarray:
        sweep, part = divmod(step, self.steps_per_sweep)
        return np.sort(self.rng("classes", sweep).permutation(self.served)[part :: self.steps_per_sweep])

    def pairs(self, step: int) -> np.ndarray:
        """[about `size`, 2]: an image, and the position in `classes(step)` of the class it was drawn for."""
        classes, rng = self.classes(step), self.rng("pairs", step)
        each = max(1, round(self.size / len(classes)))
        drawn = [rng.choice(self.images_of[c], min(each, len(self.images_of[c])), replace=False) for c in classes]
        slots = np.repeat(np.arange(len(classes)), [len(images) for images in drawn])
        return np.stack([np.concatenate(drawn), slots], axis=1)
