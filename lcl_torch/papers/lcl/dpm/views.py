"""The regions and scales at which the model looks at an image."""

from dataclasses import dataclass

import numpy as np

from lcl_torch.data.images import Images
from lcl_torch.papers.lcl.dpm.hog import CELL
from lcl_torch.papers.lcl.dpm.model import LONGEST, SHORTEST
from lcl_torch.papers.lcl.dpm.pyramid import GAP, View

FEWEST_CELLS = 30  # in a level: by then a root covers the whole image
SAFE_SIDE = LONGEST - 2 * GAP  # every root fits a level with sides of this many cells
OBJECT_SCALES = 2 ** (np.arange(-2, 3) / 7)  # at which an object is tried, about the one where it fills a root
OBJECT_MARGIN = 2.5  # coarse cells of context around an object


@dataclass(frozen=True)
class Scales:
    size: int  # pixels on the long side of the largest level
    per_octave: int

    def whole(self, images: Images, image: int) -> View:
        size = images.sizes[image]
        largest = size[::-1] * self.size / size.max() / CELL
        steps = np.arange(1 + int(self.per_octave * np.log2(largest.max())))
        grids = (largest * 2 ** (-steps[:, None] / self.per_octave)).round().astype(np.int64)
        grids[0] = grids[0].clip(min=SAFE_SIDE)  # a sliver of an image is stretched, so that it has windows
        grids = grids[(grids.prod(axis=1) >= FEWEST_CELLS) & (grids.min(axis=1) >= SHORTEST)]
        return View(images.open(image, self.size), np.array([0, 0, *size]), grids)


def around(images: Images, image: int, box: np.ndarray, root_area: int) -> View:
    """A box with some context, at the few scales where a root of `root_area` cells can match it."""
    size, sides = images.sizes[image], (box[2:] - box[:2]).clip(min=1)
    cell = max(np.sqrt(sides.prod() / root_area), sides.max() / (2 * LONGEST))  # in pixels of the image
    picture = images.open(image, int(size.max() * 2 * CELL / cell) + 1)
    zoom = np.tile(picture.size / size, 2)
    crop = (box + OBJECT_MARGIN * cell * np.array([-1, -1, 1, 1])) * zoom
    start = np.floor(crop[:2]).clip(0, np.subtract(picture.size, 1))
    crop = np.concatenate([start, np.ceil(crop[2:]).clip(start + 1, picture.size)])
    region = crop / zoom
    grids = ((region[2:] - region[:2])[::-1] / cell * OBJECT_SCALES[:, None]).round().astype(np.int64)
    return View(picture.crop(tuple(crop.tolist())), region, grids.clip(min=SAFE_SIDE))
