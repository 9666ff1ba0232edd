"""Detect in any number of images, whole or in tiles, without holding the long tail of all their boxes."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from lcl_torch.data.images import Images
from lcl_torch.detectors.base import Detector
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.progress import progress_bar
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import Tags
from lcl_torch.tiles.grid import count_tiles, cut_tiles, tiled
from lcl_torch.tiles.seams import join_tiles

BLOCK = 4096  # images or tiles whose boxes are all in memory at once


def predict_whole(detector: Detector, images: Images, tile: int | None, hardware: Hardware) -> Boxes:
    """As `detector.predict`, for a few images. With `tile`, it looks at their tiles."""
    tiles = cut_tiles(images, tile) if tile else None
    boxes = Boxes.from_instances(detector.predict(tiles or images, hardware))
    return join_tiles(boxes, tiles) if tiles else boxes


def detect_whole(
    detector: Detector, features: FeatureBank, stage: Stage, tile: int | None, tags: Tags | None = None
) -> Boxes:
    """As `detector.detect`. With `tile`, it looks at the images' tiles."""
    if tile is None:
        return detector.detect(features, stage, tags)
    tiles = cut_tiles(features.images, tile)
    inherited = None if tags is None else tags.select(tiles.parent)
    return join_tiles(detector.detect(tiled(features, tiles), stage.then(stage.name, tile), inherited), tiles)


def detect_in_blocks(
    detector: Detector,
    features: FeatureBank,
    images: np.ndarray,
    stage: Stage,
    keep: Callable[[Boxes], Tensor],
    tile: int | None,
    tags: Tags | None = None,
) -> Boxes:
    """The boxes in `images` that `keep` marks. It is given all the boxes of some images at a time.

    Each block's boxes stay in the saved state, so asking again with another `keep` computes nothing.
    """
    kept = []
    views = np.ones_like(images) if tile is None else count_tiles(features.images, tile).prod(axis=1)[images]
    blocks = np.split(images, np.unique((views.cumsum() - views) // BLOCK, return_index=True)[1])[1:]
    with progress_bar("all images", len(images), stage.engine.progress and len(blocks) > 1) as bar:
        for block in blocks:
            own, own_tags = features.select(block), None if tags is None else tags.select(block)
            key = own.images.digests, None if own_tags is None else own_tags.fingerprint()
            boxes = detect_whole(detector, own, stage.then(stage.name, *key), tile, own_tags).renumbered(images=block)
            kept.append(boxes[keep(boxes)])
            bar.update(len(block))
    return Boxes.joined(kept)
