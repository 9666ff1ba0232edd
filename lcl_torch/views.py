"""What the stages see of a data set: a sample of its images, whole or in tiles.

A stage numbers the images of its view from 0. This is the only code that turns those numbers into the data set's.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.base import Category
from lcl_torch.runtime.records import Records
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Drawn, Instances
from lcl_torch.structures.tags import UNKNOWN, Tags
from lcl_torch.tiles.grid import Tiles, cut_tiles, tiled
from lcl_torch.tiles.seams import join_tiles

LEAST_VISIBLE = 0.5  # the share of a drawn box in a tile, or of the tile in the box, from which the box is taught there


@dataclass(frozen=True)
class View:
    features: FeatureBank
    tags: Tags  # a tile starts with those of its image
    images: np.ndarray  # the data set's images that it shows, sorted
    tiles: Tiles | None = None
    drawn: Drawn = field(default_factory=dict)

    @classmethod
    def of(cls, features: FeatureBank, tags: Tags, images: np.ndarray, tile: int | None) -> "View":
        """`features` and `tags` are the whole data set's. Nothing is cut if every image fits in a tile."""
        features, tags = features.select(images), tags.select(images)
        if tile is None or features.images.sizes.max() <= tile:
            return cls(features, tags, images)
        tiles = cut_tiles(features.images, tile)
        return cls(tiled(features, tiles), tags.select(tiles.parent), images, tiles)

    def with_drawn(self, drawn: Drawn) -> "View":
        """`drawn` is the data set's. A tile gets the parts of the boxes that lie in it, and the tags of those."""
        if not drawn:
            return self
        source = (self.images[self.tiles.parent] if self.tiles else self.images).tolist()
        own = {at: drawn[image] for at, image in enumerate(source) if image in drawn}
        if self.tiles:
            own = {at: _in_window(objects, self.tiles.windows[at]) for at, objects in own.items()}
        return replace(self, tags=self.tags.overruled({at: objects.labels for at, objects in own.items()}), drawn=own)

    def within(self, examples: Drawn) -> Drawn:
        """Those of the data set's that the view shows, which must be of whole images."""
        shown = np.intersect1d(self.images, list(examples)).astype(np.int64)
        return dict(zip(self.images.searchsorted(shown).tolist(), map(examples.__getitem__, shown), strict=True))

    def showing(self, images: np.ndarray) -> np.ndarray:
        """The view's images or tiles that show these of the data set's."""
        return np.flatnonzero(np.isin(self.images[self.tiles.parent] if self.tiles else self.images, images))

    def proposals(self, records: Records, image: int) -> np.ndarray:
        """[R, 4]: the candidates in one of the data set's images, if the view shows it whole."""
        at = int(self.images.searchsorted(image))
        return np.empty((0, 4)) if self.tiles or image not in self.images[at : at + 1] else records[at]["proposals"]

    def boxes(self, boxes: Boxes) -> Boxes:
        """As the data set's. The pieces of an object in several tiles become one box."""
        return (join_tiles(boxes, self.tiles) if self.tiles else boxes).renumbered(images=self.images)

    def pairs(self, pairs: np.ndarray) -> np.ndarray:
        """The data set's tags [n, 2], of which `pairs` holds every tile that was chosen for them."""
        source, classes = self.images[self.tiles.parent] if self.tiles else self.images, len(self.tags.classes)
        given, others = (
            source[p[:, 0]] * classes + p[:, 1] for p in (pairs, self.tags.with_state(pairs, UNKNOWN).pairs)
        )
        return np.column_stack(np.divmod(np.setdiff1d(given, others), classes))

    def groups(self, groups: np.ndarray, joined: np.ndarray) -> np.ndarray:
        """The data set's `groups`, with those merged that share a number in `joined`, which is of `images`."""
        merged, own = np.arange(groups.max() + 1), groups[self.images]
        merged[own] = own[np.unique(joined, return_index=True)[1]][joined]
        return merged[groups]

    def category(self, category: Category) -> Category:
        def placed(image: int, box: list[float]) -> tuple[int, list[float]]:
            if self.tiles:
                image, box = self.tiles.parent[image], (box + np.tile(self.tiles.windows[image, :2], 2)).tolist()
            return int(self.images[image]), box

        return replace(category, examples=[placed(*example) for example in category.examples])


def _in_window(objects: Instances, window: np.ndarray) -> Instances:
    """A lesser part of an object teaches its class, but not its box."""
    boxes = (objects.boxes - np.tile(window[:2], 2)).clip(0, np.tile(window[2:] - window[:2], 2))
    part, whole, tile = ((own[..., 2:] - own[..., :2]).prod(axis=-1) for own in (boxes, objects.boxes, window))
    assert objects.weights is not None
    weights = objects.weights * (part >= LEAST_VISIBLE * np.minimum(whole, tile))
    return replace(objects, boxes=boxes, weights=weights)[part > 0]
