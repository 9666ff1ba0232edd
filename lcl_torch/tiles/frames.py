"""Which frames of a tagged video to learn from. As with an image's tiles, the tag says only that one shows it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lcl_torch.data.dataset import Dataset
from lcl_torch.data.footage import file_numbers
from lcl_torch.data.wording import counted
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.progress import say
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import PRESENT, UNKNOWN, Tags
from lcl_torch.tiles.grid import cut_tiles, tiled

EMPTY_STEP = 4  # of a video without a tag, one frame in this many is kept: they are much alike, and each costs time


def with_chosen_frames(
    data: Dataset, backbone: Backbone, cache: Path | None, stage: Stage, tile: int | None
) -> Dataset:
    """Without the frames that were chosen for none of their video's tags."""
    file = file_numbers(data.images)
    if file[-1] + 1 == len(file):
        return data
    place = np.arange(len(file)) - file.searchsorted(file)  # in its video
    by_hand = np.isin(np.arange(len(file)), [*data.drawn, *data.chosen])
    # A frame that a person has looked at has tags of its own, so it is a bag of its own, like an image.
    bag = np.unique(np.where(by_hand, len(file) + np.arange(len(file)), file), return_inverse=True)[1]
    order, pairs = np.argsort(bag, kind="stable"), data.tags.pairs
    stage = stage.then("frames", data.images.digests, data.tags.fingerprint(), bag.tolist(), tile, backbone.cache_key)
    features = FeatureBank(data.images.select(order), backbone, stage.engine, cache)
    chosen = _choose(features, data.tags.select(order), bag[order], stage, tile)
    image, label = pairs.T
    tag = file[image] * len(data.tags.classes) + label
    settled = np.isin(tag, tag[by_hand[image]]) & ~by_hand[image]  # no further frame need show it
    tags = data.tags.with_state(pairs[settled | (chosen.state_of(order.argsort()[image], label) != PRESENT)], UNKNOWN)

    shows, inherits = (np.isin(np.arange(len(file)), own[:, 0]) for own in (tags.pairs, pairs))
    kept = shows | by_hand | (~inherits & (place % EMPTY_STEP == 0))
    in_video = np.bincount(file)[file] > 1
    taken, seen = int((kept & in_video).sum()), counted(int(in_video.sum()), "frame")
    say(f"Learning from {taken:,} of the {seen} that were looked at in the videos", stage.engine.progress)
    return replace(data, tags=tags).select(np.flatnonzero(kept))


def _choose(features: FeatureBank, tags: Tags, bag: np.ndarray, stage: Stage, tile: int | None) -> Tags:
    """The frames' `tags`, present only where chosen. With `tile`, a frame is chosen if one of its tiles is."""
    from lcl_torch.tiles.choice import choose_tiles  # imports Lightning

    tiles = cut_tiles(features.images, tile) if tile else None
    features, frame = (tiled(features, tiles), tiles.parent) if tiles else (features, np.arange(len(bag)))
    features.prepare([features.backbone])
    of_bags = tags.select(np.unique(bag, return_index=True)[1])
    return choose_tiles(features, of_bags, bag[frame], stage).merged(frame)
