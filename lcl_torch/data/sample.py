"""The images that a run learns from, under `data.max_per_class`."""

from collections.abc import Sequence

import numpy as np

from lcl_torch.runtime.seeds import numpy_rng
from lcl_torch.structures.tags import Tags


def learning_sample(tags: Tags, digests: Sequence[str], most: int | None, seed: int) -> np.ndarray:
    """The sorted images among the first `most` of any of their classes, or of the images with no tag.

    All classes rank the images alike, and by their content. So an image with two tags tends to serve both,
    and when a collection grows, most of its sample stays, with its cached features.
    """
    if most is None:
        return np.arange(len(tags))
    rank = np.fromiter((int(digest[:15], 16) for digest in digests), np.int64, len(digests))
    rank ^= numpy_rng(seed, "learning sample").integers(16**15)
    groups = [*tags.images_of, np.setdiff1d(np.arange(len(tags)), tags.pairs[:, 0])]
    return np.unique(np.concatenate([images[np.argsort(rank[images], kind="stable")[:most]] for images in groups]))
