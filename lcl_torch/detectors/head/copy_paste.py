"""Copy-paste augmentation (Ghiasi et al., 2021): composites of found objects, pasted small, overlapping and beside
their own class.

The localizer merges touching objects and misses small ones. In a composite every pasted box is known,
so the head learns what the localizer cannot show it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from lcl_torch.data.images import Images
from lcl_torch.detectors.head.cutouts import MOST_ENLARGED, cut_out, window
from lcl_torch.detectors.head.examples import Examples
from lcl_torch.detectors.head.scenes import object_masks, owner_map
from lcl_torch.runtime.store import Arrays

MOSAIC_SHARE = 0.3  # of the composites have four backdrops, which shows small objects in their own context
OWN_CLASS_SHARE = 0.5  # of the backdrops show the class that is pasted
MOST_GROUPS, MOST_IN_GROUP, MOST_IN_BACKDROP = 3, 5, 16
EXTENTS = (0.06, 0.7)  # of a pasted object, as shares of the composite's long side; less for a class of small ones
# Small objects take little room and are the hardest, so further groups are of the classes that have many such.
MOST_SMALL_GROUPS, SMALL_EXTENT = 3, 0.25
SPACINGS = (0.5, 1.1)  # between the centres of neighbours, where 1 is boxes that touch
# Of the groups repeat one cut-out. Real neighbours share their light and look, so those must not be what parts them.
TWINS_SHARE = 0.5
# A class that is never pasted this many patches long is pasted apart. Two such objects that touch look like one, and
# a head that is taught to part them cuts single ones in pieces.
PARTABLE, TINY_SPACINGS = 5.0, (3.0, 6.0)
LEAST_VISIBLE = 0.3  # of an object, for its box to be taught
MOSTLY_VISIBLE = 0.8  # of a backdrop's object, for its box to stay as it was found
SOLID = [0] * 128 + [255] * 128


class _Object(NamedTuple):
    label: int
    box: np.ndarray  # in pixels of the composite
    area: float  # in pixels, before anything covers it
    pasted: bool
    weight: float


@dataclass
class _Canvas:
    pixels: Image.Image
    owner: Image.Image  # mode L: 0 for the background, else 1 + the object's number
    objects: list[_Object] = field(default_factory=list)
    backdrops: list[int] = field(default_factory=list)

    def add(self, own: _Object, corner: tuple[int, int], opacity: Image.Image) -> None:
        self.objects.append(own)
        self.owner.paste(len(self.objects), corner, opacity.point(SOLID))


class Composer:
    def __init__(self, images: Images, examples: Examples, grid: tuple[int, int], stride: int) -> None:
        """`grid` is the rows and columns of a composite's patches."""
        self.images, self.examples, self.grid, self.stride = images, examples, grid, stride
        self.cutouts = examples.cutouts
        self.extents, odds, small_odds = {}, [], []  # extents: the least and the greatest at which a class is pasted
        for label, own in examples.extents.items():
            self.extents[label] = np.minimum(EXTENTS, np.quantile(own, [0.25, 0.9]) * [0.7, MOST_ENLARGED])
            odds.append(np.sqrt(len(own)))
            small_odds.append(odds[-1] * np.mean(1 / own.clip(SMALL_EXTENT / 2) ** 2))
        self.odds, self.small_odds = (np.divide(own, sum(own)) for own in (odds, small_odds))

    def compose(self, rng: np.random.Generator) -> tuple[np.ndarray, Arrays]:
        """A composite's pixels [height, width, 3], and its scene with the images behind it, `backdrops`."""
        size = width, height = self.grid[1] * self.stride, self.grid[0] * self.stride
        canvas = _Canvas(Image.new("RGB", size), Image.new("L", size))
        labels = list(self.cutouts)
        chosen = rng.choice(labels, rng.integers(1, MOST_GROUPS + 1), p=self.odds).tolist()
        tiles = [((0, 0, width, height), chosen[0])]
        if rng.random() < MOSAIC_SHARE:
            x, y = (rng.uniform(0.35, 0.65, 2) * size).astype(int).tolist()
            quarters = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
            tiles, chosen = [(quarter, rng.choice(labels)) for quarter in quarters], chosen[1:]
        for tile, label in tiles:
            own_class = rng.random() < OWN_CLASS_SHARE
            image = rng.choice(self.examples.images_of[label] if own_class else self.examples.images)
            self._lay_backdrop(canvas, int(image), tile, rng)
        for label in chosen:
            self._paste_group(canvas, label, self.extents[label], rng)
        for label in rng.choice(labels, rng.integers(MOST_SMALL_GROUPS + 1), p=self.small_odds).tolist():
            self._paste_group(canvas, label, self.extents[label].clip(max=SMALL_EXTENT), rng)
        return np.asarray(canvas.pixels), self._scene(canvas)

    def _lay_backdrop(
        self, canvas: _Canvas, image: int, tile: tuple[int, int, int, int], rng: np.random.Generator
    ) -> None:
        """Cover a tile with a training image, cropped to fit. The objects found in it come along."""
        size, target = self.images.sizes[image], np.subtract(tile[2:], tile[:2])
        shown = np.minimum(1, target / (target / size).max() / size / rng.uniform(1, 1.25))  # shares of the image
        start = rng.random(2) * (1 - shown)
        crop, mirrored = np.concatenate([start, np.minimum(1, start + shown)]), rng.random() < 0.5
        pixels = self.images.open(image, int((target / shown).max()))
        canvas.pixels.paste(window(pixels, crop, target, mirrored), tile[:2])
        canvas.backdrops.append(image)

        objects = self.examples.objects(image, MOST_IN_BACKDROP)
        masks = object_masks(objects, size, (max(self.grid),) * 2 if objects.masks is None else objects.masks.shape[1:])
        assert objects.weights is not None
        for label, xyxy, weight, mask in zip(objects.labels, objects.boxes, objects.weights, masks, strict=True):
            box = (xyxy.reshape(2, 2) / size - start) / shown
            if mirrored:
                box[:, 0] = 1 - box[::-1, 0]
            area = (mask > 0.5).mean() * (target / shown).prod()
            own = _Object(label, (box.clip(0, 1) * target + tile[:2]).ravel(), area, pasted=False, weight=weight)
            canvas.add(own, tile[:2], window(Image.fromarray((mask * 255).astype(np.uint8)), crop, target, mirrored))

    def _paste_group(self, canvas: _Canvas, label: int, extents: np.ndarray, rng: np.random.Generator) -> None:
        """Paste objects of one class and of like size, each touching or near the one before."""
        size = np.array(canvas.pixels.size)
        extent = size.max() * np.exp(rng.uniform(*np.log(extents)))
        centre, direction, previous = rng.uniform(0.15, 0.85, 2) * size, rng.choice([-1, 1]), None
        spacings = TINY_SPACINGS if self.extents[label][1] * max(self.grid) < PARTABLE else SPACINGS
        group = rng.choice(self.cutouts[label], rng.integers(1, MOST_IN_GROUP + 1))
        if rng.random() < TWINS_SHARE:
            group[1:] = group[0]
        for which in group:
            own_extent = extent * rng.uniform(0.85, 1.15)
            pixels, opacity = cut_out(self.images, self.examples.found, which, own_extent, size.max(), rng)
            own = np.array(pixels.size)
            if previous is not None:
                angle = rng.normal(0, 0.3)
                touching = np.array([direction * np.cos(angle), np.sin(angle)]) * (own + previous) / 2
                centre = centre + touching * rng.uniform(*spacings)
            if not 0 < centre[0] < size[0]:
                direction = -direction
            margin = np.minimum(own * 0.2, size / 2)
            centre, previous = centre.clip(margin, size - margin), own
            left, top = (centre - own / 2).astype(int).tolist()
            box = np.array([left, top, left + own[0], top + own[1]])
            canvas.pixels.paste(pixels, (left, top), opacity)
            area = sum(opacity.histogram()[128:])
            canvas.add(_Object(label, box, area, pasted=True, weight=1), (left, top), opacity)

    def _scene(self, canvas: _Canvas) -> Arrays:
        owner, (rows, columns) = np.asarray(canvas.owner), self.grid
        cell = np.arange(owner.shape[0])[:, None] // self.stride * columns + np.arange(owner.shape[1]) // self.stride
        bins = (owner.astype(np.int64) * rows * columns + cell).ravel()
        covered = np.bincount(bins, minlength=(len(canvas.objects) + 1) * rows * columns).reshape(-1, rows, columns)[1:]
        boxes, weights = [], []
        for number, (_, box, area, pasted, weight) in enumerate(canvas.objects):
            visible = covered[number].sum() / max(area, 1)
            if visible > 0 and (pasted or visible < MOSTLY_VISIBLE):  # people box what they see
                down, across = (np.flatnonzero((owner == number + 1).any(axis=axis)) for axis in (1, 0))
                box = np.clip(
                    [across[0], down[0], across[-1] + 1, down[-1] + 1], np.tile(box[:2], 2), np.tile(box[2:], 2)
                )
            boxes.append(box / self.stride)
            weights.append(0 if visible < LEAST_VISIBLE else weight)
        return {
            "owner": owner_map((covered / self.stride**2).astype(np.float32)),
            "label": np.array([own.label for own in canvas.objects], np.int64),
            "boxes": np.array(boxes, np.float32).reshape(-1, 4),
            "box_weight": np.array(weights, np.float32),
            "backdrops": np.array(canvas.backdrops),
        }
