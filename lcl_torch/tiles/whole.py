"""What a localizer found in tiles, told of the whole images."""

from dataclasses import replace

import numpy as np

from lcl_torch.localizers.base import Category, Localization
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import UNKNOWN, Tags
from lcl_torch.tiles.grid import Tiles
from lcl_torch.tiles.seams import join_tiles


def in_whole_images(found: Localization, tiles: Tiles, tags: Tags) -> tuple[Boxes, np.ndarray, list[Category]]:
    """The boxes, the doubted pairs and the categories. A tag is doubted if it is in all the tiles chosen for it."""

    def of_images(pairs: np.ndarray) -> np.ndarray:
        return tiles.parent[pairs[:, 0]] * len(tags.classes) + pairs[:, 1]

    def placed(tile: int, box: list[float]) -> tuple[int, list[float]]:
        return int(tiles.parent[tile]), (box + np.tile(tiles.windows[tile, :2], 2)).tolist()

    doubted = np.setdiff1d(of_images(found.doubted), of_images(tags.with_state(found.doubted, UNKNOWN).pairs))
    categories = [replace(own, examples=[placed(*example) for example in own.examples]) for own in found.categories]
    return join_tiles(found.boxes, tiles), np.column_stack(np.divmod(doubted, len(tags.classes))), categories
