"""Detect in any number of images without holding the long tail of all their boxes."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from lcl_torch.data.boxes import Boxes
from lcl_torch.data.tags import Tags
from lcl_torch.detectors.base import Detector
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.progress import progress_bar
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage

BLOCK = 4096  # images whose boxes are all in memory at once


def detect_in_blocks(
    detector: Detector,
    features: FeatureBank,
    images: np.ndarray,
    stage: Stage,
    keep: Callable[[Boxes], Tensor],
    tags: Tags | None = None,
) -> Boxes:
    """The boxes in `images` that `keep` marks. It is given all the boxes of some images at a time.

    Each block's boxes stay in the saved state, so asking again with another `keep` computes nothing.
    """
    kept = []
    with progress_bar("all images", len(images), stage.engine.progress and len(images) > BLOCK) as bar:
        for block in chunked(images, BLOCK):
            own, own_tags = features.select(block), None if tags is None else tags.select(block)
            key = own.images.digests, None if own_tags is None else own_tags.fingerprint()
            boxes = detector.detect(own, stage.then(stage.name, *key), own_tags).renumbered(images=block)
            kept.append(boxes[keep(boxes)])
            bar.update(len(block))
    return Boxes.joined(kept)
