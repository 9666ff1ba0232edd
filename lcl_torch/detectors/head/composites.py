"""Training scenes made of found objects, cut out and pasted small, overlapping and beside their own class.

The localizer merges touching objects and misses small ones. In a composite every box is known, so
the head learns what the localizer cannot show it.
"""

import os
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from PIL import Image, ImageEnhance

from lcl_torch.data.images import Images
from lcl_torch.data.tags import Tags
from lcl_torch.detectors.head.targets import object_masks, owner_map
from lcl_torch.localizers.base import Localization
from lcl_torch.ops.boxes import box_area
from lcl_torch.runtime.store import Arrays

E = lambda k, d: float(os.environ.get(k, d))
MOSAIC_SHARE = E("MOSAIC", 0.3)
GROUPS = int(E("GROUPS", 3))
CROWD = int(E("CROWD", 4))
SMALL, LARGE = E("SMALL", 0.1), E("LARGE", 0.6)
KEEP = E("KEEP", 0.6)
EDGE = E("EDGE", 0.6)
SAME = E("SAME", 0.5)
TILE_TRUST = E("TT", 0.1)
AMODAL = E("AMODAL", 0)
GAP0, GAP1 = E("GAP0", 0.5), E("GAP1", 1.1)
GUIDE = E("GUIDE", 0)
MIN_VISIBLE = 0.3  # of an object's area, or it is dropped


