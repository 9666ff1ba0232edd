"""Mosaic augmentation, for boxes without masks: a grid of crops, each around one object, rescaled and flipped.

The smaller the objects, the finer the grid, so that one pass of the backbone shows many of them at their own size.
"""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from PIL import Image, ImageEnhance

from lcl_torch.data.images import Images
from lcl_torch.detectors.head.cutouts import window
from lcl_torch.detectors.head.examples import Examples
from lcl_torch.detectors.head.scenes import found_scene
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import Instances

MOST_CELLS = 3  # along a side
ROOM = 2.0  # a cell's side against the long side of the object that the grid is chosen for
ZOOMS = (0.7, 1.4)  # against the scale at which the backbone sees the whole image
BRIGHTNESS = (0.8, 1.2)
ANYWHERE_SHARE = 0.15  # of the crops are from any place in any image, for the background
LEAST_VISIBLE, MOSTLY_VISIBLE = 0.3, 0.6  # of an object that a crop cuts: for its class to be taught, and its box too


@dataclass(frozen=True)
class Mosaics:
    images: Images
    examples: Examples
    grid: tuple[int, int]  # a mosaic's rows and columns of patches
    stride: int
    view: int  # the long side at which the backbone sees a whole image

    def compose(self, rng: np.random.Generator) -> tuple[np.ndarray, Arrays]:
        """A mosaic's pixels [height, width, 3], and its scene with the images that it shows, `backdrops`."""
        size = np.array(self.grid[::-1]) * self.stride
        extent = rng.choice(self.examples.extents[self._label(rng)]) * self.view
        cells = np.clip(size / (ROOM * extent) * rng.uniform(1, 1.5), 1, rng.integers(2, MOST_CELLS + 1)).astype(int)
        edges = [
            (np.arange(count + 1) + np.pad(rng.uniform(-0.2, 0.2, count - 1), 1)) * side / count
            for count, side in zip(cells, size, strict=True)
        ]
        canvas, parts, shown = Image.new("RGB", tuple(size)), [], []
        for (left, right), (top, bottom) in product(*(pairwise(own.round().astype(int).tolist()) for own in edges)):
            image, pixels, objects = self._crop(np.array([right - left, bottom - top]), rng)
            canvas.paste(pixels, (left, top))
            parts.append(replace(objects, boxes=objects.boxes + np.tile([left, top], 2)))
            shown.append(image)
        scene = found_scene(Instances.cat(parts), size, np.array(self.grid))
        return np.asarray(canvas), scene | {"backdrops": np.array(shown)}

    def _label(self, rng: np.random.Generator) -> int:
        odds = np.sqrt([len(own) for own in self.examples.cutouts.values()])
        return int(rng.choice(list(self.examples.cutouts), p=odds / odds.sum()))

    def _crop(self, cell: np.ndarray, rng: np.random.Generator) -> tuple[int, Image.Image, Instances]:
        """An image, a part of it of the size `cell`, and the objects in that."""
        if rng.random() < ANYWHERE_SHARE:
            image = int(rng.choice(self.examples.images))
            box = np.tile(rng.random(2) * self.images.sizes[image], 2)
        else:
            image, number = rng.choice(self.examples.cutouts[self._label(rng)]).tolist()
            box = self.examples.found[image].boxes[number]
        size = self.images.sizes[image]
        zoom = self.view / size.max() * np.exp(rng.uniform(*np.log(ZOOMS)))
        fitting = (cell / (box[2:] - box[:2]).clip(1)).min() * rng.uniform(0.6, 0.95)
        scale = max(min(zoom, fitting), (cell / size).max())  # the object fits in the cell, which the image fills
        span = np.minimum(cell / scale, size)
        start = (box[:2] + rng.random(2) * (box[2:] - box[:2] - span)).clip(0, size - span)
        mirrored, crop = rng.random() < 0.5, (np.concatenate([start, start + span]) / np.tile(size, 2)).clip(0, 1)
        pixels = window(self.images.open(image, int(size.max() * scale) + 1), crop, cell, mirrored)

        objects = self.examples.objects(image)
        corners = (objects.boxes.reshape(-1, 2, 2) - start) * scale
        if mirrored:
            corners[..., 0] = cell[0] - corners[:, ::-1, 0]
        clipped = corners.clip(0, cell)
        visible = np.diff(clipped, axis=1).prod(axis=(1, 2)) / np.diff(corners, axis=1).prod(axis=(1, 2)).clip(1e-6)
        assert objects.weights is not None
        objects = replace(objects, boxes=clipped, weights=objects.weights * (visible >= MOSTLY_VISIBLE))
        return (
            image,
            ImageEnhance.Brightness(pixels).enhance(rng.uniform(*BRIGHTNESS)),
            objects[visible >= LEAST_VISIBLE],
        )
