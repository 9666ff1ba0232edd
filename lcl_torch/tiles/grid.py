"""Tiles are ordinary images, each a crop with a digest of its own."""

import threading
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from PIL import Image

from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.seeds import key_of

LEAST_OVERLAP = 1 / 8  # of a tile's side: a smaller object is whole in some tile
MOST_TILES = 4096  # of one image
KEPT_PIXELS = 50_000_000  # of decoded images, and again of tiles: composites come back to the same few
LOCKS = 64

Window = tuple[int, int, int, int]


@dataclass(frozen=True)
class Tiles(Images):
    """The tiles of one image are side by side. `names` and `sources` are those of the whole images."""

    parent: np.ndarray  # [tiles] int64: the image that each is cut from
    windows: np.ndarray  # [tiles, 4] int64: where in it, as xyxy
    crop: Callable[[int, Window], Image.Image]

    def select(self, rows: np.ndarray) -> "Tiles":
        return replace(self, **vars(super().select(rows)), parent=self.parent[rows], windows=self.windows[rows])

    def open(self, image: int, long_side: int | None = None) -> Image.Image:
        return self.crop(int(self.parent[image]), tuple(self.windows[image].tolist())).copy()


def count_tiles(images: Images, side: int) -> np.ndarray:
    """[images, 2]: the columns and rows of tiles."""
    counts = 1 + np.ceil((images.sizes - side).clip(0) / (side * (1 - LEAST_OVERLAP))).astype(np.int64)
    for image in np.flatnonzero(counts.prod(axis=1) > MOST_TILES):
        raise UserError(
            f"tile={side} would cut {images.names[image]} into {counts[image].prod()} tiles, "
            f"and the most is {MOST_TILES}: choose a larger tile."
        )
    return counts


def cut_tiles(images: Images, side: int) -> Tiles:
    """Squares of `side` pixels, spread evenly from edge to edge. None reaches past its image."""
    counts = count_tiles(images, side)
    parent = np.repeat(np.arange(len(images)), counts.prod(axis=1))
    row, column = np.divmod(np.arange(len(parent)) - parent.searchsorted(parent), counts[parent, 0])
    sizes = images.sizes.clip(max=side)[parent]
    corners = np.stack([column, row], axis=1) * (images.sizes[parent] - sizes) // (counts[parent] - 1).clip(1)
    windows, whole = np.hstack([corners, corners + sizes]), images.select(parent)
    uncut = (sizes == whole.sizes).all(axis=1)  # these share their features with runs that have no tiles
    digests = [d if same else key_of(d, w) for d, w, same in zip(whole.digests, windows.tolist(), uncut, strict=True)]
    return Tiles(whole.names, whole.sources, sizes, digests, parent, windows, _cropper(images, side))


def tiled(features: FeatureBank, tiles: Tiles) -> FeatureBank:
    """The same cache and backbone, for the tiles."""
    bank = copy(features)
    bank.images = tiles
    return bank


def _cropper(images: Images, side: int) -> Callable[[int, Window], Image.Image]:
    """Decodes a file once for all its tiles, also when several threads ask for them at once."""
    decoded = lru_cache(max(2, KEPT_PIXELS // int(images.sizes.prod(axis=1).max(initial=1))))(images.open)
    locks = [threading.Lock() for _ in range(LOCKS)]

    @lru_cache(KEPT_PIXELS // side**2)
    def crop(image: int, window: Window) -> Image.Image:
        with locks[image % LOCKS]:
            return decoded(image).crop(window)

    return crop