@dataclass
class _Canvas:
    pixels: Image.Image
    owner: Image.Image  # mode L: 0 for the background, else 1 + the object's number
    objects: list[tuple[int, np.ndarray, float, bool]] = field(default_factory=list)  # label, box, area, pasted
    backdrops: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Composer:
    images: Images
    tags: Tags
    found: Localization
    grid: tuple[int, int]  # rows and columns of a composite
    stride: int
    real_trust: float
    floor: float

    @cached_property
    def _cutouts(self) -> dict[int, np.ndarray]:
        """For each class, [n, 2] (image, object) of its surest, largest, least cut-off objects."""
        boxes = self.found.boxes
        share = boxes.xyxy / torch.from_numpy(self.images.sizes)[boxes.image].repeat(1, 2)
        cut_sides = ((share[:, :2] < 0.01).sum(dim=1) + (share[:, 2:] > 0.99).sum(dim=1)).float()
        merit = (boxes.score * box_area(share).clamp_max(E("BIG", 0.1)).sqrt() * E("CUTS", 0.8) ** cut_sides).numpy()
        image, label = boxes.image.numpy(), boxes.label.numpy()
        number = np.arange(len(boxes)) - np.searchsorted(image, image)
        rows = np.flatnonzero(boxes.is_best().numpy())
        rows = rows[self.tags.state_of(image[rows], label[rows]) == 1]
        rows = rows[np.lexsort((-merit[rows], label[rows]))]
        groups = np.split(rows, np.flatnonzero(np.diff(label[rows])) + 1)
        best = [group[: int(np.ceil(KEEP * len(group)))] for group in groups if len(group)]
        return {int(label[group[0]]): np.stack([image[group], number[group]], axis=1) for group in best}

    def compose(self, rng: np.random.Generator) -> tuple[np.ndarray, Arrays]:
        """A composite's pixels [height, width, 3], and its scene for `Targets`."""
        size = width, height = self.grid[1] * self.stride, self.grid[0] * self.stride
        canvas = _Canvas(Image.new("RGB", size), Image.new("L", size))
        labels = list(self._cutouts)
        chosen = [labels[rng.integers(len(labels))] for _ in range(rng.integers(1, GROUPS + 1))]
        if rng.random() < MOSAIC_SHARE:
            x, y = (rng.uniform(0.35, 0.65, 2) * size).astype(int).tolist()
            tiles, chosen = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)], chosen[1:]
        else:
            tiles = [(0, 0, width, height)]
        for tile in tiles:
            own_class = self.tags.images_of[chosen[0] if chosen and len(tiles) == 1 else rng.choice(labels)]
            self._lay_backdrop(canvas, int(rng.choice(own_class if rng.random() < SAME else len(self.tags))), tile, rng)
        for label in chosen:
            self._paste_group(canvas, label, rng)
        return np.asarray(canvas.pixels), self._scene(canvas)

    def _lay_backdrop(self, canvas: _Canvas, image: int, tile: tuple[int, ...], rng: np.random.Generator) -> None:
        """Cover a tile with a training image, cropped to fit. The objects found in it come along."""
        size, target = self.images.sizes[image], np.subtract(tile[2:], tile[:2])
        window = np.minimum(1, target / (target / size).max() / size / rng.uniform(1, 1.25))  # shares of the image
        start = rng.random(2) * (1 - window)
        crop, mirrored = np.concatenate([start, np.minimum(1, start + window)]), rng.random() < 0.5
        pixels = self.images.open(image, int((target / window).max()))
        canvas.pixels.paste(_window(pixels, crop, target, mirrored), tile[:2])
        canvas.backdrops.append(image)
        objects = self.found.objects[image]
        grid = objects["mask"].shape[1:] if "mask" in objects else (32, 32)
        sure = np.flatnonzero(self.tags.states(np.array([image]))[0, objects["label"]] == 1)
        masks = object_masks(objects, size, grid)
        for number in sure[objects["score"][sure] >= self.floor][:16]:
            mask = _window(Image.fromarray((masks[number] * 255).astype(np.uint8)), crop, target, mirrored)
            box = (objects["xyxy"][number].reshape(2, 2) / size - start) / window
            if mirrored:
                box[:, 0] = 1 - box[::-1, 0]
            area = (masks[number] > 0.5).mean() * (target / window).prod()
            canvas.objects.append((objects["label"][number], (box.clip(0, 1) * target + tile[:2]).ravel(), area, False))
            canvas.owner.paste(len(canvas.objects), tile[:2], mask.point(_ABOVE_HALF))

    def _paste_group(self, canvas: _Canvas, label: int, rng: np.random.Generator) -> None:
        """Paste objects of one class and of like size, each touching or near the one before."""
        size = np.array(canvas.pixels.size)
        extent = size.max() * np.exp(rng.uniform(np.log(SMALL), np.log(LARGE)))
        centre, direction, previous = rng.uniform(0.15, 0.85, 2) * size, rng.choice([-1, 1]), None
        for _ in range(rng.integers(1, CROWD + 1)):
            image, number = rng.choice(self._cutouts[label])
            pixels, alpha = self._cut_out(image, number, extent * rng.uniform(0.75, 1.25), rng)
            own = np.array(pixels.size)
            if previous is not None:
                angle = rng.normal(0, 0.5)
                step = np.array([direction * np.cos(angle), np.sin(angle)]) * (own + previous) / 2
                centre = centre + step * rng.uniform(GAP0, GAP1)
            if not 0 < centre[0] < size[0]:
                direction = -direction
            centre, previous = centre.clip(own * 0.2, size - own * 0.2), own
            corner = (centre - own / 2).astype(int)
            solid = alpha.point(_ABOVE_HALF)
            box = np.concatenate([corner, corner + own]).clip(0, np.tile(size, 2))
            canvas.objects.append((label, box, solid.histogram()[255], True))
            canvas.pixels.paste(pixels, tuple(corner.tolist()), alpha)
            canvas.owner.paste(len(canvas.objects), tuple(corner.tolist()), solid)

    def _cut_out(self, image: int, number: int, extent: float, rng: np.random.Generator) -> tuple[Image.Image, ...]:
        """An object's pixels and opacity, about `extent` long and never enlarged more than twice."""
        objects, size = self.found.objects[image], self.images.sizes[image]
        box = objects["xyxy"][number]
        sides = np.maximum(box[2:] - box[:2], 1)
        scale = min(extent / sides.max(), 2 * max(self.grid) * self.stride / size.max())
        target = np.maximum(sides * scale * rng.uniform(0.9, 1.1, 2), 4).astype(int)
        crop, mirrored = (box / np.tile(size, 2)).clip(0, 1), rng.random() < 0.5
        pixels = _window(self.images.open(image, int(size.max() * scale) + 1), crop, target, mirrored)
        pixels = ImageEnhance.Brightness(pixels).enhance(rng.uniform(0.8, 1.2))
        if "mask" not in objects:
            return pixels, Image.new("L", pixels.size, 255)
        mask = _window(Image.fromarray(objects["mask"][number]), crop, target, mirrored)
        if GUIDE:
            import cv2

            radius = max(2, int(GUIDE * self.stride * scale * size.max() / (max(self.grid) * self.stride)))
            mask = Image.fromarray(
                cv2.ximgproc.guidedFilter(np.asarray(pixels), np.asarray(mask), radius, 100)
                if hasattr(cv2, "ximgproc")
                else _guided(np.asarray(pixels), np.asarray(mask), radius)
            )
        return pixels, mask.point(_OPACITY)

    def _scene(self, canvas: _Canvas) -> Arrays:
        owner, (rows, columns) = np.asarray(canvas.owner), self.grid
        cell = np.arange(owner.shape[0])[:, None] // self.stride * columns + np.arange(owner.shape[1]) // self.stride
        count = len(canvas.objects) + 1
        covered = np.bincount(
            (owner.astype(np.int64) * rows * columns + cell).ravel(), minlength=count * rows * columns
        )
        masks = (covered.reshape(count, rows, columns)[1:] / self.stride**2).astype(np.float32)
        labels, boxes, trust = [], [], []
        for number, (label, box, area, pasted) in enumerate(canvas.objects):
            visible = masks[number].sum() * self.stride**2 / max(area, 1)
            if visible > 0 and (pasted or visible < 0.8) and not AMODAL:  # people box what they see
                down, across = (np.flatnonzero((owner == number + 1).any(axis=axis)) for axis in (1, 0))
                seen = np.array([across[0], down[0], across[-1] + 1, down[-1] + 1])
                box = seen if pasted else np.concatenate([np.maximum(seen[:2], box[:2]), np.minimum(seen[2:], box[2:])])
            labels.append(label)
            boxes.append(box / self.stride)
            trust.append(0 if visible < MIN_VISIBLE else 1 if pasted else TILE_TRUST)
        return {
            "owner": owner_map(masks),
            "label": np.array(labels, np.int64),
            "boxes": np.array(boxes, np.float32).reshape(-1, 4),
            "trust": np.array(trust, np.float32),
            "backdrops": np.array(canvas.backdrops),
        }


def _guided(I, p, r):
    import cv2

    I = I.astype(np.float32) / 255
    p = p.astype(np.float32)
    f = lambda x: cv2.blur(x, (2 * r + 1, 2 * r + 1))
    for c in range(3):
        g = I[..., c]
        mg, mp = f(g), f(p)
        a = (f(g * p) - mg * mp) / (f(g * g) - mg * mg + 0.002)
        out = f(a) * g + f(mp - a * mg)
        acc = out if c == 0 else acc + out
    return (acc / 3).clip(0, 255).astype(np.uint8)


_ABOVE_HALF = [0] * 128 + [255] * 128
_OPACITY = np.interp(np.arange(256) / 255, [EDGE - 0.08, EDGE + 0.08], [0, 255]).astype(int).tolist()


def _window(image: Image.Image, crop: np.ndarray, size: np.ndarray, mirrored: bool) -> Image.Image:
    """The part of an image between the shares `crop` (xyxy), resized."""
    left, top, right, bottom = (crop * np.tile(image.size, 2)).tolist()
    part = image.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else part
